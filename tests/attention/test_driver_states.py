"""The learned forward direction, vehicle signals, severities, yawns, phone use, drowsiness and the trip summary."""

import msgspec
import pytest
from pytest import approx

from gazed.attention.driver.trip import MAX_TIMELINE_POINT_COUNT, TripAccumulator
from gazed.attention.stage import Attention
from gazed.protocol.commands import SetSpeed, SetTurnSignal, UseForward
from tests.support.sample_builder import CABIN, CABIN_WITHOUT_SURFACES, ScriptedSubject, replay_inputs


def create_driver(forward_deg=(0, 0), duration_s=35, rig=CABIN_WITHOUT_SURFACES, speed_kmh=80, rate_hz=20):
    driver = ScriptedSubject(rig, rate_hz, profile="standard")
    driver.speed_kmh = speed_kmh
    driver.set_gaze_angles(forward_deg)
    driver.hold_gaze(duration_s)
    return driver


def get_state(driver):
    return driver.attention.get_state().driver


def get_onsets(driver, origin_s=0.0):
    return {alert.rule: alert.time_s - origin_s for alert in reversed(driver.find_events("alert", phase="start"))}


def hold_gesture(driver, duration_s, mouth_opening_mm=2.0, hand="none"):
    driver.sample_fields = {"mouth_opening_mm": mouth_opening_mm, "hand": hand}
    return driver.hold_gaze(duration_s)


@pytest.mark.parametrize(
    ("rig", "forward_deg"), [(CABIN, (0, 0)), (CABIN, (20, 0)), (CABIN, (0, -20)), (CABIN_WITHOUT_SURFACES, (-35, -40))]
)
def test_forward_direction_is_learned_and_road_region_narrows(rig, forward_deg):
    driver = create_driver(forward_deg, 2, rig)
    early_state = get_state(driver)
    assert (early_state.forward_state, early_state.look) == ("learning", "road")
    assert early_state.forward_deg == approx(forward_deg, abs=1)
    driver.hold_gaze(30)
    assert get_state(driver).forward_state == "learned"
    assert early_state.road_deg[1] > get_state(driver).road_deg[1] == 45
    start_s = driver.look_at((forward_deg[0], forward_deg[1] - 25), 4)
    assert get_onsets(driver, start_s) == approx({"long_distraction": 3}, abs=0.1)


@pytest.mark.parametrize(("driven_s", "distraction_s"), [(2, 15), (35, 80)])
def test_long_distraction_does_not_change_forward_direction(driven_s, distraction_s):
    driver = create_driver((10, -10), driven_s)
    driver.look_at((15, -55), distraction_s)
    assert get_state(driver).forward_deg == approx((10, -10), abs=1)
    assert "long_distraction" in get_state(driver).alerts


def test_hour_with_camera_misaimed_by_20_degrees_raises_no_alert_and_rules_then_fire_on_time():
    driver = create_driver((20, 0), 1, CABIN)
    rng = driver.rng
    mirror_angles_deg = [driver.get_surface_angles_deg(name) for name in ("left_mirror", "right_mirror", "rear_mirror")]
    end_s = driver.time_s + 3600
    while driver.time_s < end_s:
        for _ in range(rng.randint(3, 6)):
            driver.look_at((rng.gauss(20, 6), rng.gauss(0, 2)), 0.1)
            for mouth_opening_mm in (rng.uniform(5, 20), rng.uniform(5, 20), rng.uniform(5, 20), 2):  # speech
                hold_gesture(driver, 0.2, mouth_opening_mm)
        driver.close_eyes(rng.uniform(0.1, 0.3))
        yaw_deg, pitch_deg = rng.choice(mirror_angles_deg)
        driver.look_at((yaw_deg + 20, pitch_deg), rng.uniform(0.5, 1.2))
        driver.inputs.clear()
    assert driver.find_events("alert") == driver.find_events("yawn") == []
    driver.look_at((20, 0), 30)
    start_s = driver.look_at((20, -50), 4)
    driver.look_at((20, 0), 6)
    driver.close_eyes(6.5)
    expected_onsets = {"long_distraction": 3, "addw": 3.5, "microsleep": 11, "sleep": 13, "unresponsive": 16}
    assert get_onsets(driver, start_s) == approx(expected_onsets, abs=0.1)


def test_start_during_glance_at_lap_is_corrected_without_alert():
    driver = create_driver((0, -50), 2)
    driver.look_at((0, 0), 6)
    assert get_state(driver).forward_deg == approx((0, 0), abs=1)
    assert get_onsets(driver) == {}


def test_start_during_mirror_check_is_corrected_with_steep_camera():
    driver = create_driver((10, 0), 0.9)
    driver.look_at((10, -45), 6)
    assert get_state(driver).forward_deg == approx((10, -45), abs=1)
    assert get_onsets(driver) == {}


