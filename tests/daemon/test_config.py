import random
from pathlib import Path

import pytest

from gazed.daemon.config import load_config
from gazed.errors import GazedError

VALID_CONFIG = """
rig = "rigs/desk.toml"
source = "clip.mkv"
loop = true
[publish]
endpoint = "tcp://127.0.0.1:5555"
[leds]
power = 0.5
[calibration]
forget_after_s = 20
"""
FUZZED_KEYS = [
    *("source", "state_dir", "fps", "camera", "head", "head.models"),
    *("publish", "control.endpoint", "control.group"),
]
FUZZED_VALUES = [
    *('""', '"~nobody/x"', '"a\\u0000b"', '"tcp://[:1"', '"/dev/video0"'),
    *("nan", "-1", "30", "[]", "{}", "2020-01-01"),
]


def load_config_text(directory, config_text, overrides=None):
    (directory / "gazed.toml").write_bytes(config_text.encode())
    return load_config(directory / "gazed.toml", overrides)


def test_load_config_resolves_paths_in_file_but_not_in_overrides(tmp_path):
    config = load_config_text(tmp_path, VALID_CONFIG, {"source": "other.mkv", "control.endpoint": "ipc://here"})
    assert (Path(config.rig), config.source) == (tmp_path / "rigs/desk.toml", "other.mkv")
    assert (config.publish.endpoint, config.control.endpoint) == ("tcp://127.0.0.1:5555", "ipc://here")
    assert (config.leds.power, config.tracker_settings.calibration.forget_after_s) == (0.5, 20)


def test_load_config_defaults_to_systemd_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_DIRECTORY", "/run/gazed")
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/gazed")
    config = load_config_text(tmp_path, 'rig = "rig.toml"')
    assert (config.publish.endpoint, config.control.endpoint) == ("ipc:///run/gazed/gaze", "ipc:///run/gazed/control")
    assert config.state_dir == "/var/lib/gazed"


def test_load_config_treats_device_path_source_as_camera(tmp_path):
    config = load_config_text(tmp_path, 'rig = "rig.toml"', {"source": "/dev/video7"})
    assert (config.source, config.camera.device) == ("camera", "/dev/video7")


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_pattern"),
    [
        ("loop", "lopo", r"lopo: unknown key; did you mean loop\?"),
        ("forget_after_s", "forget_after", r"calibration\.forget_after: unknown key; did you mean forget_after_s\?"),
        ("0.5", "7", r"leds\.power: .*<= 1"),
        ("0.5", '"half"', r"leds\.power: .*'half'.*auto"),
        ('rig = "rigs/desk.toml"', "", r"missing.*rig|rig.*missing"),
        ("127.0.0.1", "0.0.0.0", r"publish: tcp://0\.0\.0\.0:5555 is reachable from the network"),
        ("[leds]", '[control]\nendpoint = "tcp://127.0.0.1:5555"\n[leds]', "the same endpoint"),
        ('[publish]\nendpoint = "tcp', 'publish = "tcp', r"publish: .*`object`"),
        ("[leds]", "[leds", "valid TOML"),
    ],
)
def test_load_config_error_is_one_line_with_file_key_and_cause(tmp_path, old_text, new_text, expected_pattern):
    with pytest.raises(GazedError, match=r"^\S+gazed\.toml: [^\n]+$") as error:
        load_config_text(tmp_path, VALID_CONFIG.replace(old_text, new_text))
    error.match(expected_pattern)


def test_load_config_succeeds_or_raises_single_line_error_for_fuzzed_input(tmp_path):
    rng = random.Random(0)
    trial_count = 300
    success_count = 0
    for _ in range(trial_count):
        assignments = "".join(f"{key} = {rng.choice(FUZZED_VALUES)}\n" for key in rng.sample(FUZZED_KEYS, 2))
        try:
            load_config_text(tmp_path, 'rig = "r"\n' + assignments)
            success_count += 1
        except GazedError as error:
            assert "\n" not in str(error)
    assert 0 < success_count < trial_count
