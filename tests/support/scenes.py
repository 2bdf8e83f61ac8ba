"""Small rigs and simulated scenes for the tests of the head tracker, the pipeline and the simulator."""

import functools

import numpy as np

from gazed.numeric.rotation import compute_head_rotation
from gazed.rig import Camera, Led, Rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.story import Posture, Story

SEATED_POSTURE = Posture((0, 30, 600))
FIRST_PERSON_SEED = 5
TARGET_DISTANCE_MM = 600

get_cached_person = functools.cache(random_person)


def make_small_rig(size_px=(640, 400), focal_px=800.0, head_box=None, **camera_options):
    """Return a rig with two LEDs and a camera that is aimed at `SEATED_POSTURE`."""
    centre_px = (size_px[0] - 1) / 2, (size_px[1] - 1) / 2
    camera = Camera(
        size_px, (focal_px, focal_px), centre_px, (0, -100, 0), SEATED_POSTURE.position_mm, **camera_options
    )
    return Rig(camera, (Led((-170, -100, 0)), Led((170, -100, 0))), head_box=head_box)


def make_simulator(rig, *scenarios, glasses=False):
    """Return a simulator with one subject per scenario. A scenario is a `Story` or a constant `Posture`."""
    stories = [Story(scenario) if isinstance(scenario, Posture) else scenario for scenario in scenarios]
    actors = [Actor(get_cached_person(seed, glasses), story) for seed, story in enumerate(stories, FIRST_PERSON_SEED)]
    return Simulator(rig, actors=actors)


def make_rotated_posture(yaw_deg=0, pitch_deg=0, roll_deg=0, position_mm=SEATED_POSTURE.position_mm):
    """Return a posture whose gaze target is on the head's forward axis."""
    backward_axis = compute_head_rotation(yaw_deg, pitch_deg, roll_deg)[:, 2]
    target_mm = np.array(position_mm) - TARGET_DISTANCE_MM * backward_axis
    return Posture(position_mm, target_mm, yaw_deg, pitch_deg, roll_deg)
