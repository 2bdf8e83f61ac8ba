"""The attention stage through the daemon's sockets, and the documented examples run unmodified."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from pytest import approx

from gazed.client import Client
from gazed.daemon.config import load_config
from gazed.examples import EXAMPLES_DIRECTORY
from gazed.protocol.events import AttentionState, Glance
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story
from tests.support.client_process import SLOW_SIMULATOR_ARGUMENTS, exchange_websocket_messages, run_client_process
from tests.support.daemon_process import TIMEOUT_S, DaemonProcess, run_gazed, wait_until
from tests.support.sample_builder import CABIN, KIOSK

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
CABIN_CONFIG = 'source = "simulator"\nscene = "cabin"\ncamera.rate_hz = 30\n'


@pytest.fixture
def process_factory():
    with ExitStack() as stack:

        def start_process(*command):
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            return process

        yield start_process


def make_endpoint_arguments(daemon):
    return "--publish", daemon.publish_endpoint, "--control", daemon.control_endpoint


def make_example_command(name, daemon):
    return sys.executable, "-m", f"gazed.examples.{name}", *make_endpoint_arguments(daemon)


def wait_for_output(process, expected_text):
    assert any(expected_text in line for line in process.stdout), f"the process exited before {expected_text!r}"


def get_surface_point_mm(rig, surface_name, horizontal_fraction=0.5):
    [surface] = [surface for surface in rig.surfaces if surface.name == surface_name]
    return surface.point_mm(horizontal_fraction, 0.5).tolist()


def set_gaze_target(daemon, rig, surface_name, horizontal_fraction=0.5):
    daemon.call("simulator.look_at", point_mm=get_surface_point_mm(rig, surface_name, horizontal_fraction))


def test_kiosk_example_reports_selections_before_and_after_daemon_restart(start_daemon, process_factory):
    daemon = start_daemon(*SLOW_SIMULATOR_ARGUMENTS)
    set_gaze_target(daemon, KIOSK, "screen", 0.17)
    kiosk_process = process_factory(*make_example_command("kiosk_buttons", daemon))
    wait_for_output(kiosk_process, "select tickets")
    daemon.stop()
    daemon = start_daemon(*SLOW_SIMULATOR_ARGUMENTS)
    set_gaze_target(daemon, KIOSK, "screen", 0.83)
    wait_for_output(kiosk_process, "select help")
    kiosk_process.send_signal(signal.SIGINT)
    assert re.search(r"help: [1-9] selections, .* 1 visitors", kiosk_process.stdout.read())


def test_alarm_example_reports_missing_profile_alert_and_stream_timeout(start_daemon, process_factory, short_tmp_path):
    config_path = short_tmp_path / "gazed.toml"
    config_path.write_text(CABIN_CONFIG)
    daemon = start_daemon("--config", config_path)
    set_gaze_target(daemon, CABIN, "road")
    alarm_process = process_factory(*make_example_command("driver_alarm", daemon))
    wait_for_output(alarm_process, "ALARM: gazed has no driver profile")
    config_path.write_text(CABIN_CONFIG + '[attention.driver]\nprofile = "standard"')
    daemon.process.send_signal(signal.SIGHUP)
    wait_for_output(alarm_process, "no active alerts")
    set_gaze_target(daemon, CABIN, "cluster")
    wait_for_output(alarm_process, "long_distraction")
    assert daemon.call("driver.speed", speed_kmh=0)["speed_kmh"] == 0
    set_gaze_target(daemon, CABIN, "road")
    wait_for_output(alarm_process, "no active alerts")
    daemon.process.send_signal(signal.SIGSTOP)
    wait_for_output(alarm_process, "ALARM: gazed is not responding")
    daemon.process.send_signal(signal.SIGCONT)
    wait_for_output(alarm_process, "no active alerts")


def train_zones(harness, fractions_by_name, duration_s=1.5, rate_hz=20):
    """Train one zone per entry of `fractions_by_name`.

    Frames are rendered on the test's clock, which is faster than real time.
    """
    simulator = Simulator(KIOSK, actors=[Actor(random_person(0), Story(seated(KIOSK)))])
    frame_index = 0
    harness.process_tick(0.0, simulator.render(0.0, frame_index))
    harness.call("zones.start")
    for name, horizontal_fraction in fractions_by_name.items():
        simulator.look_at(get_surface_point_mm(KIOSK, "screen", horizontal_fraction))
        harness.call("zones.look", name=name, duration_s=duration_s)
        while harness.call("status")["zones"]["looking_at"] is not None:
            frame_index += 1
            harness.process_tick(frame_index / rate_hz, simulator.render(frame_index / rate_hz, frame_index))
    assert harness.call("zones.finish")["accepted"]


def test_trained_zones_are_saved_and_active_after_restart(harness_factory, start_daemon):
    with harness_factory(source="simulator") as harness:
        train_zones(harness, {"../left": 0.1, "=right": 0.9})
        harness.call("zones.save", name="../mine")

    daemon = start_daemon(*SLOW_SIMULATOR_ARGUMENTS)
    set_gaze_target(daemon, KIOSK, "screen", 0.9)
    with Client(daemon.publish_endpoint).events("glance", silence_s=60) as events:
        assert any(isinstance(event, AttentionState) and event.zone == "=right" for event in events)
        set_gaze_target(daemon, KIOSK, "screen", 0.1)
        glances = (event for event in events if isinstance(event, Glance))
        assert any((glance.phase, glance.zone) == ("start", "../left") for glance in glances)
        assert (events.missed, events.restarts) == (0, 0)
    assert daemon.call("zones.forget")["zones"] == ["screen"]
    assert [path.name for path in daemon.state_directory.rglob("*.json")] == ["%2E.%2Fmine.json"]
    assert daemon.call("zones.load", name="../mine")["source"] == "learned"
    daemon.call("zones.delete", name="../mine")
    assert daemon.call("zones.list") == {"names": []}
    assert "no zone set named" in daemon.send_request("zones.load", name="../mine")["error"]["message"]


def test_corrupt_active_zones_file_is_reported_and_surfaces_are_used(harness_factory, short_tmp_path):
    (short_tmp_path / "state").mkdir()
    (short_tmp_path / "state/simulated-zones-in-use.json").write_text("{")
    status = harness_factory(source="simulator").call("status")
    assert status["zones"]["source"] == "surfaces"
    assert "zones-in-use.json" in status["problems"]["zones"]


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with DaemonProcess(tmp_path_factory.mktemp("d"), SLOW_SIMULATOR_ARGUMENTS, {}) as daemon:
        yield daemon


def test_area_name_with_control_characters_is_escaped_by_watch_ctl_and_websocket_bridge(shared_daemon):
    name = '=../<b>"a.b"</b>\n\x1b[2J\x9b2J\u2028'
    set_gaze_target(shared_daemon, KIOSK, "screen")
    shared_daemon.call("areas.set", areas=[{"name": name, "left": -1, "top": -1, "width": 3, "height": 3}])
    wait_until(lambda: shared_daemon.call("areas.totals")["areas"][name]["looks"])
    arguments = *make_endpoint_arguments(shared_daemon), "--timeout", TIMEOUT_S
    watch_lines = run_gazed("watch", "attention", "--count", 5, *arguments).stdout.splitlines()
    assert {
        attention_state["area"]["name"] for attention_state in map(json.loads, watch_lines) if attention_state["area"]
    } == {name}
    totals_output = run_gazed("ctl", "areas.totals", *arguments).stdout
    assert list(json.loads(totals_output)["areas"]) == [name]
    assert all(line.isprintable() for line in (*watch_lines, *totals_output.split("\n")))
    with run_client_process(shared_daemon, "bridge", "websocket") as read_url:
        attention_states = exchange_websocket_messages(read_url(), [], topic="attention", count=5)
    assert {attention_state["area"]["name"] for attention_state in attention_states if attention_state["area"]} == {
        name
    }


def test_c_example_prints_the_published_gaze_direction(shared_daemon, process_factory, tmp_path):
    include_directives = b"#include <zmq.h>\n#include <cjson/cJSON.h>"
    has_toolchain = (
        shutil.which("cc")
        and not subprocess.run(["cc", "-E", "-"], input=include_directives, capture_output=True).returncode
    )
    if not has_toolchain and not os.environ.get("CI"):
        pytest.skip("requires a C compiler, libzmq3-dev and libcjson-dev")
    executable_path = tmp_path / "subscriber"
    source_path = EXAMPLES_DIRECTORY / "subscriber.c"
    subprocess.run(["cc", "-Wall", "-Werror", source_path, "-o", executable_path, "-lzmq", "-lcjson"], check=True)
    samples = shared_daemon.subscribe("gaze")
    next(samples)
    output = process_factory(executable_path, shared_daemon.publish_endpoint).stdout
    time_text, _, *direction = next(line for line in output if "glints" in line).split()
    sample = next(sample for sample in samples if f"{sample['time_s']:.3f}" == time_text)
    assert list(map(float, direction)) == approx(sample["direction"], abs=1e-4)


def test_configurations_in_driver_monitoring_guide_load(tmp_path):
    toml_blocks = re.findall(r"```toml\n(.*?)```", (DOCS_DIRECTORY / "driver-monitoring.md").read_text(), re.DOTALL)
    assert toml_blocks
    config_path = tmp_path / "gazed.toml"
    for toml_block in toml_blocks:
        config_path.write_text(toml_block)
        assert load_config(config_path, {"source": "simulator"}).attention.driver.profile
