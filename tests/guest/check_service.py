"""The service from installation to removal. Each test depends on the state that the previous ones leave."""

import json
import os
import signal
import time
import urllib.request
import zipfile
from pathlib import Path

import numpy as np
import pytest
import zmq
from guest import (
    LED_PINS,
    RATE_HZ,
    SHARED_DIRECTORY,
    TIMEOUT_S,
    VIVID_DEVICE,
    LoopbackSensor,
    read_duty_cycles,
    read_pin_level,
    run_shell,
    set_vivid_connected,
    wait_until,
)

from gazed.client import Client, SilenceError
from gazed.examples import EXAMPLES_DIRECTORY

CONFIG_PATH = Path("/etc/gazed/gazed.toml")
CURRENT_RELEASE_LINK = Path("/opt/gazed/current")
(WHEEL_PATH,) = SHARED_DIRECTORY.glob("gazed-*.whl")
FULL_POWER_DUTY = 0.5  # these LEDs emit 100 W/m2 at the nearest eye, and the budget is half of that
HEAD_TABLE = "[head]\nmeasure_every_s = 10\n"  # the face models are slow under emulation
LEDS_TABLE_TEMPLATE = """
[leds]
driver = "gpiod"
chip = "pinctrl-rp1"
strobe = "{strobe}"
margin_s = 0.02
idle_after_s = 3600
outputs = [{{pin = 23, pwm = {{chip = "pwm-sim", channel = 0}}}}, {{pin = 24, pwm = {{chip = "pwm-sim", channel = 1}}}}]
safety = {{wavelength_nm = 850, intensity_mw_sr = 500, emitter_mm = 10, nearest_eye_mm = 100}}
"""
SUBSCRIBE_COMMAND = """/opt/gazed/current/bin/python -c '
import json
from gazed.client import Client
print(json.dumps(next(sample.direction for sample in Client().samples(silence_s=600) if sample.source == "glints")))'"""

# The measurements of the rig with which the scene was rendered.
SETUP_OPTIONS = (
    f"--use kiosk --level illuminators --rate-hz {RATE_HZ} --fov-deg 30.7 --screen-mm 476x268 --screen-px 1920x1080"
    " --camera-mm 0 -160 15 --eyes-mm 0 30 600 --leds-mm -170 0 0 170 0 0"
)
IDLE_DAEMON_SOURCE = """
import time, systemd.daemon
while systemd.daemon.notify("READY=1\\nWATCHDOG=1"):
    time.sleep(1)
"""


def run_installer(wheel_path=WHEEL_PATH, check=True):
    tools_command = "python3 -c 'import sys, firmware_tools.cli.main as tools; sys.exit(tools.main())'"
    arguments = f"install {wheel_path} --wheels {SHARED_DIRECTORY}/wheels"
    return run_shell(f"PYTHONPATH=/opt/unpacked {tools_command} {arguments}", check=check)


def make_modified_wheel(run_module_source):
    """Return a wheel whose gazed/cli/run.py is `run_module_source`.

    Its warm_up.py is empty, so the installer compiles nothing.
    """
    path = Path("/tmp", WHEEL_PATH.name)
    sources_by_path = {"gazed/cli/run.py": run_module_source, "firmware_tools/install/warm_up.py": ""}
    with zipfile.ZipFile(WHEEL_PATH) as source, zipfile.ZipFile(path, "w") as target:
        assert sources_by_path.keys() <= set(source.namelist())
        for name in source.namelist():
            target.writestr(name, sources_by_path.get(name, source.read(name)))
    return path


def read_unit_property(unit_name, name):
    return run_shell(f"systemctl show --value -p {name} {unit_name}").stdout.strip()


def parse_check_statuses(doctor_output):
    return {words[1]: words[0] for words in map(str.split, doctor_output.splitlines()) if len(words) > 1}


def call_method(method, **params):
    """Call a control method, and retry while the daemon is not running or does not respond."""

    def try_call():
        try:
            with Client(timeout_s=60) as client:
                return [client.call(method, **params)]  # in a list, since the result itself may be false
        except SilenceError:
            return None

    return wait_until(try_call)[0]


def wait_for_status(predicate):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not predicate(status := call_method("status")):
        assert time.monotonic() < deadline_s, f"unexpected status after {TIMEOUT_S} s: {status}"
        time.sleep(0.5)
    return status


def write_config(strobe_mode, device="/dev/gazed/camera", rig="rig.toml"):
    config_text = (EXAMPLES_DIRECTORY / "service.toml").read_text().replace("rate_hz = 60", f"rate_hz = {RATE_HZ}")
    config_text = config_text.replace("/dev/gazed/camera", device).replace("rig.toml", rig)
    CONFIG_PATH.write_text(config_text + HEAD_TABLE + LEDS_TABLE_TEMPLATE.format(strobe=strobe_mode))


