"""Strabismus, and the user's eye selection."""

import numpy as np
import pytest

from gazed.calibration.profile import load_profile, save_profile
from gazed.eyes.features import EyeFeatures
from gazed.pipeline.commands import UseProfile
from gazed.pipeline.tracker import Tracker
from gazed.protocol import commands
from tests.support.subjects import KIOSK, NINE_TARGETS_MM, SyntheticSubject, compute_angle_deg

CENTRE_MM = (0, 0, 0)


class StrabismicSubject(SyntheticSubject):
    """A subject with strabismus: the eye with index `side` deviates from the target by `deviation_deg`.

    `motility` scales its rotation relative to the other eye.
    """

    def __init__(self, seed=0, side=0, deviation_deg=(0.0, 0.0), motility=1.0):
        super().__init__(seed)
        self.side = side
        self.deviation_deg = deviation_deg  # to the right and up
        self.motility = motility  # the fraction of the other eye's rotation

    def compute_ground_truth(self, target_mm):
        features, head = super().compute_ground_truth(target_mm)
        offset_mm = self.position_mm[2] * np.tan(np.radians([*self.deviation_deg, 0]))
        deviated_features, _ = super().compute_ground_truth(self.motility * np.array(target_mm) + offset_mm)
        features[self.side] = deviated_features[self.side]
        return features, head

    def get_eyes_in_use(self):
        return self.tracker.get_status().calibration.eyes_in_use


def close_left_eye(eye_index, eye):
    return eye if eye_index else EyeFeatures("closed")


@pytest.mark.parametrize(
    ("side", "deviation_deg", "motility"),
    [(0, (-15, 0), 1), (0, (20, 0), 1), (1, (17, 0), 1), (1, (0, -12), 1), (0, (0, 0), 0), (1, (0, 0), 0.4)],
)
def test_calibration_rejects_deviating_eye_or_prosthesis(side, deviation_deg, motility):
    subject = StrabismicSubject(1, side, deviation_deg, motility)
    report = subject.calibrate()
    assert report.accepted
    (warning,) = report.warnings
    assert warning.startswith(f"the {('left', 'right')[side]} eye deviated")
    assert subject.measure_bias_deg() < 0.35
    assert subject.get_eyes_in_use() == ("right", "left")[side]


@pytest.mark.parametrize("deviation_deg", [-12, -8, -5, 3, 7])
def test_small_constant_deviation_does_not_bias_calibrated_gaze(deviation_deg):
    subject = StrabismicSubject(2, 0, (deviation_deg, 0))
    report = subject.calibrate()
    assert report.accepted
    assert "rig file" not in str(report.warnings)
    assert subject.measure_bias_deg() < 0.5


def test_calibration_rejects_eye_that_deviates_on_some_targets():
    subject = StrabismicSubject(3, 1)
    subject.tracker.apply_command(commands.StartCalibration())
    for index, target_mm in enumerate(NINE_TARGETS_MM):
        subject.deviation_deg = (10 * (index in (1, 5, 6)), 0)
        subject.show_targets([target_mm])
    assert subject.finish_calibration().warnings == [
        "the right eye deviated on several targets; gaze follows the other eye"
    ]
    subject.deviation_deg = (5, 0)
    assert subject.measure_bias_deg() < 0.35


def test_target_becomes_steady_despite_deviating_eye():
    subject = StrabismicSubject(1, 0, (-20, 0))
    subject.tracker.apply_command(commands.StartCalibration())
    subject.show_targets([CENTRE_MM], 60)
    assert subject.tracker.get_status().calibration.target_steady


def test_eye_that_was_never_usable_in_calibration_is_not_used():
    subject = StrabismicSubject(4)
    subject.tracker.apply_command(commands.StartCalibration())
    for target_mm in NINE_TARGETS_MM:
        subject.tracker.apply_command(commands.ShowTarget(point_mm=target_mm))
        subject.fixate(target_mm, 12, close_left_eye)
    subject.finish_calibration()
    subject.deviation_deg = (4, 0)
    assert subject.measure_bias_deg() < 0.35
    assert subject.fixate(CENTRE_MM, 1)[0].left.direction is not None


