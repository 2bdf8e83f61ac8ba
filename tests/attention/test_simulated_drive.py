"""A two-minute drive, rendered by the simulator and processed by the complete pipeline."""

import numpy as np
from pytest import approx

from gazed.attention.settings import AttentionSettings, DriverSettings
from gazed.attention.stage import Attention
from gazed.pipeline.tracker import Tracker
from gazed.protocol.events import Alert
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import compute_nominal_head_position_mm
from gazed.simulator.story import EYELID_CLOSING_S, Posture, Story
from tests.support.sample_builder import CABIN

RATE_HZ = 20
SLEEP_START_S = 100


def build_drive_scenario():
    """Return a scenario with a long glance, a series of short glances and a sleep, among normal glances and blinks."""
    centres_mm = {surface.name: tuple(surface.point_mm(0.5, 0.5)) for surface in CABIN.surfaces}
    scenario = Story(Posture(tuple(compute_nominal_head_position_mm(CABIN)), centres_mm["road"]))
    short_glances = [(50 + 3.03 * index, "cluster", 2.31) for index in range(5)]
    glances = [(5, "rear_mirror", 1), (15, "centre_screen", 4), *short_glances, (80, "rear_mirror", 1)]
    for start_s, zone, duration_s in glances:
        scenario.look_at(start_s, centres_mm[zone])
        scenario.look_at(start_s + duration_s, centres_mm["road"])
    for start_s, duration_s in [(3, 0.2), (12, 0.3), (30, 0.2), (70, 0.4), (SLEEP_START_S, 6.5)]:
        scenario.blink(start_s, duration_s)
    return scenario


def test_pipeline_raises_distraction_and_sleep_alerts_at_expected_times_from_rendered_frames():
    simulator = Simulator(CABIN, 1, [Actor(random_person(1), build_drive_scenario())])
    tracker = Tracker(CABIN)
    attention = Attention(CABIN, AttentionSettings(driver=DriverSettings(profile="standard")))

    alerts = []
    for index, time_s in enumerate(np.arange(0.013, 120, 1 / RATE_HZ).tolist()):
        for event in attention.step(tracker.track_frame(simulator.render(time_s, index))):
            if isinstance(event, Alert) and event.phase == "start":
                alerts.append((event.rule, event.time_s))

    closure_time_s = SLEEP_START_S + EYELID_CLOSING_S
    expected_alerts = [
        ("long_distraction", 18),
        # A saccade between road and cluster takes 0.064 s, of which 0.04 s are nearer to the road.
        ("accumulated_distraction", 60 + 4 * (0.72 + 0.015) + 0.04),
        ("microsleep", closure_time_s + 1),
        ("sleep", closure_time_s + 3),
        ("unresponsive", closure_time_s + 6),
    ]
    assert alerts == [(rule, approx(time_s, abs=0.1)) for rule, time_s in expected_alerts]
    assert attention.get_state().driver.alerts == []
