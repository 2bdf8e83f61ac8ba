"""The generated systemd configuration of the client units. tests/guest runs the units under systemd."""

import argparse
import importlib
import re
import subprocess
from pathlib import Path
from shutil import which

import msgspec
import pytest

from firmware_tools.install import system
from firmware_tools.install.clients import CLIENT_UNITS, ClientUnit, format_drop_in, list_extras
from gazed.errors import GazedError

PROJECT_DIRECTORY = Path(__file__).parents[2]


def test_every_bridge_has_unit():
    parser = argparse.ArgumentParser()
    importlib.import_module("gazed.cli.bridge").add_arguments(parser)
    protocols = set(re.findall(r"^    (\w+)\s", parser.format_help(), re.MULTILINE))
    commands = [client_unit.command.split() for client_unit in CLIENT_UNITS.values()]
    assert protocols == {command[1] for command in commands if command[0] == "bridge"}


def test_every_extra_of_unit_is_declared():
    project_table = msgspec.toml.decode((PROJECT_DIRECTORY / "pyproject.toml").read_bytes())["project"]
    assert set(list_extras(list(CLIENT_UNITS))) <= project_table["optional-dependencies"].keys()


def test_service_groups_equal_those_of_unit():
    unit_text = (PROJECT_DIRECTORY / "systemd/gazed.service").read_text()
    assert f"\nSupplementaryGroups={' '.join(system.SERVICE_GROUPS)}\n" in unit_text


def test_drop_in_quotes_arguments_and_grants_declared_permissions():
    client_unit = ClientUnit("bridge x", groups=("gpio",), devices=("char-gpiochip",), address_families=("AF_CAN",))
    assert format_drop_in(client_unit, ["a b", '%h$HOME\\"', ";"]).splitlines()[2:] == [
        r'ExecStart=/opt/gazed/current/bin/gazed bridge x "a b" "%%h$$HOME\\\"" ";"',
        "SupplementaryGroups=gpio",
        "DeviceAllow=char-gpiochip rw",
        "RestrictAddressFamilies=AF_CAN",
    ]


def test_drop_in_rejects_argument_with_newline():
    with pytest.raises(GazedError, match="non-printable"):
        format_drop_in(CLIENT_UNITS["console"], ["a\nb"])


@pytest.mark.skipif(not which("systemd-analyze"), reason="requires systemd-analyze")
@pytest.mark.parametrize("name", CLIENT_UNITS)
def test_unit_exposure_level_is_at_most_two(tmp_path, name):
    path = tmp_path / f"gazed-client@{name}.service"
    unit_template = (PROJECT_DIRECTORY / "systemd/gazed-client@.service").read_text()
    path.write_text(unit_template + format_drop_in(CLIENT_UNITS[name], []))
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=20", path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and not result.stderr, result.stdout + result.stderr
