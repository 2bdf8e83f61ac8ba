"""Boot a QEMU guest with a real kernel, systemd and udev, and run this directory's check_*.py files in it.

    python -m tests.guest.boot [PYTEST ARGUMENTS]

Requires root on x86-64 Debian 12, with qemu-system-x86, mmdebstrap, e2fsprogs, kmod, make and gcc.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from firmware_tools.install.installer import WARM_UP_MODULE
from firmware_tools.install.release import Release, build_wheel
from gazed.examples import EXAMPLES_DIRECTORY, KIOSK_RIG
from gazed.head.model_download import fetch_models
from gazed.head.models import FACE_MODELS, read_model
from gazed.rig import load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story
from tests.guest.image import GUEST_TESTS_DIRECTORY, PROJECT_DIRECTORY, prepare_image, run_command

GUEST_TIMEOUT_S = 3600
SCREEN_TARGETS = ((0.5, 0.5), (0.2, 0.2), (0.8, 0.2), (0.8, 0.8), (0.2, 0.8), (0.35, 0.6))
JOB_SCRIPT_TEMPLATE = """\
cd /share
install -d -m 700 /var/cache/gazed
cp -r cache/. /var/cache/gazed
chmod -R a+rwX /var/cache/gazed/*
export PYTHONPATH=/share/checks
python3 -m pytest -v --maxfail=4 --tb=short --color=no -p no:cacheprovider -p plugin {arguments} checks/check_*.py
echo $? > status
"""


def populate_shared_directory(shared_directory, guest_root):
    wheel_path = Path(shutil.move(build_wheel(str(PROJECT_DIRECTORY), None, shared_directory), shared_directory))
    shutil.copytree(GUEST_TESTS_DIRECTORY, shared_directory / "checks", ignore=shutil.ignore_patterns("__pycache__"))
    (shared_directory / "wheels").mkdir()
    run_command(sys.executable, "-m", "pip", "download", "-q", "-d", shared_directory / "wheels", "prometheus-client")
    fetch_models()
    with zipfile.ZipFile(shared_directory / "wheels/mediapipe-0.10.18-py3-none-any.whl", "w") as archive:
        for model_file in FACE_MODELS:
            archive.writestr(model_file.path_in_wheel, read_model(model_file))
    render_scene(shared_directory / "scene.npz")
    precompile_release(wheel_path, guest_root, shared_directory / "cache")


def render_scene(output_path):
    """Render a seated subject fixating each target, with the LEDs on and off. The guest blends the two images."""
    rig = load_rig(KIOSK_RIG)
    simulator = Simulator(rig, actors=[Actor(random_person(1), Story(seated(rig)))])
    targets_mm = np.array([rig.surfaces[0].point_mm(*target) for target in SCREEN_TARGETS])
    images = {"leds_on": [], "leds_off": []}
    for name, led_power in (("leds_on", 1.0), ("leds_off", 0.0)):
        simulator.led_powers = [led_power] * len(rig.leds)
        for target_mm in targets_mm:
            simulator.look_at(target_mm)
            images[name].append(simulator.render(1.0).pixels)
    np.savez(output_path, targets_mm=targets_mm, **images)


def precompile_release(wheel_path, guest_root, cache_directory):
    """Fill the release's Numba cache in a chroot, which is much faster than compiling under emulation.

    The cache is keyed by source path and content, so the wheel is unpacked at the path that the installer will use.
    """
    release = Release.from_wheel(wheel_path)
    site_packages = release.directory / "lib/python3.11/site-packages"
    work_directory = guest_root / "opt/gazed"
    try:
        shutil.unpack_archive(wheel_path, guest_root / site_packages.relative_to("/"), "zip")
        shutil.copytree(fetch_models(), work_directory / "models")
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(site_packages),
            "GAZED_MODELS": "/opt/gazed/models",
            "NUMBA_CACHE_DIR": "/opt/gazed/cache",
            "NUMBA_CPU_NAME": "generic",
            "RUNTIME_DIRECTORY": "/run/gazed",
        }
        rig_path = site_packages / "gazed" / EXAMPLES_DIRECTORY.name / KIOSK_RIG.name
        (work_directory / "gazed.toml").write_text(f'rig = "{rig_path}"')
        command = ("/usr/bin/python3", "-m", WARM_UP_MODULE, "/opt/gazed/gazed.toml")
        run_command("chroot", guest_root, *command, env=environment)
        shutil.copytree(work_directory / "cache", cache_directory / release.cache_directory.name)
    finally:
        shutil.rmtree(work_directory, ignore_errors=True)


def boot_guest(image_directory, shared_directory):
    (kernel,) = (image_directory / "root/boot").glob("vmlinuz-*")
    (initrd_path,) = (image_directory / "root/boot").glob("initrd.img-*")
    # With -icount the guest's clock advances 1 ns per instruction. The guest then runs at a constant 1 GHz regardless
    # of the host's load, so the daemon's production timeouts apply.
    options = "-accel tcg -icount shift=0 -cpu max -M q35 -m 3072 -nic none -display none -vga none -monitor none"
    run_command(
        *("nice", "-n", "15", "qemu-system-x86_64", *options.split(), "-no-reboot", "-serial", "stdio"),
        *("-kernel", kernel, "-initrd", initrd_path),
        *("-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off"),
        *("-drive", f"file={image_directory / 'root.img'},format=raw,if=virtio,snapshot=on"),
        *("-virtfs", f"local,path={shared_directory},mount_tag=share,security_model=none"),
        stdin=subprocess.DEVNULL,
        timeout=GUEST_TIMEOUT_S,
    )


def main():
    image_directory = prepare_image()
    with tempfile.TemporaryDirectory() as directory_name:
        shared_directory = Path(directory_name)
        shared_directory.chmod(0o755)
        populate_shared_directory(shared_directory, image_directory / "root")
        (shared_directory / "job.sh").write_text(JOB_SCRIPT_TEMPLATE.format(arguments=shlex.join(sys.argv[1:])))
        boot_guest(image_directory, shared_directory)
        status_path = shared_directory / "status"
        return int(status_path.read_text()) if status_path.exists() else "the guest did not write pytest's exit status"


if __name__ == "__main__":
    sys.exit(main())
