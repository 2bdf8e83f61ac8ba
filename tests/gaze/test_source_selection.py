"""Source selection, tested through the whole tracker on a simulated subject whose glints appear and disappear."""

import dataclasses
import math
from itertools import pairwise

import msgspec
import numpy as np
import pytest

from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.eyes.extractor import EyeSettings, create_extractor
from gazed.eyes.region_network import RegionNetwork
from gazed.gaze.inputs import FrameInputs
from gazed.head.tracker import HeadTracker
from gazed.numeric.angles import compute_angle_deg
from gazed.pipeline.tracker import Tracker, TrackerSettings
from gazed.protocol.commands import Forget
from gazed.rig import load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story

KIOSK = load_rig(KIOSK_RIG)
RATE_HZ = 60
TARGET_FRACTIONS = [(0.1, 0.1), (0.9, 0.9), (0.5, 0.5), (0.9, 0.1), (0.1, 0.9)]


class TrackerHarness:
    def __init__(self, rig=KIOSK, person=None, settings=None):
        self.story = Story(seated(rig))
        self.simulator = Simulator(rig, actors=[Actor(person or random_person(1), self.story)])
        self.tracker = Tracker(rig, settings)
        self.time_s = 0.0

    def run_frames(self, duration_s, glints=True, fraction=None, rate_hz=RATE_HZ):
        self.simulator.glint_gain = float(glints)
        if fraction:
            self.simulator.look_at(self.simulator.rig.surfaces[0].point_mm(*fraction))
        samples = []
        for _ in range(round(duration_s * rate_hz)):
            self.time_s += 1 / rate_hz
            samples.append(self.tracker.track_frame(self.simulator.render(self.time_s)))
        return samples

    def fixate_targets(self, glints, duration_s=0.1, rate_hz=20):
        """Return the last sample on each of `TARGET_FRACTIONS`, and the mean error of those samples in degrees."""
        samples, errors_deg = [], []
        for screen_fraction in TARGET_FRACTIONS:
            samples.append(self.run_frames(duration_s, glints, screen_fraction, rate_hz)[-1])
            errors_deg.append(compute_angle_deg(samples[-1].direction, self.simulator.truth(self.time_s).direction))
        return samples, np.mean(errors_deg)


def make_kiosk_rig(led_count, **camera_changes):
    camera = msgspec.structs.replace(KIOSK.camera, **camera_changes)
    return msgspec.structs.replace(KIOSK, leds=KIOSK.leds[:led_count], camera=camera)


def compute_difference_deg(first_sample, second_sample):
    return compute_angle_deg(first_sample.direction, second_sample.direction)


def compute_max_step_deg(samples):
    return max(
        compute_angle_deg(*direction_pair)
        for direction_pair in pairwise(sample.filtered_direction for sample in samples)
    )


@pytest.mark.parametrize(
    ("rig", "extractor"),
    [
        (make_kiosk_rig(0), "network"),
        (make_kiosk_rig(0, mirrored=True, roll_deg=90.0), "network"),
        (make_kiosk_rig(0), "rule"),
    ],
)
def test_tracker_uses_appearance_source_without_leds(rig, extractor):
    harness = TrackerHarness(rig, settings=TrackerSettings(eyes=EyeSettings(extractor)))
    samples, mean_error_deg = harness.fixate_targets(glints=True)
    assert {sample.source for sample in samples} == {"appearance"}
    assert mean_error_deg < 6
    assert all(2 < sample.uncertainty_deg < 12 and sample.hit for sample in samples)


def test_tracker_uses_glint_source_with_one_led():
    samples, mean_error_deg = TrackerHarness(make_kiosk_rig(1)).fixate_targets(glints=True)
    assert {sample.source for sample in samples} == {"glints"}
    assert mean_error_deg < 4


def test_pupil_source_stays_accurate_across_landmark_measurement():
    harness = TrackerHarness()
    harness.run_frames(0.1)
    expected = harness.run_frames(0.1, fraction=(0.6, 0.4))[-1]
    harness.run_frames(0.1, fraction=(0.5, 0.5))
    samples = harness.run_frames(0.3, glints=False, fraction=(0.6, 0.4))  # the landmarks are measured at 0.5 s
    assert {sample.source for sample in samples} == {"pupil"}
    assert max(compute_difference_deg(sample, expected) for sample in samples) < 1.5  # the saccade is 5 degrees
    assert expected.uncertainty_deg < samples[-1].uncertainty_deg


def test_filtered_gaze_is_continuous_when_glints_disappear():
    harness = TrackerHarness()
    samples = harness.run_frames(0.3) + harness.run_frames(0.3, glints=False)
    assert compute_max_step_deg(samples[5:]) < 0.7
    assert (
        max(
            math.dist(previous_sample.origin_mm, next_sample.origin_mm)
            for previous_sample, next_sample in pairwise(samples[17:])
        )
        < 2
    )