def reload_config(*arguments):
    write_config(*arguments)
    reload_count = len(read_journal("GAZED_EVENT=reloaded"))
    run_shell("systemctl reload gazed")
    wait_until(lambda: len(read_journal("GAZED_EVENT=reloaded")) > reload_count)


def read_journal(journal_filter):
    return [json.loads(line) for line in run_shell(f"journalctl -q -o json {journal_filter}").stdout.splitlines()]


def are_leds_on():
    return all(read_duty_cycles()) and all(map(read_pin_level, LED_PINS))


def are_leds_off():
    return not any(read_duty_cycles()) and not any(map(read_pin_level, LED_PINS))


def is_permission_denied(command, user_name):
    result = run_shell(command, user_name, check=False)
    return result.returncode != 0 and "permission denied" in result.stderr


def measure_gaze_error_deg(target_mm):
    with Client() as client:
        samples = client.samples(newest_only=True, silence_s=TIMEOUT_S)
        sample = next(sample for sample in samples if sample.source == "glints")
    to_target_mm = target_mm - sample.origin_mm
    return np.degrees(np.arccos(min(to_target_mm @ sample.direction / np.linalg.norm(to_target_mm), 1)))


@pytest.fixture(scope="module")
def sensor():
    sensor = LoopbackSensor(FULL_POWER_DUTY)
    sensor.start()
    return sensor


def test_installer_starts_sandboxed_service_without_camera_frames():
    run_installer()
    assert run_shell("systemctl is-active gazed").stdout == "active\n"
    run_shell("systemd-analyze security --threshold=20 gazed.service")
    assert Path(f"/proc/{call_method('status')['pid']}").owner() == "gazed"
    wait_for_status(lambda status: "source" in status["problems"])
    assert Path("/dev/gazed/camera").resolve().name == "video20"


def test_service_uses_cache_directory_that_installer_filled():
    environment = Path(f"/proc/{call_method('status')['pid']}/environ").read_text().split("\0")
    cache_directory = Path("/var/cache/gazed", CURRENT_RELEASE_LINK.resolve().name)
    assert f"NUMBA_CACHE_DIR={cache_directory}" in environment
    assert any(cache_directory.rglob("*.nbi"))


def test_setup_reaches_gaze_without_editing_any_file(sensor):
    result = run_shell(f"gazed-tools setup --yes {SETUP_OPTIONS}", check=False)
    check_statuses = parse_check_statuses(result.stdout)
    for name in ("config", "permissions", "models", "format", "face", "focus", "glints"):
        assert check_statuses.get(name) == "ok", result.stdout + result.stderr
    assert result.returncode == int("FAIL" in check_statuses.values())
    assert measure_gaze_error_deg(sensor.scene["targets_mm"][0]) < 5  # uncalibrated


def test_console_and_bridge_serve_from_their_sandboxes():
    url = next(word for word in run_shell("gazed-tools enable console").stdout.split() if word.startswith("http://"))
    with urllib.request.urlopen(url, timeout=TIMEOUT_S) as response:
        assert response.status == 200
    run_shell("gazed-tools disable console")
    assert read_unit_property("gazed-client@console", "ActiveState") == "inactive"

    assert "tcp://127.0.0.1:50021" in run_shell("gazed-tools enable pupil --port 50021").stdout
    assert Path(f"/proc/{read_unit_property('gazed-client@pupil', 'MainPID')}").stat().st_uid > 60_000  # dynamic
    with zmq.Context() as context, context.socket(zmq.REQ) as remote_socket, context.socket(zmq.SUB) as subscriber:
        remote_socket.rcvtimeo = subscriber.rcvtimeo = TIMEOUT_S * 1000
        remote_socket.linger = 0
        remote_socket.connect("tcp://127.0.0.1:50021")
        remote_socket.send_string("SUB_PORT")
        subscriber.subscribe("gaze.")
        subscriber.connect(f"tcp://127.0.0.1:{remote_socket.recv_string()}")
        assert subscriber.recv_multipart()[0].startswith(b"gaze.")
    run_shell("gazed-tools disable pupil")


def test_enable_installs_library_of_bridge():
    run_shell(f"gazed-tools enable --wheels {SHARED_DIRECTORY}/wheels metrics")
    with urllib.request.urlopen("http://127.0.0.1:9464/metrics", timeout=TIMEOUT_S) as response:
        assert b"gazed_" in response.read()
    run_shell("gazed-tools disable metrics")


