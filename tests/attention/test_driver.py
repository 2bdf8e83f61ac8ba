import copy
import functools

import pytest
from pytest import approx

from gazed.attention.settings import AttentionSettings, DriverProfile, DriverSettings
from gazed.errors import GazedError
from gazed.fileio.config_loader import convert_to_struct
from gazed.protocol.commands import SetSpeed, UseDriverProfile
from tests.support.sample_builder import CABIN, CABIN_WITHOUT_SURFACES, RATES_HZ, START_TIME_S, ScriptedSubject

MAX_SCAN_CYCLE_S = 13  # an upper bound on one iteration of `drive_attentively`


def create_driver(profile="standard", rate_hz=30, speed_kmh=80, rig=CABIN, seed=0, **settings):
    """Return a driver who has fixated `forward_deg`, by default a yaw and pitch of 0, for 5 s."""
    driver = ScriptedSubject(rig, rate_hz, seed, profile=profile, **settings)
    driver.speed_kmh = speed_kmh
    driver.look_at(settings.get("forward_deg", (0, 0)), 5)
    return driver


def drive_attentively(driver, duration_s):
    """Simulate `duration_s` of fixations on the road and blinks, with a glance at a mirror or the cluster every few
    seconds.
    """
    end_s = driver.time_s + duration_s
    rng = driver.rng
    while driver.time_s < end_s - MAX_SCAN_CYCLE_S:
        for _ in range(rng.randint(3, 6)):
            driver.look_at((rng.gauss(0, 6), rng.gauss(0, 2)), rng.uniform(0.7, 1.3))
        driver.close_eyes(rng.uniform(0.1, 0.4))
        driver.hold_gaze(0.5)
        driver.look_at(rng.choice(["left_mirror", "right_mirror", "rear_mirror", "cluster"]), rng.uniform(0.5, 1.2))
    driver.look_at((0, 0), end_s - driver.time_s)


@functools.cache
def simulate_first_minute(profile, rate_hz, speed_kmh):
    """Return a driver after one attentive minute, with only the alert events. It is cached, so callers must copy it."""
    driver = create_driver(profile, rate_hz, speed_kmh)
    drive_attentively(driver, 55)
    driver.inputs.clear()
    driver.events = driver.find_events("alert")
    return driver


def get_alert_onsets(driver, origin_s=0.0):
    """Return the rule and the time since `origin_s` of each alert's start."""
    return [(alert.rule, alert.time_s - origin_s) for alert in driver.find_events("alert", phase="start")]


def approximate_onsets(*onsets):
    return [(rule, approx(time_s, abs=0.1)) for rule, time_s in onsets]


def look_at_lap(driver):
    driver.look_at("lap", 7)


def look_at_centre_screen(driver):
    driver.look_at("centre_screen", 4.5)


def repeat_short_glances(driver):
    """Alternate the gaze between `centre_screen` and `road`.

    Each saccade takes 0.109 s, of which 0.064 s are on the road.
    """
    for _ in range(5):
        driver.look_at("centre_screen", 2.31)
        driver.look_at("road", 0.72)


def simulate_microsleep(driver):
    driver.close_eyes(1.5)


def simulate_sleep(driver):
    driver.close_eyes(7)


def look_at_lap_with_dropouts(driver):
    driver.look_at("lap", 1)
    driver.leave_view(0.4)
    driver.hold_gaze(0.6)
    driver.look_at("road", 0.15)
    driver.look_at("lap", 0.65)
    driver.occlude_eyes(0.3)  # the first alert's threshold is reached during this dropout
    driver.hold_gaze(1)


def simulate_sleep_with_dropouts(driver):
    driver.close_eyes(1.5)
    driver.occlude_eyes(0.4)
    driver.close_eyes(0.5)
    driver.hold_gaze(0.05)
    driver.close_eyes(1)


def look_at_lap_with_lowered_eyelids(driver):
    driver.look_at("lap", 0.5)
    driver.close_eyes(3.5, opening_mm=2.5)


