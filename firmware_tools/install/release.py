"""A release: one build of gazed in its own virtual environment, named by the hash of its wheel."""

import hashlib
import importlib.metadata
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from firmware_tools.install import system
from firmware_tools.install.system import run_command, try_command
from gazed.errors import GazedError
from gazed.fileio.config_loader import read_toml

SYSTEM_PYTHON = Path("/usr/bin/python3")  # can import the distribution's python3-systemd and python3-lgpio
APT_PACKAGES = {"ensurepip": "python3-venv", "systemd.daemon": "python3-systemd"}  # by the module that each provides
# scikit-learn imports these if it can. A system-wide build for NumPy 1 raises ValueError, which it does not catch.
HIDDEN_SYSTEM_MODULES = ("pandas", "pyarrow")


@dataclass(frozen=True)
class Release:
    directory: Path

    @classmethod
    def from_wheel(cls, wheel_path: Path) -> "Release":
        return cls(system.RELEASES_DIRECTORY / hashlib.sha256(wheel_path.read_bytes()).hexdigest()[:12])

    @property
    def python_path(self) -> Path:
        return self.directory / "bin/python"

    @property
    def site_packages(self) -> Path:
        return next(self.directory.glob("lib/python3*/site-packages"))

    @property
    def cache_directory(self) -> Path:
        """The release's NUMBA_CACHE_DIR. It is inside the unit's CacheDirectory, and is deleted with the release."""
        return system.CACHE_DIRECTORY / self.directory.name

    @property
    def environment_file(self) -> Path:
        """The unit's EnvironmentFile. It is written last, so it also marks the build as complete."""
        return self.directory / "environment"

    def is_usable(self) -> bool:
        """Return whether the release can import gazed.

        It cannot after an interrupted build or an upgrade of the system's Python version.
        """
        return (
            self.environment_file.exists()
            and self.python_path.exists()
            and try_command(self.python_path, "-I", "-c", "import gazed")
        )

    def build_environment(self, wheel_path: Path, wheelhouse_path: Path | None) -> None:
        """Create the virtual environment, and install `wheel_path` and its dependencies in it."""
        missing_packages = [
            package_name
            for module_name, package_name in APT_PACKAGES.items()
            if not try_command(SYSTEM_PYTHON, "-c", f"import {module_name}")
        ]
        if missing_packages:
            run_command("apt-get", "update")
            run_command("apt-get", "install", "--yes", "--no-install-recommends", *missing_packages)
        run_command(SYSTEM_PYTHON, "-m", "venv", "--clear", "--system-site-packages", "--without-pip", self.directory)
        self.hide_system_modules()
        shutil.copyfile(wheel_path, self.directory / wheel_path.name)
        # Without --ignore-installed, a system-wide gazed of the same version would satisfy the requirement.
        self._run_pip_install("--no-deps", "--ignore-installed", wheel_path)
        self.install_dependencies((), wheelhouse_path)
        self.environment_file.write_text(f"NUMBA_CACHE_DIR={self.cache_directory}\n")

    def hide_system_modules(self) -> None:
        for name in HIDDEN_SYSTEM_MODULES:
            source = f'raise ModuleNotFoundError("gazed hides the system-wide {name}", name="{name}")\n'
            (self.site_packages / f"{name}.py").write_text(source)

    def install_dependencies(self, extras: Sequence[str], wheelhouse_path: Path | None) -> None:
        """Install the missing dependencies, including those of `extras`, as the release's own wheel declares them."""
        (wheel_path,) = self.directory.glob("gazed-*.whl")
        self._run_pip_install(
            *_get_index_options(wheelhouse_path), f"{wheel_path}[{','.join(extras)}]" if extras else wheel_path
        )

    @contextmanager
    def make_service_environment(self) -> Iterator[dict[str, str]]:
        """Yield the environment variables for a command that runs as `SERVICE_USER`, with a temporary
        `RUNTIME_DIRECTORY`.
        """
        with tempfile.TemporaryDirectory() as runtime_directory:
            shutil.chown(runtime_directory, system.SERVICE_USER, system.SERVICE_USER)
            yield _get_isolated_environment() | {
                "NUMBA_CACHE_DIR": str(self.cache_directory),
                "HOME": str(system.STATE_DIRECTORY),
                "RUNTIME_DIRECTORY": runtime_directory,
                "STATE_DIRECTORY": str(system.STATE_DIRECTORY),
            }

    def check_config(self, config_path: Path) -> None:
        """Raise GazedError unless the service can start with this release and `config_path`."""
        with self.make_service_environment() as environment:
            command = (self.directory / "bin/gazed", "run", "--check", "--config", config_path)
            run_command(*command, user=system.SERVICE_USER, environment=environment)

    def fetch_face_models(self, config_path: Path, wheelhouse_path: Path | None) -> None:
        """Download the face models unless `head.tracker` is "moments".

        The model directory is created in either case, for a later `gazed models fetch`.
        """
        model_directory = self.directory / "share/gazed/models"
        model_directory.mkdir(parents=True, exist_ok=True)
        head_table = read_toml(config_path).get("head")  # only the release itself can validate the whole file
        if isinstance(head_table, dict) and head_table.get("tracker") == "moments":
            return
        models_wheel = next(wheelhouse_path.glob("mediapipe-*.whl"), None) if wheelhouse_path else None
        wheel_options = ("--wheel", models_wheel) if models_wheel else ()
        # The installer compiles later, as the service's user and into the service's cache.
        command = (self.directory / "bin/gazed", "models", "fetch", "--no-compile")
        run_command(*command, "--folder", model_directory, *wheel_options, environment=_get_isolated_environment())

    def remove_files(self) -> None:
        for directory in (self.directory, self.cache_directory):
            shutil.rmtree(directory, ignore_errors=True)

    def _run_pip_install(self, *arguments: str | Path) -> None:
        command = (sys.executable, "-m", "pip", "--python", self.python_path, "install", *arguments)
        run_command(*command, environment=_get_isolated_environment())


