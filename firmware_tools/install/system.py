"""The paths of an installation, and helpers that run system commands."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gazed.errors import GazedError

SERVICE_USER = "gazed"
SERVICE_GROUPS = ("gazed-control", "video", "gpio")  # the unit's SupplementaryGroups
UNIT_NAME = "gazed.service"
INSTALL_DIRECTORY = Path("/opt/gazed")
RELEASES_DIRECTORY = INSTALL_DIRECTORY / "releases"
CURRENT_RELEASE_LINK = INSTALL_DIRECTORY / "current"
PREVIOUS_RELEASE_LINK = INSTALL_DIRECTORY / "previous"
UNIT_DIRECTORY = Path("/etc/systemd/system")
CONFIG_DIRECTORY = Path("/etc/gazed")
CONFIG_PATH = CONFIG_DIRECTORY / "gazed.toml"
STATE_DIRECTORY = Path("/var/lib/gazed")
CLIENT_STATE_PARENT = Path("/var/lib/private")  # systemd keeps the state of dynamic users here
CACHE_DIRECTORY = Path("/var/cache/gazed")
COMMAND_LINKS = (Path("/usr/local/bin/gazed"), Path("/usr/local/bin/gazed-tools"))
# The installed path of each system file, by its path in a release's firmware_tools package.
SYSTEM_FILES = {
    "systemd/gazed.service": UNIT_DIRECTORY / UNIT_NAME,
    "systemd/gazed-client@.service": UNIT_DIRECTORY / "gazed-client@.service",
    "systemd/gazed.sysusers": Path("/etc/sysusers.d/gazed.conf"),
    "systemd/gazed.modules": Path("/etc/modules-load.d/gazed.conf"),
    "udev/70-gazed.rules": Path("/etc/udev/rules.d/70-gazed.rules"),
}


def require_root_and_systemd() -> None:
    if os.geteuid() != 0:
        raise GazedError("this command requires root privileges; run it with sudo")
    if not Path("/run/systemd/system").is_dir():
        raise GazedError("systemd is not running; use `gazed run` to start the daemon without it")


def run_command(*command: str | Path, user: str | None = None, environment: Mapping[str, str] | None = None) -> str:
    """Return the stdout of `command`, or raise GazedError with the last line of its stderr if it fails."""
    options = get_user_options(user) if user else {}
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, **options)
    if result.returncode:
        lines = [line for line in result.stderr.splitlines() if line.strip() and not line.startswith("[notice]")]
        name = " ".join(Path(argument).name for argument in command[:3])
        raise GazedError(f"`{name}` failed: {lines[-1].strip() if lines else f'exit status {result.returncode}'}")
    return str(result.stdout)


def get_user_options(user_name: str) -> dict[str, Any]:
    """Return the options of `subprocess.run` that run a command in `/` as `user_name`, with the service's groups."""
    return {"user": user_name, "group": user_name, "extra_groups": SERVICE_GROUPS, "cwd": "/"}


def try_command(*command: str | Path) -> bool:
    """Run `command` and return whether its exit status is 0."""
    return subprocess.run(command, capture_output=True).returncode == 0


def replace_symlink(link_path: Path, target: Path) -> None:
    """Atomically create or replace the symbolic link `link_path`."""
    temporary_link = link_path.with_name(f".{link_path.name}.new")
    temporary_link.unlink(missing_ok=True)
    temporary_link.symlink_to(target)
    temporary_link.replace(link_path)
