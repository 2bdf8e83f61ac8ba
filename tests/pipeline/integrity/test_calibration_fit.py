"""A change of person, of glasses or of orientation, on features from the simulator's optics."""

from dataclasses import replace

import numpy as np
import pytest

from gazed.gaze.settings import GazeSettings
from gazed.pipeline.commands import UseProfile
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import TrackerSettings
from gazed.protocol import commands
from gazed.simulator.eye.eyeball import Eyeball
from tests.support.subjects import FIVE_TARGETS_MM, KIOSK, SyntheticSubject, remove_glints

TARGET_MM = (60.0, 40.0, 0.0)


def make_calibrated_subject(seed=1, pin=False):
    subject = SyntheticSubject(seed)
    assert subject.calibrate(FIVE_TARGETS_MM, pin).accepted
    subject.fixate(TARGET_MM, 15)
    return subject


def replace_person(subject, seed, gap_duration_s):
    """Return another person, who continues the track of `subject` after `gap_duration_s` of an empty seat."""
    if gap_duration_s:
        subject.simulate_absence(gap_duration_s)
    new_subject = SyntheticSubject(seed, tracker=subject.tracker)
    new_subject.time_s = subject.time_s
    return new_subject


def transform_features(eye, transform_x):
    return replace(
        eye,
        pupil=replace(eye.pupil, x=transform_x(eye.pupil.x)),
        glints=tuple(replace(glint, x=transform_x(glint.x)) for glint in eye.glints),
    )


# Person 2 has nearly the eye spacing of person 1, which only a gap reveals. That of person 101 costs the solver an eye.
@pytest.mark.parametrize(
    ("seed", "gap_s", "frame_count"), [(101, 0.0, 150), (101, 0.3, 15), (2, 0.3, 15), (2, 1.0, 15)]
)
def test_tracker_discards_calibration_when_another_person_continues_the_track(seed, gap_s, frame_count):
    samples = replace_person(make_calibrated_subject(), seed, gap_s).fixate(TARGET_MM, frame_count)
    assert (samples[-1].calibrated, samples[-1].integrity) == (False, ["calibration_mismatch"])
    if gap_s:
        assert min(sample.uncertainty_deg for sample in samples) > 1


@pytest.mark.parametrize(("gap_s", "frame_count"), [(0.5, 15), (0.0, 150)])
def test_tracker_detects_most_changes_of_person(gap_s, frame_count):
    new_subjects = (replace_person(make_calibrated_subject(seed), seed + 100, gap_s) for seed in range(30))
    detected_count = sum(bool(new_subject.fixate(TARGET_MM, frame_count)[-1].integrity) for new_subject in new_subjects)
    print(f"detected {detected_count} of 30 changes after a gap of {gap_s} s")
    assert detected_count > 20


@pytest.mark.parametrize("seed", range(4))
def test_tracker_keeps_calibration_of_same_person_after_gap(seed):
    subject = make_calibrated_subject(seed)
    subject.simulate_absence(1.0)
    subject.position_mm, subject.angles_deg = np.array([50.0, 0.0, 720.0]), (15.0, -5.0, 10.0)
    samples = subject.fixate(TARGET_MM, 120)
    assert all(sample.calibrated and not sample.integrity for sample in samples)
    assert samples[15].uncertainty_deg < 1


def test_tracker_reports_pinned_profile_of_another_person_until_its_owner_returns():
    calibrated_subject = make_calibrated_subject(pin=True)
    other_subject = replace_person(calibrated_subject, 2, 0.5)
    sample = other_subject.fixate(TARGET_MM, 60)[-1]
    assert (sample.calibrated, sample.integrity) == (True, ["calibration_mismatch"])
    assert sample.uncertainty_deg > other_subject.compute_error_deg([sample], TARGET_MM)
    sample = replace_person(other_subject, 1, 0.5).fixate(TARGET_MM, 30)[-1]
    assert (sample.calibrated, sample.integrity, sample.uncertainty_deg < 0.5) == (True, [], True)


def test_tracker_discards_calibration_when_lenses_reduce_the_eyes():
    def reduce_eye(_, eye):  # by 10%, as a lens of -5 dioptres does
        return transform_features(eye, lambda x: eye.pupil.x + 0.9 * (x - eye.pupil.x))

    sample = make_calibrated_subject().fixate(TARGET_MM, 150, reduce_eye)[-1]
    assert (sample.calibrated, sample.integrity) == (False, ["calibration_mismatch"])


