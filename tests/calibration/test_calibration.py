"""Calibration on targets, through the tracker's commands, and the state of the calibration session."""

import math
import pickle

import msgspec
import numpy as np
import pytest

from gazed.calibration.calibrator import CalibrationOptions
from gazed.calibration.session import CalibrationSession, CalibrationSessionState
from gazed.calibration.settings import CalibrationSettings
from gazed.errors import GazedError
from gazed.eyes.features import EyeFeatures
from gazed.gaze.pccr.eye_model import RIGHT, get_uncalibrated_prior
from gazed.gaze.pccr.options import get_model_options
from gazed.gaze.pccr.solver import GlintSolver
from gazed.gaze.settings import GazeSettings
from gazed.numeric.serialization import decode_state, encode_state
from gazed.pipeline.tracker import Tracker
from gazed.protocol import commands
from gazed.rig import Led, Rig
from tests.support.subjects import FIVE_TARGETS_MM, KIOSK, NINE_TARGETS_MM, SyntheticSubject

NON_PLANAR_TARGETS_MM = [(-100, 80, 150), (250, 120, -300), (0, -60, 0), (-300, -200, -400), (90, -50, 250)]
SCREEN_CENTRE_MM = (0.0, 0.0, 0.0)


def start_calibration(seed=0):
    subject = SyntheticSubject(seed)
    subject.tracker.apply_command(commands.StartCalibration())
    return subject


def close_right_eye(eye_index, eye):
    return EyeFeatures("closed") if eye_index == RIGHT else eye


@pytest.mark.parametrize(
    ("targets_mm", "max_bias_deg"),
    [(NINE_TARGETS_MM, 0.13), (FIVE_TARGETS_MM, 0.15), (NON_PLANAR_TARGETS_MM, 0.2), ([SCREEN_CENTRE_MM], 1.1)],
    ids=["nine", "five", "non-planar", "one"],
)
def test_calibration_is_accurate_for_any_target_layout(targets_mm, max_bias_deg):
    biases_deg = []
    for seed in range(5):
        subject = SyntheticSubject(seed)
        report = subject.calibrate(targets_mm)
        assert (report.accepted, report.warnings) == (True, [])
        subject.position_mm = np.array([40.0, 50.0, 680.0])
        biases_deg.append(subject.measure_bias_deg())
    assert np.mean(biases_deg) < max_bias_deg


def test_full_model_has_less_than_half_the_bias_of_thesis_model():
    total_bias_deg = {"full": 0.0, "thesis": 0.0}
    for seed in range(4):
        for eye_model in total_bias_deg:
            subject = SyntheticSubject(seed, gaze=GazeSettings(model=eye_model))
            subject.calibrate()
            subject.position_mm = np.array([-40.0, 0.0, 520.0])
            subject.angles_deg = (0, 0, 15)
            total_bias_deg[eye_model] += subject.measure_bias_deg()
    assert total_bias_deg["full"] < total_bias_deg["thesis"] / 2


def test_calibration_on_moving_target_compensates_pursuit_lag():
    def compute_target_mm(time_s):
        return (200 * math.sin(1.2 * time_s), 110 * math.sin(1.8 * time_s), 0.0)

    lag_s = 0.12
    subject = start_calibration(1)
    subject.period_s = 1 / 30
    subject.fixate(compute_target_mm(0), 1)
    for _ in range(240):
        subject.tracker.apply_command(commands.ShowTarget(point_mm=compute_target_mm(subject.time_s), moving=True))
        subject.fixate(compute_target_mm(subject.time_s + subject.period_s - lag_s), 1)
    report = subject.finish_calibration()
    assert (report.accepted, len(report.targets)) == (True, 1)
    assert subject.measure_bias_deg() < 0.25


def test_calibration_selects_fixations_despite_late_saccades_blinks_and_glances():
    subject = start_calibration(2)
    previous_target_mm = SCREEN_CENTRE_MM
    for target_mm in NINE_TARGETS_MM:
        subject.tracker.apply_command(commands.ShowTarget(point_mm=target_mm))
        subject.fixate(previous_target_mm, 20)
        subject.fixate(target_mm, 12)
        subject.fixate(target_mm, 5, lambda side, eye: EyeFeatures("closed"))
        subject.fixate((target_mm[0] + 70, 0, 0), 8)
        previous_target_mm = target_mm
    assert all(target_report.used for target_report in subject.finish_calibration().targets)
    assert subject.measure_bias_deg() < 0.2