def simulate_drowsiness(driver):
    for _ in range(15):
        driver.hold_gaze(0.8, opening_mm=1.5)  # reported as open, but more than 80% closed
        driver.hold_gaze(2)


def simulate_occlusion(driver):
    driver.occlude_eyes(15)


SCENARIOS = [
    (look_at_lap, "standard", 80, [("long_distraction", 3), ("addw", 3.5), ("unresponsive", 6)]),
    (look_at_lap, "addw", 30, [("addw", 6)]),
    (look_at_lap, "standard", 10, []),
    (look_at_lap, "addw", None, [("addw", 3.5)]),
    (look_at_centre_screen, "standard", 80, [("long_distraction", 3)]),
    (look_at_centre_screen, "attend", 80, [("attend", 2)]),
    (repeat_short_glances, "euro-ncap-2023", 80, [("accumulated_distraction", 10 + 4 * (0.72 + 0.019) + 0.064)]),
    (simulate_microsleep, "standard", 80, [("microsleep", 1)]),
    (simulate_sleep, "euro-ncap-2026", 80, [("microsleep", 1), ("sleep", 3), ("unresponsive", 6)]),
    (look_at_lap_with_dropouts, "standard", 80, [("long_distraction", 3), ("addw", 3.5)]),
    (simulate_sleep_with_dropouts, "standard", 80, [("microsleep", 1), ("sleep", 3)]),
    (look_at_lap_with_lowered_eyelids, "standard", 80, [("long_distraction", 3), ("addw", 3.5)]),
    (simulate_drowsiness, "standard", 80, [("perclos", 11 * 2.8 + 0.5), ("drowsiness", 11 * 2.8 + 0.5)]),
    (simulate_occlusion, "standard", 80, [("degraded", 8)]),
]


@pytest.mark.parametrize("rate_hz", [20, 60])
@pytest.mark.parametrize(("run_scenario", "profile", "speed_kmh", "expected_onsets"), SCENARIOS)
def test_two_minute_scenario_raises_expected_alerts_on_time(run_scenario, profile, speed_kmh, expected_onsets, rate_hz):
    driver = copy.deepcopy(simulate_first_minute(profile, rate_hz, speed_kmh))
    start_s = driver.time_s
    run_scenario(driver)
    driver.look_at("road", 2)
    persistent_alerts = ["perclos", "drowsiness"] if run_scenario is simulate_drowsiness else []
    assert driver.attention.get_state().driver.alerts == persistent_alerts
    drive_attentively(driver, START_TIME_S + 120 - driver.time_s)
    assert get_alert_onsets(driver, start_s) == approximate_onsets(*expected_onsets)


@pytest.mark.parametrize("rate_hz", RATES_HZ)
def test_alert_reports_zone_and_ends_one_second_after_gaze_returns_to_road(rate_hz):
    driver = create_driver("euro-ncap-2026", rate_hz)
    start_s = driver.look_at("lap", 4)
    driver.look_at("road", 2)
    start_event, end_event = driver.find_events("alert")
    assert start_event.zone == "lap"
    assert (start_event.time_s, end_event.time_s) == approx((start_s + 3, start_s + 5.1), abs=0.1)


def test_one_hour_of_attentive_driving_raises_no_alert():
    driver = create_driver("standard", 20, seed=1)
    rng = driver.rng
    while driver.time_s < START_TIME_S + 3600:
        driver.source = rng.choices(["glints", "pupil", "appearance"], [6, 2, 2])[0]
        bias_sigma_deg = driver.quality_deg[driver.source][0] / 1.5
        driver.bias_deg = (rng.gauss(0, bias_sigma_deg), rng.gauss(0, bias_sigma_deg))
        driver.speed_kmh = rng.uniform(0, 130)
        drive_attentively(driver, 30)
        for mirror_zone in ("rear_mirror", "left_mirror"):  # as before overtaking
            driver.look_at(mirror_zone, 0.9)
            driver.leave_view(rng.choice([0, 0.3]))
        driver.look_at("road", 1)
        driver.occlude_eyes(rng.uniform(0, 3))
        driver.hold_gaze(4)
        driver.source = "head"
        driver.bias_deg = (rng.gauss(0, 8), rng.gauss(0, 8))
        driver.hold_gaze(rng.uniform(0, 4))
        driver.inputs.clear()
    assert get_alert_onsets(driver) == []
    assert len(driver.find_events("glance", phase="end", zone="left_mirror")) > 100


