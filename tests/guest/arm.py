"""Run gazed on its aarch64 wheels under qemu-user: the daemon from start to exit, and `track` against a native run.

    python -m tests.guest.arm

Requires root on x86-64 Debian 12, with qemu-user and mmdebstrap.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gazed.client import Client
from gazed.examples import KIOSK_RIG
from gazed.fileio.csv_table import read_table
from gazed.head.model_download import fetch_models
from gazed.protocol.endpoints import is_listening
from gazed.rig import load_rig
from gazed.simulator.scene import Simulator
from tests.guest.image import (
    CACHE_DIRECTORY,
    PROJECT_DIRECTORY,
    compute_digest,
    install_dependencies,
    read_requirements,
    run_command,
)

FRAME_COUNT = 90
DAEMON_TIMEOUT_S = 900
DAEMON_RATE_HZ = 5  # emulation is too slow for more
MAX_MEDIAN_DIFFERENCE_DEG = 0.02
MAX_DIFFERENCE_DEG = 0.3
MAX_ORIGIN_DIFFERENCE_MM = 1.0
MIN_SAME_SOURCE_FRACTION = 0.97  # rounding may change the source of a frame near a threshold
PLATFORM_OPTIONS = [
    f"--platform=manylinux{tag}_aarch64" for tag in ("2014", *(f"_2_{minor}" for minor in range(17, 37)))
]
# The inference runtimes select their kernels from /proc/cpuinfo, and crash if they read the host's.
CPUINFO_TEMPLATE = """\
processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""


class TrackedClip(NamedTuple):
    sources: np.ndarray
    origins_mm: np.ndarray
    directions: np.ndarray


def prepare_sysroot():
    """Return the arm64 root directory, which is rebuilt when the dependencies change."""
    sysroot_directory = CACHE_DIRECTORY.with_name("arm") / compute_digest(*read_requirements())
    if not (sysroot_directory / "proc/cpuinfo").exists():
        shutil.rmtree(sysroot_directory.parent, ignore_errors=True)
        sysroot_directory.parent.mkdir(parents=True)
        options = ("--variant=extract", "--arch=arm64", "--include=python3,libstdc++6,zlib1g")
        run_command("mmdebstrap", *options, "bookworm", sysroot_directory)
        install_dependencies(sysroot_directory / "libraries", *PLATFORM_OPTIONS)
        (sysroot_directory / "proc").mkdir(exist_ok=True)
        (sysroot_directory / "proc/cpuinfo").write_text("".join(map(CPUINFO_TEMPLATE.format, range(os.cpu_count()))))
    return sysroot_directory


def track_clip(python_command, clip_directory, output_path, environment):
    arguments = ("track", clip_directory, "--rig", KIOSK_RIG, "-o", output_path)
    run_command(*python_command, "-m", "gazed", *arguments, env=environment)
    columns = [f"origin_{axis}_mm" for axis in "xyz"] + [f"direction_{axis}" for axis in "xyz"]
    rows = list(read_table(output_path, ["source", *columns]))
    rays = np.array([[row.parse_optional_float(column) for column in columns] for row in rows], float)
    return TrackedClip(np.array([row.get_text("source") for row in rows]), rays[:, :3], rays[:, 3:])


def check_daemon_life_cycle(python_command, clip_directory, environment):
    """Assert that the daemon publishes gaze from glints, responds to a call, and exits with status 0 on SIGTERM."""
    with tempfile.TemporaryDirectory() as directory:
        endpoints = [f"ipc://{directory}/{name}" for name in ("gaze", "control")]
        command = [*python_command, "-m", "gazed", "run", "--rig", KIOSK_RIG, "--state-dir", directory]
        command += ["--source", clip_directory, "--loop", "--fps", str(DAEMON_RATE_HZ)]
        command += ["--publish", endpoints[0], "--control", endpoints[1]]
        deadline_s = time.monotonic() + DAEMON_TIMEOUT_S
        with subprocess.Popen(command, env=environment) as daemon:
            try:
                while not is_listening(Path(directory, "control")):
                    assert daemon.poll() is None and time.monotonic() < deadline_s, (
                        "the daemon did not bind its sockets"
                    )
                    time.sleep(1)
                with Client(*endpoints, timeout_s=DAEMON_TIMEOUT_S) as client:
                    for sample in client.samples(silence_s=DAEMON_TIMEOUT_S):
                        assert time.monotonic() < deadline_s, f"no gaze from glints within {DAEMON_TIMEOUT_S} s"
                        if sample.source == "glints":
                            break
                    assert client.call("status")["loop"]["frames"] > 0
                daemon.terminate()
                assert daemon.wait(DAEMON_TIMEOUT_S) == 0, f"the daemon's exit status is {daemon.returncode}"
            finally:
                daemon.kill()
    print("the daemon published gaze and exited with status 0")


def main():
    sysroot_directory = prepare_sysroot()
    arm_python = (
        "nice",
        "-n",
        "15",
        "qemu-aarch64",
        "-cpu",
        "cortex-a72",
        "-L",
        sysroot_directory,
        sysroot_directory / "usr/bin/python3.11",
    )
    simulator = Simulator(load_rig(KIOSK_RIG))
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for index in range(FRAME_COUNT):
            cv2.imwrite(str(directory / f"{index}.png"), simulator.render(index / 60).pixels)
        environment = os.environ | {"GAZED_MODELS": str(fetch_models())}
        native_clip = track_clip([sys.executable], directory, directory / "native.csv", environment)
        environment |= {
            "PYTHONPATH": f"{sysroot_directory / 'libraries'}:{PROJECT_DIRECTORY}",
            "NUMBA_CACHE_DIR": str(directory / "cache"),
        }
        emulated_clip = track_clip(arm_python, directory, directory / "arm.csv", environment)
        check_daemon_life_cycle(arm_python, directory, environment)
    glint_mask = (native_clip.sources == "glints") & (emulated_clip.sources == "glints")
    differences_deg = np.degrees(np.linalg.norm(native_clip.directions - emulated_clip.directions, axis=1))[glint_mask]
    differences_mm = np.linalg.norm(native_clip.origins_mm - emulated_clip.origins_mm, axis=1)[glint_mask]
    same_source_fraction = np.mean(native_clip.sources == emulated_clip.sources)
    print(
        f"{glint_mask.sum()} of {FRAME_COUNT} frames use glints on both; {same_source_fraction:.0%} have equal sources"
    )
    assert glint_mask.mean() > 0.8 and same_source_fraction >= MIN_SAME_SOURCE_FRACTION
    print(f"direction difference: median {np.median(differences_deg):.4f}, maximum {differences_deg.max():.4f} degrees")
    print(f"origin difference: maximum {differences_mm.max():.3f} mm")
    assert np.median(differences_deg) <= MAX_MEDIAN_DIFFERENCE_DEG and differences_deg.max() <= MAX_DIFFERENCE_DEG
    assert differences_mm.max() <= MAX_ORIGIN_DIFFERENCE_MM


if __name__ == "__main__":
    main()
