"""Common failure modes of deployed eye trackers, rendered by the simulator and run through the whole pipeline."""

import math
from itertools import pairwise

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

from gazed.analysis.offline import process_input
from gazed.attention.settings import AttentionSettings, DriverSettings
from gazed.calibration.profile import load_profile, save_profile
from gazed.camera.file_source import open_frames
from gazed.camera.frame import Frame
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.illumination.controller import IlluminationController
from gazed.illumination.settings import LedSettings
from gazed.numeric.angles import compute_angle_deg
from gazed.pipeline.commands import UseProfile
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import Tracker
from gazed.protocol.events import Alert, Blink
from gazed.rig import HeadBox, load_rig
from gazed.simulator.live import LiveSimulator
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import compute_nominal_head_position_mm
from gazed.simulator.story import Posture, Story
from tests.support.scenes import make_simulator, make_small_rig
from tests.support.subjects import SyntheticSubject

KIOSK = load_rig(KIOSK_RIG)
CABIN = load_rig(CABIN_RIG)
RATE_HZ = 20
OCCLUDER_RADIUS_MM = 17


class PipelineHarness:
    """Runs a pipeline on one simulated subject, who fixates `fraction` of the rig's first surface."""

    def __init__(self, rig, seed=1, glasses=False, fraction=(0.5, 0.5), controls_illumination=False):
        self.story = Story(Posture(compute_nominal_head_position_mm(rig), rig.surfaces[0].point_mm(*fraction)))
        self.simulator = Simulator(rig, seed, [Actor(random_person(seed, glasses), self.story)])
        self.pipeline = Pipeline(rig, attention_settings=AttentionSettings(driver=DriverSettings(profile="standard")))
        self.illumination = None
        if controls_illumination:
            live_simulator = LiveSimulator(self.simulator, RATE_HZ)
            self.illumination = IlluminationController(
                rig, LedSettings(), live_simulator, live_simulator, live_simulator
            )
        self.time_s = 0.0
        self.events = []
        self.head = None

    def run_frames(self, duration_s, modify_pixels=lambda pixels: None):
        samples = []
        for _ in range(round(duration_s * RATE_HZ)):
            self.time_s += 1 / RATE_HZ
            frame = self.simulator.render(self.time_s)
            modify_pixels(frame.pixels)
            samples.append(self.process_frame(frame))
        return samples

    def process_frame(self, frame):
        result, events = process_input(self.pipeline, frame)
        self.events += events
        self.head = result.head
        if self.illumination:
            self.illumination.update_illumination(frame.time_s, frame, result.head, result.eyes)
        return result.sample

    def make_eye_occluder(self, eye_names, intensity):
        """Return a function that draws a disc of `intensity` over the current position of each eye in `eye_names`."""
        regions = [getattr(self.head, eye_name) for eye_name in eye_names]

        def occlude_eyes(pixels):
            for region in regions:
                radius_px = int(OCCLUDER_RADIUS_MM * region.px_per_mm)
                cv2.circle(pixels, (int(region.x), int(region.y)), radius_px, intensity, cv2.FILLED)

        return occlude_eyes

    def get_alert_rules(self):
        return [event.rule for event in self.events if isinstance(event, Alert) and event.phase == "start"]

    def get_blinks(self):
        return [event for event in self.events if isinstance(event, Blink)]


def compute_max_step_deg(samples):
    return max(
        compute_angle_deg(*direction_pair)
        for direction_pair in pairwise(sample.filtered_direction for sample in samples)
    )


def test_pipeline_reports_one_occluded_eye_as_unknown_with_continuous_gaze():
    harness = PipelineHarness(KIOSK, fraction=(0.85, 0.3))
    pre_occlusion_samples = harness.run_frames(0.7)[-3:]
    occluded_samples = harness.run_frames(1, harness.make_eye_occluder(["left"], 110))
    post_occlusion_samples = harness.run_frames(0.3)
    observed_states = {
        (sample.source, sample.left.state, sample.left.direction, sample.right.state) for sample in occluded_samples
    }
    assert observed_states == {("glints", "unknown", None, "open")}
    assert post_occlusion_samples[-1].left.direction
    assert compute_max_step_deg(pre_occlusion_samples + occluded_samples + post_occlusion_samples) < 0.6
    assert np.diff(
        [sample.time_s for sample in pre_occlusion_samples + occluded_samples + post_occlusion_samples]
    ) == pytest.approx(1 / RATE_HZ)