def get_current_release() -> Release:
    if not system.CURRENT_RELEASE_LINK.exists():
        raise GazedError("the service is not installed; run `sudo gazed-tools install` first")
    return Release(system.CURRENT_RELEASE_LINK.resolve())


def build_wheel(source: str, wheelhouse_path: Path | None, build_directory: Path) -> Path:
    """Return the wheel of `source`: a checkout, a wheel or a git+ URL.

    A package name is rejected, because a package index could supply an unrelated project of that name.
    """
    path = Path(source)
    is_url = source.startswith("git+")
    if not is_url and not path.exists():
        raise GazedError(f"{source}: not found; specify a checkout, a wheel or a URL that starts with git+")
    if path.suffix == ".whl":
        wheel_path = path.absolute()
    else:
        wheel_directory = Path(tempfile.mkdtemp(dir=build_directory))
        options = ("--no-deps", *_get_index_options(wheelhouse_path), "--wheel-dir", wheel_directory)
        run_command(sys.executable, "-m", "pip", "wheel", *options, source if is_url else path.absolute())
        (wheel_path,) = wheel_directory.glob("*.whl")
    if not wheel_path.name.startswith("gazed-"):
        raise GazedError(f"{source}: expected the gazed package, got {wheel_path.name}")
    return wheel_path


def find_installation_source() -> str:
    """Return the path or git+ URL from which the running gazed was installed."""
    origin = json.loads(importlib.metadata.distribution("gazed").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    url = urlsplit(origin.get("url", ""))
    if url.scheme != "file" or not Path(unquote(url.path)).exists():
        raise GazedError(
            "cannot find the source of this installation; "
            "run `gazed-tools install SOURCE` with a checkout, a wheel or a git+ URL"
        )
    return unquote(url.path)


def _get_isolated_environment() -> dict[str, str]:
    """Return `os.environ` without `PYTHONPATH` and with `PYTHONNOUSERSITE=1`, since the service cannot import those
    packages.
    """
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"PYTHONNOUSERSITE": "1"}


def _get_index_options(wheelhouse_path: Path | None) -> tuple[str | Path, ...]:
    return ("--no-index", "--find-links", wheelhouse_path) if wheelhouse_path else ()
