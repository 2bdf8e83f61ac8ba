import gc
import statistics
import tracemalloc

import msgspec
import numpy as np
import pytest
from pytest import approx

from gazed.analysis.reports import session_summary
from gazed.analysis.reports.recording_summary import summarize_recording
from gazed.analysis.reports.session import render_session_report
from gazed.analysis.reports.session_summary import SessionAccumulator
from gazed.analysis.reports.timeline import IntervalSeries, TimelineLane, format_time, render_timeline
from gazed.attention.settings import AttentionSettings
from gazed.errors import GazedError
from gazed.messages import Sample
from gazed.protocol.commands import Area, SetAreas, SetSpeed
from gazed.protocol.events import Alert, Blink, Glance
from gazed.recording.reader import RecordingReader
from tests.support.recording_builder import INJECTION_NAME, build_driver_scenario, build_kiosk_scenario, write_recording
from tests.support.sample_builder import CABIN, KIOSK, ScriptedSubject


def summarize_subject(subject, time_origin_s=None):
    """Feed the inputs and events of `subject` into an accumulator in stream order, without a recording."""
    accumulator = SessionAccumulator(subject.attention.rig, subject.attention.settings, subject.rate_hz, time_origin_s)
    remaining_events = subject.events[::-1]
    for stage_input in subject.inputs:
        if isinstance(stage_input, Sample):
            accumulator.add_sample(stage_input)
            while remaining_events and remaining_events[-1].time_s <= stage_input.time_s:
                accumulator.add_event(remaining_events.pop())
        else:
            accumulator.add_command(stage_input)
    return accumulator.build_summary()


@pytest.fixture(scope="module")
def driver():
    return build_driver_scenario()


@pytest.fixture(scope="module")
def driver_recording(driver, tmp_path_factory):
    return RecordingReader(write_recording(driver, tmp_path_factory.mktemp("driver")))


def test_recording_summary_glance_metrics_match_scenario(driver_recording):
    summary = summarize_recording(driver_recording)
    zones = {zone.name: zone for zone in summary.get_statistics("glance")}
    expected_counts = {"road": (4, 4), "lap": (1, 1), "left_mirror": (1, 0), "cluster": (1, 0)}
    assert {name: (zone.count, zone.long_count) for name, zone in zones.items()} == expected_counts
    assert (zones["road"].total_s, zones["lap"].longest_s) == approx((14.5, 3.5), abs=0.2)
    assert summary.transition_counts["road", "lap"] == 1
    assert "long_distraction" in {alert.name for alert in summary.get_statistics("alert")}
    assert "long_distraction" in render_session_report(summary, "drive")


def test_recording_summary_clips_intervals_to_time_range_and_rejects_empty_range(driver_recording):
    [(zone, series)] = summarize_recording(driver_recording, 10, 11).series_by_kind["glance"].items()
    assert zone == "lap"
    assert series.intervals_s == [approx((10, 11), abs=0.02)]
    with pytest.raises(GazedError, match="fewer than 2 samples between --start 30 and --end 40"):
        summarize_recording(driver_recording, 30, 40)


def test_accumulator_fed_directly_renders_same_report_as_recording(driver, driver_recording):
    expected_page = render_session_report(summarize_recording(driver_recording), "drive")
    assert render_session_report(summarize_subject(driver), "drive") == expected_page


def test_accumulator_median_duration_matches_exact_median(driver):
    exact_median_s = statistics.median(saccade.duration_s for saccade in driver.find_events("saccade"))
    assert summarize_subject(driver).get_median_duration_s("saccade") == approx(exact_median_s, abs=0.001)


def test_accumulator_stores_areas_and_marks_only_infrequent_commands():
    subject = ScriptedSubject(KIOSK, profile="standard")
    subject.hold_gaze(1)
    areas = (Area("button", 0, 0, 1, 1),)
    subject.apply_command(SetAreas(areas))
    subject.apply_command(SetSpeed(50))
    summary = summarize_subject(subject, time_origin_s=0.0)
    [(method, series)] = summary.series_by_kind["command"].items()
    assert (summary.areas, method) == (areas, "areas.set")
    assert series.intervals_s == [approx((1001, 1001), abs=0.02)]