def test_pipeline_keeps_gaze_continuous_through_brief_occlusion_of_both_eyes():
    harness = PipelineHarness(KIOSK, fraction=(0.85, 0.3))  # 14 degrees from the head's forward direction
    pre_occlusion_samples = harness.run_frames(0.7)[-1:]
    occluded_samples = harness.run_frames(0.25, harness.make_eye_occluder(["left", "right"], 255))
    post_occlusion_samples = harness.run_frames(0.2)
    assert {sample.source for sample in occluded_samples} == {"head"}
    assert post_occlusion_samples[0].source == "glints"
    # The occluder also perturbs the head pose.
    assert compute_max_step_deg(pre_occlusion_samples + occluded_samples + post_occlusion_samples) < 2.5
    assert occluded_samples[-1].uncertainty_deg > 3 * pre_occlusion_samples[0].uncertainty_deg


@pytest.mark.parametrize("seed", [2, 4])
def test_pipeline_reports_glare_on_glasses_as_unknown_and_not_closed(seed):
    harness = PipelineHarness(CABIN, seed, glasses=True)
    harness.run_frames(0.5)
    samples = harness.run_frames(1.5, harness.make_eye_occluder(["left", "right"], 255))
    assert {eye.state for sample in samples for eye in (sample.left, sample.right)} == {"unknown"}
    assert not harness.get_blinks()
    assert not harness.get_alert_rules()


@pytest.mark.parametrize(("seed", "glasses"), [(1, False), (38, True)], ids=["no glasses", "pupil-like eyelashes"])
def test_pipeline_gives_no_gaze_for_closed_eyes_and_alerts_after_1_3_and_6_seconds(seed, glasses):
    harness = PipelineHarness(CABIN, seed, glasses)
    harness.story.blink(1, 9)
    harness.run_frames(1.05)
    alert_rules = []
    for duration_s in (0.8, 0.5, 2, 3):
        assert not any(sample.direction for sample in harness.run_frames(duration_s))
        alert_rules.append(harness.get_alert_rules())
    assert alert_rules == [[], ["microsleep"], ["microsleep", "sleep"], ["microsleep", "sleep", "unresponsive"]]


@pytest.mark.parametrize("down_deg", [30, 40, 50])
def test_pipeline_classifies_downward_gaze_as_distraction_and_not_sleep(down_deg):
    harness = PipelineHarness(CABIN)
    down_angle_rad = math.radians(down_deg)
    offset_mm = 500 * np.array([0, math.sin(down_angle_rad), math.cos(down_angle_rad)])
    harness.story.look_at(0.5, compute_nominal_head_position_mm(CABIN) - offset_mm)
    harness.story.turn(0.5, (0, 30 - down_deg, 0), 0.2)
    samples = harness.run_frames(3.9)[RATE_HZ:]
    assert max(sample.direction[1] for sample in samples) < -math.sin(down_angle_rad / 2)
    assert harness.get_alert_rules() == ["long_distraction"]
    assert not harness.get_blinks()


def test_pipeline_recovers_gaze_without_alert_after_sudden_sunlight():
    harness = PipelineHarness(CABIN, controls_illumination=True)
    harness.run_frames(1)
    harness.simulator.ambient = 6.0
    samples = harness.run_frames(4)
    true_direction = harness.simulator.truth(harness.time_s).direction
    assert samples[0].source == "none"
    assert max(compute_angle_deg(sample.direction, true_direction) for sample in samples[-RATE_HZ:]) < 10
    assert not harness.get_alert_rules()