def test_stationary_vehicle_does_not_teach_forward_direction():
    assert get_state(create_driver((0, -50), 10, speed_kmh=0)).forward_state == "unknown"


def test_camera_rotation_is_relearned_before_any_alert():
    driver = create_driver()
    driver.origin_mm = (344.0, 220.0, 491.0)  # the head and the gaze rotate by -35 degrees about the camera
    driver.set_gaze_angles((-35, 0))
    driver.hold_gaze(6)
    assert (get_state(driver).forward_state, get_onsets(driver)) == ("learning", {})
    assert get_state(driver).forward_deg == approx((-35, 0), abs=1)


def test_camera_moved_cause_restarts_learning_once():
    driver = create_driver()
    driver.sample_fields = {"integrity": ["camera_moved"]}
    driver.look_at((0, -18), 10)
    assert get_state(driver).forward_state == "learning"
    driver.hold_gaze(25)
    assert (get_state(driver).forward_state, get_onsets(driver)) == ("learned", {})
    assert get_state(driver).forward_deg == approx((0, -18), abs=1)


def test_restored_direction_applies_at_once_and_is_replaced_if_wrong():
    direction = create_driver((20, -30)).attention.forward.export_direction()
    driver = create_driver(duration_s=0)
    driver.apply_command(UseForward(direction))
    assert get_state(driver).forward_state == "learned"
    assert get_state(driver).forward_deg == approx((20, -30), abs=1)
    driver.hold_gaze(35)
    assert get_state(driver).forward_deg == approx((0, 0), abs=1)


@pytest.mark.parametrize(("lost_s", "expected_onsets"), [(2, {}), (5, {"long_distraction": 4})])
def test_head_turned_out_of_view_is_distraction(lost_s, expected_onsets):
    driver = create_driver()
    driver.head_rotation_fraction = 0.8
    start_s = driver.look_at((-50, 0), 0.2)
    driver.leave_view(lost_s)
    assert get_onsets(driver, start_s) == approx(expected_onsets, abs=0.15)


@pytest.mark.parametrize(
    ("side", "zone", "is_distraction"),
    [("left", "left_mirror", False), ("right", "left_mirror", True), ("right", "centre_screen", True)],
)
def test_turn_signal_excuses_only_glances_to_its_side(side, zone, is_distraction):
    driver = create_driver(duration_s=5, rig=CABIN)
    for index in range(10):  # a flashing lamp
        driver.apply_command(SetTurnSignal("off" if index % 2 else side))
        driver.look_at(zone, 0.4)
    assert ("long_distraction" in get_onsets(driver)) == is_distraction
    driver.hold_gaze(5)
    assert (get_state(driver).turn_signal, "long_distraction" in get_onsets(driver)) == ("off", True)


def test_speed_state_distinguishes_missing_from_stale():
    driver = create_driver(duration_s=1, speed_kmh=None)
    speed_states = [get_state(driver).speed_state, driver.apply_command(SetSpeed(50)).speed_state]
    driver.hold_gaze(3)
    assert [*speed_states, get_state(driver).speed_state] == ["missing", "valid", "stale"]


def test_severity_rises_while_distraction_persists_and_on_recurrence():
    driver = create_driver()
    driver.look_at((-60, 0), 4)
    assert get_state(driver).severity == "warning"
    driver.hold_gaze(3)
    driver.look_at((0, 0), 30)
    assert get_state(driver).severity is None
    driver.look_at((-60, 0), 4)
    alerts = driver.find_events("alert", rule="long_distraction")
    assert [alert.severity for alert in alerts] == ["warning", "critical", "critical"]
    assert alerts[0].speed_kmh == 80


@pytest.mark.parametrize(
    ("fields", "cause", "onset_s"),
    [
        ({"integrity": ["camera_frozen"]}, "camera_frozen", 4),
        ({"integrity": ["camera_blocked"]}, "camera_blocked", 4),
        ({"frame": None}, "no_frames", 8),
        ({}, "no_face", 8),
    ],
)
@pytest.mark.parametrize("speed_kmh", [0, 80])
def test_degraded_names_cause_and_ignores_empty_parked_cab(fields, cause, onset_s, speed_kmh):
    driver = create_driver(duration_s=1, speed_kmh=speed_kmh)
    driver.sample_fields = fields
    start_s = driver.leave_view(1)
    driver.speed_kmh = speed_kmh or None  # the ignition is off, so the speed becomes stale
    driver.leave_view(10)
    if speed_kmh == 0 and cause in ("no_face", "camera_blocked"):
        assert driver.find_events("alert") == []
    else:
        assert get_onsets(driver, start_s) == approx({"degraded": onset_s}, abs=0.1)
        assert driver.find_events("alert")[0].cause == get_state(driver).degraded_cause == cause


