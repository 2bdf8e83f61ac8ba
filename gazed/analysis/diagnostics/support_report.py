"""`gazed doctor --report`: diagnostic data about a board, for maintainers. No image, key or profile is read."""

import functools
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from linuxpy.io import fopen
from linuxpy.video import device as v4l2

from gazed.analysis.diagnostics.check_result import CheckResult
from gazed.analysis.diagnostics.system_info import collect_system_info, collect_versions
from gazed.camera.v4l2.controls import DeviceControls
from gazed.camera.v4l2.media_controller import describe_media_graphs
from gazed.daemon.config import load_config
from gazed.errors import GazedError

DEVICE_DIRECTORY = Path("/dev")
LOG_LINE_COUNT = 300
JOURNAL_TIMEOUT_S = 20
# Only the daemon's unit: the log of the console or a bridge contains its URL token.
DAEMON_LOG_OPTIONS = ("--unit=gazed.service",)
KERNEL_LOG_OPTIONS = ("--dmesg", "--grep=imx[0-9]|ov[0-9]{4}|unicam|rp1-cfe|uvcvideo|tegra-cam|pwm|voltage")


def collect_support_report(config_path: Path, check_results: Sequence[CheckResult]) -> dict[str, object]:
    """Return the report by section.

    A section that cannot be read contains its error, since the report is most needed on a faulty system.
    """
    section_collectors: dict[str, Callable[[], object]] = {
        "versions": collect_versions,
        "system": collect_system_info,
        "checks": lambda: [result._asdict() for result in check_results],
        "config": lambda: load_config(config_path),  # the parsed values, without the file's comments
        "rig": lambda: load_config(config_path).load_rig(),
        "media_graphs": describe_media_graphs,
        "devices": _describe_devices,
        "daemon_log": lambda: _read_journal(DAEMON_LOG_OPTIONS),
        "kernel_log": lambda: _read_journal(KERNEL_LOG_OPTIONS),
    }
    return {name: _call_or_describe_error(collect_section) for name, collect_section in section_collectors.items()}


def describe_device(path: Path) -> dict[str, object]:
    """Return the driver, the format and the controls of a video node or a sub-device, without changing them."""
    with fopen(path, rw=True) as device:
        controls = DeviceControls(device)

        def describe_control(name: str) -> str:
            control_range = controls.ranges[name]
            value = _call_or_describe_error(lambda: controls.read_value(name))
            return f"{value} ({control_range.minimum} to {control_range.maximum}, default {control_range.default})"

        def describe_node() -> str:
            capabilities = v4l2.read_capabilities(device)
            image = v4l2.get_raw_format(device, v4l2.BufferType.VIDEO_CAPTURE).fmt.pix
            names = b", ".join((capabilities.card, capabilities.driver)).decode(errors="replace")
            fourcc = v4l2.human_pixel_format(image.pixelformat)
            return f"{names}: {fourcc} {image.width}x{image.height}, stride {image.bytesperline} bytes"

        description: dict[str, object] = {"controls": {name: describe_control(name) for name in controls.ranges}}
        if not path.name.startswith("v4l-subdev"):
            description["capture"] = _call_or_describe_error(describe_node)
        return description


def _describe_devices() -> dict[str, object]:
    paths = [path for pattern in ("video[0-9]*", "v4l-subdev[0-9]*") for path in sorted(DEVICE_DIRECTORY.glob(pattern))]
    return {str(path): _call_or_describe_error(functools.partial(describe_device, path)) for path in paths}


def _read_journal(options: Sequence[str]) -> list[str]:
    command = ["journalctl", "--no-pager", "--no-hostname", "--output=short-iso", f"--lines={LOG_LINE_COUNT}", *options]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=JOURNAL_TIMEOUT_S)
    return (result.stdout + result.stderr).splitlines()


def _call_or_describe_error(function: Callable[[], object]) -> object:
    try:
        return function()
    except (GazedError, OSError, subprocess.TimeoutExpired) as error:
        return f"error: {error}"