def test_attend_buffer_matches_published_example():
    driver = create_driver("attend", 240, forward_deg=(0, 0))
    buffer_levels_s = []
    for zone, duration_s in [("centre_screen", 1), ("road", 0.5)] * 2:
        driver.look_at(zone, duration_s)
        buffer_levels_s.append(driver.attention.get_state().driver.attend_s)
    assert buffer_levels_s == approx([1.0, 1.4, 0.4, 0.8], abs=0.12)
    driver.hold_gaze(3)
    start_s = driver.look_at("cluster", 4)
    assert get_alert_onsets(driver, start_s) == approximate_onsets(("attend", 3))  # attend_free_s + attend_buffer_s


@pytest.mark.parametrize(("profile", "expected_alert_count"), [("euro-ncap-2023", 0), ("euro-ncap-2026", 1)])
def test_two_seconds_on_road_reset_accumulated_time_only_in_2023_profile(profile, expected_alert_count):
    driver = create_driver(profile)
    for _ in range(6):
        driver.look_at("centre_screen", 2)
        driver.look_at("road", 2.3)
    assert len(get_alert_onsets(driver)) == expected_alert_count


def test_tracking_loss_neither_counts_as_closure_nor_clears_alert():
    driver = create_driver()
    for _ in range(6):  # under glare, only the blinks are detected
        driver.close_eyes(0.3)
        driver.occlude_eyes(1.1)
    driver.hold_gaze(8)
    assert get_alert_onsets(driver) == []
    driver.look_at("centre_screen", 3.2)
    driver.leave_view(20)
    driver_state = driver.attention.get_state().driver
    assert driver_state.alerts == ["long_distraction", "unresponsive", "degraded"]
    assert (driver_state.look, driver_state.lost) == ("unknown", "face")


def test_distraction_timer_pauses_during_long_dropout():
    driver = create_driver()
    driver.look_at("centre_screen", 2)
    driver.leave_view(3)
    start_s = driver.hold_gaze(2)
    assert get_alert_onsets(driver, start_s) == approximate_onsets(("long_distraction", 0.5))


def test_distraction_timer_includes_ambiguous_start_of_glance():
    driver = create_driver()
    driver.quality_deg["glints"] = (9.0, 0.1)
    start_s = driver.look_at("cluster", 0.4)
    assert driver.attention.get_state().driver.look == "unknown"
    driver.quality_deg["glints"] = (2.0, 0.1)
    driver.hold_gaze(3)
    assert get_alert_onsets(driver, start_s) == approximate_onsets(("long_distraction", 3))


def test_head_pose_only_raises_degraded_alert_and_still_detects_distraction():
    driver = create_driver()
    driver.source = "head"  # as with infrared-blocking sunglasses
    driver.bias_deg = (0, -14)
    start_s = driver.hold_gaze(20)
    driver.look_at((-60, 10), 4)
    assert get_alert_onsets(driver, start_s) == approximate_onsets(("degraded", 8), ("long_distraction", 23))
    assert driver.attention.get_state().driver.lost == "eyes"


def test_intermittent_tracking_raises_degraded_alert():
    driver = create_driver()
    for _ in range(12):
        driver.occlude_eyes(0.9)
        driver.hold_gaze(0.1)
    assert [rule for rule, _ in get_alert_onsets(driver)] == ["degraded"]


