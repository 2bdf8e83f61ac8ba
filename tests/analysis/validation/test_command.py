"""`gazed validate` on a feature file, and live in Chromium against a daemon with the simulator as its source."""

import json
import subprocess

import pytest

from gazed.examples import KIOSK_RIG
from tests.support.browser import shorten_page_delays
from tests.support.client_process import exchange_websocket_messages, run_client_process, run_simulator_daemon
from tests.support.daemon_process import GAZED_COMMAND, TIMEOUT_S
from tests.support.feature_files import write_features
from tests.support.subjects import FIVE_TARGETS_MM

FRAMES_PER_TARGET = 8
FILE_ARGUMENTS = f"features.csv --rig {KIOSK_RIG} --targets targets.csv"


@pytest.fixture
def command_runner(run_in_process, monkeypatch, tmp_path):
    """A function that runs a `gazed` command line in a directory with features.csv and targets.csv."""
    monkeypatch.chdir(tmp_path)
    write_features(tmp_path, FIVE_TARGETS_MM, FRAMES_PER_TARGET, skipped=(11, 12))
    return lambda command_line: run_in_process("gazed", *command_line.split())


@pytest.fixture(scope="module")
def daemon():
    with run_simulator_daemon() as process:
        yield process


def test_validate_with_profile_improves_accuracy_and_escapes_profile_name(command_runner, tmp_path):
    result = command_runner(f"validate {FILE_ARGUMENTS} -o report.html --json")
    uncalibrated_metrics = json.loads(result.stdout)
    assert "100% of the gaze samples are uncalibrated" in result.stderr

    command_runner(f"calibrate {FILE_ARGUMENTS} -o <b>.json")
    result = command_runner(f"validate {FILE_ARGUMENTS} --profile <b>.json -o report.html --json")
    metrics = json.loads(result.stdout)
    assert metrics["accuracy_deg"] < 0.2 < uncalibrated_metrics["accuracy_deg"]
    assert "uncalibrated" not in result.stderr
    assert [target["loss"] for target in metrics["targets"]] == [0, 0.25, 0, 0, 0]
    report = (tmp_path / "report.html").read_text("utf-8")
    assert f"{metrics['accuracy_deg']:.2f}°" in report
    assert "&lt;b&gt;.json" in report
    assert "<b>" not in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"features.csv --rig {KIOSK_RIG} -o report.html", "--targets is required"),
        (f"{FILE_ARGUMENTS} -o targets.csv", "also the targets"),
        (f"{FILE_ARGUMENTS} -o absent/report.html", "an existing directory"),
        (f"{FILE_ARGUMENTS} --profile targets.csv -o report.html", "a profile"),
        ("--targets targets.csv -o report.html", "--targets requires an input file"),
    ],
)
def test_validate_rejects_invalid_arguments_and_keeps_existing_report(command_runner, tmp_path, arguments, message):
    report_path = tmp_path / "report.html"
    report_path.write_text("previous")
    result = command_runner(f"validate {arguments}")
    assert result.returncode == 1
    assert message in result.stderr
    assert report_path.read_text() == "previous"


def test_live_validation_presents_targets_and_exits_with_report(daemon, browser_page, tmp_path):
    report_path = tmp_path / "report.html"
    endpoint_arguments = ["--publish", daemon.publish_endpoint, "--control", daemon.control_endpoint]
    arguments = ["validate", "-o", report_path, "--json", "--port", 0, "--timeout", TIMEOUT_S, *endpoint_arguments]
    shorten_page_delays(browser_page)
    with subprocess.Popen([*GAZED_COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            browser_page.goto(process.stdout.readline().strip())
            browser_page.get_by_role("button", name="Validate").click()
            browser_page.get_by_role("button", name="Start").click()
            displayed_accuracy = browser_page.locator(".metrics strong").first.inner_text()
            browser_page.get_by_role("button", name="Done").click()
            browser_page.get_by_text("The report is written").wait_for()
            assert process.wait(TIMEOUT_S) == 0
            metrics = json.loads(process.stdout.read())
        finally:
            process.kill()
    assert len(metrics["targets"]) == 9
    assert 0 < metrics["accuracy_deg"] < 5  # the targets are at least 8 degrees apart
    assert float(displayed_accuracy.rstrip("°")) == pytest.approx(metrics["accuracy_deg"], abs=0.051)
    browser_page.set_content(report_path.read_text("utf-8"))
    assert browser_page.locator("svg[role=img]").count() == 3


def test_validation_methods_reject_invalid_params_by_name(daemon):
    requests = [
        {"method": "validation.measure", "params": {"point_mm": [0, 0]}},
        {"method": "validation.score", "params": {"trials": [7]}},
        {"method": "validation.score", "params": {"trials": []}},
    ]
    with run_client_process(daemon, "console") as read_url:
        responses = exchange_websocket_messages(read_url(), requests)
    messages = [response["error"]["message"] for response in responses]
    assert len(messages) == len(requests)
    assert all("point_mm" in message or "trials" in message for message in messages)
