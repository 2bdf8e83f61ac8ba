"""Validation metrics on synthetic samples with exactly known errors."""

import math
import re

import numpy as np
import pytest
from pytest import approx

from gazed.analysis.reports.validation import generate_warnings, render_validation_report
from gazed.analysis.validation.metrics import compute_validation_metrics
from gazed.analysis.validation.trial import ValidationTrial, create_trimmed_trial, split_into_trials
from gazed.calibration.targets import TargetInterval
from gazed.errors import GazedError
from gazed.messages import Sample
from gazed.numeric.angles import compute_direction
from tests.support.sample_builder import CABIN, KIOSK

EYE_POSITION_MM = (0.0, 0.0, 600.0)
SCREEN_CENTRE_MM = (0.0, 0.0, 0.0)


def make_sample(point_mm, origin_mm=EYE_POSITION_MM, source="glints", frame=0):
    """Return a sample whose gaze ray passes through `point_mm`."""
    direction = compute_direction(origin_mm, point_mm)
    ray_fields = {"origin_mm": origin_mm, "direction": direction, "filtered_direction": direction}
    return Sample(time_s=frame / 60, frame=frame, source=source, calibrated=True, uncertainty_deg=2.5, **ray_fields)


def make_offset_sample(yaw_deg, **sample_fields):
    """Return a sample whose gaze is `yaw_deg` to the right of the screen's centre."""
    return make_sample((EYE_POSITION_MM[2] * math.tan(math.radians(yaw_deg)), 0, 0), **sample_fields)


def test_accuracy_precision_and_loss_match_their_definitions():
    samples = [
        make_offset_sample(1),
        make_offset_sample(3),
        make_offset_sample(40, source="head"),
        make_offset_sample(2),
        Sample(time_s=0),
    ]
    metrics = compute_validation_metrics([ValidationTrial(KIOSK, SCREEN_CENTRE_MM, samples)])
    assert (metrics.accuracy_deg, metrics.precision_deg, metrics.loss) == approx((2, 2, 0.4))
    assert metrics.targets[0].offset_deg == approx((2, 0))
    assert metrics.targets[0].spread_deg == approx(math.sqrt(2 / 3))
    assert metrics.percentiles[0].raw_deg == approx(2)
    assert metrics.within_uncertainty == approx(2 / 3)
    assert metrics.sources == {"glints": 3, "head": 1, "none": 1}


def test_accuracy_and_precision_are_unaffected_by_head_translation():
    samples = [make_sample(SCREEN_CENTRE_MM, (20.0 * index, 0.0, 600.0)) for index in range(9)]
    metrics = compute_validation_metrics([ValidationTrial(KIOSK, SCREEN_CENTRE_MM, samples)])
    assert (metrics.accuracy_deg, metrics.precision_deg) == approx((0, 0), abs=1e-9)


@pytest.mark.parametrize("surface", CABIN.surfaces, ids=lambda surface: surface.name)
def test_trial_errors_equal_true_angles_and_distances_on_each_surface(surface):
    rng = np.random.default_rng(0)
    origin_mm = (0.0, 220.0, 600.0)
    target_fraction = rng.uniform(0, 1, 2)
    gaze_fractions = rng.uniform(0, 1, (20, 2))
    samples = [make_sample(surface.point_mm(*gaze_fraction), origin_mm) for gaze_fraction in gaze_fractions]
    trial = ValidationTrial(CABIN, tuple(surface.point_mm(*target_fraction)), samples)
    expected_errors_deg = np.degrees(np.arccos(trial.raw_directions @ compute_direction(origin_mm, trial.point_mm)))
    expected_offsets_mm = (gaze_fractions - target_fraction) * np.linalg.norm(surface.edges_mm, axis=1)
    assert trial.surface == surface
    assert np.linalg.norm(trial.compute_errors_deg(trial.raw_directions), axis=1) == approx(expected_errors_deg)
    assert trial.compute_errors_mm(trial.raw_directions) == approx(expected_offsets_mm, abs=8)


def test_button_size_is_twice_offset_plus_two_sigma_at_worst_covered_target():
    def make_trial(x_mm, offset_mm):
        samples = [make_sample((x_mm + offset_mm + sign, 2 * sign, 0)) for sign in (-1, 1) * 3]
        return ValidationTrial(KIOSK, (x_mm, 0, 0), samples)

    trials = [make_trial(-150, 1), make_trial(-50, -3), make_trial(50, 2), make_trial(150, 20)]
    full_coverage, _, partial_coverage, _ = compute_validation_metrics(trials).buttons
    assert (full_coverage.targets_served, *full_coverage.size_mm, full_coverage.hit_share) == approx((4, 44, 8, 1))
    assert (partial_coverage.targets_served, *partial_coverage.size_mm) == approx((3, 10, 8))
    assert partial_coverage.hit_share == approx(0.75)
    assert partial_coverage.size_px == approx((10 * 1920 / 476, 8 * 1080 / 268))


@pytest.mark.parametrize(
    ("offsets_deg", "expected_sample_count"),
    [([15] * 12 + [7] + [1] * 47, 47), ([1] * 5 + [15] * 8 + [1] * 47, 60), ([15] * 50 + [1] * 70, 120)],
    ids=["initial_saccade", "later_glance_away", "arrival_after_reaction_time"],
)
def test_trimming_removes_only_initial_samples_within_reaction_time(offsets_deg, expected_sample_count):
    samples = [make_offset_sample(offset_deg, frame=index) for index, offset_deg in enumerate(offsets_deg)]
    assert create_trimmed_trial(KIOSK, SCREEN_CENTRE_MM, samples).sample_count == expected_sample_count


def test_split_into_trials_uses_frame_ranges_and_rejects_target_beyond_input():
    samples = [make_offset_sample(frame / 100, frame=frame) for frame in range(30)]
    targets = [
        TargetInterval(first_frame, last_frame, SCREEN_CENTRE_MM, line)
        for line, (first_frame, last_frame) in enumerate([(2, 4), (5, 5), (20, 29), (30, 40)], start=2)
    ]
    metrics = compute_validation_metrics(split_into_trials(KIOSK, samples, targets[:3]))
    assert [target.accuracy_deg for target in metrics.targets] == approx([0.03, 0.05, 0.245])
    with pytest.raises(GazedError, match=r"line 5 .* frame 30; the input ends with frame 29"):
        split_into_trials(KIOSK, samples, targets)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rig", [KIOSK, CABIN], ids=["kiosk", "cabin"])
@pytest.mark.parametrize(
    ("valid_count", "expected_warning"), [(0, "No sample contains gaze"), (1, "at targets 0, 1."), (9, "at target 1.")]
)
def test_target_without_gaze_produces_warning_and_report_without_nan(rig, valid_count, expected_warning):
    trials = [
        ValidationTrial(rig, SCREEN_CENTRE_MM, [make_offset_sample(1)] * valid_count),
        ValidationTrial(rig, (90.0, 0.0, 0.0), [Sample(time_s=0)] * 9),
    ]
    metrics = compute_validation_metrics(trials)
    assert metrics.loss == approx(9 / (9 + valid_count))
    assert expected_warning in next(generate_warnings(metrics))
    assert not re.search(r"(?<![a-z])(nan|inf)\b", render_validation_report(rig, trials, metrics, "lost"))