def test_auto_exposure_ignores_reflective_jacket():
    harness = PipelineHarness(CABIN, controls_illumination=True)
    harness.run_frames(2.5)
    status_before = harness.illumination.get_status()
    top_row = int(harness.head.left.y + 95 * harness.head.left.px_per_mm)

    def draw_jacket(pixels):
        pixels[top_row:] = 255
        assert (pixels == 255).mean() > 0.1

    assert {sample.source for sample in harness.run_frames(1.5, draw_jacket)} == {"glints"}
    status_after = harness.illumination.get_status()
    assert (status_after.exposure_s, status_after.power) == (status_before.exposure_s, status_before.power)


def test_pipeline_gives_gaze_and_no_blinks_for_alternating_lit_and_dark_frames(tmp_path):
    harness = PipelineHarness(CABIN)
    for index in range(24):
        harness.simulator.led_powers = [float(index % 2 == 0)] * len(CABIN.leds)
        cv2.imwrite(str(tmp_path / f"{index}.pgm"), harness.simulator.render(index / 30).pixels)
    samples = [harness.process_frame(frame) for frame in open_frames(tmp_path, 30)]
    assert [(sample.frame, sample.source) for sample in samples] == [(index, "glints") for index in range(0, 24, 2)]
    assert not harness.get_blinks()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("side", [-1, 1], ids=["left-hand drive", "right-hand drive"])
def test_tracker_with_head_box_tracks_driver_and_not_nearer_passenger(side, mirrored):
    driver_box = HeadBox((200 * side - 150, -100, 300), (200 * side + 150, 200, 900))
    rig = make_small_rig(focal_px=500.0, head_box=driver_box, mirrored=mirrored)
    simulator = make_simulator(rig, Posture((200 * side, 30, 650)), Posture((-200 * side, 30, 520)))
    unrestricted_tracker = Tracker(replace(rig, head_box=None))
    driver_tracker = Tracker(rig)
    for index in range(6):
        frame = simulator.render(index / RATE_HZ)
        passenger_head = unrestricted_tracker.track_frame(frame).head
        driver_head = driver_tracker.track_frame(frame).head
    assert side * passenger_head.position_mm[0] < -100
    assert side * driver_head.position_mm[0] > 100


def test_hit_point_stays_on_fixed_target_during_head_motion():
    harness = PipelineHarness(KIOSK, fraction=(0.7, 0.4))
    harness.story.turn(0.5, (-15, 8, 8), 0.7)
    harness.story.move(0.5, compute_nominal_head_position_mm(KIOSK) + np.array([50, -25, 60]), 0.7)
    first_sample, *_, last_sample = harness.run_frames(1.6)[8:]
    assert first_sample.head.yaw_deg - last_sample.head.yaw_deg > 10
    assert math.dist(first_sample.origin_mm, last_sample.origin_mm) > 60
    assert math.dist(first_sample.hit.point_mm, last_sample.hit.point_mm) < 12


def test_pipeline_tracks_first_face_after_black_white_and_noise_frames():
    harness = PipelineHarness(KIOSK)
    noise_image = np.random.default_rng(0).integers(0, 256, KIOSK.camera.size_px[::-1], np.uint8)
    for index, pixels in enumerate([np.full_like(noise_image, 0), np.full_like(noise_image, 255), noise_image]):
        assert harness.process_frame(Frame(pixels, index / 100, index)).source == "none"
    assert harness.run_frames(0.3)[-1].source == "glints"


def test_saved_profile_gives_identical_samples_in_new_tracker(tmp_path):
    calibrated_subject = SyntheticSubject(5)
    calibrated_subject.calibrate()
    profile = calibrated_subject.tracker.profile
    save_profile(profile, tmp_path / "profile.json")

    def track_with_profile(profile):
        subject = SyntheticSubject(5)
        subject.tracker.apply_command(UseProfile(profile, pin=True))
        return subject.fixate((90, 40, 0), 10)

    assert track_with_profile(load_profile(tmp_path / "profile.json")) == track_with_profile(profile)
    assert track_with_profile(profile) != track_with_profile(None)
