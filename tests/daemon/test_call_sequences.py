"""Control calls in any order, interleaved with ticks and background work, on a clock that the test controls."""

import json
import tempfile
from collections import deque
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jsonschema
import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from gazed.attention.zones.fit import train_and_validate_model
from gazed.calibration.profile import save_profile
from gazed.daemon.command_executor import SESSION_IDLE_TIMEOUT_S
from gazed.daemon.transport.control_server import resume_coroutine
from gazed.daemon.transport.rpc import RpcCoroutine
from gazed.examples import KIOSK_RIG
from gazed.protocol.commands import CLIENT_COMMANDS, ZonesFitted
from gazed.protocol.jsonrpc import ErrorCode
from gazed.recording.format import RecordedFeatures, encode_features
from gazed.recording.replay import RecordedTick
from tests.support.daemon_harness import DaemonHarness
from tests.support.subjects import FIVE_TARGETS_MM, SyntheticSubject

SCHEMA_DIRECTORY = Path(__file__).parents[2] / "docs/schemas"
NAMES = ["Ada", "../../up", "a/b.c", "..", "<img src=x onerror=alert(1)>", "=1+1", "007"]
FULL_AREA = {"left": 0, "top": 0, "width": 1, "height": 1, "dwell_s": 0.2}
VALUES_BY_PARAMETER = {
    "eyes": ["auto", "left", "both", "neither"],
    "name": [*NAMES, "standard", "addw", ""],
    "areas": [[], [{"name": name, **FULL_AREA} for name in NAMES], [{"name": "a", "surface": "door", **FULL_AREA}]],
    "point_mm": [FIVE_TARGETS_MM[0], (0, 30, 600), (0, 0, 5000), (1e5, 0, 0)],
    "fraction": [(0.5, 0.5), (-1, 2), (9, 9)],
    "surface": ["screen", "door"],
    "direction": [(0, -1, 0), (0, 0, 1), (0, 0, 0), None],
    "target": [0, 1, 10**18],
    "power": ["auto", 0, 1, 2],
    "led": [0, 9],
    "spread_deg": [0.1, 30],
    "probability": [1e-300, 1 - 1e-16],
    "speed_kmh": [-500, 0, 100],
    "side": ["off", "left", "up"],
    "duration_s": [1, 30],
    "exposure_s": ["auto", 1],
    "gain": ["auto", 1e300],
    **{flag: [False, True] for flag in ("pin", "moving", "reset", "frames")},
}
PROFILE_CHANGING_METHODS = ("calibration.finish", "calibration.forget", "profile.load", "profile.delete")


@cache
def load_validator(topic):
    return jsonschema.Draft202012Validator(json.loads((SCHEMA_DIRECTORY / f"{topic}.json").read_text()))


@cache
def fit_reference_profile():
    subject = SyntheticSubject()
    assert subject.calibrate(FIVE_TARGETS_MM).accepted
    return subject.tracker.profile


def fit_zones_in_process(attempt_number, features_by_zone):
    """Replaces `run_fit`, to avoid starting a subprocess."""
    return ZonesFitted(
        attempt_number, *train_and_validate_model({name: np.array(rows) for name, rows in features_by_zone.items()})
    )


class ManualExecutor(Executor):
    """Queues tasks until the test runs them."""

    def __init__(self):
        self.tasks = deque()

    def submit(self, function, /, *arguments):
        future = Future()
        self.tasks.append((future, function, arguments))
        return future

    def run_next_task(self):
        future, function, arguments = self.tasks.popleft()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    def run_all_tasks(self):
        while self.tasks:
            self.run_next_task()


class PendingCall(NamedTuple):
    method: str
    coroutine: RpcCoroutine[bytes]
    future: Future | None


