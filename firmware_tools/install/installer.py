"""Install, upgrade and uninstall the service.

The running release is replaced only after the new one has validated the configuration and compiled its code.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from firmware_tools.install import clients, system
from firmware_tools.install.release import Release, build_wheel, get_current_release
from firmware_tools.install.system import SERVICE_USER, UNIT_NAME, replace_symlink, run_command, try_command
from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_atomically

# The example that each configuration file is created from. They drive no LEDs, since the eye-safety budget depends on
# the user's circuit.
INITIAL_CONFIG_EXAMPLES = {"gazed.toml": "service.toml", "rig.toml": "kiosk-rig.toml"}
# An installed gazed-tools runs this module in the next release, so renaming it breaks upgrades from earlier releases.
WARM_UP_MODULE = "firmware_tools.install.warm_up"
UDEV_SUBSYSTEMS = ("video4linux", "media", "gpio", "pwm")


def install_service(
    source: str, wheelhouse_path: Path | None, should_start: bool, report_progress: Callable[[str], None]
) -> None:
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as build_directory:
        report_progress(f"Reading {source}")
        wheel_path = build_wheel(source, wheelhouse_path, Path(build_directory))
        release = Release.from_wheel(wheel_path)
        if not release.is_usable():
            report_progress(f"Installing gazed and its dependencies in {release.directory}")
            release.build_environment(wheel_path, wheelhouse_path)
    if extras := clients.list_extras(clients.list_enabled_clients()):
        release.install_dependencies(extras, wheelhouse_path)
    run_command("systemd-sysusers", release.site_packages / "firmware_tools/systemd/gazed.sysusers")
    _write_config_files(release)
    report_progress("Validating the configuration and face models, and compiling for this board; this can take minutes")
    release.fetch_face_models(system.CONFIG_PATH, wheelhouse_path)
    compile_release(release)
    report_progress("Starting the service" if should_start else "Enabling the service")
    switch_release(release, should_start)


def compile_release(release: Release) -> None:
    """Validate the configuration with `release`, and populate the Numba cache that its service will read.

    This runs as `SERVICE_USER`: that user can write to the cache, so root must never load the cache.
    """
    system.CACHE_DIRECTORY.mkdir(0o700, exist_ok=True)
    shutil.chown(system.CACHE_DIRECTORY, SERVICE_USER, SERVICE_USER)
    command = (release.python_path, "-m", WARM_UP_MODULE, system.CONFIG_PATH)
    with release.make_service_environment() as environment:
        run_command(*command, user=SERVICE_USER, environment=environment)
    os.sync()  # neither Numba nor pip syncs its files, so a power failure could leave them truncated


def switch_release(release: Release, start: bool) -> None:
    """Activate `release`, and delete all other releases except the previous one, which is reactivated on failure."""
    current_link_path = system.CURRENT_RELEASE_LINK
    previous_release = Release(current_link_path.resolve()) if current_link_path.exists() else None
    try:
        _activate_release(release, start)
    except GazedError as error:
        if previous_release is None or previous_release == release:
            raise
        try:
            _activate_release(previous_release, start)
        except GazedError as rollback_error:
            raise GazedError(f"{error}; the rollback to the previous release also failed: {rollback_error}") from error
        raise GazedError(f"{error}; rolled back to the previous release") from error
    if release != previous_release:
        if previous_release:
            replace_symlink(system.PREVIOUS_RELEASE_LINK, previous_release.directory)
        for installed_release in map(Release, system.RELEASES_DIRECTORY.iterdir()):
            if installed_release not in (release, previous_release):
                installed_release.remove_files()


def roll_back_release() -> Release:
    """Activate and return the previous release.

    If that release rejects the configuration, raise GazedError and change nothing.
    """
    os.umask(0o022)
    get_current_release()
    if not system.PREVIOUS_RELEASE_LINK.exists():
        raise GazedError("there is no previous release; `gazed-tools install SOURCE` installs any version")
    previous_release = Release(system.PREVIOUS_RELEASE_LINK.resolve())
    try:
        previous_release.check_config(system.CONFIG_PATH)
    except (GazedError, OSError) as error:
        raise GazedError(f"the previous release cannot run, so nothing was changed: {error}") from error
    switch_release(previous_release, start=True)
    return previous_release


def restart_service() -> None:
    if not try_command("systemctl", "restart", UNIT_NAME):
        raise GazedError("the service failed to start (see `journalctl -u gazed`)")


@contextmanager
def pause_service() -> Iterator[None]:
    """Stop the service, which releases the camera. If it was active, start it again even if the block fails."""
    was_active = try_command("systemctl", "is-active", "--quiet", UNIT_NAME)
    run_command("systemctl", "stop", UNIT_NAME)
    try:
        yield
    finally:
        if was_active:
            try_command("systemctl", "start", "--no-block", UNIT_NAME)


def uninstall_service(should_purge: bool) -> None:
    for name in clients.list_enabled_clients():
        clients.disable_client(name)
    if system.SYSTEM_FILES["systemd/gazed.service"].exists():
        run_command("systemctl", "disable", "--now", UNIT_NAME)
    for path in system.SYSTEM_FILES.values():
        path.unlink(missing_ok=True)
    for link_path in system.COMMAND_LINKS:
        if link_path.is_symlink() and link_path.readlink().is_relative_to(system.INSTALL_DIRECTORY):
            link_path.unlink()
    run_command("systemctl", "daemon-reload")
    run_command("udevadm", "control", "--reload")
    directories = [system.INSTALL_DIRECTORY, system.CACHE_DIRECTORY]
    if should_purge:
        directories += [system.CONFIG_DIRECTORY, system.STATE_DIRECTORY]
        for directory in system.CLIENT_STATE_PARENT.glob("gazed-client-*"):
            directories.append(directory)
            (system.CLIENT_STATE_PARENT.parent / directory.name).unlink(missing_ok=True)  # systemd's link to it
    for directory in directories:
        if directory.exists():
            shutil.rmtree(directory)


def _write_config_files(release: Release) -> None:
    """Update the examples, and create the initial configuration if there is none."""
    examples_directory = release.site_packages / "gazed/examples"
    for example_path in examples_directory.glob("*.toml"):
        _copy_file(example_path, system.CONFIG_DIRECTORY / "examples" / example_path.name)
    if not system.CONFIG_PATH.exists():
        for name, example_name in INITIAL_CONFIG_EXAMPLES.items():
            if not (system.CONFIG_DIRECTORY / name).exists():
                _copy_file(examples_directory / example_name, system.CONFIG_DIRECTORY / name)


def _activate_release(release: Release, should_start: bool) -> None:
    """Install the system files of `release` and point the links at it. If `should_start` is set, restart the service.

    The unit's ExecStopPost turns the LEDs off by running a module of the current release, whose name may differ between
    releases. So the service is stopped first if possible, and systemd reloads directly after the link changes.
    """
    if should_start:
        try_command("systemctl", "stop", UNIT_NAME)  # fails if the unit is not installed yet
    for name, path in system.SYSTEM_FILES.items():
        if (source := release.site_packages / "firmware_tools" / name).exists():  # an earlier release may lack it
            _copy_file(source, path)
    replace_symlink(system.CURRENT_RELEASE_LINK, release.directory)
    run_command("systemctl", "daemon-reload")
    for link_path in system.COMMAND_LINKS:
        replace_symlink(link_path, system.CURRENT_RELEASE_LINK / "bin" / link_path.name)
    try_command("modprobe", "--all", "videodev", "mc")  # may fail if they are built into the kernel
    run_command("udevadm", "control", "--reload")
    run_command("udevadm", "trigger", "--settle", *(f"--subsystem-match={name}" for name in UDEV_SUBSYSTEMS))
    run_command("systemctl", "enable", UNIT_NAME)
    if should_start:
        restart_service()
        for client_name in clients.list_enabled_clients():
            try_command("systemctl", "try-restart", clients.get_unit_name(client_name))


def _copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)
