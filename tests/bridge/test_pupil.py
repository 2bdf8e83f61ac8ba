"""End-to-end tests of the Pupil bridge with the unmodified Pupil Labs client and a daemon on the simulator."""

import itertools
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import zmq
from pupil_labs.pupil_core_network_client import Device

from tests.support.browser import shorten_page_delays
from tests.support.client_process import run_client_process, run_simulator_daemon
from tests.support.daemon_process import TIMEOUT_S, wait_until

SCREEN_SIZE_MM = (476, 268)


@pytest.fixture(scope="module")
def shared_daemon():
    with run_simulator_daemon() as daemon:
        yield daemon


@pytest.fixture
def daemon(shared_daemon):
    """The module's daemon, uncalibrated and with the simulated subject following its script."""
    shared_daemon.call("calibration.forget")
    shared_daemon.call("simulator.look_at")
    return shared_daemon


@contextmanager
def run_bridge(daemon, *arguments):
    """Yield a connected Pupil client, and a function that reads the next URL that the bridge prints."""
    with run_client_process(daemon, "bridge", "pupil", "--page-port", 0, *arguments) as read_url:
        device = Device(port=int(read_url().rpartition(":")[2]))
        yield device, read_url
        device.disconnect()


def subscribe_to_topics(device, *topics):
    """Return an iterator over payloads, after an echo message has confirmed that the subscription is active."""
    subscription = device.subscribe([*topics, "echo"])
    wait_until(lambda: device.send_message({"topic": "echo"}) and subscription.recv_new_message(50))
    messages = (subscription.recv_new_message(1000 * TIMEOUT_S) for _ in itertools.count())
    return (message.payload for message in messages if message.topic != "echo")


def find_first_payload(payloads, predicate):
    return next(filter(predicate, payloads))


def set_simulated_gaze(daemon, norm_pos):
    x_mm, y_mm = (
        (screen_fraction - 0.5) * size_mm for screen_fraction, size_mm in zip(norm_pos, SCREEN_SIZE_MM, strict=True)
    )
    daemon.call("simulator.look_at", point_mm=[x_mm, y_mm, 0])


def read_calibration_outcome(notifications):
    """Return the `reason` of `calibration.failed`, or else the notification's `subject`.

    Assert that `calibration.stopped` follows.
    """
    outcome_notification = find_first_payload(
        notifications, lambda payload: payload["subject"].endswith(("successful", "failed", "stopped"))
    )
    assert next(notifications)["subject"] == "calibration.stopped"
    return (
        outcome_notification["reason"]
        if outcome_notification["subject"] == "calibration.failed"
        else outcome_notification["subject"]
    )


def test_client_receives_fixation_gaze_surface_pupil_and_blink_datums(daemon):
    target_norm_pos = (0.25, 0.75)

    def is_near_target(datum):
        return datum["norm_pos"] == pytest.approx(target_norm_pos, abs=0.2)

    with run_bridge(daemon) as (device, _):
        blink_subscription = subscribe_to_topics(device, "blinks")
        fixation_subscription = subscribe_to_topics(device, "fixations")
        set_simulated_gaze(daemon, target_norm_pos)
        fixation_datum = find_first_payload(fixation_subscription, is_near_target)
        fixation_update = find_first_payload(fixation_subscription, lambda datum: datum["duration"] > 300)
        assert fixation_update["id"] >= fixation_datum["id"]
        assert fixation_update["base_data"][0]["topic"].startswith("gaze.3d.")

        datum_subscription = subscribe_to_topics(device, "gaze.3d.", "surfaces.psychopy_iohub_surface")
        gaze = find_first_payload(
            datum_subscription,
            lambda datum: datum["topic"] == "gaze.3d.01." and datum["confidence"] >= 0.6 and is_near_target(datum),
        )
        [surface_gaze] = next(datum_subscription)["gaze_on_surfaces"]
        assert surface_gaze["base_data"] == [gaze["topic"], gaze["timestamp"]]
        assert surface_gaze["on_surf"] is True
        assert surface_gaze["norm_pos"] == gaze["norm_pos"]
        assert gaze["eye_centers_3d"]["0"][0] > 20
        assert gaze["eye_centers_3d"]["1"][0] < -20
        assert gaze["timestamp"] < device.request_current_pupil_time() < time.monotonic()

        pupil = find_first_payload(subscribe_to_topics(device, "pupil.0.3d"), lambda datum: datum["confidence"])
        assert 2 < pupil["diameter_3d"] < 8
        assert 8 < pupil["diameter"] < 40

        blink_onset = find_first_payload(blink_subscription, lambda datum: datum["type"] == "onset")
        blink_offset = next(blink_subscription)
        assert blink_offset["type"] == "offset"
        assert blink_offset["timestamp"] > blink_onset["timestamp"]