@pytest.mark.parametrize("offset_mm", [40, 150, 300])
def test_unfixated_targets_are_reported_and_accepted_after_redo(offset_mm):
    unfixated_indices = [0, 6]
    subject = start_calibration(3)
    for index, (x, y, z) in enumerate(NINE_TARGETS_MM):
        subject.tracker.apply_command(commands.ShowTarget(point_mm=(x, y, z)))
        subject.fixate((x + offset_mm * (index in unfixated_indices), y, z))
    report = subject.finish_calibration()
    assert [target_report.target for target_report in report.targets if not target_report.used] == unfixated_indices
    assert "looked elsewhere" in report.targets[0].left_problem
    assert subject.measure_bias_deg() < 0.3
    for index in unfixated_indices:
        subject.tracker.apply_command(commands.RedoTarget(index))
        subject.fixate(NINE_TARGETS_MM[index])
    assert all(target_report.used for target_report in subject.finish_calibration().targets)


def test_calibration_with_one_closed_eye_succeeds_and_reports_that_eye():
    subject = start_calibration(4)
    for target_mm in NINE_TARGETS_MM:
        subject.tracker.apply_command(commands.ShowTarget(point_mm=target_mm))
        subject.fixate(target_mm, 12, close_right_eye)
    report = subject.finish_calibration()
    assert (report.targets[0].left_problem, report.targets[0].right_problem) == (None, "the eye was closed")
    assert report.warnings == ["the right eye was never usable; gaze follows the other eye"]
    assert subject.compute_error_deg(subject.fixate((50, 50, 0), 30, close_right_eye), (50, 50, 0)) < 0.4


def test_rejected_or_cancelled_calibration_keeps_active_profile():
    subject = SyntheticSubject(5)
    subject.calibrate()
    tracker = subject.tracker
    original_profile = tracker.profile

    tracker.apply_command(commands.StartCalibration())
    for target_mm in NINE_TARGETS_MM:
        tracker.apply_command(commands.ShowTarget(point_mm=target_mm))
        subject.fixate(SCREEN_CENTRE_MM)
    report = subject.finish_calibration()
    assert not report.accepted
    assert report.problem

    tracker.apply_command(commands.StartCalibration())
    subject.show_targets(FIVE_TARGETS_MM)
    fit_job = pickle.loads(pickle.dumps(tracker.apply_command(commands.FinishCalibration())))
    tracker.apply_command(commands.CancelCalibration())
    with pytest.raises(GazedError, match="cancelled"):
        tracker.apply_command(fit_job.run())
    assert tracker.profile is original_profile


def test_status_reports_steady_only_while_gaze_is_near_target():
    subject = start_calibration()
    subject.fixate(SCREEN_CENTRE_MM, 1)
    subject.tracker.apply_command(commands.ShowTarget(fraction=(0.9, 0.5)))
    subject.fixate((-100, 0, 0), 60)
    assert not subject.tracker.get_status().calibration.target_steady
    subject.fixate((190, 0, 0), 40)
    status = subject.tracker.get_status().calibration
    assert (status.state, status.target, status.target_frames, status.target_steady) == ("collecting", 0, 100, True)


def make_rig_with_camera(**camera_overrides):
    return msgspec.structs.replace(KIOSK, camera=msgspec.structs.replace(KIOSK.camera, **camera_overrides))


def make_rig_with_leds(*positions_mm):
    return msgspec.structs.replace(KIOSK, leds=tuple(map(Led, positions_mm)))


TRANSLATED_RIG = Rig(
    make_rig_with_camera(position_mm=(110, -160, 15), aim_mm=(110, 30, 600)).camera,
    make_rig_with_leds((-60, -160, 15), (280, -160, 15)).leds,
)


