"""The tracker on the simulator's cabin scenario, whose large glances lose the glints."""

import math

import pytest

from gazed.attention.zones.surfaces import SurfaceZoneLocator
from gazed.examples import CABIN_RIG
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.pipeline.tracker import Tracker
from gazed.rig import load_rig
from gazed.simulator.cabin import CabinSimulator

RIG = load_rig(CABIN_RIG)
RATE_HZ = 12
SETTLING_TIME_S = 0.5  # from the start of a glance


def test_cabin_scenario_covers_each_zone_with_and_without_head_motion_and_is_periodic():
    simulator = CabinSimulator(RIG, 0)
    intersector = SurfaceIntersector(RIG)
    ground_truths = [simulator.truth(glance.end_s - 0.01) for glance in simulator.glances]
    covered_zones = {
        (intersector.intersect_ray(ground_truth.origin_mm, ground_truth.direction).surface, glance.head_led)
        for ground_truth, glance in zip(ground_truths, simulator.glances, strict=True)
    }
    assert covered_zones == {(surface.name, head_led) for surface in RIG.surfaces[1:] for head_led in (True, False)}
    assert max(ground_truth.yaw_deg for ground_truth in ground_truths) > 55
    assert min(math.degrees(math.asin(ground_truth.direction[1])) for ground_truth in ground_truths) < -50
    assert simulator.truth(simulator.period_s - 0.01).direction == pytest.approx(simulator.truth(0).direction)


def test_tracker_keeps_gaze_in_correct_zone_during_glances_without_glints():
    simulator = CabinSimulator(RIG, 1, glasses=False)
    tracker = Tracker(RIG)
    zones = SurfaceZoneLocator(RIG)
    is_zone_correct = []
    gaze_sources = set()
    for index in range(round(RATE_HZ * simulator.glances[3].end_s)):
        sample = tracker.track_frame(simulator.render(index / RATE_HZ))
        assert sample.direction or simulator.truth(sample.time_s).openness < 1
        gaze_sources.add(sample.source)
        for glance in simulator.glances:
            if glance.start_s + SETTLING_TIME_S < sample.time_s < glance.end_s:
                is_zone_correct.append(zones.find_zone(sample) == glance.surface)
    assert {"glints", "appearance"} <= gaze_sources
    assert sum(is_zone_correct) > 0.9 * len(is_zone_correct)