def test_bridge_responds_to_every_request_and_rejects_commands_by_default(daemon):
    with (
        run_bridge(daemon) as (device, _),
        daemon.connect(zmq.REQ, f"tcp://127.0.0.1:{device.port}") as remote_socket,
        daemon.connect(zmq.XPUB, f"tcp://127.0.0.1:{device.ipc_pub_port}") as publisher_socket,
    ):

        def send_request(*frames):
            remote_socket.send_multipart(frames)
            return remote_socket.recv_string()

        for request in (b"", b"\xff\xfe", b"tt", b"Calibrate", b"R" * 100_000):
            assert send_request(request) == "Unknown command."
        for request in (b"T", b"T soon", b"T nan", b"T 1e999"):
            assert send_request(request).startswith("Invalid time")
        for payload in (b"\xc1", b"\x01", b"\x91" * 100_000, b"\x81\xa1\xff\x01", b"\x81\x90\x01", b"0" * (2 << 20)):
            assert send_request(b"notify.calibration.should_start", payload).startswith("Refused")
        assert send_request(b"\xff", b"") == "Message forwarded."

        start_s = time.monotonic()
        assert send_request(b"T 1400000000.000001") == "Timesync successful."
        assert 1e-6 <= float(send_request(b"t")) - 1.4e9 <= time.monotonic() - start_s + 2e-6
        assert next(subscribe_to_topics(device, "gaze"))["timestamp"] == pytest.approx(1.4e9, abs=TIMEOUT_S)

        annotation_subscription = subscribe_to_topics(device, "annotation")
        assert device.send_annotation("trial") == "Message forwarded."
        assert next(annotation_subscription)["label"] == "trial"

        notifications = subscribe_to_topics(device, "notify.calibration")
        assert "--allow recording" in device.request_recording_start("a")
        assert "--allow calibration" in device.request_calibration_start()
        assert "--allow calibration" in read_calibration_outcome(notifications)
        publisher_socket.recv()  # the bridge's subscription
        publisher_socket.send_multipart([b"notify.calibration.should_start", b"\x81\xa7subject\xa1-"])
        assert "--allow calibration" in read_calibration_outcome(notifications)
        assert daemon.call("status")["calibration"]["state"] == "idle"


def test_calibration_with_client_targets_rejects_stale_and_accepts_current_references(daemon):
    with run_bridge(daemon, "--allow", "calibration") as (device, _):
        next(subscribe_to_topics(device, "gaze"))
        notifications = subscribe_to_topics(device, "notify.calibration.s", "notify.calibration.failed")

        def send_reference(norm_pos, age_s):
            reference_datum = {"norm_pos": norm_pos, "timestamp": device.current_pupil_time() - age_s}
            device.send_notification({"subject": "calibration.add_ref_data", "ref_data": [reference_datum]})

        device.request_calibration_start()
        send_reference((0.5, 0.5), age_s=5)
        assert "within 0.5 s" in read_calibration_outcome(notifications)

        assert device.request_calibration_start() == "OK"
        for index, norm_pos in enumerate([(0.2, 0.8), (0.8, 0.3)]):
            set_simulated_gaze(daemon, norm_pos)
            send_reference(norm_pos, age_s=-TIMEOUT_S)  # a future timestamp cannot become stale on a loaded machine
            wait_until(lambda index=index: daemon.call("status")["calibration"]["target"] == index)
            wait_until(lambda: daemon.call("status")["calibration"]["target_steady"])
        device.request_calibration_stop()
        assert read_calibration_outcome(notifications) == "calibration.successful"
        calibration = daemon.call("status")["calibration"]
        assert (calibration["calibrated"], calibration["pinned"]) == (True, False)


def test_calibration_without_client_targets_succeeds_only_while_page_is_open(daemon, browser_page):
    with run_bridge(daemon, "--allow", "calibration") as (device, read_url):
        next(subscribe_to_topics(device, "gaze"))
        notifications = subscribe_to_topics(device, "notify.calibration")
        device.request_calibration_start()
        assert "open the page" in read_calibration_outcome(notifications)

        shorten_page_delays(browser_page)
        browser_page.goto(read_url())
        browser_page.get_by_text("Ready.").wait_for()
        browser_page.get_by_role("button", name="Full screen").click()
        wait_until(lambda: browser_page.evaluate("Boolean(document.fullscreenElement)"))
        device.request_calibration_start()
        browser_page.get_by_text("Calibrated, with").wait_for()
        assert read_calibration_outcome(notifications) == "calibration.successful"

        device.request_calibration_start()
        browser_page.locator("#target").wait_for()
        browser_page.close()
        assert "cancelled" in read_calibration_outcome(notifications)
        assert daemon.call("status")["calibration"]["calibrated"]


def test_client_starts_and_stops_recording_if_allowed(daemon):
    with run_bridge(daemon, "--allow", "recording") as (device, _):
        notifications = subscribe_to_topics(device, "notify.recording.st", "notify.recording.failed")
        assert device.request_recording_start("../day 1") == "OK"
        assert next(notifications)["subject"] == "recording.started"
        recording = daemon.call("status")["recording"]
        assert not recording["with_frames"]
        assert Path(recording["path"]).resolve().is_relative_to(daemon.state_directory.resolve())

        device.request_recording_start()
        assert next(notifications)["reason"] == daemon.send_request("recording.start")["error"]["message"]

        device.request_recording_stop()
        assert next(notifications)["subject"] == "recording.stopped"
        assert daemon.call("status")["recording"] is None
        assert "--allow calibration" in device.request_calibration_start()