def test_perclos_excludes_blinks_and_reports_valid_fraction():
    driver = create_driver(speed_kmh=0)
    assert driver.attention.get_state().driver.perclos is None
    driver.occlude_eyes(20)
    for _ in range(4):
        driver.close_eyes(0.4)
        driver.hold_gaze(4)
        driver.close_eyes(2)
        driver.hold_gaze(3.6)
    driver_state = driver.attention.get_state().driver
    assert (driver_state.perclos, driver_state.perclos_valid) == approx((8 / 40, 40 / 60), abs=0.005)


def test_rules_become_active_when_speed_is_stale():
    driver = create_driver(speed_kmh=None)
    driver.apply_command(SetSpeed(0))
    start_s = driver.close_eyes(2.5)
    assert get_alert_onsets(driver, start_s) == approximate_onsets(("microsleep", 2))
    assert driver.attention.get_state().driver.speed_kmh is None
    driver.apply_command(SetSpeed(-5))
    driver.close_eyes(0.1)
    assert driver.attention.get_state().driver.alerts == []


def test_off_road_time_while_stationary_raises_no_alert_after_acceleration():
    driver = create_driver(speed_kmh=0)
    driver.look_at("lap", 20)
    driver.speed_kmh = 40
    driver.look_at("road", 2)
    driver.look_at("left_mirror", 1)
    assert get_alert_onsets(driver) == []


@pytest.mark.parametrize(("side", "passenger_sign"), [("left", 1), ("right", -1)])
def test_default_road_region_is_wider_on_passenger_side(side, passenger_sign):
    driver = create_driver(rig=CABIN_WITHOUT_SURFACES, side=side, forward_deg=(10, 15))
    driver.look_at((10 + 40 * passenger_sign, 15), 5)
    start_s = driver.look_at((10 - 40 * passenger_sign, 15), 4)
    driver.look_at((10, 15), 2)
    driver.look_at((10, -17), 4)
    expected_onsets = [("long_distraction", 3.15), ("long_distraction", 9.05), ("addw", 9.55)]
    assert get_alert_onsets(driver, start_s) == approximate_onsets(*expected_onsets)


def test_custom_profile_applies_and_profile_switch_preserves_timers():
    driver = create_driver("strict", profiles=(DriverProfile("strict", long_distraction_s=1.5),))
    start_s = driver.look_at("lap", 2)
    driver.apply_command(UseDriverProfile("addw"))
    driver.hold_gaze(2)
    assert get_alert_onsets(driver, start_s) == approximate_onsets(("long_distraction", 1.5), ("addw", 3.5))
    assert driver.attention.get_state().driver.alerts == ["addw"]
    with pytest.raises(GazedError, match=r"use one of: standard.*strict"):
        driver.apply_command(UseDriverProfile("unknown"))


def test_reconfigure_preserves_alerts_and_timers():
    driver = create_driver("euro-ncap-2026")
    start_s = driver.close_eyes(2)
    driver.attention.reconfigure(CABIN_WITHOUT_SURFACES, AttentionSettings(driver=DriverSettings(profile="standard")))
    driver.close_eyes(2)
    assert get_alert_onsets(driver, start_s) == approximate_onsets(("microsleep", 1), ("sleep", 3))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"profile": "ncap"}, "unknown driver profile 'ncap'; use one of: standard"),
        ({"profiles": [{"name": "addw"}]}, "duplicate name 'addw'"),
        ({"profiles": [{"name": "custom", "sleep_s": -1}]}, "sleep_s"),
        ({"profiles": [{"name": "custom", "slep_s": 1}]}, "did you mean sleep_s"),
        ({"profiles": [{"name": "custom", "alerts": ["slep"]}]}, "one of: .*microsleep"),
    ],
)
def test_invalid_driver_setting_raises_specific_error(table, message):
    with pytest.raises(GazedError, match=message):
        convert_to_struct({"driver": table}, AttentionSettings, "gazed.toml")
