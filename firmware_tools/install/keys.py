"""Manage CURVE keys: the daemon's key pair, and the allowlists of subscriber and controller clients."""

import contextlib
import os
import pwd
import re
import shutil
import tempfile
from pathlib import Path

from zmq.auth.certs import create_certificates

from firmware_tools.install.system import SERVICE_USER
from gazed.errors import GazedError

SUBSCRIBER_ALLOWLIST = "subscribers"
CONTROLLER_ALLOWLIST = "controllers"


def authorize_client(key_directory: Path, name: str, allow_control: bool, output_directory: Path) -> None:
    """Create a client's key pair in `output_directory`, and add its public key to the allowlists in `key_directory`.

    The daemon's key pair is created if it does not exist yet.
    """
    allowlist_paths = _get_allowlist_paths(key_directory, name)
    if any(path.exists() for path in allowlist_paths):
        raise GazedError(f"client {name} already has a key; choose another name, or --revoke it first")
    if output_directory.exists():
        raise GazedError(f"{output_directory}: already exists; choose another output directory with -o")
    for directory in (key_directory, *(path.parent for path in allowlist_paths)):
        if not directory.is_dir():
            directory.mkdir(parents=True)
            directory.chmod(0o755)  # the service's user needs access regardless of the umask
    if not (key_directory / "server.key_secret").exists():
        _create_key_pair(key_directory, "server")
        # If the service is not installed, the daemon runs as the caller, who already owns the file.
        with contextlib.suppress(KeyError, PermissionError):
            os.chown(key_directory / "server.key_secret", pwd.getpwnam(SERVICE_USER).pw_uid, -1)
    output_directory.mkdir(0o700, parents=True)
    _create_key_pair(output_directory, "client")
    shutil.copy(key_directory / "server.key", output_directory)
    for path in allowlist_paths if allow_control else allowlist_paths[:1]:
        shutil.copy(output_directory / "client.key", path)
    if os.geteuid() == 0 and "SUDO_UID" in os.environ:
        for path in (*output_directory.iterdir(), output_directory):
            os.chown(path, int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"]))


def revoke_client(key_directory: Path, name: str) -> None:
    existing_paths = [path for path in _get_allowlist_paths(key_directory, name) if path.exists()]
    if not existing_paths:
        names = sorted(path.stem for path in (key_directory / SUBSCRIBER_ALLOWLIST).glob("*.key"))
        raise GazedError(f"client {name} has no key in {key_directory}; known clients: {', '.join(names) or 'none'}")
    for path in existing_paths:
        path.unlink()


def _get_allowlist_paths(key_directory: Path, name: str) -> list[Path]:
    """Validate `name`, and return the paths of its public key in the subscriber and the controller allowlist."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise GazedError(f"invalid client name {name!r}; use up to 64 letters, digits, dots, hyphens and underscores")
    return [
        key_directory / allowlist_name / f"{name}.key"
        for allowlist_name in (SUBSCRIBER_ALLOWLIST, CONTROLLER_ALLOWLIST)
    ]


def _create_key_pair(directory: Path, name: str) -> None:
    # pyzmq creates the secret key world-readable, so it is written in a private directory first.
    with tempfile.TemporaryDirectory(dir=directory) as private_directory:
        paths = map(Path, create_certificates(private_directory, name))
        for path, mode in zip(paths, (0o644, 0o600), strict=True):
            path.chmod(mode)
            path.replace(directory / path.name)
