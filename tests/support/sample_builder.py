"""Generate the samples of a scripted subject and feed them to the attention stage, without images or a clock."""

import contextlib
import functools
import math
import operator
import random

import msgspec

from gazed.attention.settings import AttentionSettings, DriverSettings
from gazed.attention.stage import Attention
from gazed.errors import GazedError
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.messages import EyeSample, HeadSample, Sample
from gazed.numeric.angles import angles_deg_to_direction, compute_angle_deg, compute_direction, direction_to_angles_deg
from gazed.protocol.commands import AttentionCommand, SetSpeed
from gazed.rig import load_rig

CABIN = load_rig(CABIN_RIG)
KIOSK = load_rig(KIOSK_RIG)
CABIN_WITHOUT_SURFACES = msgspec.structs.replace(CABIN, surfaces=())
RATES_HZ = (20, 60, 240)
# By source: the reported uncertainty, and the standard deviation of the noise on each axis.
QUALITY_DEG = {"glints": (0.5, 0.1), "pupil": (2.0, 0.4), "appearance": (5.0, 1.5), "head": (15.0, 3.0)}
START_TIME_S = 1000.0
SAMPLING_PHASE = 0.37  # in frame periods, so that no sample coincides with a scripted change
NORMAL_OPENING_MM = 9.0

AnyAttentionCommand = functools.reduce(operator.or_, AttentionCommand.__subclasses__())