class DaemonStateMachine(RuleBasedStateMachine):
    """A state machine of control calls and ticks.

    In the initial state, the saved profile "Ada" is active and pinned.
    """

    def __init__(self):
        super().__init__()
        self.compute_executor = ManualExecutor()
        self.disk_executor = ManualExecutor()
        self.pending_calls = []
        self.last_response = None
        self.last_payload_by_topic = {}
        self.exit_stack = ExitStack()
        self.exit_stack.enter_context(mock.patch("gazed.attention.zones.manager.run_fit", fit_zones_in_process))
        self.directory = Path(self.exit_stack.enter_context(tempfile.TemporaryDirectory()))
        self.harness = self.exit_stack.enter_context(self.create_harness())
        self.daemon = self.harness.daemon
        self.capture_published_messages()
        self.subject = SyntheticSubject(tracker=self)  # it calls `track_features`

        (self.harness.state_directory / "profiles").mkdir(parents=True)
        save_profile(fit_reference_profile(), self.harness.state_directory / "profiles/Ada.json")
        self.fixate_target(FIVE_TARGETS_MM[2], 1)
        self.start_call("profile.load", name="Ada", pin=True)
        self.complete_pending_work()

    def teardown(self):
        with self.exit_stack:
            self.complete_pending_work()

    def create_harness(self):
        executors = {"compute": self.compute_executor, "disk": self.disk_executor}
        config_overrides = {"rig": str(KIOSK_RIG), "camera.device": f"{self.directory}/unplugged"}
        with mock.patch("gazed.daemon.loop.ThreadPoolExecutor", lambda _, thread_name: executors[thread_name]):
            return DaemonHarness(self.directory, overrides=config_overrides)

    def capture_published_messages(self):
        original_publish = self.daemon.publisher.publish

        def publish_and_capture(topic, message):
            published_message = original_publish(topic, message)
            self.last_payload_by_topic[topic] = published_message.payload
            return published_message

        self.daemon.publisher.publish = publish_and_capture

    @rule(data=st.data())
    def call_random_method(self, data):
        method = data.draw(st.sampled_from(sorted(self.daemon.methods.keys() - {"preview"})))  # it requires pixels
        required_params = {}
        optional_params = {}
        for field in msgspec.structs.fields(self.daemon.methods[method].params_type):
            (required_params if field.required else optional_params)[field.name] = st.sampled_from(
                VALUES_BY_PARAMETER[field.name]
            )
        self.start_call(method, **data.draw(st.fixed_dictionaries(required_params, optional=optional_params)))

    @rule(method=st.sampled_from(["calibration.start", "calibration.finish", "zones.start", "zones.finish"]))
    def call_session_method(self, method):
        self.start_call(method)

    @rule(target_count=st.integers(1, 5), moving=st.booleans(), follows_target=st.booleans(), restart=st.booleans())
    def show_targets(self, target_count, moving, follows_target, restart):
        if restart:
            self.start_call("calibration.start")
        for point_mm in FIVE_TARGETS_MM[:target_count]:
            self.start_call("calibration.target", point_mm=point_mm, moving=moving)
            self.fixate_target(point_mm if follows_target else FIVE_TARGETS_MM[0], 8)

    @rule(names=st.lists(st.sampled_from(NAMES), min_size=2, max_size=2))
    def collect_zone_samples(self, names):
        self.start_call("zones.start")
        for name, point_mm in zip(names, FIVE_TARGETS_MM[::4], strict=True):
            self.start_call("zones.look", name=name)
            self.fixate_target(point_mm, 12, period_s=0.1)

    @rule(point_mm=st.sampled_from(FIVE_TARGETS_MM), frame_count=st.integers(1, 20))
    def fixate_target(self, point_mm, frame_count, period_s=1 / 60):
        self.subject.period_s = period_s
        self.subject.fixate(point_mm, frame_count)

    @rule(absence_s=st.sampled_from([0.1, 2, SESSION_IDLE_TIMEOUT_S + 1]))
    def simulate_absence(self, absence_s):
        self.subject.time_s += absence_s
        self.process_tick(self.subject.time_s, None)
        if absence_s > SESSION_IDLE_TIMEOUT_S:
            status = self.get_status()
            assert status["calibration"]["state"] == status["zones"]["state"] == "idle"

    @precondition(lambda self: self.compute_executor.tasks or self.disk_executor.tasks)
    @rule(prefer_disk=st.booleans())
    def run_background_task(self, prefer_disk):
        executors = [executor for executor in (self.compute_executor, self.disk_executor) if executor.tasks]
        executors[-1 if prefer_disk else 0].run_next_task()
        self.resume_calls()

    @invariant()
    def check_schemas_and_names(self):
        """Assert that messages match their schemas, and that names are neither altered nor interpreted as paths."""
        self.daemon.publisher.publish("status", self.daemon.status_reporter.get_status())
        for topic, payload in self.last_payload_by_topic.items():
            message = json.loads(payload)
            load_validator(topic).validate(message)
            assert topic != "area" or message["area"] in NAMES
            assert message.get("zone") in (*NAMES, "screen", "standard", "addw", None)
        self.last_payload_by_topic.clear()
        assert {path.name for path in self.directory.iterdir()} == {"state", "gaze", "control"}

    def track_features(self, time_s, _frame_index, eyes, head, _glints_ordered):
        """Process the subject's features as a replayed tick, which needs no pixels."""
        features = msgspec.msgpack.decode(encode_features(head, eyes), type=RecordedFeatures)
        return self.process_tick(time_s, RecordedTick(time_s, 0, (), None, features, None))

    def process_tick(self, time_s, recorded):
        pipeline = self.daemon.pipeline
        pinned_profile = pipeline.profile if pipeline.get_status().calibration.pinned else None
        result = self.harness.process_tick(time_s, recorded=recorded)
        assert pinned_profile in (None, pipeline.profile)
        return result.sample

    def get_status(self):
        return self.harness.call("status")

    def start_call(self, method, /, **params):
        self.advance_call(PendingCall(method, self.harness.start_request(method, **params), None))

    def complete_pending_work(self):
        while self.pending_calls or self.compute_executor.tasks or self.disk_executor.tasks:
            self.compute_executor.run_all_tasks()
            self.disk_executor.run_all_tasks()
            self.resume_calls()

    def resume_calls(self):
        for call in self.pending_calls[:]:
            if call.future.done():
                self.pending_calls.remove(call)
                self.advance_call(call)

    def advance_call(self, call):
        """Run one step of `call`, and check that a step that fails has no effect."""
        state_before = self.snapshot_state()
        profile_before = self.daemon.pipeline.profile
        try:
            self.pending_calls.append(call._replace(future=resume_coroutine(call.coroutine, call.future)))
        except StopIteration as stop:
            self.last_response = response = json.loads(stop.value)
            if "error" in response:
                assert response["error"]["code"] in (ErrorCode.REFUSED, ErrorCode.INVALID_PARAMS), response
                assert self.snapshot_state() == state_before
            elif call.method == "calibration.finish" and not response["result"]["accepted"]:
                assert self.daemon.pipeline.profile is profile_before
        assert self.daemon.pipeline.profile is profile_before or call.method in PROFILE_CHANGING_METHODS

    def snapshot_state(self):
        status = self.daemon.status_reporter.get_status()
        status |= {"time_s": 0, "uptime_s": 0, "recording": bool(status["recording"])}
        contents_by_path = {path: path.read_bytes() for path in self.directory.rglob("*.json")}
        return msgspec.json.encode([status, self.daemon.pipeline.get_setup_commands()]), contents_by_path


