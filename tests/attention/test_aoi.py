import pytest
from pytest import approx

from gazed.attention.aoi.tracker import MAX_STATISTICS_AREA_COUNT
from gazed.errors import GazedError
from gazed.fileio.config_loader import convert_to_struct
from gazed.protocol.commands import MAX_AREAS, Area, ReadTotals, SetAreas
from tests.support.sample_builder import CABIN, KIOSK, RATES_HZ, ScriptedSubject

YES_AREA = Area("yes", 0.2, 0.3, 0.3, 0.4, dwell_s=0.8)
NO_AREA = Area("no", 0.5, 0.3, 0.3, 0.4, dwell_s=0.8)
YES_POSITION = (0.35, 0.5)
NO_POSITION = (0.65, 0.5)
BACKGROUND_POSITION = (0.5, 0.9)


def create_visitor(*areas, rate_hz=60):
    visitor = ScriptedSubject(KIOSK, rate_hz)
    look_at_screen(visitor, BACKGROUND_POSITION, 1)
    visitor.apply_command(SetAreas(areas))
    return visitor


def look_at_screen(visitor, screen_fraction, duration_s):
    return visitor.look_at(visitor.get_surface_angles_deg("screen", screen_fraction), duration_s)


def format_area_events(visitor):
    return [f"{event.phase} {event.area}" for event in visitor.find_events("area")]


@pytest.mark.parametrize("rate_hz", RATES_HZ)
def test_area_is_selected_once_after_dwell_time_and_not_by_shorter_glance(rate_hz):
    visitor = create_visitor(YES_AREA, NO_AREA, rate_hz=rate_hz)
    look_at_screen(visitor, NO_POSITION, 0.6)
    start_s = look_at_screen(visitor, YES_POSITION, 0.45)
    assert visitor.attention.get_state().area.progress == approx(0.5, abs=0.07)
    visitor.hold_gaze(3)
    look_at_screen(visitor, BACKGROUND_POSITION, 1)
    assert format_area_events(visitor) == ["enter no", "leave no", "enter yes", "select yes", "leave yes"]
    assert visitor.find_events("area", phase="select")[0].time_s == approx(start_s + 0.85, abs=0.06)


def test_dwell_pauses_during_blink_and_is_cancelled_by_long_closure():
    visitor = create_visitor(YES_AREA)
    start_s = look_at_screen(visitor, YES_POSITION, 0.5)
    visitor.close_eyes(0.3)
    visitor.hold_gaze(0.5)
    assert visitor.find_events("area", phase="select")[0].time_s == approx(start_s + 1.15, abs=0.05)
    look_at_screen(visitor, BACKGROUND_POSITION, 1)
    look_at_screen(visitor, YES_POSITION, 0.5)
    visitor.close_eyes(3)
    assert format_area_events(visitor)[3:] == ["enter yes", "leave yes"]


@pytest.mark.parametrize("rate_hz", RATES_HZ)
def test_hysteresis_keeps_area_active_for_gaze_on_its_border(rate_hz):
    visitor = create_visitor(YES_AREA, NO_AREA, rate_hz=rate_hz)
    visitor.quality_deg["glints"] = (0.6, 0.3)
    look_at_screen(visitor, YES_POSITION, 0.3)
    for x_fraction in (0.495, 0.505) * 10:
        look_at_screen(visitor, (x_fraction, 0.5), 0.4)
    assert format_area_events(visitor) == ["enter yes", "select yes"]


def test_small_area_is_entered_from_large_neighbour_and_from_underlying_area():
    panel_area = Area("panel", 0, 0, 1, 0.8)
    key = Area("key", 0.5, 0.48, 0.03, 0.05, dwell_s=0.5)
    key_position = (0.515, 0.505)
    visitor = create_visitor(panel_area, YES_AREA, key)
    for screen_fraction in [(0.1, 0.1), key_position, YES_POSITION, key_position]:
        look_at_screen(visitor, screen_fraction, 0.7)
    assert [event.area for event in visitor.find_events("area", phase="enter")] == ["panel", "key", "yes", "key"]
    assert format_area_events(visitor).count("select key") == 2


