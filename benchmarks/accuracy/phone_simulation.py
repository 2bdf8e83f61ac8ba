"""Simulates a subject holding a phone. Features are extracted once per frame and shared by all gaze methods."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.tracking import finish_calibration
from benchmarks.common.simulation import apply_sensor_gain
from gazed.calibration.profile import Profile
from gazed.eyes.extractor import ExtractorName, EyeSettings, create_extractor
from gazed.eyes.features import EyeFeatures
from gazed.gaze.pccr.options import EyeModel
from gazed.gaze.settings import GazeSettings
from gazed.head.pose import Head
from gazed.head.tracker import HeadSettings, HeadTracker
from gazed.messages import Sample
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.pipeline.commands import UseProfile
from gazed.pipeline.tracker import Tracker, TrackerSettings
from gazed.protocol import commands
from gazed.rig import load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.story import Posture

PHONE_RIG = load_rig(Path(__file__).with_name("phone-rig.toml"))
PHONE_SCREEN = PHONE_RIG.surfaces[0]
RATE_HZ = 30
TARGET_GAP_S = 0.5
SEQUENCE_GAP_S = 5.0
MAX_FACE_SEARCH_FRAMES = 30
UNIT_LED_POWER_DISTANCE_MM = 300
EYE_HEIGHT_FRACTION = 0.1  # the eyes' height above the screen's centre, relative to their distance
POSITION_SIGMA_MM = 3.0  # of the hand's movement, sampled per target
ROTATION_SIGMA_DEG = 1.0
PUPIL_RADIUS_RANGE_MM = (1.8, 2.2)  # sampled per sequence


class GazeMethod(NamedTuple):
    name: str
    extractor: ExtractorName
    model: EyeModel


class ExtractedFrame(NamedTuple):
    time_s: float
    head: Head | None
    eyes_by_extractor: dict[ExtractorName, Sequence[EyeFeatures]]


class PhoneTrial(NamedTuple):
    """The frames of one fixation on a target."""

    target_mm: Vector
    distance_mm: float
    frames: list[ExtractedFrame]


class PhoneSimulation:
    def __init__(self, seed: int, extractor_names: Iterable[ExtractorName], gain: float) -> None:
        self.rng = np.random.default_rng(seed)
        self._pose: Posture | None = None
        self._time_s = 0.0
        self._simulator = Simulator(PHONE_RIG, seed, [Actor(random_person(seed), lambda _: self._pose)])
        apply_sensor_gain(self._simulator, gain)
        self._head_tracker = HeadTracker(PHONE_RIG, HeadSettings())
        self._extractors = {name: create_extractor(EyeSettings(name), PHONE_RIG) for name in extractor_names}

    def capture_trials(
        self, screen_fractions: Iterable[Sequence[float]], distance_mm: float, frame_count: int, roll_deg: float = 0.0
    ) -> list[PhoneTrial]:
        """Capture one trial per target. The phone rolls and the head stays upright, so there is no ocular torsion."""
        self._time_s += SEQUENCE_GAP_S
        led_power = (distance_mm / UNIT_LED_POWER_DISTANCE_MM) ** 2  # substitutes for automatic exposure
        self._simulator.led_powers = [led_power] * len(PHONE_RIG.leds)
        roll_rad = math.radians(roll_deg)
        mean_position_mm = distance_mm * np.array(
            [-EYE_HEIGHT_FRACTION * math.sin(roll_rad), EYE_HEIGHT_FRACTION * math.cos(roll_rad), 1]
        )
        pupil_radius_mm = self.rng.uniform(*PUPIL_RADIUS_RANGE_MM)
        trials: list[PhoneTrial] = []
        for screen_fraction in screen_fractions:
            target_mm = tuple(PHONE_SCREEN.point_mm(*screen_fraction).tolist())
            angles_deg = self.rng.normal((0, 0, roll_deg), ROTATION_SIGMA_DEG).tolist()
            position_mm = tuple(self.rng.normal(mean_position_mm, POSITION_SIGMA_MM).tolist())
            self._pose = replace(Posture(position_mm, target_mm, *angles_deg), pupil_radius_mm=pupil_radius_mm)
            self._time_s += TARGET_GAP_S
            if not trials:
                self._acquire_face()
            trials.append(PhoneTrial(target_mm, distance_mm, [self._capture_frame() for _ in range(frame_count)]))
        return trials

    def _acquire_face(self) -> None:
        for _ in range(MAX_FACE_SEARCH_FRAMES):
            if self._capture_frame().head:
                return

    def _capture_frame(self) -> ExtractedFrame:
        self._time_s += 1 / RATE_HZ
        frame = self._simulator.render(self._time_s)
        head = self._head_tracker.step(frame)
        regions = (head.left, head.right) if head else ()
        return ExtractedFrame(
            self._time_s,
            head,
            {name: extractor.extract_features(frame, regions).features for name, extractor in self._extractors.items()},
        )


class TrialTracker:
    """Runs one gaze method on the extracted features of trials."""

    def __init__(self, method: GazeMethod, profile: Profile | None = None) -> None:
        self.method = method
        self.tracker = Tracker(PHONE_RIG, TrackerSettings(gaze=GazeSettings(method.model)))
        if profile:
            self.tracker.apply_command(UseProfile(profile, pin=True))

    def track_trial(self, trial: PhoneTrial) -> list[Sample]:
        return [
            self.tracker.track_features(time_s, None, eyes[self.method.extractor], head, glints_ordered=False)
            for time_s, head, eyes in trial.frames
        ]


def fit_profile(method: GazeMethod, trials: Iterable[PhoneTrial]) -> Profile | None:
    """Calibrate on `trials`. Return None if the calibration is rejected."""
    trial_tracker = TrialTracker(method)
    tracker = trial_tracker.tracker
    tracker.apply_command(commands.StartCalibration())
    for trial in trials:
        tracker.apply_command(commands.ShowTarget(point_mm=trial.target_mm))
        trial_tracker.track_trial(trial)
    finish_calibration(tracker)
    return tracker.profile


def compute_screen_errors_mm(samples: Iterable[Sample], target_mm: Vector, filtered: bool = False) -> FloatArray:
    """Return the offset from `target_mm` on the screen plane of each sample that has gaze, with shape (n, 2)."""
    rays = [
        (sample.origin_mm, sample.filtered_direction if filtered else sample.direction)
        for sample in samples
        if sample.direction
    ]
    origins_mm, directions = np.array(rays).reshape(-1, 2, 3).swapaxes(0, 1)
    return (origins_mm - directions * origins_mm[:, 2:] / directions[:, 2:] - target_mm)[:, :2]
