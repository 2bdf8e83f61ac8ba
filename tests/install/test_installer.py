"""Release switching in a temporary directory, with a model of systemd. tests/guest runs the whole installer."""

import os
import runpy
import subprocess
import sys

import pytest

from firmware_tools.install import installer, system
from firmware_tools.install.release import Release
from gazed.errors import GazedError


class FakeSystemd:
    """Runs the ExecStopPost of the loaded unit in the current release, as systemd does at each stop."""

    def __init__(self):
        self.loaded_stop_module = None
        self.running_release = None
        self.stop_module_existed = []
        self.failing_commands = set()  # pairs of a release's name and a subcommand that fails while it is current

    def has_stop_module(self):
        return (Release(system.CURRENT_RELEASE_LINK).site_packages / f"{self.loaded_stop_module}.py").exists()

    def try_command(self, program, subcommand, *_):
        current_name = system.CURRENT_RELEASE_LINK.resolve().name
        if subcommand in ("stop", "restart") and self.running_release:
            self.stop_module_existed.append(self.has_stop_module())
            self.running_release = None
        if (current_name, subcommand) in self.failing_commands:
            return False
        if subcommand == "daemon-reload":
            self.loaded_stop_module = system.SYSTEM_FILES["systemd/gazed.service"].read_text().split()[-1]
        elif subcommand == "restart":
            self.running_release = current_name
        return True

    def run_command(self, *command):
        if not self.try_command(*command):
            raise GazedError(f"{command[0]} failed")


def make_release(name):
    """Create a release whose unit names a stop module that no other release contains."""
    site_packages = system.RELEASES_DIRECTORY / name / "lib/python3.11/site-packages"
    for file_name in system.SYSTEM_FILES:
        path = site_packages / "firmware_tools" / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"ExecStopPost=python -m shutdown_{name}")
    (site_packages / f"shutdown_{name}.py").touch()
    return Release(system.RELEASES_DIRECTORY / name)


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    """A `FakeSystemd` with an installation in `tmp_path`, in which the release "old" is running."""
    monkeypatch.setattr(system, "RELEASES_DIRECTORY", tmp_path / "releases")
    monkeypatch.setattr(system, "CURRENT_RELEASE_LINK", tmp_path / "current")
    monkeypatch.setattr(system, "PREVIOUS_RELEASE_LINK", tmp_path / "previous")
    monkeypatch.setattr(system, "UNIT_DIRECTORY", tmp_path / "units")
    monkeypatch.setattr(system, "CACHE_DIRECTORY", tmp_path / "cache")
    monkeypatch.setattr(system, "COMMAND_LINKS", (tmp_path / "gazed",))
    monkeypatch.setattr(system, "SYSTEM_FILES", {name: tmp_path / "etc" / name for name in system.SYSTEM_FILES})
    systemd = FakeSystemd()
    monkeypatch.setattr(installer, "run_command", systemd.run_command)
    monkeypatch.setattr(installer, "try_command", systemd.try_command)
    installer.switch_release(make_release("old"), start=True)
    return systemd


@pytest.mark.parametrize(("start", "expected_release"), [(True, "new"), (False, "old")])
def test_upgrade_loads_unit_whose_stop_module_exists(systemd, start, expected_release):
    installer.switch_release(make_release("new"), start)
    assert systemd.running_release == expected_release
    assert systemd.loaded_stop_module == "shutdown_new" and systemd.has_stop_module()
    assert systemd.stop_module_existed == ([True] if start else [])


@pytest.mark.parametrize("failing_subcommand", ["daemon-reload", "trigger", "enable", "restart"])
def test_failed_upgrade_restores_previous_release_and_its_unit(systemd, failing_subcommand):
    systemd.failing_commands = {("new", failing_subcommand)}
    with pytest.raises(GazedError, match="rolled back to the previous release"):
        installer.switch_release(make_release("new"), start=True)
    assert systemd.running_release == "old"
    assert systemd.loaded_stop_module == "shutdown_old" and systemd.has_stop_module()
    assert systemd.stop_module_existed == [True]


def test_failed_rollback_is_reported(systemd):
    systemd.failing_commands = {("new", "restart"), ("old", "restart")}
    with pytest.raises(GazedError, match="the rollback to the previous release also failed"):
        installer.switch_release(make_release("new"), start=True)


def test_upgrade_deletes_all_releases_except_current_and_previous(systemd):
    for name in ("newer", "newest"):
        installer.switch_release(make_release(name), start=True)
    assert {path.name for path in system.RELEASES_DIRECTORY.iterdir()} == {"newer", "newest"}


def test_rollback_selects_last_working_release_and_second_rollback_undoes_it(systemd, monkeypatch):
    monkeypatch.setattr(Release, "check_config", lambda *_: None)
    installer.switch_release(make_release("new"), start=True)
    systemd.failing_commands = {("broken", "restart")}
    with pytest.raises(GazedError):
        installer.switch_release(make_release("broken"), start=True)
    for expected_name in ("old", "new"):
        installer.roll_back_release()
        assert systemd.running_release == expected_name
        assert systemd.loaded_stop_module == f"shutdown_{expected_name}"


def test_rollback_changes_nothing_without_previous_release_that_accepts_config(systemd, monkeypatch):
    def reject_config(*_):
        raise GazedError("new_key: unknown key")

    with pytest.raises(GazedError, match="there is no previous release"):
        installer.roll_back_release()
    installer.switch_release(make_release("new"), start=True)
    monkeypatch.setattr(Release, "check_config", reject_config)
    with pytest.raises(GazedError, match="nothing was changed: new_key"):
        installer.roll_back_release()
    assert systemd.running_release == "new"


def test_release_hides_system_pandas_that_fails_to_import(systemd, tmp_path):
    (tmp_path / "pandas.py").write_text("raise ValueError('numpy.dtype size changed')")
    release = make_release("new")
    release.hide_system_modules()
    environment = os.environ | {"PYTHONPATH": f"{release.site_packages}:{tmp_path}"}
    script = "from sklearn.svm import SVC; SVC().fit([[0], [1]], [0, 1])"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_compile_release_fills_cache_as_service_user_and_then_syncs(systemd, monkeypatch):
    recorded_calls = []
    monkeypatch.setattr("shutil.chown", lambda *_: None)
    monkeypatch.setattr(os, "sync", lambda: recorded_calls.append("sync"))
    monkeypatch.setattr(
        installer,
        "run_command",
        lambda *_, user, environment: recorded_calls.append((user, environment["NUMBA_CACHE_DIR"])),
    )
    installer.compile_release(make_release("new"))
    assert recorded_calls == [("gazed", str(system.CACHE_DIRECTORY / "new")), "sync"]


def test_warm_up_module_exits_with_error_message_for_invalid_config(tmp_path, monkeypatch):
    (tmp_path / "gazed.toml").write_text("unknown_key = 1")
    monkeypatch.setattr(sys, "argv", ["warm_up", str(tmp_path / "gazed.toml")])
    with pytest.raises(SystemExit, match="unknown_key"):
        runpy.run_module(installer.WARM_UP_MODULE, run_name="__main__")
