"""Read the versions and the state of the board."""

import importlib.metadata
import platform
import re
from contextlib import suppress
from pathlib import Path

from gazed import __version__

BOARD_MODEL_PATH = Path("/proc/device-tree/model")
# By the key under which each is reported. Files that a board lacks are omitted.
SYSTEM_FILES = {
    "jetson_release": Path("/etc/nv_tegra_release"),
    "online_cpus": Path("/sys/devices/system/cpu/online"),
    "cpu_governor": Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
    "temperature_millidegrees": Path("/sys/class/thermal/thermal_zone0/temp"),
    "throttling_flags": Path("/sys/devices/platform/soc/soc:firmware/get_throttled"),
    "load_average": Path("/proc/loadavg"),
}


def read_board_model() -> str:
    """Return the device tree's model, or "" on a machine without one."""
    return _read_attribute(BOARD_MODEL_PATH)


def collect_system_info() -> dict[str, str]:
    system_info = {"board": read_board_model(), "kernel": platform.release(), "architecture": platform.machine()}
    with suppress(OSError):
        system_info["distribution"] = platform.freedesktop_os_release()["PRETTY_NAME"]
    system_info |= {key: _read_attribute(path) for key, path in SYSTEM_FILES.items()}
    return {key: value for key, value in system_info.items() if value}


def collect_versions() -> dict[str, str]:
    """Return the versions of gazed, Python, and those of gazed's dependencies that are installed."""
    versions = {"gazed": __version__, "python": platform.python_version()}
    names = ["lgpio"]  # gpiozero's backend, which the system provides
    with suppress(importlib.metadata.PackageNotFoundError):
        names += [re.split(r"[^\w.-]", requirement)[0] for requirement in importlib.metadata.requires("gazed") or ()]
    for name in sorted(names):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions.setdefault(name, importlib.metadata.version(name))
    return versions


def _read_attribute(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""
