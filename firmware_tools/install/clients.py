"""The client commands that can run as services, each as an instance of systemd/gazed-client@.service."""

import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from firmware_tools.install import system
from firmware_tools.install.system import run_command, try_command
from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_atomically
from gazed.fileio.config_loader import quote_text

DROP_IN_NAME = "10-gazed-tools.conf"  # sorts before override.conf, which `systemctl edit` writes
CONTROL_GROUP = "gazed-control"
FIRST_OUTPUT_TIMEOUT_S = 30.0
POLL_INTERVAL_S = 1.0


@dataclass(frozen=True)
class ClientUnit:
    """A client's `gazed` command and its requirements beyond the unit template, which permits the stream and IP
    networking.
    """

    command: str  # the arguments of `gazed`
    extra: str | None = None  # of pyproject.toml
    groups: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()  # values of DeviceAllow=, such as char-gpiochip
    address_families: tuple[str, ...] = ()  # such as AF_CAN


# A relative path is in the instance's state directory, so each token persists across restarts.
CLIENT_UNITS = {
    "alarm": ClientUnit("alarm", groups=("gpio", "audio"), devices=("char-gpiochip", "char-alsa")),
    "can": ClientUnit("bridge can", extra="can", groups=(CONTROL_GROUP,), address_families=("AF_CAN",)),
    "clips": ClientUnit("clips --output clips", groups=(CONTROL_GROUP,)),
    "console": ClientUnit("console --token-file token", groups=(CONTROL_GROUP,)),
    "metrics": ClientUnit("bridge metrics", extra="metrics"),
    "mqtt": ClientUnit("bridge mqtt --queue queue", extra="mqtt"),
    "pupil": ClientUnit("bridge pupil --token-file token", groups=(CONTROL_GROUP,)),
    "websocket": ClientUnit("bridge websocket --token-file token", groups=(CONTROL_GROUP,)),
}


def get_unit_name(name: str) -> str:
    return f"gazed-client@{name}.service"


def list_enabled_clients() -> list[str]:
    return [name for name in CLIENT_UNITS if _get_drop_in_path(name).exists()]


def list_extras(names: Sequence[str]) -> list[str]:
    return sorted({extra_name for name in names if (extra_name := CLIENT_UNITS[name].extra)})


def format_drop_in(client_unit: ClientUnit, arguments: Sequence[str]) -> str:
    command = [str(system.CURRENT_RELEASE_LINK / "bin/gazed"), client_unit.command, *map(_quote_argument, arguments)]
    lines = [
        "# Written by `gazed-tools enable`, which replaces this file.",
        "[Service]",
        f"ExecStart={' '.join(command)}",
        *(f"SupplementaryGroups={group_name}" for group_name in client_unit.groups),
        *(f"DeviceAllow={device} rw" for device in client_unit.devices),
        *(f"RestrictAddressFamilies={address_family}" for address_family in client_unit.address_families),
    ]
    return "\n".join(lines) + "\n"


def enable_client(name: str, arguments: Sequence[str], should_start: bool) -> str:
    """Enable the client `name` with `arguments`.

    If `should_start` is true, restart the client and return its initial output. If the client exits during startup, its
    previous configuration is restored.
    """
    path = _get_drop_in_path(name)
    previous_text = path.read_text() if path.exists() else None
    _write_drop_in(path, format_drop_in(CLIENT_UNITS[name], arguments))
    run_command("systemctl", "enable", get_unit_name(name))
    if not should_start:
        return ""
    try:
        return _restart_and_read_output(get_unit_name(name))
    except GazedError as error:
        if previous_text is None:
            disable_client(name)
            raise GazedError(f"{error}; {name} stays disabled") from error
        _write_drop_in(path, previous_text)
        try_command("systemctl", "restart", get_unit_name(name))
        raise GazedError(f"{error}; {name} keeps its previous options") from error


def disable_client(name: str) -> None:
    """Stop the client and remove its drop-in. Its state directory is kept."""
    path = _get_drop_in_path(name)
    run_command("systemctl", "disable", "--now", get_unit_name(name))
    try_command("systemctl", "reset-failed", get_unit_name(name))
    path.unlink(missing_ok=True)
    if path.parent.exists() and not any(path.parent.iterdir()):
        path.parent.rmdir()
    run_command("systemctl", "daemon-reload")


def _get_drop_in_path(name: str) -> Path:
    return system.UNIT_DIRECTORY / f"{get_unit_name(name)}.d" / DROP_IN_NAME


def _write_drop_in(path: Path, drop_in_text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(drop_in_text, encoding="utf-8")
    run_command("systemctl", "daemon-reload")


def _quote_argument(argument: str) -> str:
    """Quote `argument` for ExecStart=, so that systemd expands no specifier, variable or escape sequence in it."""
    if not argument.isprintable():
        raise GazedError(f"the argument {quote_text(argument)} contains a non-printable character")
    return '"' + argument.translate(str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"})) + '"'


def _restart_and_read_output(unit_name: str) -> str:
    """Restart `unit_name` and return its output once that is unchanged for `POLL_INTERVAL_S`.

    After `FIRST_OUTPUT_TIMEOUT_S`, return the current output. Raise GazedError if the process exits first.
    """
    run_command("systemctl", "restart", unit_name)
    invocation_id = _read_unit_properties(unit_name)["InvocationID"]
    journal_command = ("journalctl", "--quiet", "--output=cat", f"_SYSTEMD_INVOCATION_ID={invocation_id}")
    deadline_s = time.monotonic() + FIRST_OUTPUT_TIMEOUT_S
    previous_output = ""
    while True:
        time.sleep(POLL_INTERVAL_S)
        unit_properties = _read_unit_properties(unit_name)
        output = subprocess.run(journal_command, capture_output=True, text=True, errors="replace").stdout.strip()
        if unit_properties != {"InvocationID": invocation_id, "SubState": "running"}:
            raise GazedError(f"{unit_name} exited: {output.splitlines()[-1] if output else 'see its journal'}")
        if (output and output == previous_output) or time.monotonic() > deadline_s:
            return output
        previous_output = output


def _read_unit_properties(unit_name: str) -> dict[str, str]:
    output = run_command("systemctl", "show", "--property=InvocationID,SubState", unit_name)
    return dict(line.split("=", 1) for line in output.splitlines())