@pytest.mark.parametrize(("side", "deviation_deg"), [(0, (-15, 0)), (1, (15, 0)), (0, (16, 0)), (1, (0, 6))])
def test_gaze_follows_fixating_eye_during_intermittent_deviation(side, deviation_deg):
    subject = StrabismicSubject(5, side)
    subject.calibrate()
    target_mm = (170 * (1 - 2 * side), 0, 0)  # an outward deviation brings the eye nearer to the head's axis
    subject.fixate(target_mm)
    for fraction in np.linspace(0, 1, 10):
        subject.deviation_deg = fraction * np.array(deviation_deg)
        subject.fixate(target_mm, 3)
    sample = subject.fixate(target_mm)[-1]
    assert subject.get_eyes_in_use() == ("right", "left")[side]
    assert compute_angle_deg(sample.filtered_direction, np.subtract(target_mm, sample.origin_mm)) < 0.6
    assert subject.measure_bias_deg() < 0.35
    subject.deviation_deg = (0, 0)
    subject.fixate(target_mm)
    assert subject.get_eyes_in_use() == "both"


@pytest.mark.parametrize("side", [0, 1])
def test_uncalibrated_deviation_is_covered_by_uncertainty_until_fixating_eye_is_known(side):
    # The uncalibrated rays of these eyes converge by an extra 8 degrees, which hides part of the deviation.
    subject = StrabismicSubject(6, side, (28 * (2 * side - 1), 0))
    target_mm = (200 * (1 - 2 * side), 0, 0)
    sample = subject.fixate(target_mm)[-1]
    assert subject.compute_error_deg([sample], target_mm) < 1.3 * sample.uncertainty_deg
    for _ in range(20):
        subject.fixate((*subject.rng.uniform((-210, -115), (210, 115)), 0), 3)
    assert subject.get_eyes_in_use() == ("right", "left")[side]
    assert subject.measure_bias_deg() < 4.5  # the uncalibrated error of that eye


def test_hints_identify_fixating_eye_and_refine_it():
    subject = StrabismicSubject(6, 0, (-28, 0))
    for _ in range(3):
        subject.fixate((200, 0, 0), 18)
        subject.tracker.apply_command(commands.Hint(point_mm=(200, 0, 0)))
    assert subject.get_eyes_in_use() == "right"
    assert subject.measure_bias_deg([(200, 0, 0)]) < 2.0


def test_aligned_eyes_are_both_used_at_any_fixation_distance():
    for seed in range(20):
        subject = StrabismicSubject(seed)
        for target_mm in [(0, 0, -20_000), (150, -50, 0), (0, -40, 300)]:
            subject.fixate(target_mm, 5)
            assert subject.get_eyes_in_use() == "both", (seed, target_mm)


def test_choice_of_eyes_overrides_calibration_and_is_stored_in_profile(tmp_path):
    subject = StrabismicSubject(7, 0)
    subject.calibrate()
    subject.deviation_deg = (4, 0)  # within the range of vergence, so it is not recognized
    biases_deg = {}
    for eyes in ("left", "both", "right"):
        status = subject.tracker.apply_command(commands.SelectEyes(eyes)).calibration
        assert (status.eyes, status.eyes_in_use) == (eyes, eyes)
        biases_deg[eyes] = subject.measure_bias_deg()
    assert biases_deg == pytest.approx({"left": 4, "both": 2, "right": 0}, abs=0.5)

    save_profile(subject.tracker.profile, tmp_path / "profile.json")
    subject.tracker = Tracker(KIOSK)
    subject.tracker.apply_command(UseProfile(load_profile(tmp_path / "profile.json")))
    assert subject.measure_bias_deg() < 0.35


def test_choice_without_profile_is_calibrated_and_ends_with_its_subject():
    subject = StrabismicSubject(8, 1, (3, 0))
    subject.fixate(CENTRE_MM, 1)
    subject.tracker.apply_command(commands.SelectEyes("left"))
    report = subject.calibrate()
    assert (report.warnings, report.targets[0].right_problem) == ([], "was not selected")
    assert (subject.tracker.profile.eyes, subject.tracker.profile.rejected_eye) == ("left", "right")
    subject.simulate_absence(5)
    assert subject.tracker.get_status().calibration.eyes == "auto"


def test_resume_command_keeps_choice_of_eyes():
    subject = StrabismicSubject()
    subject.fixate(CENTRE_MM, 1)
    subject.tracker.apply_command(commands.SelectEyes("right"))
    status = Tracker(KIOSK).apply_command(subject.tracker.make_resume_subject_command())
    assert status.calibration.eyes_in_use == "right"