@pytest.mark.parametrize(
    ("seed", "stall_s", "has_glints", "is_kept"),
    [(1, 2.0, True, True), (2, 2.0, True, False), (1, 2.0, False, False), (1, 60.0, True, False)],
    ids=["same person", "another person", "untestable", "long stall"],
)
def test_tracker_keeps_calibration_after_stall_only_if_it_still_fits(seed, stall_s, has_glints, is_kept):
    subject = make_calibrated_subject()
    subject.time_s += stall_s
    subject.tracker.update_models(subject.tracker.process_idle_tick(subject.time_s))
    new_subject = replace_person(subject, seed, 0.0)
    samples = new_subject.fixate(TARGET_MM, 200, lambda _, eye: eye if has_glints else remove_glints(eye, (0, 1)))
    assert samples[-1].calibrated == is_kept


def test_attention_counts_no_visit_after_stall():
    pipeline = Pipeline(KIOSK)
    subject = SyntheticSubject(1, tracker=pipeline.tracker)
    samples = subject.fixate(TARGET_MM, 15)
    subject.time_s += 3.0
    samples += subject.fixate(TARGET_MM, 15)
    events = [event for sample in samples for event in pipeline.attention.step(sample)]
    assert [event.phase for event in events if event.topic == "presence"] == ["arrive"]


def test_reload_with_same_rig_keeps_hints_and_gravity():
    pipeline = Pipeline(KIOSK)
    subject = SyntheticSubject(1, tracker=pipeline.tracker)
    pipeline.apply_command(commands.SetGravity((0.0, -1.0, 0.2)))
    for target_mm in FIVE_TARGETS_MM:
        subject.fixate(target_mm, 30)
        pipeline.apply_command(commands.Hint(point_mm=target_mm))
    expected = pipeline.get_status()
    assert expected.calibration.hints > 0

    subject.tracker = type(pipeline.tracker)(KIOSK, TrackerSettings(gaze=GazeSettings(filter="none")))
    pipeline.reconfigure(subject.tracker, pipeline.attention.settings)
    subject.track_id += 1
    subject.fixate(TARGET_MM)
    assert pipeline.get_status() == expected


class MirroredSubject(SyntheticSubject):
    """A subject imaged by a mirroring camera: each eye appears as the other."""

    def compute_ground_truth(self, target_mm):
        features, head = super().compute_ground_truth(target_mm)
        return features[::-1], head

    def add_noise(self, true_features):
        return transform_features(super().add_noise(true_features), lambda x: 2 * self.rig.camera.principal_px[0] - x)


def test_tracker_withholds_gaze_that_mirrors_the_hints():
    subject = MirroredSubject(1)
    for x_mm in (-200.0, 200.0, -150.0):
        assert subject.fixate((x_mm, 0.0, 0.0), 30)[-1].direction
        subject.tracker.apply_command(commands.Hint(point_mm=(x_mm, 0.0, 0.0)))
    sample = subject.fixate(TARGET_MM)[-1]
    assert (sample.direction, sample.integrity) == (None, ["camera_mirrored"])


def test_tracker_reports_profile_of_unequal_eyes_on_mirrored_features():
    unmirrored_subject, subject = SyntheticSubject(1), MirroredSubject(1)
    unmirrored_subject.eyeballs = subject.eyeballs = [
        Eyeball(alpha_deg=5, beta_deg=0.5),
        Eyeball(alpha_deg=-5, beta_deg=2.5),
    ]
    unmirrored_subject.calibrate(FIVE_TARGETS_MM)
    subject.tracker.apply_command(UseProfile(unmirrored_subject.tracker.profile, pin=True))
    assert subject.fixate(TARGET_MM, 30)[-1].integrity == ["calibration_mismatch"]


def test_tracker_reports_glints_that_match_no_leds_of_the_rig():
    def stack_glints_vertically(_, eye):
        x, y = eye.pupil.x, eye.pupil.y
        return replace(
            eye, glints=tuple(replace(glint, x=x - (glint.y - y), y=y + (glint.x - x)) for glint in eye.glints)
        )

    samples = SyntheticSubject(1).fixate(TARGET_MM, 200, stack_glints_vertically)
    assert (samples[100].integrity, samples[-1].integrity) == ([], ["rig_mismatch"])
    assert samples[-1].direction is None or samples[-1].uncertainty_deg > 10
