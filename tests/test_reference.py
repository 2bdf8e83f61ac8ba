"""The generated reference must match the code, and a running daemon must match the schemas."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import msgspec
import pytest

from gazed.daemon.config import Config
from gazed.rig import Rig

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def load_validator(schema_name):
    schema = json.loads((DOCS_DIRECTORY / f"schemas/{schema_name}.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def read_generated_files(directory):
    paths = [directory / "messages.md", directory / "configuration.md", *directory.glob("schemas/*")]
    return {path.name: path.read_text() for path in paths}


def test_committed_reference_equals_generated_reference(tmp_path):
    subprocess.run([sys.executable, DOCS_DIRECTORY / "make_reference.py", tmp_path], check=True)
    assert read_generated_files(DOCS_DIRECTORY) == read_generated_files(tmp_path), "run `make reference` and commit"


@pytest.mark.parametrize("root_type", [Config, Rig])
def test_configuration_reference_lists_every_key(root_type):
    page = (DOCS_DIRECTORY / "configuration.md").read_text()
    documented_keys = set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))
    documented_keys.update(re.findall(r"^### `.*?(\w+)\]+`", page, re.MULTILINE))
    _, definitions = msgspec.json.schema_components([root_type])
    assert {key for definition in definitions.values() for key in definition["properties"]} <= documented_keys


def test_configuration_reference_describes_every_key():
    page = (DOCS_DIRECTORY / "configuration.md").read_text()
    undescribed_keys = re.findall(r"^\| `(\w+)` \|.*\|  \|$", page, re.MULTILINE)
    assert not undescribed_keys, "add a comment to each of these fields, and run `make reference`"


def test_daemon_messages_and_request_validation_match_schemas(start_daemon):
    daemon = start_daemon("--source", "simulator")
    subscriptions = {
        topic: daemon.subscribe(topic) for topic in ("gaze", "status", "truth", "attention", "fixation", "saccade")
    }
    daemon.call("driver.use", name="standard")
    for topic, subscription in subscriptions.items():
        validator = load_validator(topic)
        for message in itertools.islice(subscription, 2):
            validator.validate(message)
            assert set(message) == set(validator.schema["properties"])

    request_validator = load_validator("control")
    area = {"name": "a", "left": 0, "top": 0, "width": 1, "height": 1}
    for method, params in [
        ("status", {}),
        ("areas.set", {"areas": [area]}),
        ("areas.set", {"areas": [area | {"width": 0}]}),
        ("driver.speed", {"speed_kmh": 50}),
        ("driver.speed", {"speed": 50}),
        ("leds.set", {"power": "auto"}),
        ("leds.set", {"power": 2}),
        ("unknown_method", {}),
    ]:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        assert request_validator.is_valid(request) == ("result" in daemon.send_request(method, **params)), request