def test_accumulator_memory_does_not_grow_with_session_length(monkeypatch):
    monkeypatch.setattr(session_summary, "MAX_GAZE_POINT_COUNT", 256)
    accumulator = SessionAccumulator(CABIN, AttentionSettings(), rate_hz=4)
    ray_fields = {"origin_mm": (0.0, 0.0, 600.0), "filtered_direction": (0.0, 0.0, -1.0)}
    allocated_bytes = []
    tracemalloc.start()
    try:
        for index in range(3001):
            time_s = index / 4
            accumulator.add_sample(Sample(time_s=time_s, source="pupil" if index % 2 else "glints", **ray_fields))
            interval = {"time_s": time_s, "start_s": time_s - 0.25, "duration_s": 0.125, "phase": "end"}
            accumulator.add_event(Blink(**interval))
            accumulator.add_event(Glance(**interval, zone="road"))
            accumulator.add_event(Alert(**interval, rule="sleep", zone=None))
            if index in (600, 3000):
                gc.collect()
                allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert allocated_bytes[1] - allocated_bytes[0] < 10_000
    summary = accumulator.build_summary()
    assert summary.count_intervals("blink") == 3000
    assert summary.gaze_points.weights_s.sum() == approx(750)
    assert "2900 more rows are omitted" in render_session_report(summary, "long")


@pytest.mark.parametrize("rig", [KIOSK, CABIN], ids=["kiosk", "cabin"])
@pytest.mark.parametrize("duration_s", [1 / 60, 1], ids=["one_sample", "one_second"])
def test_report_without_subject_shows_warning_and_no_nan(rig, duration_s):
    subject = ScriptedSubject(rig)
    subject.leave_view(duration_s)
    page = render_session_report(summarize_subject(subject), "empty")
    assert "No sample contains gaze" in page
    assert "nan" not in page.partition("<body>")[2]


def test_report_for_rig_without_surfaces_or_leds_shows_maps_and_notices_first():
    subject = ScriptedSubject(msgspec.structs.replace(CABIN, surfaces=(), leds=()), profile="standard")
    subject.source = "appearance"
    subject.look_at((5, 0), 2)
    subject.close_eyes(1.5)
    body_html = render_session_report(summarize_subject(subject), "clip", notices=["a < b"]).partition("<body>")[2]
    assert body_html.index("a &lt; b") < body_html.index("key-metrics")
    assert "solid shade6" in body_html
    assert "microsleep" in body_html
    assert "nan" not in body_html


def test_timeline_with_many_intervals_has_bounded_size_and_correct_coverage():
    series = IntervalSeries(0.0)
    for start_s in np.arange(0, 20_000, 2.5).tolist():
        series.add_interval(start_s, start_s + (1.0 if start_s < 10_000 else 2.0))
    covered_fractions, start_counts = series.histogram.resample_bins(np.array([0.0, 10_000.0, 20_000.0]))
    assert covered_fractions == approx([0.4, 0.8], abs=0.001)
    assert start_counts.sum() == 8000
    assert len(render_timeline([TimelineLane("blinks", "purple", series)], 0, 20_000)) < 15_000


def test_format_time_carries_rounding_and_adds_hours_when_needed():
    assert [format_time(59.97, 1), format_time(125), format_time(3725)] == ["1:00.0", "2:05", "1:02:05"]


def test_report_command_draws_heat_map_peak_at_gaze_position_and_escapes_names(browser_page, run_in_process, tmp_path):
    recording_path = write_recording(build_kiosk_scenario(), tmp_path)
    output_path = tmp_path / "report.html"
    assert run_in_process("gazed", "report", recording_path, "-o", output_path).returncode == 0
    browser_page.set_content(output_path.read_text())
    assert browser_page.locator("script").count() == 0
    assert INJECTION_NAME in browser_page.locator("td").all_text_contents()
    heat_map = browser_page.locator("section").first
    peak_box = heat_map.locator("path.shade6").first.bounding_box()
    screen_box = heat_map.locator("rect.ink").first.bounding_box()
    peak_fraction = [
        (peak_box[axis] + peak_box[size_attribute] / 2 - screen_box[axis]) / screen_box[size_attribute]
        for axis, size_attribute in (("x", "width"), ("y", "height"))
    ]
    assert peak_fraction == approx([0.25, 0.25], abs=0.01)