TestRandomCallSequences = DaemonStateMachine.TestCase
TestRandomCallSequences.settings = settings(
    max_examples=8,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # shrinking would start hundreds of daemons
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def machine():
    machine = DaemonStateMachine()
    yield machine
    machine.teardown()


def test_method_table_maps_every_client_command_to_its_tag(machine):
    method_table = machine.daemon.methods
    assert {name: method_table[name].params_type for name in CLIENT_COMMANDS} == CLIENT_COMMANDS


def test_idle_session_is_cancelled_after_timeout_and_each_command_restarts_the_timeout(machine):
    def advance_clock(duration_s):
        machine.fixate_target(FIVE_TARGETS_MM[0], 1, period_s=duration_s)
        status = machine.get_status()
        return status["calibration"]["state"], status["calibration"]["targets"], status["zones"]["state"]

    machine.collect_zone_samples(NAMES[:2])
    machine.show_targets(1, moving=False, follows_target=True, restart=True)
    assert advance_clock(SESSION_IDLE_TIMEOUT_S - 10) == ("collecting", 1, "collecting")
    machine.start_call("calibration.pause")
    assert advance_clock(20) == ("collecting", 1, "idle")
    assert advance_clock(SESSION_IDLE_TIMEOUT_S) == ("idle", 0, "idle")
    assert machine.daemon.pipeline.profile == fit_reference_profile()
    assert machine.get_status()["profile"] == "Ada"


@pytest.mark.parametrize(("group", "file_name"), [("calibration", "in-use.json"), ("zones", "zones-in-use.json")])
def test_finish_and_forget_respond_only_after_the_disk_write(machine, group, file_name):
    path = machine.harness.state_directory / file_name
    if group == "calibration":
        machine.show_targets(5, moving=False, follows_target=True, restart=True)
    else:
        machine.collect_zone_samples(NAMES[:2])
    for method, should_exist in [(f"{group}.finish", True), (f"{group}.forget", False)]:
        content_before = path.read_bytes() if path.exists() else None
        machine.start_call(method)
        machine.compute_executor.run_all_tasks()
        machine.resume_calls()
        assert [call.method for call in machine.pending_calls] == [method]
        machine.disk_executor.run_all_tasks()
        machine.resume_calls()
        assert not machine.pending_calls and "result" in machine.last_response
        assert path.exists() == should_exist
        assert not should_exist or path.read_bytes() != content_before


@pytest.mark.parametrize("changes_tracker", [False, True])
def test_running_fit_is_rejected_only_if_a_reload_replaces_the_tracker(machine, changes_tracker):
    config = machine.daemon.config
    if changes_tracker:
        config = msgspec.structs.replace(config, gaze=msgspec.structs.replace(config.gaze, filter="none"))
    machine.show_targets(5, moving=False, follows_target=True, restart=True)
    machine.start_call("calibration.finish")
    reload_future = machine.daemon.start_reload(lambda: config)
    machine.compute_executor.run_all_tasks()
    machine.daemon.finish_reload(reload_future)
    machine.complete_pending_work()
    if changes_tracker:
        assert "a reload replaced the tracker" in machine.last_response["error"]["message"]
    else:
        assert machine.last_response["result"]["accepted"]
    assert (machine.daemon.pipeline.profile == fit_reference_profile()) == changes_tracker
