"""`IlluminationController` in a closed loop with the production tracker on rendered images, in simulated time."""

import numpy as np

from gazed.examples import KIOSK_RIG
from gazed.illumination.controller import IlluminationController
from gazed.illumination.settings import LedSettings
from gazed.pipeline.tracker import Tracker
from gazed.rig import load_rig
from gazed.simulator.live import LiveSimulator
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story

RATE_HZ = 30


def test_controller_leaves_idle_for_arriving_subject_and_tracks_through_blinks_and_sunlight():
    rig = load_rig(KIOSK_RIG)
    scenario = Story(seated(rig))
    scenario.leave(0)
    scenario.arrive(3.3)
    scenario.blink(6.3, 0.25)
    scenario.blink(7.0, 0.25)
    simulator = Simulator(rig, actors=[Actor(random_person(2), scenario)])
    tracker = Tracker(rig)
    live_simulator = LiveSimulator(simulator, RATE_HZ)
    controller = IlluminationController(
        rig, LedSettings(idle_after_s=1), live_simulator, live_simulator, live_simulator
    )
    times_s = np.arange(12 * RATE_HZ) / RATE_HZ
    rows = []
    for index, time_s in enumerate(times_s):
        simulator.ambient = 4.0 if time_s >= 8 else 0.08
        frame = simulator.render(time_s, index)
        result = tracker.process_frame(frame)
        tracker.update_models(result)
        controller.update_illumination(time_s, frame, result.head, result.eyes)
        rows.append((result.sample.source == "glints", simulator.led_powers[0], simulator.exposure_s))
    is_glint_source, led_powers, exposures_s = np.array(rows).T

    def select_interval(start_time_s, end_time_s):
        return (times_s >= start_time_s) & (times_s < end_time_s)

    assert np.mean(led_powers[select_interval(1, 3.25)] > 0) < 0.3
    assert is_glint_source[select_interval(5.5, 6.2)].mean() > 0.8
    assert is_glint_source[select_interval(11, 12)].mean() > 0.8
    assert np.ptp(exposures_s[select_interval(6, 8)]) == 0
    assert np.ptp(exposures_s[select_interval(11, 12)]) == 0
    assert controller.fault is None
