"""Targets and hints for the source `appearance`, on rendered frames."""

import shutil

import msgspec
import numpy as np
import pytest

from gazed.calibration.profile import load_profile, save_profile
from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY
from gazed.eyes.extractor import EyeSettings
from gazed.numeric.angles import compute_angle_deg
from gazed.pipeline.commands import UseProfile
from gazed.pipeline.tracker import Tracker, TrackerSettings
from gazed.protocol import commands
from gazed.rig import Camera, Led, Rig, Surface
from gazed.simulator.person import random_person
from tests.gaze.test_source_selection import KIOSK, TARGET_FRACTIONS, TrackerHarness

RATE_HZ = 20
VALIDATION_FRACTIONS = [(0.25, 0.3), (0.8, 0.25), (0.5, 0.7), (0.2, 0.8), (0.75, 0.75)]
NO_LED_RIG = msgspec.structs.replace(KIOSK, leds=())
PORTRAIT_RIG = Rig(  # a 43-inch screen; in its corners, the glints are on the periphery of the cornea or missing
    Camera((1280, 800), (2330.0, 2330.0), (639.5, 399.5), (0, 0, 15), (0, 100, 650)),
    (Led((-280, 0, 15)), Led((280, 0, 15))),
    surfaces=(Surface("screen", (-264, 470, 0), (264, 470, 0), (-264, -470, 0), (1080, 1920)),),
)


class CalibrationHarness(TrackerHarness):
    gaze_offset = (0.0, 0.0)  # in fractions of the screen; simulates an offset of the visual axis

    def fixate(self, fraction, frame_count, glints=True):
        fixated_fraction = tuple(np.add(fraction, self.gaze_offset))
        return self.run_frames(frame_count / RATE_HZ, glints, fixated_fraction, RATE_HZ)

    def calibrate(self, target_fractions=TARGET_FRACTIONS, fixated_fractions=None, glintless_indices=()):
        self.tracker.apply_command(commands.StartCalibration())
        for index, (target_fraction, fixated_fraction) in enumerate(
            zip(target_fractions, fixated_fractions or target_fractions, strict=True)
        ):
            self.tracker.apply_command(commands.ShowTarget(fraction=target_fraction))
            self.fixate(fixated_fraction, 7, index not in glintless_indices)
        return self.tracker.apply_command(self.tracker.apply_command(commands.FinishCalibration()).run())

    def measure_error_deg(self, glints=True):
        """Return the mean error and the mean `uncertainty_deg` over `VALIDATION_FRACTIONS`."""
        rows = []
        for target_fraction in VALIDATION_FRACTIONS:
            sample = self.fixate(target_fraction, 2, glints)[-1]
            to_target_mm = np.subtract(self.tracker.rig.surfaces[0].point_mm(*target_fraction), sample.origin_mm)
            expected = tuple(to_target_mm / np.linalg.norm(to_target_mm))
            rows.append((compute_angle_deg(sample.direction, expected), sample.uncertainty_deg))
        return np.mean(rows, axis=0)


def make_harness_without_leds():
    harness = CalibrationHarness(KIOSK)  # the simulator needs the LEDs to illuminate the face
    harness.tracker = Tracker(NO_LED_RIG)
    harness.gaze_offset = (0.1, -0.15)
    return harness


@pytest.fixture(scope="module")
def calibrated():
    """A harness without LEDs, its uncalibrated error, and the report of its calibration."""
    harness = make_harness_without_leds()
    initial_error_deg, _ = harness.measure_error_deg(glints=False)
    return harness, initial_error_deg, harness.calibrate(glintless_indices=range(5))


def test_targets_calibrate_rig_without_leds(calibrated, tmp_path):
    harness, initial_error_deg, report = calibrated
    assert (report.accepted, report.warnings) == (True, [])
    assert {target_report.source for target_report in report.targets} == {"appearance"}
    save_profile(harness.tracker.profile, tmp_path / "profile.json")
    status = harness.tracker.apply_command(UseProfile(load_profile(tmp_path / "profile.json")))
    assert (status.calibration.calibrated, status.calibration.warnings) == (True, [])
    error_deg, uncertainty_deg = harness.measure_error_deg(glints=False)
    assert error_deg < initial_error_deg / 2
    assert uncertainty_deg / 4 < error_deg < 1.5 * uncertainty_deg


def test_correction_is_not_applied_to_output_of_other_models(calibrated, caplog, tmp_path):
    settings = TrackerSettings(
        eyes=EyeSettings(weights=str(shutil.copytree(DEFAULT_WEIGHTS_DIRECTORY, tmp_path / "weights")))
    )
    with_profile, without_profile = Tracker(NO_LED_RIG, settings), Tracker(NO_LED_RIG, settings)
    harness = calibrated[0]
    status = with_profile.apply_command(UseProfile(harness.tracker.profile)).calibration
    assert not status.calibrated
    assert "other models" in status.warnings[0]
    assert "other models" in caplog.text
    frame = harness.simulator.render(harness.time_s)
    assert with_profile.track_frame(frame) == without_profile.track_frame(frame)


def test_calibration_without_leds_is_rejected_if_gaze_ignores_targets():
    harness = make_harness_without_leds()
    report = harness.calibrate(fixated_fractions=[(0.5, 0.5)] * 5, glintless_indices=range(5))
    assert not report.accepted
    assert "looked elsewhere" in report.problem


def test_target_becomes_steady_without_leds():
    harness = make_harness_without_leds()
    harness.tracker.apply_command(commands.StartCalibration())
    harness.fixate((0.5, 0.5), 1, glints=False)
    harness.tracker.apply_command(commands.ShowTarget(fraction=(0.5, 0.5)))
    harness.fixate((0.5, 0.5), 18, glints=False)
    status = harness.tracker.get_status().calibration
    assert (status.target_frames, status.target_steady) == (18, True)


def test_hints_halve_error_on_rig_without_leds_and_survive_resume():
    harness = make_harness_without_leds()
    initial_error_deg, _ = harness.measure_error_deg(glints=False)
    for target_fraction in TARGET_FRACTIONS:
        harness.fixate(target_fraction, 6, glints=False)
        status = harness.tracker.apply_command(commands.Hint(fraction=target_fraction)).calibration
    assert (status.hints, status.hint_problem) == (5, None)
    harness.tracker.apply_command(harness.tracker.make_resume_subject_command())
    error_deg, uncertainty_deg = harness.measure_error_deg(glints=False)
    assert error_deg < initial_error_deg / 2
    assert error_deg < uncertainty_deg


def test_targets_without_glints_are_used_and_training_does_not_double_correction():
    harness = CalibrationHarness()
    harness.gaze_offset = (0.06, -0.1)
    report = harness.calibrate(glintless_indices=(0, 3))
    assert [target_report.source for target_report in report.targets] == [
        "appearance",
        "glints",
        "glints",
        "appearance",
        "glints",
    ]
    assert all(target_report.used for target_report in report.targets)
    assert harness.measure_error_deg(glints=False)[0] < 2.5
    for target_fraction in VALIDATION_FRACTIONS:
        harness.fixate(target_fraction, 10)
    harness.tracker.apply_command(harness.tracker.make_resume_subject_command())  # discards the source `pupil`
    assert harness.measure_error_deg(glints=False)[0] < 2.5


def test_calibration_on_tall_screen_is_accepted_and_rig_is_not_blamed():
    report = CalibrationHarness(PORTRAIT_RIG, random_person(4)).calibrate()
    assert (report.accepted, report.warnings) == (True, [])
