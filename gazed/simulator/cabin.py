"""A simulated driver who glances from the road at each other surface of a rig, with an interval of direct sunlight."""

import math
from dataclasses import dataclass

import numpy as np

from gazed.camera.frame import Frame
from gazed.numeric.angles import direction_to_angles_deg
from gazed.numeric.arrays import FloatArray
from gazed.numeric.rotation import compute_head_rotation
from gazed.rig import Rig, Surface
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import compute_nominal_head_position_mm
from gazed.simulator.story import Posture, Story

FIRST_GLANCE_TIME_S = 2.0
GLANCE_DURATION_S = 1.3
GLANCE_GAP_S = 1.2
HEAD_ROTATION_DURATION_S = 0.4
HEAD_LED_FRACTIONS = (0.95, 0.65)  # contribution of the head to the yaw and the pitch of a head-led glance
MAX_HEAD_ANGLE_DEG = 60.0
MAX_EYE_ROTATION_DEG = 38.0  # in an eye-led glance, the head contributes only the angle in excess of this
NECK_TO_EYES_MM = np.array([0.0, 60.0, -70.0])
SUN_START_S = 12.0
SUN_DURATION_S = 6.0
SUN_RAMP_S = 0.4
SUN_INTENSITY = 1.5


@dataclass(frozen=True)
class ScriptedGlance:
    surface: str
    head_led: bool  # if false, the eyes rotate by up to MAX_EYE_ROTATION_DEG before the head does
    start_s: float
    end_s: float


class CabinSimulator(Simulator):
    """The rig's first surface is the road. Each period has a head-led and an eye-led glance at each other surface."""

    def __init__(self, rig: Rig, seed: int = 0, glasses: bool = True) -> None:
        story, self.glances, self.period_s = make_driving_story(rig, seed)
        super().__init__(rig, seed, [Actor(random_person(seed, glasses), story)])

    def render(self, time_s: float, index: int = 0) -> Frame:
        sun_elapsed_s = time_s % self.period_s - SUN_START_S
        envelope = min(sun_elapsed_s, SUN_DURATION_S - sun_elapsed_s) / SUN_RAMP_S
        self.sunlight = SUN_INTENSITY * min(max(envelope, 0.0), 1.0)
        return super().render(time_s, index)


def make_driving_story(rig: Rig, seed: int) -> tuple[Story, list[ScriptedGlance], float]:
    """Return a periodic script, the glances of its first period, and the period in seconds."""
    rng = np.random.default_rng(seed)
    road_surface, *other_surfaces = rig.surfaces
    road_centre_mm = road_surface.point_mm(0.5, 0.5)
    glance_conditions = [(surface, head_led) for surface in other_surfaces for head_led in (True, False)]
    period_s = FIRST_GLANCE_TIME_S + len(glance_conditions) * (GLANCE_DURATION_S + GLANCE_GAP_S)
    head_position_mm = compute_nominal_head_position_mm(rig) + rng.uniform(-1, 1, 3) * (15, 25, 40)
    story = Story(Posture(tuple(head_position_mm), tuple(road_centre_mm)), period_s)
    story.blink(FIRST_GLANCE_TIME_S / 2)
    glances = []
    for glance_index, condition_index in enumerate(rng.permutation(len(glance_conditions))):
        surface, head_led = glance_conditions[condition_index]
        start_s = FIRST_GLANCE_TIME_S + glance_index * (GLANCE_DURATION_S + GLANCE_GAP_S)
        end_s = start_s + GLANCE_DURATION_S
        glances.append(ScriptedGlance(surface.name, head_led, start_s, end_s))
        _add_gaze_shift(story, start_s, head_position_mm, _sample_target_mm(surface, rng), head_led, rng.normal(0, 2.5))
        is_last = glance_index == len(glance_conditions) - 1  # the period must end in the initial posture
        road_target_mm = road_centre_mm if is_last else _sample_target_mm(road_surface, rng)
        _add_gaze_shift(story, end_s, head_position_mm, road_target_mm, head_led=False, roll_deg=0.0)
        if rng.random() < 0.6:
            story.blink(end_s + rng.uniform(0.5, 0.9))
        story.dilate(end_s, 2.0 if is_last else rng.uniform(1.5, 2.4), 1.0)
    return story, glances, period_s


def _sample_target_mm(surface: Surface, rng: np.random.Generator) -> FloatArray:
    return surface.point_mm(*rng.uniform(0.3, 0.7, 2))


def _add_gaze_shift(
    story: Story, time_s: float, head_position_mm: FloatArray, target_mm: FloatArray, head_led: bool, roll_deg: float
) -> None:
    """Add a saccade to `target_mm`, and the accompanying rotation of the head about the neck."""
    gaze_angles_deg = np.array(direction_to_angles_deg((target_mm - head_position_mm).tolist()))
    eye_led_fraction = max(1 - MAX_EYE_ROTATION_DEG / math.hypot(*gaze_angles_deg, 1e-9), 0.0)
    head_angles_deg = gaze_angles_deg * (HEAD_LED_FRACTIONS if head_led else eye_led_fraction)
    yaw_deg, pitch_deg = np.clip(head_angles_deg, -MAX_HEAD_ANGLE_DEG, MAX_HEAD_ANGLE_DEG)
    position_mm = (
        head_position_mm + compute_head_rotation(yaw_deg, pitch_deg, roll_deg) @ NECK_TO_EYES_MM - NECK_TO_EYES_MM
    )
    story.look_at(time_s, target_mm)
    story.turn(time_s, (yaw_deg, pitch_deg, roll_deg), HEAD_ROTATION_DURATION_S)
    story.move(time_s, position_mm, HEAD_ROTATION_DURATION_S)
