"""Synthetic subjects whose eye features come from the simulator's optics, which share no code with the solver."""

import math
from dataclasses import replace

import numpy as np

from gazed.analysis.feature_table import MISSING_GLINT
from gazed.examples import KIOSK_RIG
from gazed.eyes.features import EyeFeatures, EyeRegion, Glint
from gazed.head.pose import Head
from gazed.numeric.rotation import compute_head_rotation
from gazed.pipeline.tracker import Tracker, TrackerSettings
from gazed.protocol import commands
from gazed.rig import load_rig
from gazed.simulator.eye.eyeball import SimulatedEyePose, compute_eye_rotation, sample_eyeballs
from gazed.simulator.eye.optics import project_eye_features

KIOSK = load_rig(KIOSK_RIG)
NINE_TARGETS_MM = [(x, y, 0.0) for y in (110.0, 0.0, -110.0) for x in (-200.0, 0.0, 200.0)]
FIVE_TARGETS_MM = NINE_TARGETS_MM[::2]
VALIDATION_TARGETS_MM = ((-150, 70, 0), (170, 90, 0), (30, -20, 0), (-90, -100, 0), (160, -80, 0))

REPORTED_SIGMA_PX = 0.05
PUPIL_RADIUS_MM = 2.0
EYE_REGION_OFFSET_MM = 8.0  # from the centre of rotation forward to the plane of the eye corners
EYE_REGION_PX_PER_MM = 4.0


def compute_angle_deg(first_direction, second_direction):
    """Return the angle between `first_direction` and `second_direction`, which need not be normalized."""
    return math.degrees(
        math.atan2(
            np.linalg.norm(np.cross(first_direction, second_direction)), np.dot(first_direction, second_direction)
        )
    )


def remove_glints(eye, leds):
    return replace(eye, glints=tuple(MISSING_GLINT if led in leds else glint for led, glint in enumerate(eye.glints)))


class SyntheticSubject:
    """Feeds a tracker with the features of random eyes. Tests set the pose attributes, then call `fixate`."""

    def __init__(self, seed=0, rig=KIOSK, noise_px=0.03, tracker=None, **settings):
        self.rng = np.random.default_rng(seed)
        self.eyeballs = sample_eyeballs(self.rng)
        self.eye_spacing_mm = self.rng.normal(63, 3.5)
        self.rig = rig
        self.noise_px = noise_px
        self.tracker = tracker or Tracker(rig, TrackerSettings(**settings))
        self.position_mm = np.array([0.0, 30.0, 600.0])
        self.angles_deg = (0.0, 0.0, 0.0)  # yaw, pitch and roll of the head
        self.torsion_deg = 0.0
        self.time_s = 0.0
        self.period_s = 1 / 60
        self.track_id = 1
        self.glints_ordered = False

    def compute_ground_truth(self, target_mm):
        """Return the exact features of both eyes for a fixation on `target_mm`, and the `Head`."""
        head_rotation = compute_head_rotation(*self.angles_deg)
        camera = self.rig.camera
        target_mm = np.array(target_mm, float)
        features, regions = [], []
        for eyeball, spacing_fraction in zip(self.eyeballs, (-0.5, 0.5), strict=True):
            centre_mm = self.position_mm + spacing_fraction * self.eye_spacing_mm * head_rotation[:, 0]
            eye_rotation = compute_eye_rotation(eyeball, centre_mm, head_rotation, target_mm, self.torsion_deg)
            pose = SimulatedEyePose(centre_mm, head_rotation, eye_rotation, PUPIL_RADIUS_MM)
            features.append(project_eye_features(eyeball, pose, camera, self.rig.led_positions_mm))
            region_centre_px = camera.project_points([centre_mm - EYE_REGION_OFFSET_MM * head_rotation[:, 2]])[0]
            regions.append(EyeRegion(*region_centre_px, EYE_REGION_PX_PER_MM))
        return features, Head(tuple(self.position_mm), *self.angles_deg, *regions, self.track_id)

    def add_noise(self, ground_truth):
        """Return `ground_truth` with Gaussian noise of standard deviation `noise_px`, and one glint per LED."""
        (x, y), *glint_positions_px = self.rng.normal(
            [(ground_truth.pupil.x, ground_truth.pupil.y), *ground_truth.glints_px], self.noise_px
        ).tolist()
        glints = [
            MISSING_GLINT if math.isnan(point_px[0]) else Glint(*point_px, REPORTED_SIGMA_PX)
            for point_px in glint_positions_px
        ]
        return EyeFeatures(
            "open", None, replace(ground_truth.pupil, x=x, y=y, sigma_px=REPORTED_SIGMA_PX), tuple(glints)
        )

    def generate_frames(self, target_mm, frame_count=12, corrupt_eye=lambda side, eye: eye):
        """Yield `time_s`, the eye features and the head for `frame_count` frames of fixation on `target_mm`.

        `corrupt_eye` receives glints in LED order.
        """
        ground_truths, head = self.compute_ground_truth(target_mm)
        for _ in range(frame_count):
            eyes = [corrupt_eye(side, self.add_noise(ground_truth)) for side, ground_truth in enumerate(ground_truths)]
            self.time_s += self.period_s
            yield self.time_s, eyes if self.glints_ordered else [self._shuffle_glints(eye) for eye in eyes], head

    def fixate(self, target_mm, frame_count=12, corrupt_eye=lambda side, eye: eye):
        """Return the tracker's samples for `generate_frames`."""
        return [
            self.tracker.track_features(time_s, None, eyes, head, self.glints_ordered)
            for time_s, eyes, head in self.generate_frames(target_mm, frame_count, corrupt_eye)
        ]

    def simulate_absence(self, duration_s):
        self.tracker.track_features(self.time_s + self.period_s, None, ())
        self.time_s += duration_s
        self.tracker.track_features(self.time_s, None, ())

    def show_targets(self, targets_mm, frame_count=12):
        for target_mm in targets_mm:
            self.tracker.apply_command(commands.ShowTarget(point_mm=target_mm))
            self.fixate(target_mm, frame_count)

    def finish_calibration(self, pin=False):
        fit_job = self.tracker.apply_command(commands.FinishCalibration(pin))
        return self.tracker.apply_command(fit_job.run())

    def calibrate(self, targets_mm=NINE_TARGETS_MM, pin=False):
        self.tracker.apply_command(commands.StartCalibration())
        self.show_targets(targets_mm)
        return self.finish_calibration(pin)

    def measure_bias_deg(self, targets_mm=VALIDATION_TARGETS_MM):
        return float(np.mean([self.compute_error_deg(self.fixate(target_mm), target_mm) for target_mm in targets_mm]))

    def compute_error_deg(self, samples, target_mm):
        """Return the error of the mean point of gaze of `samples` from `target_mm`.

        It is measured as an angle at the true head position, `position_mm`.
        """
        points_mm = []
        for sample in samples:
            origin_mm, direction = np.array(sample.origin_mm), np.array(sample.direction)
            points_mm.append(origin_mm + direction * ((target_mm - origin_mm) @ direction))
        return math.degrees(math.dist(np.mean(points_mm, 0), target_mm) / math.dist(target_mm, self.position_mm))

    def _shuffle_glints(self, eye):
        glints = [glint for glint in eye.glints if glint is not MISSING_GLINT]
        return replace(eye, glints=tuple(glints[index] for index in self.rng.permutation(len(glints))))
