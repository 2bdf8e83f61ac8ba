"""The outputs derived from the solver: surface hits, filtered directions, uncertainty and accuracy predictions."""

from dataclasses import replace

import numpy as np
import pytest

from gazed.gaze.pccr.eye_model import PARAMETER_COUNT
from gazed.gaze.prediction import predict
from gazed.gaze.settings import GazeSettings
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.rig import Rig, Surface
from gazed.simulator.eye.eyeball import Eyeball
from tests.support.subjects import FIVE_TARGETS_MM, KIOSK, NINE_TARGETS_MM, SyntheticSubject, compute_angle_deg

EYE_CENTRES_MM = np.array([[-31.5, 30, 600], [31.5, 30, 600]])
SCREEN_CENTRE_MM = (0, 0, 0)
MAX_CONTINUITY_OFFSET_DEG = 0.005  # only the filter's input cancels the changes of the two eyes' weights


def test_intersect_ray_returns_hit_in_millimetres_fractions_and_pixels():
    hit = SurfaceIntersector(KIOSK).intersect_ray((119.0, 67.0, 500.0), (0.0, 0.0, -1.0))
    assert (hit.surface, hit.inside, hit.point_mm) == ("screen", True, (119, 67, 0))
    assert [*hit.position_mm, *hit.fraction, *hit.position_px] == pytest.approx([357, 67, 0.75, 0.25, 1440, 270])


def test_intersect_ray_returns_none_for_ray_that_points_away():
    assert SurfaceIntersector(KIOSK).intersect_ray((0.0, 0.0, 500.0), (0.0, 0.0, 1.0)) is None


def test_intersect_ray_selects_nearest_hit_or_else_nearest_miss():
    mirror_surface = Surface("mirror", (200, 50, 100), (400, 50, 100), (200, -50, 100))
    intersector = SurfaceIntersector(Rig(KIOSK.camera, surfaces=(*KIOSK.surfaces, mirror_surface)))
    hits = [intersector.intersect_ray((x, 0.0, 500.0), (0.0, 0.0, -1.0)) for x in (0.0, 220.0, 450.0, -300.0)]
    expected = [("screen", True), ("mirror", True), ("mirror", False), ("screen", False)]
    assert [(hit.surface, hit.inside) for hit in hits] == expected


@pytest.mark.parametrize("rate_hz", [30, 60, 240])
def test_adaptive_filter_reduces_fixation_noise_without_saccade_lag(rate_hz):
    subject = SyntheticSubject(1, noise_px=0.05)
    subject.period_s = 1 / rate_hz
    samples = subject.fixate(SCREEN_CENTRE_MM, 240)[120:]
    raw_noise = np.diff([sample.direction for sample in samples], axis=0).std()
    filtered_noise = np.diff([sample.filtered_direction for sample in samples], axis=0).std()
    assert filtered_noise < 0.45 * raw_noise
    after_saccade = subject.fixate((20, 0, 0), 1)[0]
    assert compute_angle_deg(after_saccade.filtered_direction, after_saccade.direction) < MAX_CONTINUITY_OFFSET_DEG


def test_moving_average_filter_returns_mean_of_window():
    samples = SyntheticSubject(1, gaze=GazeSettings(filter="average", average_s=4 / 60)).fixate(SCREEN_CENTRE_MM)
    mean_direction = np.mean([sample.direction for sample in samples[-4:]], 0)
    assert compute_angle_deg(samples[-1].filtered_direction, mean_direction) < MAX_CONTINUITY_OFFSET_DEG


@pytest.mark.parametrize(
    ("targets_mm", "noise_px"),
    [([], 0.03), (NINE_TARGETS_MM[4:5], 0.03), (FIVE_TARGETS_MM, 0.025), (NINE_TARGETS_MM, 0.1)],
)
def test_uncertainty_covers_about_68_percent_of_errors(targets_mm, noise_px):
    is_covered = []
    for seed in range(20):
        subject = SyntheticSubject(seed, noise_px=noise_px)
        if targets_mm:
            subject.calibrate(targets_mm)
        for _ in range(4):
            subject.position_mm = subject.rng.uniform((-50, 0, 520), (50, 60, 700))
            target_mm = (*subject.rng.uniform((-220, -120), (220, 120)), 0.0)
            for sample in subject.fixate(target_mm, 24)[18:]:
                is_covered.append(subject.compute_error_deg([sample], target_mm) < sample.uncertainty_deg)
    assert 0.55 < np.mean(is_covered) < 0.9  # the simulated population has less variance than the prior


def test_uncertainty_increases_when_eyes_disagree():
    def displace_left_pupil(eye_index, eye):
        return eye if eye_index else replace(eye, pupil=replace(eye.pupil, y=eye.pupil.y + 3))

    subject = SyntheticSubject(1)
    subject.calibrate(FIVE_TARGETS_MM)
    assert subject.fixate(SCREEN_CENTRE_MM)[-1].uncertainty_deg < 0.5
    sample = subject.fixate(SCREEN_CENTRE_MM, 1, displace_left_pupil)[0]
    assert sample.uncertainty_deg > 0.8 * subject.compute_error_deg([sample], SCREEN_CENTRE_MM) > 2


def test_predicted_features_match_simulator():
    subject = SyntheticSubject()
    subject.eye_spacing_mm = 63
    subject.eyeballs = [
        Eyeball(asphericity=-0.25, apex_mm=13.1, alpha_deg=alpha_deg, beta_deg=1.5) for alpha_deg in (5, -5)
    ]
    parameters = np.zeros((2, PARAMETER_COUNT))
    parameters[:, :5] = 7.8, 4.2, 5, 1.5, -0.25
    for target_mm in NINE_TARGETS_MM:
        prediction = predict(KIOSK, EYE_CENTRES_MM, target_mm, parameters=parameters)
        for eye_index, expected in enumerate(subject.compute_ground_truth(target_mm)[0]):
            assert prediction.pupils_px[eye_index] == pytest.approx((expected.pupil.x, expected.pupil.y), abs=0.1)
            assert prediction.glints_px[eye_index] == pytest.approx(expected.glints_px, abs=0.1)


def test_predicted_noise_matches_measured_noise():
    samples = SyntheticSubject(noise_px=0.05).fixate(SCREEN_CENTRE_MM, 400)[200:]
    mean_direction = np.mean([sample.direction for sample in samples], 0)
    measured_noise_deg = np.percentile([compute_angle_deg(sample.direction, mean_direction) for sample in samples], 68)
    assert predict(KIOSK, EYE_CENTRES_MM, SCREEN_CENTRE_MM, 0.05).noise_deg == pytest.approx(
        measured_noise_deg, rel=0.25
    )
    assert np.isnan(predict(KIOSK, EYE_CENTRES_MM, (0, 900, 0)).noise_deg)
