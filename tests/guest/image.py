"""Build the guest's disk image: Debian 12 with systemd, udev, simulated devices and gazed's dependencies."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

GUEST_TESTS_DIRECTORY = Path(__file__).parent
PROJECT_DIRECTORY = GUEST_TESTS_DIRECTORY.parent.parent
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gazed/guest")
DEBIAN_PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,kmod,procps,python3,python3-venv,python3-systemd,v4l-utils,libstdc++6,"
    "linux-image-amd64,initramfs-tools,zstd"
)
MINIMAL_INITRD_HOOK = (
    'mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/usr/share/initramfs-tools/modules.d"'
    ' && echo MODULES=list > "$1/etc/initramfs-tools/conf.d/small"'
    ' && printf "virtio_pci\\nvirtio_blk\\next4\\ncrc32c_generic\\n" > "$1/usr/share/initramfs-tools/modules.d/disk"'
)
# Uses the guest's package lists, so that the headers match its kernel.
DOWNLOAD_SOURCES_HOOK = (
    'kernel=$(ls "$1/lib/modules") && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download -qq'
    " linux-headers-$kernel linux-headers-${kernel%amd64}common linux-kbuild-6.1 linux-source-6.1 v4l2loopback-dkms"
)
JOB_UNIT = """\
[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=exec
ExecStart=/bin/sh -c 'mkdir /share && mount -t 9p -o trans=virtio,msize=524288 share /share && sh /share/job.sh'
StandardOutput=tty
TTYPath=/dev/ttyS0
"""
# The name, minimum, maximum and default of an OV9281's controls in 8-bit mode. The test drivers only store the values.
SENSOR_CONTROLS = (
    ("EXPOSURE", 1, 2000, 642),
    ("ANALOGUE_GAIN", 16, 255, 16),
    ("HBLANK", 250, 250, 250),
    ("VBLANK", 110, 51540, 1022),
    ("PIXEL_RATE", 200_000_000, 200_000_000, 200_000_000),
)


def run_command(*command, **options):
    return subprocess.run([str(argument) for argument in command], check=True, **options)


def read_requirements():
    project_table = msgspec.toml.decode((PROJECT_DIRECTORY / "pyproject.toml").read_bytes())["project"]
    return [*project_table["dependencies"], "pytest"]


def prepare_image():
    """Return the directory that contains `root_directory` and `root.img`, rebuilt when this file or the dependencies
    change.
    """
    source_digest = compute_digest(Path(__file__).read_text(), (GUEST_TESTS_DIRECTORY / "pwm_sim.c").read_text())
    image_directory = CACHE_DIRECTORY / f"system-{source_digest}"
    root_directory = image_directory / "root"
    if not (image_directory / "done").exists():
        shutil.rmtree(CACHE_DIRECTORY, ignore_errors=True)
        image_directory.mkdir(parents=True)
        build_root_filesystem(root_directory)
        (image_directory / "done").touch()
    dependencies_stamp = image_directory / f"libraries-{compute_digest(*read_requirements())}"
    if not dependencies_stamp.exists():
        install_dependencies(root_directory / "usr/local/lib/python3.11/dist-packages")
        run_command("mke2fs", "-q", "-F", "-t", "ext4", "-d", root_directory, image_directory / "root.img", "4G")
        dependencies_stamp.touch()
    return image_directory


def compute_digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def build_root_filesystem(root_directory):
    with tempfile.TemporaryDirectory() as work_directory:
        mmdebstrap_hooks = (
            f"--setup-hook={MINIMAL_INITRD_HOOK}",
            f"--customize-hook=cd {work_directory} && {DOWNLOAD_SOURCES_HOOK}",
        )
        run_command(
            "mmdebstrap", "--variant=apt", f"--include={DEBIAN_PACKAGES}", *mmdebstrap_hooks, "bookworm", root_directory
        )
        (kernel_version,) = (path.name for path in (root_directory / "lib/modules").iterdir())
        for module_path in build_kernel_modules(Path(work_directory), kernel_version):
            shutil.copy(module_path, root_directory / "lib/modules" / kernel_version / "kernel")
    run_command("depmod", "-b", root_directory, kernel_version)
    unit_directory = root_directory / "etc/systemd/system"
    (unit_directory / "job.service").write_text(JOB_UNIT)
    (unit_directory / "multi-user.target.wants/job.service").symlink_to("../job.service")
    (unit_directory / "serial-getty@ttyS0.service").symlink_to("/dev/null")
    # With a generic CPU target, the guest can use a Numba cache that was filled on the host.
    with (root_directory / "etc/systemd/system.conf").open("a") as config_file:
        config_file.write("DefaultEnvironment=NUMBA_CPU_NAME=generic\nDefaultTimeoutStartSec=600\n")


def build_kernel_modules(work_directory, kernel_version):
    """Build the modules that Debian's kernel lacks: gpio-sim, vimc, and the out-of-tree v4l2loopback and pwm_sim."""
    for package_path in work_directory.glob("*.deb"):
        run_command("dpkg-deb", "-x", package_path, work_directory)
    source_directory = work_directory / "usr/src"
    header_directory = source_directory / f"linux-headers-{kernel_version}"
    common_header_directory = source_directory / f"linux-headers-{kernel_version.removesuffix('amd64')}common"
    (header_directory / "Makefile").write_text(f"include {common_header_directory / 'Makefile'}\n")
    build_directory = work_directory / "build"
    shutil.copytree(next(source_directory.glob("v4l2loopback-*")), build_directory)
    shutil.copy(GUEST_TESTS_DIRECTORY / "pwm_sim.c", build_directory)
    archive_path = source_directory / "linux-source-6.1.tar.xz"
    member_patterns = ("*/gpio/gpio-sim.c", "*/gpio/gpiolib.h", "*/irq/irq_sim.c", "*/test-drivers/vimc/vimc-*")
    run_command(
        "tar", "-xf", archive_path, "-C", build_directory, "--wildcards", "--transform=s|.*/||", *member_patterns
    )
    patch_module_sources(build_directory)

    vimc_objects = " ".join(path.with_suffix(".o").name for path in build_directory.glob("vimc-*.c"))
    kbuild_text = f"obj-m := v4l2loopback.o gpio-sim.o irq_sim.o pwm_sim.o vimc.o\nvimc-y := {vimc_objects}\n"
    (build_directory / "Kbuild").write_text(kbuild_text)
    run_command("make", "-s", "-j2", "-C", header_directory, f"M={build_directory}", "modules")
    return build_directory.glob("*.ko")


def patch_module_sources(directory):
    patch_file(directory / "irq_sim.c", r"handle_simple_irq\(irq_to_desc\(irqnum\)\)", "generic_handle_irq(irqnum)")
    patch_file(directory / "irq_sim.c", r"\Z", '#include <linux/module.h>\nMODULE_LICENSE("GPL");\n')
    patch_file(
        directory / "v4l2loopback.c",
        r"(?=\tv4l2_ctrl_new_custom\(hdl, &v4l2loopback_ctrl_keepformat)",
        generate_control_registrations("hdl"),
    )
    patch_file(
        directory / "vimc-sensor.c",
        r"(?=\tv4l2_ctrl_new_custom\(&vsensor->hdl, &vimc_sensor_ctrl_class)",
        generate_control_registrations("&vsensor->hdl"),
    )
    # Link the sensor to the image processor and not to its raw node, as libcamera leaves a Raspberry Pi 5.
    patch_file(directory / "vimc-core.c", r"MEDIA_LNK_FL_ENABLED \| MEDIA_LNK_FL_IMMUTABLE", "MEDIA_LNK_FL_ENABLED")
    patch_file(directory / "vimc-core.c", r"MEDIA_LNK_FL_ENABLED \| MEDIA_LNK_FL_IMMUTABLE", "0")


def generate_control_registrations(handler):
    control_template = "\tv4l2_ctrl_new_std({}, NULL, V4L2_CID_{}, {}, {}, 1, {});\n"
    return "".join(control_template.format(handler, *control) for control in SENSOR_CONTROLS)


def patch_file(path, pattern, replacement):
    """Replace the first match of `pattern` in the file at `path` with `replacement`."""
    patched_text, match_count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert match_count, f"{path.name} has no match for {pattern}"
    path.write_text(patched_text)


def install_dependencies(target_directory, *platform_options):
    """Install the dependencies into `target_directory` from the host, since installing them under emulation takes many
    minutes.
    """
    shutil.rmtree(target_directory, ignore_errors=True)
    run_command(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"),
        *("--root-user-action=ignore", "--python-version=3.11", "--only-binary=:all:", *platform_options),
        *("--target", target_directory, *read_requirements()),
    )
