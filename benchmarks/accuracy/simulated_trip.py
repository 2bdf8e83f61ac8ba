"""Renders an attentive drive with a passenger and a misaimed camera, then a distraction and a sleep; lists the alerts.

The rig has no head box and no surfaces. The simulator renders neither speech nor hands.
"""

import argparse

import msgspec
import numpy as np

from benchmarks.common.options import add_duration_option
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.attention.settings import AttentionSettings, DriverSettings
from gazed.examples import CABIN_RIG
from gazed.numeric.rotation import compute_head_rotation
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol.events import Alert, AlertRule
from gazed.rig import Rig, load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.story import EYELID_CLOSING_S, Posture, Story

RATE_HZ = 20
AIM_ERROR_DEG = 20.0
FOCAL_PX = 900.0  # wide enough to show the passenger
DRIVER_MM = (0.0, 220.0, 600.0)
PASSENGER_MM = (380.0, 220.0, 620.0)
TEST_PHASE_S = 22.0


def build_scenario(rig: Rig, attentive_duration_s: float) -> tuple[Story, dict[AlertRule, float]]:
    """Return the driver's scenario, and the expected alert time of each rule."""
    rng = np.random.default_rng(0)
    surfaces_by_name = {surface.name: surface for surface in rig.surfaces}
    road_point_mm = tuple(surfaces_by_name["road"].point_mm(0.5, 0.5))
    scenario = Story(Posture(DRIVER_MM, road_point_mm))
    for start_s in np.arange(3.0, attentive_duration_s - 6, 6.0).tolist():
        mirror_surface = surfaces_by_name[str(rng.choice(["left_mirror", "rear_mirror", "right_mirror"]))]
        scenario.look_at(start_s, tuple(mirror_surface.point_mm(0.5, 0.5)))
        scenario.look_at(
            start_s + rng.uniform(0.5, 1.0), tuple(surfaces_by_name["road"].point_mm(*rng.uniform(0.4, 0.6, 2)))
        )
        scenario.blink(start_s + 3, 0.2)
    scenario.look_at(attentive_duration_s, tuple(surfaces_by_name["centre_screen"].point_mm(0.5, 0.5)))
    scenario.look_at(attentive_duration_s + 4, road_point_mm)
    scenario.blink(attentive_duration_s + 12, 6.5)
    closure_time_s = attentive_duration_s + 12 + EYELID_CLOSING_S
    return scenario, {
        "long_distraction": attentive_duration_s + 3,
        "microsleep": closure_time_s + 1,
        "sleep": closure_time_s + 3,
        "unresponsive": closure_time_s + 6,
    }


def rotate_rig(rig: Rig, yaw_deg: float) -> Rig:
    """Return `rig` with its camera and LEDs rotated about the vertical axis through the origin."""
    rotation = compute_head_rotation(yaw_deg, 0.0, 0.0)
    camera = msgspec.structs.replace(rig.camera, aim_mm=tuple((rotation @ rig.camera.aim_mm).tolist()))
    leds = [msgspec.structs.replace(led, position_mm=tuple((rotation @ led.position_mm).tolist())) for led in rig.leds]
    return msgspec.structs.replace(rig, camera=camera, leds=tuple(leds))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_duration_option(parser, "--seconds", 3600, "the duration of attentive driving")


def run(options: argparse.Namespace) -> None:
    cabin_rig = load_rig(CABIN_RIG)
    scenario, due_times_s = build_scenario(cabin_rig, options.seconds)
    camera = msgspec.structs.replace(cabin_rig.camera, focal_px=(FOCAL_PX, FOCAL_PX))
    true_rig = msgspec.structs.replace(cabin_rig, camera=camera, head_box=None, surfaces=())
    actors = [Actor(random_person(1), scenario), Actor(random_person(2), Story(Posture(PASSENGER_MM)))]
    simulator = Simulator(true_rig, 1, actors)
    settings = AttentionSettings(driver=DriverSettings(profile="standard"))
    pipeline = Pipeline(rotate_rig(true_rig, AIM_ERROR_DEG), attention_settings=settings)
    print_table_header("Alert", "Time, s", "Delay, ms")
    for index in range(round((options.seconds + TEST_PHASE_S) * RATE_HZ)):
        result = pipeline.process_frame(simulator.render(index / RATE_HZ, index))
        pipeline.update_models(result)
        for event in pipeline.detect_events(result):
            if isinstance(event, Alert) and event.phase == "start":
                due_time_s = due_times_s.pop(event.rule, None) if event.time_s > options.seconds else None
                delay_text = "unexpected" if due_time_s is None else f"{1000 * (event.time_s - due_time_s):.0f}"
                print_table_row(event.rule, f"{event.time_s:.2f}", delay_text)
    for rule in due_times_s:
        print_table_row(rule, "-", "missed")
