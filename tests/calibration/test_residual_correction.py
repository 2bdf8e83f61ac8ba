"""The residual correction of the glints, and the uncertainty from held-out targets."""

import json
import math

import msgspec
import numpy as np
import pytest

from gazed.calibration.profile import load_profile, save_profile
from gazed.errors import GazedError
from gazed.pipeline.commands import UseProfile
from gazed.protocol import commands
from tests.support.subjects import NINE_TARGETS_MM, REPORTED_SIGMA_PX, VALIDATION_TARGETS_MM, SyntheticSubject

SIXTEEN_TARGETS_MM = [(x, y, 0.0) for y in np.linspace(-110, 110, 4) for x in np.linspace(-200, 200, 4)]


class DistortedSubject(SyntheticSubject):
    """A subject behind a lens that displaces the targets by up to 2 degrees, which no eye parameter models."""

    def compute_ground_truth(self, target_mm):
        x, y, z = target_mm
        return super().compute_ground_truth((x + 0.12 * y, y + 18 * math.cos(x / 130), z))


def measure_coverage(subject, targets_mm):
    """Return the fraction of samples on `targets_mm` whose error is at most their `uncertainty_deg`."""
    return np.mean(
        [
            subject.compute_error_deg([sample], target_mm) <= sample.uncertainty_deg
            for target_mm in targets_mm
            for sample in subject.fixate(target_mm, 6)
        ]
    )


@pytest.fixture
def distorted_subject():
    subject = DistortedSubject(1)
    assert subject.calibrate(SIXTEEN_TARGETS_MM).accepted
    return subject


@pytest.mark.parametrize("noise_px", [0.03, 0.3])
def test_correction_halves_error_that_eye_model_cannot_explain(noise_px):
    subject = DistortedSubject(1, noise_px=noise_px)
    subject.tracker.apply_command(commands.StartCalibration())
    subject.show_targets(SIXTEEN_TARGETS_MM, 30)
    subject.finish_calibration()
    subject.noise_px = 0.03
    corrected_bias_deg = subject.measure_bias_deg()
    subject.tracker.apply_command(UseProfile(msgspec.structs.replace(subject.tracker.profile, glint_correction=None)))
    assert corrected_bias_deg < subject.measure_bias_deg() / 2


def test_eyes_that_fit_eye_model_get_no_correction_and_a_covering_uncertainty():
    coverages = []
    for seed in range(6):
        subject = SyntheticSubject(seed, noise_px=REPORTED_SIGMA_PX)
        report = subject.calibrate(NINE_TARGETS_MM)
        assert subject.tracker.profile.glint_correction is None
        assert report.held_out_error_deg > report.error_deg
        coverages.append(measure_coverage(subject, VALIDATION_TARGETS_MM))
    assert 0.55 < np.mean(coverages) < 0.88


def test_uncertainty_reflects_fixation_errors_of_held_out_targets():
    subject = SyntheticSubject(2)
    subject.tracker.apply_command(commands.StartCalibration())
    for target_mm in SIXTEEN_TARGETS_MM:
        subject.tracker.apply_command(commands.ShowTarget(point_mm=target_mm))
        subject.fixate(tuple(subject.rng.normal(target_mm, (5, 5, 0))))
    subject.finish_calibration()
    expected_uncertainty_deg = 1.5 * math.degrees(5 / 600)
    assert subject.fixate((0, 0, 0))[-1].uncertainty_deg == pytest.approx(expected_uncertainty_deg, rel=0.4)


def test_uncertainty_grows_with_distance_from_targets(distorted_subject):
    near_sample, far_sample = (
        distorted_subject.fixate(point_mm)[-1] for point_mm in [SIXTEEN_TARGETS_MM[5], (-60, -260, 0)]
    )
    assert far_sample.uncertainty_deg > 1.3 * near_sample.uncertainty_deg


def test_correct_hints_do_not_undo_correction(distorted_subject):
    point_mm = (0, 0, 0)
    for _ in range(10):
        distorted_subject.fixate(point_mm, 18)
        status = distorted_subject.tracker.apply_command(commands.Hint(point_mm=point_mm, spread_deg=0.1))
    assert status.calibration.hints == 10
    assert distorted_subject.measure_bias_deg([point_mm]) < 0.25


def test_profile_stores_correction_and_rejects_invalid_one(distorted_subject, tmp_path):
    path = tmp_path / "profile.json"
    save_profile(distorted_subject.tracker.profile, path)
    assert load_profile(path) == distorted_subject.tracker.profile
    profile_json = json.loads(path.read_text())
    profile_json["glint_correction"]["length_scale_deg"] = 0
    path.write_text(json.dumps(profile_json))
    with pytest.raises(GazedError, match="length_scale_deg"):
        load_profile(path)
