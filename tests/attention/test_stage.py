import contextlib
import functools
import subprocess
import sys

import msgspec
import pytest

from gazed.attention.stage import Attention
from gazed.errors import GazedError
from gazed.protocol import commands
from gazed.protocol.events import TOPICS
from tests.support.sample_builder import CABIN, QUALITY_DEG, ScriptedSubject, replay_inputs


def run_random_actions(subject, action_count):
    """Run `action_count` random actions, each followed by a random command that may be invalid in that state."""
    rng = subject.rng
    zones = [surface.name for surface in CABIN.surfaces]
    for _ in range(action_count):
        subject.source = rng.choice(list(QUALITY_DEG))
        subject.sample_fields = {
            "mouth_opening_mm": rng.choice([None, 2.0, 25.0]),
            "hand": rng.choice([None, "none", "ear", "mouth", "face"]),
        }
        duration_s = rng.choice([0.02, 0.1, 0.4, 1.5, 4])
        target = rng.choice([*zones, (rng.uniform(-180, 180), rng.uniform(-90, 90))])
        look_at_target = functools.partial(subject.look_at, target)
        pursue_target = functools.partial(subject.pursue_target, (5, 5))
        run_action = rng.choice(
            [
                look_at_target,
                look_at_target,
                pursue_target,
                subject.close_eyes,
                subject.occlude_eyes,
                subject.leave_view,
            ]
        )
        run_action(duration_s)
        areas = tuple(commands.Area(zone, 0, 0, 1, 1, 0.3, zone) for zone in rng.sample(zones, rng.choice([0, 4, 7])))
        command = rng.choice(
            [
                commands.SetAreas(areas),
                commands.ReadTotals(rng.random() < 0.5),
                commands.SetSpeed(rng.uniform(0, 80)),
                commands.UseDriverProfile(rng.choice(["standard", "attend", "unknown"])),
                commands.SetTurnSignal(rng.choice(["off", "left", "right"])),
                commands.StartZones(),
                commands.LookAtZone(rng.choice(zones)),
                commands.FinishZones(),
                commands.CancelZones(),
                commands.ForgetZones(),
            ]
        )
        with contextlib.suppress(GazedError):
            subject.apply_command(command)


@pytest.mark.parametrize(("seed", "rate_hz"), [(0, 20), (1, 30), (2, 60), (3, 120)])
def test_random_input_produces_paired_events_and_replays_identically(seed, rate_hz):
    subject = ScriptedSubject(CABIN, rate_hz, seed)
    run_random_actions(subject, 150)
    assert replay_inputs(Attention(CABIN, subject.attention.settings), subject.inputs) == subject.events
    open_start_times_s = {}
    for event in subject.events + subject.attention.finish():
        assert msgspec.json.decode(msgspec.json.encode(event), type=TOPICS[event.topic]) == event  # fails for NaN
        assert getattr(event, "duration_s", 0) >= 0
        key = (event.topic, getattr(event, "rule", None))
        phase = getattr(event, "phase", None)
        if phase in ("start", "enter", "arrive"):
            assert key not in open_start_times_s
            open_start_times_s[key] = event.start_s
        elif phase in ("end", "leave"):
            assert open_start_times_s.pop(key) == event.start_s
    assert not open_start_times_s
    assert {event.topic for event in subject.events} == set(TOPICS)


def test_reset_makes_stage_equivalent_to_new_instance():
    subject = ScriptedSubject(CABIN, 20, profile="standard")
    run_random_actions(subject, 40)
    subject.apply_command(commands.UseDriverProfile("addw"))
    subject.attention.reset()
    assert subject.attention.get_setup_commands() == [commands.UseDriverProfile("standard")]
    assert replay_inputs(subject.attention, subject.inputs) == subject.events


def test_timestamp_jump_ends_open_intervals_and_raises_no_alert():
    subject = ScriptedSubject(CABIN, profile="standard")
    subject.look_at("lap", 1)
    sample = subject.inputs[-1]
    assert subject.attention.step(sample) == []
    *events, attention_state = subject.attention.step(msgspec.structs.replace(sample, time_s=sample.time_s + 3600))
    expected_events = [("presence", "leave"), ("presence", "arrive"), ("fixation", "end")]
    assert [(event.topic, event.phase) for event in events[:3]] == expected_events
    assert attention_state.driver.alerts == []
    assert max(event.duration_s for event in events) < 1.1


@pytest.mark.parametrize(("module", "dependency"), [("gazed.client", "numpy"), ("gazed.attention.stage", "sklearn")])
def test_module_import_does_not_load_heavy_dependency(module, dependency):
    subprocess.run([sys.executable, "-c", f"import sys, {module}; sys.exit({dependency!r} in sys.modules)"], check=True)