def test_area_is_not_selected_when_uncertainty_exceeds_its_size():
    visitor = create_visitor(YES_AREA)
    visitor.source = "head"
    look_at_screen(visitor, YES_POSITION, 5)
    assert format_area_events(visitor) == ["enter yes"]
    assert visitor.attention.get_state().area.too_small


def test_set_areas_preserves_dwell_only_for_unchanged_area():
    visitor = create_visitor(YES_AREA)
    look_at_screen(visitor, YES_POSITION, 0.6)
    visitor.apply_command(SetAreas((NO_AREA, YES_AREA)))
    visitor.hold_gaze(0.4)
    visitor.apply_command(SetAreas((Area("pay", 0.2, 0.3, 0.3, 0.4, dwell_s=0.8),)))
    visitor.hold_gaze(0.7)
    visitor.apply_command(SetAreas(()))
    visitor.hold_gaze(0.1)
    assert format_area_events(visitor) == ["enter yes", "select yes", "leave yes", "enter pay", "leave pay"]


def test_totals_count_each_visitor_once_and_split_open_interval_at_reset():
    visitor = create_visitor(YES_AREA, NO_AREA)
    for _ in range(3):
        for screen_fraction in (YES_POSITION, BACKGROUND_POSITION, YES_POSITION):
            look_at_screen(visitor, screen_fraction, 1)
        visitor.leave_view(3)
    look_at_screen(visitor, NO_POSITION, 2)
    area_totals = visitor.apply_command(ReadTotals(reset=True))
    yes_totals, no_totals = area_totals.areas.values()
    assert (area_totals.visitors, no_totals.looks) == (4, 1)
    assert (yes_totals.visitors, yes_totals.looks, yes_totals.selections) == (3, 6, 6)
    assert (area_totals.duration_s, yes_totals.total_s, no_totals.total_s) == approx((21, 6, 2), abs=0.15)
    visitor.hold_gaze(1)
    area_totals = visitor.apply_command(ReadTotals())
    assert (area_totals.areas["yes"].total_s, area_totals.areas["no"].total_s) == approx((0, 1))


def test_totals_evict_undeclared_areas_at_limit_and_count_evictions():
    visitor = create_visitor(YES_AREA, NO_AREA)
    look_at_screen(visitor, NO_POSITION, 1)
    look_at_screen(visitor, YES_POSITION, 1)
    for page_index in range(10):
        new_areas = [Area(f"{page_index}/{index}", 0, 0, 0.1, 0.1) for index in range(MAX_AREAS - 1)]
        visitor.apply_command(SetAreas((YES_AREA, *new_areas)))
    area_totals = visitor.apply_command(ReadTotals())
    assert len(area_totals.areas) == MAX_STATISTICS_AREA_COUNT
    assert (area_totals.areas["yes"].selections, area_totals.dropped_areas) == (1, 1)


def test_set_areas_rejects_invalid_surface_and_keeps_previous_areas():
    visitor = create_visitor(YES_AREA)
    with pytest.raises(GazedError, match="must be one of: screen"):
        visitor.apply_command(SetAreas((Area("a", 0, 0, 1, 1, surface="wall"),)))
    with pytest.raises(GazedError, match="must be one of: road"):
        ScriptedSubject(CABIN).apply_command(SetAreas((YES_AREA,)))
    look_at_screen(visitor, YES_POSITION, 1)
    assert "select yes" in format_area_events(visitor)


@pytest.mark.parametrize(
    ("area_count", "width", "message"), [(2, 1, "'a' is used twice"), (1, 300, "width"), (257, 1, "256")]
)
def test_set_areas_rejects_invalid_params(area_count, width, message):
    area = {"name": "a", "left": 0, "top": 0, "width": width, "height": 1}
    with pytest.raises(GazedError, match=message):
        convert_to_struct({"areas": [area] * area_count}, SetAreas, "areas.set")