def test_raw_gaze_steps_and_filtered_gaze_converges_smoothly_when_glints_appear():
    harness = TrackerHarness()
    samples = harness.run_frames(0.3, glints=False) + harness.run_frames(0.6)
    assert (samples[17].source, samples[18].source) == ("appearance", "glints")
    assert compute_max_step_deg(samples[17:]) < 0.2 + 0.2 * compute_difference_deg(samples[17], samples[-1])
    assert compute_difference_deg(samples[-1], TrackerHarness().run_frames(0.6)[-1]) < 0.4
    assert compute_difference_deg(samples[18], samples[-1]) < 0.6 < compute_difference_deg(samples[17], samples[-1])


def test_online_adaptation_reduces_appearance_error_until_forget_command():
    harness = TrackerHarness()
    glint_samples, _ = harness.fixate_targets(glints=True, duration_s=2, rate_hz=5)
    adapted_samples, _ = harness.fixate_targets(glints=False)
    harness.tracker.apply_command(Forget())
    unadapted_samples, _ = harness.fixate_targets(glints=False)
    adapted_error_deg = np.mean(list(map(compute_difference_deg, adapted_samples, glint_samples)))
    unadapted_error_deg = np.mean(list(map(compute_difference_deg, unadapted_samples, glint_samples)))
    assert adapted_error_deg < min(1.3, 0.7 * unadapted_error_deg)
    assert {sample.source for sample in unadapted_samples} == {"appearance"}


def test_tracker_gives_identical_samples_for_identical_frames():
    first_samples, second_samples = (
        harness.run_frames(0.5) + harness.run_frames(0.2, glints=False, fraction=(0.9, 0.2))
        for harness in (TrackerHarness(), TrackerHarness())
    )
    assert first_samples == second_samples


def test_tracker_gives_no_gaze_for_closed_eyes_or_absent_subject():
    harness = TrackerHarness()
    harness.story.blink(0.2, 5)
    harness.story.leave(1.0)
    assert harness.run_frames(0.15)[-1].source == "glints"
    harness.run_frames(0.15)
    closed_samples = harness.run_frames(0.65)
    absent_samples = harness.run_frames(0.5)[4:]
    assert all(sample.head for sample in closed_samples)
    assert not any(sample.head for sample in absent_samples)
    outputs = {(sample.source, sample.direction, sample.hit) for sample in closed_samples + absent_samples}
    assert outputs == {("none", None, None)}


def test_tracker_uses_head_source_behind_opaque_glasses():
    person = random_person(1, glasses=True)
    opaque_glasses = person.glasses._replace(transmittance=0.0, haze=0.05, half_height_mm=21.0, reflectance=0.0)
    harness = TrackerHarness(person=dataclasses.replace(person, glasses=opaque_glasses))
    harness.story.turn(0.1, (25, 0, 0), 0.4)
    sample = harness.run_frames(0.8, rate_hz=20)[-1]
    assert sample.source == "head"
    assert sample.uncertainty_deg > 15
    assert math.degrees(math.asin(sample.direction[0])) == pytest.approx(25, abs=8)


@pytest.mark.parametrize(("shift_px", "is_rejected"), [(2.5, False), (-4.5, True)])
def test_selector_prefers_pupil_source_to_single_displaced_glint(shift_px, is_rejected):
    rig = load_rig(CABIN_RIG)
    rig = msgspec.structs.replace(rig, leds=rig.leds[:1])
    harness = TrackerHarness(rig)
    head_tracker = HeadTracker(rig)
    extractor = create_extractor(EyeSettings())
    region_network = RegionNetwork()
    samples = []
    for index in range(20):
        frame = harness.simulator.render(index / RATE_HZ)
        head = head_tracker.step(frame)
        left_features, right_features = extractor.extract_features(frame, (head.left, head.right)).features
        is_displaced = index >= 15
        if is_displaced:  # the right glint is occluded, and a spurious reflection replaces the left one
            spurious_glint = dataclasses.replace(left_features.glints[0], x=left_features.glints[0].x + shift_px)
            left_features = dataclasses.replace(left_features, glints=(spurious_glint,))
            right_features = dataclasses.replace(right_features, glints=())
        frame_inputs = FrameInputs(frame.pixels, head_tracker.face, region_network)
        result = harness.tracker.process_features(
            frame.time_s, index, (left_features, right_features), head, is_displaced, frame_inputs
        )
        harness.tracker.update_models(result)
        samples.append(result.sample)
    assert (samples[14].source, samples[-1].source) == ("glints", "pupil")
    assert compute_difference_deg(samples[14], samples[-1]) < 1
    assert ((samples[-1].left.direction, samples[-1].left.glints_px) == (None, [None])) == is_rejected