@pytest.mark.parametrize(
    ("incorrect_rig", "expected_advice"),
    [
        (TRANSLATED_RIG, "camera's position_mm"),
        (make_rig_with_camera(mirrored=True), "mirrored"),
        (make_rig_with_leds((-120, -160, 15), (120, -160, 15)), "LEDs"),
        (make_rig_with_leds((-170, -145, 15), (170, -175, 15)), "LEDs"),
    ],
)
def test_calibration_warns_about_incorrect_rig_file(incorrect_rig, expected_advice):
    warnings_text = " ".join(SyntheticSubject(6, tracker=Tracker(incorrect_rig)).calibrate().warnings)
    assert "the rig file may be incorrect" in warnings_text
    assert expected_advice in warnings_text


@pytest.mark.parametrize(
    ("pin", "absence_s", "expected_calibrated"), [(False, 4, True), (False, 6, False), (True, 600, True)]
)
def test_unpinned_calibration_expires_after_absence_timeout(pin, absence_s, expected_calibrated):
    subject = SyntheticSubject(calibration=CalibrationSettings(forget_after_s=5))
    subject.calibrate(FIVE_TARGETS_MM, pin)
    subject.simulate_absence(absence_s)
    subject.track_id += 1
    assert subject.fixate(SCREEN_CENTRE_MM, 1)[0].calibrated == expected_calibrated


def test_new_subject_inherits_neither_profile_nor_collected_frames():
    subject = SyntheticSubject()
    subject.calibrate(FIVE_TARGETS_MM)
    subject.tracker.apply_command(commands.StartCalibration())
    subject.show_targets(FIVE_TARGETS_MM)
    subject.track_id += 1
    assert not subject.fixate(SCREEN_CENTRE_MM, 1)[0].calibrated
    assert "the subject left" in subject.finish_calibration().problem


def test_commands_in_random_order_succeed_or_raise_gazed_error():
    candidate_commands = [
        *(commands.StartCalibration(), commands.FinishCalibration(), commands.CancelCalibration(), commands.Forget()),
        *(commands.ShowTarget(point_mm=SCREEN_CENTRE_MM, moving=is_moving) for is_moving in (False, False, True, True)),
        *(commands.HideTarget(), commands.RedoTarget(0), commands.RedoTarget(7), commands.SetGravity(None)),
        *(commands.Hint(point_mm=point_mm) for point_mm in (SCREEN_CENTRE_MM, (0, 30, 600), (0, 0, 5000))),
        commands.ShowTarget(point_mm=(0, 30, 595)),
        commands.ShowTarget(surface="door", fraction=(0, 0)),
    ]
    subject = SyntheticSubject()
    rng = subject.rng
    pending_jobs = []
    for _ in range(600):
        command = pending_jobs.pop().run() if pending_jobs and rng.random() < 0.6 else rng.choice(candidate_commands)
        try:
            reply = subject.tracker.apply_command(command)
        except GazedError:
            reply = None
        if isinstance(reply, commands.Job):
            pending_jobs.append(reply)
        if frame_count := rng.choice([0, 1, 7]):
            assert subject.compute_error_deg(subject.fixate(SCREEN_CENTRE_MM, frame_count), SCREEN_CENTRE_MM) < 6


def test_restored_session_gives_identical_fit():
    subject = SyntheticSubject()
    solver = GlintSolver(KIOSK, get_model_options("full"), get_uncalibrated_prior("full")[0])
    session, restored_session = CalibrationSession(), CalibrationSession()
    session.start()
    for target_mm in FIVE_TARGETS_MM:
        session.show_target(subject.time_s, target_mm, moving=False)
        session.add_frame(subject.time_s, (), (), None)
        for time_s, eyes, head in subject.generate_frames(target_mm):
            solution = solver.solve(time_s, eyes, head)
            session.add_frame(time_s, eyes, solution.samples, solution.observations)

    restored_session.restore_state(decode_state(encode_state(session.snapshot_state()), CalibrationSessionState))
    assert restored_session.snapshot_state() == session.snapshot_state()
    expected = session.finish(solver.geometry, CalibrationOptions("full", "auto", ""))()
    assert expected.report.accepted
    assert restored_session.finish(solver.geometry, CalibrationOptions("full", "auto", ""))() == expected

    session.reset()
    assert (session.phase, session.get_progress().target_count) == ("idle", 0)
    with pytest.raises(GazedError, match="cancelled"):
        session.complete_fit(expected.attempt)
