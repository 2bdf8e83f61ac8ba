"""Default locations of the daemon's sockets, endpoint discovery, and client-side connection with CURVE keys."""

import os
import socket
from pathlib import Path
from typing import Literal

import zmq

from gazed.errors import GazedError
from gazed.protocol.jsonrpc import SilenceError

SERVICE_RUNTIME_DIRECTORY = Path("/run/gazed")

SocketName = Literal["gaze", "control"]


def get_user_runtime_directory() -> Path:
    """Return the socket directory of the demo, or of a daemon that runs outside systemd."""
    runtime_directory = os.environ.get("XDG_RUNTIME_DIR", "")
    if os.access(runtime_directory, os.W_OK):
        return Path(runtime_directory, "gazed")
    directory = Path(os.environ.get("TMPDIR") or "/tmp", f"gazed-{os.getuid()}")
    if os.path.lexists(directory) and directory.lstat().st_uid != os.getuid():
        raise GazedError(f"{directory}: is owned by another user; remove it, or set XDG_RUNTIME_DIR")
    return directory


def is_listening(path: Path) -> bool:
    """Return whether a process listens on the Unix socket `path`. Raises PermissionError if access is denied."""
    with socket.socket(socket.AF_UNIX) as probe_socket:
        probe_socket.setblocking(False)
        try:
            probe_socket.connect(os.fspath(path))
        except BlockingIOError:  # the listen backlog is full
            return True
        except (ConnectionRefusedError, FileNotFoundError, NotADirectoryError):
            return False
    return True


def resolve_endpoint(name: SocketName, endpoint: str | None = None) -> str:
    """Return `endpoint` if given, else the endpoint of the running service, else the endpoint of the user's daemon or
    demo. Raise SilenceError if no process listens on any of the candidate ipc endpoints.
    """
    if endpoint and not endpoint.startswith("ipc://"):
        return endpoint
    if endpoint:
        paths = [Path(endpoint.removeprefix("ipc://"))]
    else:
        paths = [SERVICE_RUNTIME_DIRECTORY / name, get_user_runtime_directory() / name]
    denied_path = None
    for path in paths:
        try:
            if is_listening(path):
                return f"ipc://{path}"
        except PermissionError:
            denied_path = path
        except OSError as error:
            raise GazedError(f"{path}: {error.strerror or error}") from error
    if denied_path:
        raise GazedError(
            f"{denied_path}: permission denied; join the group that `ls -l {denied_path}` shows, and log in again"
        )
    raise SilenceError(f"gazed is not running at {' or '.join(map(str, paths))}; start it, or run `gazed demo`")


def connect_socket(client_socket: zmq.Socket, endpoint: str, key_directory: Path | None) -> None:
    """Connect to `endpoint`, with CURVE if `key_directory` (with client.key_secret and server.key) is given."""
    client_socket.linger = 0
    client_socket.ipv6 = endpoint.startswith("tcp://[")
    try:
        if key_directory:
            client_keys = read_certificate_keys(key_directory / "client.key_secret", secret=True)
            client_socket.curve_publickey, client_socket.curve_secretkey = client_keys
            client_socket.curve_serverkey, _ = read_certificate_keys(key_directory / "server.key", secret=False)
        client_socket.connect(endpoint)
    except zmq.ZMQError as error:
        raise GazedError(f"{endpoint}: invalid endpoint; use ipc://PATH or tcp://HOST:PORT") from error


def read_certificate_keys(path: Path, secret: bool) -> tuple[bytes, bytes]:
    """Return the public and secret key of a ZeroMQ certificate. With `secret`, they must be a matching pair."""
    from zmq.auth.certs import load_certificate  # imports asyncio, which most clients do not need

    try:
        path.open("rb").close()  # unlike load_certificate, this raises an OSError with the real errno
        public_key, secret_key = load_certificate(path)
        zmq.curve_public(public_key)  # validates the key's length and Z85 alphabet
        if secret and zmq.curve_public(secret_key or b"") != public_key:
            raise ValueError("the secret key does not match the public key")
    except OSError as error:
        raise GazedError(f"{path}: {error.strerror or 'not a file'}") from error
    except (ValueError, IndexError, zmq.ZMQError) as error:
        key_type = "secret" if secret else "public"
        raise GazedError(f"{path}: contains no valid {key_type} key; generate keys with `gazed-tools keys`") from error
    return public_key, secret_key or b""