def test_client_with_invalid_option_stays_disabled():
    result = run_shell("gazed-tools enable websocket --port '%h $HOME'", check=False)
    assert "got '%h $HOME'; websocket stays disabled" in result.stderr
    assert run_shell("systemctl is-enabled gazed-client@websocket", check=False).stdout == "disabled\n"


def test_group_membership_controls_access_to_each_socket():
    run_shell("useradd -G gazed subscriber && useradd -G gazed-control controller && useradd unauthorized")
    assert json.loads(run_shell(SUBSCRIBE_COMMAND, "subscriber").stdout)[2] < -0.9
    assert is_permission_denied("gazed ctl status", "subscriber")
    assert is_permission_denied(SUBSCRIBE_COMMAND, "unauthorized")
    assert is_permission_denied("gazed ctl status", "unauthorized")
    assert "uptime_s" in run_shell("gazed ctl status", "controller").stdout


def test_reload_starts_led_driver_and_pins_strobe():
    reload_config("timed")
    for pin in LED_PINS:
        for pin_level in (0, 1) * 3:
            wait_until(lambda: read_pin_level(pin) == pin_level, 0.003)  # noqa: B023
    assert not wait_for_status(lambda status: status["leds"]["light"] == "ok")["leds"]["simulated"]


def test_each_led_power_is_scaled_to_budget_duty_cycle():
    reload_config("continuous")
    call_method("leds.set", power=1)
    call_method("leds.set", power=0.5, led=1)
    wait_until(lambda: read_duty_cycles() == pytest.approx([FULL_POWER_DUTY, FULL_POWER_DUTY / 2], abs=0.001))
    call_method("leds.set", power="auto")


def test_auto_exposure_compensates_for_reflectance_change(sensor):
    def is_at_setpoint(status):
        return 80 < (status["leds"]["eye_brightness"] or 0) < 125

    def read_total_exposure():
        return sensor.read_control("EXPOSURE") * sensor.read_control("ANALOGUE_GAIN") * max(read_duty_cycles())

    wait_for_status(is_at_setpoint)
    exposure_threshold = 1.6 * wait_until(read_total_exposure)
    sensor.reflectance = 0.4
    wait_for_status(lambda status: read_total_exposure() > exposure_threshold and is_at_setpoint(status))
    sensor.reflectance = 1.0
    wait_for_status(lambda status: 0 < read_total_exposure() < exposure_threshold and is_at_setpoint(status))


def test_camera_stall_turns_leds_off_and_tracking_resumes_without_restart(sensor):
    run_id = call_method("status")["run"]
    wait_until(are_leds_on)
    sensor.is_paused = True
    wait_for_status(lambda status: "no usable frames" in status["problems"].get("source", ""))
    wait_until(are_leds_off)
    assert read_journal("GAZED_EVENT=problem GAZED_PART=source")
    sensor.is_paused = False
    status = wait_for_status(lambda status: status["leds"]["state"] == "tracking" and not status["problems"])
    assert status["run"] == run_id


def test_calibration_is_accepted_and_saved_as_profile(sensor):
    call_method("calibration.start")
    for index, point_mm in enumerate(sensor.scene["targets_mm"][:-1]):
        sensor.target_index = index
        frame_count = call_method("status")["loop"]["frames"]
        wait_for_status(lambda status: status["loop"]["frames"] > frame_count + 3)  # noqa: B023
        call_method("calibration.target", point_mm=point_mm)
        wait_for_status(lambda status: status["calibration"]["target_frames"] >= 8)
        call_method("calibration.pause")
    with Client(timeout_s=TIMEOUT_S) as client:
        report = client.call("calibration.finish")
    assert report["accepted"], report
    call_method("profile.save", name="visitor")
    call_method("profile.load", name="visitor", pin=True)


def test_suspended_daemon_has_leds_off_and_is_restarted_with_its_profile(sensor):
    initial_status = call_method("status")
    process_directory = Path(f"/proc/{initial_status['pid']}")
    wait_until(are_leds_on)
    os.kill(initial_status["pid"], signal.SIGSTOP)
    wait_until(are_leds_off)
    assert process_directory.exists()  # the lease expired before the watchdog killed the process
    wait_until(lambda: not process_directory.exists())
    assert "watchdog" in run_shell("journalctl -q -u gazed").stdout.lower()
    sensor.target_index = -1
    restarted_status = wait_for_status(lambda status: status["leds"]["state"] == "tracking")
    assert (
        restarted_status["run"] != initial_status["run"]
        and restarted_status["profile"] == "visitor"
        and restarted_status["calibration"]["calibrated"]
    )
    assert measure_gaze_error_deg(sensor.scene["targets_mm"][-1]) < 1.5