class ScriptedSubject:
    """A subject whose action methods process their samples immediately and return their start time.

    Angles are yaw and pitch.
    """

    def __init__(self, rig, rate_hz=60, seed=0, **driver_settings):
        self.attention = Attention(rig, AttentionSettings(driver=DriverSettings(**driver_settings)))
        self.rate_hz = rate_hz
        self.rng = random.Random(seed)
        self.origin_mm = (0.0, 0.0, 600.0) if rig is KIOSK else (0.0, 220.0, 600.0)
        self.source = "glints"
        self.bias_deg = (0.0, 0.0)
        self.quality_deg = dict(QUALITY_DEG)
        self.head_rotation_fraction = 0.3  # of the gaze angles
        self.speed_kmh = None  # if set, it is sent at 2 Hz
        self.sample_fields = {}  # set in every sample
        self.inputs = []  # samples and commands
        self.events = []
        self.time_s = START_TIME_S
        self._intersector = SurfaceIntersector(rig)
        self._frame_count = 0
        self._saccade_from_deg = self._saccade_to_deg = (0.0, 0.0)
        self._saccade_start_s = 0.0
        self._saccade_duration_s = 1.0

    def look_at(self, target, duration_s, opening_mm=NORMAL_OPENING_MM):
        """Make a main-sequence saccade to `target`, which is a surface name or a pair of angles, and hold the gaze."""
        self._saccade_from_deg = self._compute_gaze_angles_deg(self.time_s)
        self._saccade_to_deg = self.get_surface_angles_deg(target) if isinstance(target, str) else target
        amplitude_deg = compute_angle_deg(
            angles_deg_to_direction(*self._saccade_from_deg), angles_deg_to_direction(*self._saccade_to_deg)
        )
        self._saccade_start_s = self.time_s
        self._saccade_duration_s = 0.021 + 0.0022 * amplitude_deg
        return self.hold_gaze(duration_s, opening_mm)

    def set_gaze_angles(self, angles_deg):
        """Set the gaze to `angles_deg` instantly, without a saccade."""
        self._saccade_from_deg = self._saccade_to_deg = angles_deg

    def get_surface_angles_deg(self, surface, fraction=(0.5, 0.5)):
        point_mm = self._intersector.compute_point_mm(surface, fraction)
        return direction_to_angles_deg(compute_direction(self.origin_mm, point_mm))

    def pursue_target(self, end_angles_deg, duration_s):
        """Move the gaze to `end_angles_deg` at constant velocity over `duration_s`."""
        start_time_s = self.time_s
        start_angles_deg = self._saccade_to_deg
        for time_s in self._advance_time(duration_s):
            self.set_gaze_angles(
                interpolate_angles(start_angles_deg, end_angles_deg, (time_s - start_time_s) / duration_s)
            )
            self._process_sample(self._make_gaze_sample(time_s, NORMAL_OPENING_MM))
        return start_time_s

    def hold_gaze(self, duration_s, opening_mm=NORMAL_OPENING_MM):
        return self._run_action(duration_s, lambda time_s: self._make_gaze_sample(time_s, opening_mm))

    def close_eyes(self, duration_s, opening_mm=0.3):
        return self._run_action(duration_s, lambda time_s: self._make_head_sample(time_s, "closed", opening_mm))

    def occlude_eyes(self, duration_s):
        """Report the head pose with an unknown eye state and no gaze for `duration_s`, as under glare."""
        return self._run_action(duration_s, lambda time_s: self._make_head_sample(time_s, "unknown", None))

    def leave_view(self, duration_s):
        return self._run_action(duration_s, lambda time_s: Sample(time_s=time_s, frame=self._frame_count))

    def apply_command(self, command):
        self.inputs.append(command)
        return self.attention.apply_command(command)

    def find_events(self, topic, **expected_fields):
        return [
            event
            for event in self.events
            if event.topic == topic and all(getattr(event, name) == value for name, value in expected_fields.items())
        ]

    def _run_action(self, duration_s, make_sample):
        start_time_s = self.time_s
        for time_s in self._advance_time(duration_s):
            self._process_sample(make_sample(time_s))
        return start_time_s

    def _advance_time(self, duration_s):
        """Advance `time_s` by `duration_s`, and yield the timestamps of the samples in that period."""
        self.time_s += duration_s
        while (time_s := START_TIME_S + (self._frame_count + SAMPLING_PHASE) / self.rate_hz) < self.time_s:
            self._frame_count += 1
            yield time_s

    def _process_sample(self, sample):
        if self.speed_kmh is not None and self._frame_count % (self.rate_hz // 2) == 1:
            self.apply_command(SetSpeed(self.speed_kmh))
        sample = msgspec.structs.replace(sample, **self.sample_fields)
        self.inputs.append(sample)
        self.events += self.attention.step(sample)

    def _compute_gaze_angles_deg(self, time_s):
        phase = min((time_s - self._saccade_start_s) / self._saccade_duration_s, 1.0)
        return interpolate_angles(self._saccade_from_deg, self._saccade_to_deg, (1 - math.cos(math.pi * phase)) / 2)

    def _make_head_sample(self, time_s, eye_state, opening_mm):
        """Return a sample with a head pose and eye states, but without gaze."""
        yaw_deg, pitch_deg = self._compute_gaze_angles_deg(time_s)
        head = HeadSample(
            position_mm=self.origin_mm,
            yaw_deg=self.head_rotation_fraction * yaw_deg,
            pitch_deg=self.head_rotation_fraction * pitch_deg,
            roll_deg=0.0,
        )
        eye = EyeSample(state=eye_state, opening_mm=opening_mm)
        return Sample(time_s=time_s, head=head, left=eye, right=eye)

    def _make_gaze_sample(self, time_s, opening_mm):
        if self.source == "head":
            sample = self._make_head_sample(time_s, "unknown", None)
        else:
            sample = self._make_head_sample(time_s, "open", opening_mm)
        sample.uncertainty_deg, noise_sigma_deg = self.quality_deg[self.source]
        yaw_deg, pitch_deg = self._compute_gaze_angles_deg(time_s)
        direction = angles_deg_to_direction(
            self.rng.gauss(yaw_deg + self.bias_deg[0], noise_sigma_deg),
            self.rng.gauss(pitch_deg + self.bias_deg[1], noise_sigma_deg),
        )
        sample.source = self.source
        sample.origin_mm = self.origin_mm
        sample.direction = sample.filtered_direction = direction
        sample.hit = self._intersector.intersect_ray(self.origin_mm, direction)
        return sample


def interpolate_angles(start_angles_deg, end_angles_deg, fraction):
    return (
        start_angles_deg[0] + fraction * (end_angles_deg[0] - start_angles_deg[0]),
        start_angles_deg[1] + fraction * (end_angles_deg[1] - start_angles_deg[1]),
    )


def replay_inputs(attention, stage_inputs):
    """Feed samples and commands to `attention` after a JSON round trip, as from a recording. Return the events."""
    events = []
    for stage_input in stage_inputs:
        encoded_input = msgspec.json.encode(stage_input)
        if isinstance(stage_input, Sample):
            events += attention.step(msgspec.json.decode(encoded_input, type=Sample))
        else:
            with contextlib.suppress(GazedError):
                attention.apply_command(msgspec.json.decode(encoded_input, type=AnyAttentionCommand))
    return events
