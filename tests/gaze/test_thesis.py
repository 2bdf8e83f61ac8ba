"""The error from ignoring the relative roll of eye and device, as derived in chapter 4 of Brousseau's thesis."""

import math

import numpy as np
import pytest

from gazed.gaze.pccr.eye_model import ALPHA, BETA, LEFT
from gazed.gaze.pccr.geometry import make_rig_geometry
from gazed.gaze.pccr.observation import EYE_OBSERVATION_DTYPE
from gazed.gaze.pccr.options import get_model_options
from gazed.gaze.pccr.orientation import compute_eye_frame, set_orbit_axes
from gazed.gaze.settings import GazeSettings
from gazed.simulator.eye.eyeball import Eyeball
from tests.support.subjects import FIVE_TARGETS_MM, KIOSK, SyntheticSubject, compute_angle_deg


def compute_roll_error_deg(alpha_deg, beta_deg, roll_deg):
    """Return the angle between the visual axes with and without `roll_deg`, for an eye facing the screen."""
    observation = np.zeros(1, EYE_OBSERVATION_DTYPE)[0]
    observation["uses_listing_law"] = get_model_options("thesis").uses_listing_law
    observation["parameters"][[ALPHA, BETA]] = alpha_deg, beta_deg
    visual_axes = []
    for roll_rad in (0.0, math.radians(roll_deg)):
        interocular_axis = (math.cos(roll_rad), math.sin(roll_rad), 0.0)
        set_orbit_axes(observation, LEFT, interocular_axis, (0.0, 0.0, -1.0), (0.0, 0.0, 0.0))
        visual_axes.append(compute_eye_frame(make_rig_geometry(KIOSK), observation).visual_axis)
    return compute_angle_deg(*visual_axes)


def test_roll_error_matches_equation_4_17():
    for angles_deg in np.random.default_rng(0).uniform((-7, -4, 1), (7, 4, 180), (50, 3)):
        sin_alpha, sin_beta, _ = np.sin(np.radians(angles_deg))
        cos_alpha, cos_beta, cos_roll = np.cos(np.radians(angles_deg))
        expected_error_rad = math.acos(
            cos_roll * (sin_alpha**2 * cos_beta**2 + sin_beta**2) + cos_alpha**2 * cos_beta**2
        )
        assert compute_roll_error_deg(*angles_deg) == pytest.approx(math.degrees(expected_error_rad), abs=1e-5)
    assert compute_roll_error_deg(3.0, 1.5, 90) == pytest.approx(4.7, abs=0.05)


@pytest.mark.parametrize(
    ("alpha_deg", "beta_deg", "expected_at_45_deg", "expected_at_90_deg"),
    [(1.73, 0.5, 1.37, 2.54), (1.21, 0.28, 0.94, 1.75), (1.78, 0.92, 1.53, 2.83), (2.67, 0.25, 2.06, 3.81)],
)
def test_roll_error_matches_theory_row_of_table_4_2(alpha_deg, beta_deg, expected_at_45_deg, expected_at_90_deg):
    tolerance_deg = 0.02  # the table's inputs are rounded
    assert compute_roll_error_deg(alpha_deg, beta_deg, 45) == pytest.approx(expected_at_45_deg, abs=tolerance_deg)
    assert compute_roll_error_deg(alpha_deg, beta_deg, 90) == pytest.approx(expected_at_90_deg, abs=tolerance_deg)


def test_monocular_gaze_at_90_degree_roll_is_accurate_only_with_roll_compensation():
    errors_deg = {}
    for eye_model in ("thesis", "thesis-no-roll"):
        subject = SyntheticSubject(noise_px=0.0, gaze=GazeSettings(model=eye_model))
        subject.eyeballs = [Eyeball(alpha_deg=alpha_deg, beta_deg=1.5) for alpha_deg in (3.0, -3.0)]
        assert subject.calibrate(FIVE_TARGETS_MM).accepted
        assert subject.tracker.profile.left.asphericity == 0
        subject.angles_deg = (0, 0, 90)
        left_sample = subject.fixate((0, 0, 0))[-1].left
        errors_deg[eye_model] = compute_angle_deg(left_sample.direction, np.negative(left_sample.origin_mm))
    assert errors_deg["thesis"] < 0.3
    assert errors_deg["thesis-no-roll"] == pytest.approx(4.7, abs=0.3)