def test_daemon_recovers_from_camera_disconnect_without_restart():
    rig_text = Path("/etc/gazed/rig.toml").read_text()
    rig_text = rig_text.replace("[1280, 800]", "[640, 360]").replace("639.5, 399.5", "320, 180")
    Path("/etc/gazed/small.toml").write_text(rig_text)
    reload_config("continuous", VIVID_DEVICE, "small.toml")
    run_id = wait_for_status(lambda status: "source" not in status["problems"] and are_leds_on())["run"]
    set_vivid_connected(False)
    wait_for_status(lambda status: "not found" in status["problems"].get("source", "") and are_leds_off())
    set_vivid_connected(True)
    assert wait_for_status(lambda status: "source" not in status["problems"] and are_leds_on())["run"] == run_id


def test_unit_turns_leds_off_after_all_processes_are_killed():
    wait_until(are_leds_on)
    pids = Path("/sys/fs/cgroup/system.slice/gazed.service/cgroup.procs").read_text().split()
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(int(pid), signal_number)
    run_shell("systemctl stop gazed")
    assert are_leds_off()
    assert "code=exited ; status=0" in read_unit_property("gazed", "ExecStopPost")


def test_unit_stops_successfully_and_turns_leds_off():
    run_shell("systemctl start gazed")
    wait_until(are_leds_on)
    run_shell("systemctl stop gazed")
    assert are_leds_off()
    assert read_unit_property("gazed", "Result") == "success"


def test_doctor_passes_for_working_rig():
    write_config("continuous")
    # The service's environment selects its Numba cache, which avoids compiling in the guest.
    command = "export $(cat /opt/gazed/current/environment); gazed doctor --seconds 6 --report /tmp/report.json"
    result = run_shell(
        f"usermod -aG video,gpio,systemd-journal gazed && runuser -u gazed -- sh -c '{command}'", check=False
    )
    statuses_by_component = parse_check_statuses(result.stdout)
    for name in ("config", "permissions", "safety", "models", "format", "exposure", "gpio", "face", "focus", "glints"):
        assert statuses_by_component.get(name) == "ok", result.stdout + result.stderr
    assert "buffers" in statuses_by_component and are_leds_off()
    report = json.loads(Path("/tmp/report.json").read_text())
    assert "GREY 1280x800" in report["devices"]["/dev/video20"]["capture"]
    assert any(line.startswith("Sensor A:0 -> ") for lines in report["media_graphs"].values() for line in lines)
    assert any("publishing on" in line for line in report["daemon_log"])


def test_installer_rolls_back_release_that_fails_to_start():
    broken_wheel_path = make_modified_wheel("raise SystemExit(3)")
    config_text = CONFIG_PATH.read_text()
    release_directory = CURRENT_RELEASE_LINK.resolve()
    assert "rolled back to the previous release" in run_installer(broken_wheel_path, check=False).stderr
    assert CONFIG_PATH.read_text() == config_text
    assert CURRENT_RELEASE_LINK.resolve() == release_directory
    assert wait_for_status(lambda status: status["leds"]["state"] == "tracking")["profile"] == "visitor"


def test_rollback_restores_release_after_upgrade_that_starts_but_does_not_track():
    release_directory = CURRENT_RELEASE_LINK.resolve()
    run_installer(make_modified_wheel(IDLE_DAEMON_SOURCE))
    assert CURRENT_RELEASE_LINK.resolve() != release_directory
    run_shell("gazed-tools rollback")
    assert CURRENT_RELEASE_LINK.resolve() == release_directory
    assert wait_for_status(lambda status: status["leds"]["state"] == "tracking")["profile"] == "visitor"


def test_reinstall_and_uninstall_preserve_configuration_and_profiles():
    config_text = CONFIG_PATH.read_text()
    run_shell(f"gazed-tools install {WHEEL_PATH} --wheels {SHARED_DIRECTORY}/wheels --no-start")
    run_shell("gazed-tools enable --no-start console && gazed-tools uninstall")
    assert not list(Path("/etc/systemd/system").rglob("gazed-client*"))
    assert are_leds_off()
    assert run_shell("systemctl cat gazed", check=False).returncode
    assert not any(map(os.path.lexists, ["/opt/gazed", "/usr/local/bin/gazed", "/etc/udev/rules.d/70-gazed.rules"]))
    assert CONFIG_PATH.read_text() == config_text
    assert list(Path("/var/lib/gazed").rglob("visitor*"))