def test_yawn_is_detected_open_or_covered_but_not_from_speech_or_resting_hand():
    driver = create_driver(duration_s=2)
    for mouth_opening_mm in [24, 15, 18, 4, 20, 13, 16, 14, 2] * 5:
        hold_gesture(driver, 0.2, mouth_opening_mm)
    hold_gesture(driver, 2)
    hold_gesture(driver, 4, None, "mouth")
    hold_gesture(driver, 2)
    assert driver.find_events("yawn") == []
    hold_gesture(driver, 3, 30)
    hold_gesture(driver, 2)
    hold_gesture(driver, 0.4, 14)
    hold_gesture(driver, 3, None, "mouth")
    hold_gesture(driver, 2)
    yawns = [(yawn.covered, yawn.duration_s) for yawn in driver.find_events("yawn", phase="end")]
    assert yawns == [(False, approx(3, abs=0.1)), (True, approx(3.4, abs=0.1))]
    assert replay_inputs(Attention(CABIN_WITHOUT_SURFACES, driver.attention.settings), driver.inputs) == driver.events


@pytest.mark.parametrize("hand", ["ear", "face"])
def test_raised_hand_fires_phone_use_despite_missed_detections(hand):
    driver = create_driver(duration_s=2)
    hold_gesture(driver, 1, hand=hand)
    hold_gesture(driver, 3)
    start_s = hold_gesture(driver, 1, hand=hand)
    hold_gesture(driver, 0.4)
    hold_gesture(driver, 2, hand=hand)
    assert (get_onsets(driver, start_s), get_state(driver).phone) == (approx({"phone_use": 2}, abs=0.1), hand)
    hold_gesture(driver, 3)
    assert get_state(driver).alerts == []


def test_repeated_lap_glances_fire_phone_use():
    driver = create_driver(rig=CABIN)
    for _ in range(3):
        assert get_onsets(driver) == {}
        driver.look_at("road", 2)
        driver.look_at("lap", 2)
    assert (get_state(driver).alerts, get_state(driver).phone) == (["phone_use"], "lap")


def blink_repeatedly(driver, duration_s, blink_duration_s, period_s):
    for _ in range(round(duration_s / period_s)):
        driver.close_eyes(blink_duration_s)
        driver.hold_gaze(period_s - blink_duration_s)


@pytest.mark.parametrize(("baseline_blink_s", "baseline_period_s", "expected_level"), [(0.2, 5, 2), (0.4, 2.5, 0)])
def test_drowsiness_compares_blinks_with_own_baseline(baseline_blink_s, baseline_period_s, expected_level):
    driver = create_driver(duration_s=1, rate_hz=10)
    assert get_state(driver).drowsiness is None
    blink_repeatedly(driver, 300, baseline_blink_s, baseline_period_s)
    assert get_state(driver).drowsiness == 0
    blink_repeatedly(driver, 120, 0.4, 2.5)
    assert get_state(driver).drowsiness == expected_level
    assert get_state(driver).alerts == (["drowsiness"] if expected_level else [])


def test_yawns_and_nods_raise_drowsiness_level():
    driver = create_driver()
    for _ in range(2):
        hold_gesture(driver, 3, 30)
        hold_gesture(driver, 2)
    assert get_state(driver).drowsiness == 1
    for _ in range(2):
        driver.close_eyes(0.2)
        driver.set_gaze_angles((0, -60))
        driver.close_eyes(0.6)
        driver.set_gaze_angles((0, 0))
        driver.hold_gaze(3)
    assert (get_state(driver).drowsiness, get_state(driver).alerts) == (2, ["drowsiness"])


def test_trip_summary_reports_fractions_and_alerts_with_speed():
    driver = create_driver(duration_s=40)
    driver.look_at((-60, 0), 5)
    driver.look_at((0, 0), 5)
    driver.occlude_eyes(10)
    driver.speed_kmh = 0
    driver.hold_gaze(10)
    accumulator = TripAccumulator()
    assert accumulator.build_summary() is None
    for event in driver.events:
        accumulator.add_event(event)
    trip_summary = accumulator.build_summary()
    assert (trip_summary.duration_s, trip_summary.driving_s) == approx((70, 60), abs=0.6)
    assert (trip_summary.monitored_fraction, trip_summary.eyes_off_road_fraction) == approx((50 / 60, 5 / 50), abs=0.01)
    assert [(alert.rule, round(alert.start_s), alert.speed_kmh, alert.cause) for alert in trip_summary.alerts] == [
        ("long_distraction", 43, 80, None),
        ("degraded", 58, 80, "eyes_hidden"),
    ]
    for index in range(1, 3 * MAX_TIMELINE_POINT_COUNT):
        accumulator.add_event(msgspec.structs.replace(driver.attention.get_state(), time_s=driver.time_s + 10 * index))
    assert len(accumulator.build_summary().timeline) <= MAX_TIMELINE_POINT_COUNT
