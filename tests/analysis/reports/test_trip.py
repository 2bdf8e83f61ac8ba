import json
from pathlib import Path

from gazed.analysis.reports.session import render_session_report
from gazed.analysis.reports.session_summary import SessionAccumulator
from gazed.attention.stage import Attention
from gazed.messages import Sample
from tests.support.sample_builder import CABIN, ScriptedSubject

RECORDING_PATH = Path(__file__).parents[2] / "fixtures/recording-2.mcap"


def test_report_shows_trip_metrics_drowsiness_plot_and_alert_speed():
    driver = ScriptedSubject(CABIN, 10, profile="standard")
    driver.speed_kmh = 87
    driver.hold_gaze(45)
    driver.occlude_eyes(15)
    attention = Attention(CABIN, driver.attention.settings)
    accumulator = SessionAccumulator(CABIN, attention.settings, driver.rate_hz)
    for input_message in driver.inputs:
        if isinstance(input_message, Sample):
            accumulator.add_sample(input_message)
            for event in attention.step(input_message):
                accumulator.add_event(event)
        else:
            attention.apply_command(input_message)
    page = render_session_report(accumulator.build_summary(), "trip")
    assert "<strong>75%</strong>monitored" in page
    assert "<td>87 km/h</td><td>notice</td><td>eyes_hidden</td>" in page
    assert 'aria-label="Level against Minutes"' in page


def test_report_command_writes_trip_json_and_rejects_other_suffix(run_in_process, tmp_path):
    arguments = ("gazed", "report", RECORDING_PATH, "-o", tmp_path / "trip.html", "--trip-json")
    assert "must name a .json file" in run_in_process(*arguments, tmp_path / "trip.mcap").stderr
    process = run_in_process(*arguments, tmp_path / "trip.json")
    assert process.returncode == 0, process.stderr
    trip_summary = json.loads((tmp_path / "trip.json").read_text())
    assert trip_summary["duration_s"] > 0 and trip_summary["timeline"]
