"""Predefined postures and scripts that adapt to the geometry of a rig."""

import math

import numpy as np

from gazed.numeric.angles import direction_to_angles_deg
from gazed.numeric.arrays import FloatArray
from gazed.rig import Rig
from gazed.simulator.story import Posture, Story

DEFAULT_HEAD_DISTANCE_MM = 600.0
MIN_HEAD_DISTANCE_MM, MAX_HEAD_DISTANCE_MM = 250, 1000  # outside this range, the camera's aim is not a head position
DEFAULT_SURFACE_SIZE_MM = 300  # of the square around the camera that holds the gaze targets if a rig has no surface
BROWSING_PERIOD_S = 60.0
TRANSITION_DURATION_S = 1.2  # of pursuits, head movements and pupil dilations while browsing
RETURN_DURATION_S = 1.5  # of the return to the initial posture
WALK_DURATION_S = 1.0
WALK_DISTANCE_MM = 700.0


def compute_nominal_head_position_mm(rig: Rig) -> FloatArray:
    """Return the point on the optical axis nearest to the centre of `rig.head_box`.

    It is clamped to the middle half of the box. Without a head box, return `rig.camera.aim_mm`, or the point at
    `DEFAULT_HEAD_DISTANCE_MM` if its distance is outside `MIN_HEAD_DISTANCE_MM` to `MAX_HEAD_DISTANCE_MM`.
    """
    camera_position_mm = np.array(rig.camera.position_mm)
    optical_axis = rig.camera.axes[2]
    if head_box := rig.head_box:
        position_mm = camera_position_mm + optical_axis * (
            (np.add(head_box.min_mm, head_box.max_mm) / 2 - camera_position_mm) @ optical_axis
        )
        margin_mm = np.subtract(head_box.max_mm, head_box.min_mm) / 4
        return np.clip(position_mm, head_box.min_mm + margin_mm, head_box.max_mm - margin_mm)
    distance_mm = math.dist(rig.camera.aim_mm, rig.camera.position_mm)
    if not MIN_HEAD_DISTANCE_MM <= distance_mm <= MAX_HEAD_DISTANCE_MM:
        distance_mm = DEFAULT_HEAD_DISTANCE_MM
    return camera_position_mm + optical_axis * distance_mm


def seated(rig: Rig) -> Posture:
    """Return a posture at the nominal head position, whose gaze target is the centre of the first surface.

    The yaw and pitch of the head are half those of the gaze.
    """
    position_mm = compute_nominal_head_position_mm(rig)
    target_mm = _compute_target_mm(rig, 0.5, 0.5)
    yaw_deg, pitch_deg = direction_to_angles_deg((target_mm - position_mm).tolist())
    return Posture(tuple(position_mm.tolist()), tuple(target_mm.tolist()), yaw_deg / 2, pitch_deg / 2)


def make_browsing_story(rig: Rig, seed: int) -> Story:
    """Return a periodic script of fixations and pursuits on the first surface, with blinks and head movements."""
    story = Story(seated(rig), BROWSING_PERIOD_S)
    _add_browsing(story, rig, np.random.default_rng(seed), 0.0, BROWSING_PERIOD_S)
    return story


def visiting(rig: Rig, seed: int, arrive_s: float, leave_s: float, period_s: float = math.inf) -> Story:
    """Return a script in which the subject enters from -x at `arrive_s`, browses, and exits towards +x by `leave_s`."""
    story = Story(seated(rig), period_s)
    position_mm = compute_nominal_head_position_mm(rig)
    walk_offset_mm = np.array([WALK_DISTANCE_MM, 0, 0])
    story.leave(0)
    story.move(0, position_mm - walk_offset_mm, 0)
    story.arrive(arrive_s)
    story.move(arrive_s, position_mm, WALK_DURATION_S)
    _add_browsing(story, rig, np.random.default_rng(seed), arrive_s + WALK_DURATION_S, leave_s - WALK_DURATION_S)
    story.move(leave_s - WALK_DURATION_S, position_mm + walk_offset_mm, WALK_DURATION_S)
    story.leave(leave_s)
    return story


def _add_browsing(story: Story, rig: Rig, rng: np.random.Generator, start_s: float, end_s: float) -> None:
    """Add random eye and head movements from `start_s`, and return to the `seated` posture by `end_s`."""
    initial_posture = seated(rig)
    return_time_s = max(start_s, end_s - RETURN_DURATION_S)
    time_s = start_s + 0.5
    while time_s < return_time_s:
        target_mm = _compute_target_mm(rig, *rng.uniform(0.1, 0.9, 2))
        is_pursuit = rng.random() < 0.1
        if is_pursuit:
            story.pursue(time_s, target_mm, TRANSITION_DURATION_S)
        else:
            story.look_at(time_s, target_mm)
        time_s += TRANSITION_DURATION_S * is_pursuit + rng.uniform(0.35, 1.0)
    for time_s in np.arange(start_s + 2, return_time_s - 1, 4.0).tolist():
        story.blink(time_s + rng.uniform(0, 2))
    max_offset_mm = math.dist(initial_posture.position_mm, rig.camera.position_mm) * np.array([0.03, 0.015, 0.03])
    angles_deg = np.array([initial_posture.yaw_deg, initial_posture.pitch_deg, initial_posture.roll_deg])
    for time_s in np.arange(start_s, return_time_s, 2.5).tolist():
        story.move(time_s, initial_posture.position_mm + max_offset_mm * rng.uniform(-1, 1, 3), TRANSITION_DURATION_S)
        story.turn(time_s, angles_deg + rng.uniform(-1, 1, 3) * (7, 3, 3), TRANSITION_DURATION_S)
        story.dilate(time_s, rng.uniform(1.7, 2.4), TRANSITION_DURATION_S)
    story.look_at(return_time_s, initial_posture.target_mm)
    story.move(return_time_s, initial_posture.position_mm, RETURN_DURATION_S)
    story.turn(return_time_s, angles_deg, RETURN_DURATION_S)
    story.dilate(return_time_s, initial_posture.pupil_radius_mm, RETURN_DURATION_S)


def _compute_target_mm(rig: Rig, x: float, y: float) -> FloatArray:
    """Convert the normalized coordinates `x` and `y` on the first surface to the rig frame."""
    if rig.surfaces:
        return rig.surfaces[0].point_mm(x, y)
    return rig.camera.position_mm + np.array([x - 0.5, 0.5 - y, 0]) * DEFAULT_SURFACE_SIZE_MM
