"""Binds the daemon's sockets, with access control by file mode (ipc) or by CURVE keys (ipc and tcp)."""

import contextlib
import errno
import grp
import ipaddress
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast
from urllib.parse import urlsplit

import zmq

from gazed.errors import GazedError
from gazed.fileio.config_loader import StrictStruct
from gazed.protocol.endpoints import is_listening, read_certificate_keys

if TYPE_CHECKING:
    from zmq.auth.thread import ThreadAuthenticator

ZAP_DOMAIN = "gazed"
LINGER_MS = 100  # at close, for queued messages to be sent
MAX_IPC_PATH_BYTES = 107  # sockaddr_un.sun_path, without the terminating NUL
# A rejected client reconnects several times within this interval, so the fault stays set while the rejections last.
REJECTION_FAULT_DURATION_S = 2.0

# Plain integers, because arithmetic on enum flags is too slow for every tick.
_EVENTS_OPTION = int(zmq.EVENTS)
_POLLIN_FLAG = int(zmq.POLLIN)
_HOST_ALIASES = {"*": "0.0.0.0", "localhost": "127.0.0.1"}


class SocketSettings(StrictStruct, frozen=True):
    endpoint: str | None = None  # `ipc://PATH` or `tcp://ADDRESS:PORT`; default: a socket in the runtime directory
    group: str | None = None  # Unix group that may use an ipc socket, in addition to the daemon's user
    secret_key: str | None = None  # path of the daemon's CURVE certificate
    allowed_keys: str | None = None  # directory of the clients' public certificates

    def __post_init__(self) -> None:
        if bool(self.secret_key) != bool(self.allowed_keys):
            raise ValueError("set both secret_key and allowed_keys, or neither")
        if self.endpoint is None:
            return
        scheme, _, address = self.endpoint.partition("://")
        if scheme == "tcp":
            if self.group:
                raise ValueError("group does not apply to a tcp endpoint; use secret_key and allowed_keys instead")
            if not parse_tcp_host(self.endpoint).is_loopback and not self.secret_key:
                raise ValueError(
                    f"{self.endpoint} is reachable from the network, so it requires secret_key and allowed_keys; "
                    "generate them with `gazed-tools keys`"
                )
        elif scheme != "ipc" or address in ("", "*") or address.startswith("@") or "\0" in address:
            raise ValueError(f"invalid endpoint {self.endpoint!r}; use ipc://PATH or tcp://ADDRESS:PORT")


def attach_listener(zmq_socket: zmq.Socket, listener: socket.socket) -> None:
    """Transfer ownership of `listener` to libzmq, which then accepts its connections."""
    address = listener.getsockname()
    zmq_socket.use_fd = listener.detach()
    # With ZMQ_USE_FD, the endpoint only selects the transport.
    zmq_socket.bind(f"tcp://*:{address[1]}" if isinstance(address, tuple) else f"ipc://{address}")


def is_readable(zmq_socket: zmq.Socket) -> bool:
    """Return whether `zmq_socket` has a message.

    This runs in every tick, and is several times faster than `zmq_socket.poll(0)`.
    """
    return bool(cast(int, zmq_socket.get(_EVENTS_OPTION)) & _POLLIN_FLAG)


class ServerSocket:
    """A bound ZeroMQ socket.

    Each instance has its own context and I/O thread, so load on one socket never delays another.
    """

    def __init__(
        self,
        socket_type: int,
        settings: SocketSettings,
        attach_callback: Callable[[zmq.Socket, socket.socket], None] = attach_listener,
        **socket_options: int,
    ) -> None:
        """`attach_callback` connects the ZeroMQ socket to the operating system's listening socket."""
        assert settings.endpoint
        self._settings = settings
        self._authenticator: ThreadAuthenticator | None = None
        self._allowed_keys: set[bytes] = set()  # at the last successful read
        self._has_revoked_key = False
        with contextlib.ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            self.socket: zmq.Socket = stack.enter_context(context.socket(socket_type))
            self.socket.linger = LINGER_MS
            # With a ZAP domain, libzmq rejects ZMTP 1.0, which a web page could send to a loopback port.
            self.socket.zap_domain = ZAP_DOMAIN.encode()
            for name, value in socket_options.items():
                setattr(self.socket, name, value)
            if settings.secret_key:
                self._enable_curve(Path(settings.secret_key), stack)
            attach_callback(self.socket, _open_listener(settings.endpoint, settings.group, stack))
            self._resources = stack.pop_all()

    def load_allowed_keys(self) -> None:
        """Authorize the keys that are now in `allowed_keys`. Established connections are not affected."""
        if not (self._authenticator and self._settings.allowed_keys):
            return
        directory = Path(self._settings.allowed_keys)
        self._authenticator.certs[ZAP_DOMAIN] = {}  # fail closed if a key cannot be read
        allowed_keys = {read_certificate_keys(path, secret=False)[0]: True for path in directory.glob("*.key")}
        self._has_revoked_key |= not self._allowed_keys <= allowed_keys.keys()
        self._allowed_keys = set(allowed_keys)
        if not allowed_keys:
            raise GazedError(f"{directory}: contains no client .key file; generate one with `gazed-tools keys`")
        self._authenticator.certs[ZAP_DOMAIN] = allowed_keys

    def consume_revocation(self) -> bool:
        """Return whether `load_allowed_keys` has removed a key since the last call.

        libzmq cannot list connections by key, so the caller closes all of them. Authorized clients reconnect.
        """
        has_revoked_key, self._has_revoked_key = self._has_revoked_key, False
        return has_revoked_key

    def close(self) -> None:
        self._resources.close()

    def _enable_curve(self, certificate_path: Path, stack: contextlib.ExitStack) -> None:
        from zmq.auth.thread import ThreadAuthenticator  # slow to import, and rarely needed

        self.socket.curve_publickey, self.socket.curve_secretkey = read_certificate_keys(certificate_path, secret=True)
        self.socket.curve_server = True
        self._authenticator = ThreadAuthenticator(self.socket.context)
        self.load_allowed_keys()
        self._authenticator.start()
        stack.callback(self._authenticator.stop)
        stack.callback(self.socket.close)  # runs first, because libzmq accepts any key without an authenticator


def _open_listener(endpoint: str, group_name: str | None, stack: contextlib.ExitStack) -> socket.socket:
    """Return a non-blocking listening socket. `stack` closes it, unless it was detached, and deletes its file."""
    if endpoint.startswith("ipc://"):
        listener = _bind_ipc(Path(endpoint.removeprefix("ipc://")).absolute(), group_name, stack)
    else:
        listener = stack.enter_context(_bind_tcp(endpoint))
    listener.listen(socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def parse_tcp_host(endpoint: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    with contextlib.suppress(ValueError):
        url = urlsplit(endpoint)
        if url.port and url.hostname and endpoint == f"tcp://{url.netloc}" and "@" not in endpoint:
            return ipaddress.ip_address(_HOST_ALIASES.get(url.hostname, url.hostname))
    raise ValueError(f"endpoint {endpoint!r} requires an IP address and a port, as in tcp://127.0.0.1:5555")


def _bind_tcp(endpoint: str) -> socket.socket:
    host = parse_tcp_host(endpoint)
    is_ipv6 = host.version == 6
    address = (str(host), urlsplit(endpoint).port)
    address_family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    try:
        listener = socket.create_server(address, family=address_family, dualstack_ipv6=is_ipv6)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise _make_address_in_use_error(endpoint) from error
        raise GazedError(f"{endpoint}: {error}") from error
    # Accepted connections inherit both options. Without keepalive probes, the connection of a host that lost power
    # would count towards the connection limit indefinitely.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _bind_ipc(path: Path, group_name: str | None, stack: contextlib.ExitStack) -> socket.socket:
    """Bind without libzmq, which would unlink any file at `path` and listen before the file mode can be set."""
    if (path_bytes := len(os.fsencode(path))) > MAX_IPC_PATH_BYTES:
        raise GazedError(f"{path}: socket path of {path_bytes} bytes exceeds the limit of {MAX_IPC_PATH_BYTES} bytes")
    try:
        path.parent.mkdir(0o755 if group_name else 0o700, parents=True, exist_ok=True)
        _remove_stale_socket(path)
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(os.fspath(path))
        stack.callback(path.unlink, missing_ok=True)
        _set_permissions(path, group_name)
    except OSError as error:
        raise GazedError(f"ipc://{path}: cannot bind: {error.strerror}") from error
    return listener


def _remove_stale_socket(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_socket():
        raise GazedError(f"{path}: exists and is not a socket; choose another endpoint")
    if is_listening(path):
        raise _make_address_in_use_error(f"ipc://{path}")
    path.unlink()


def _set_permissions(path: Path, group_name: str | None) -> None:
    if group_name:
        try:
            os.chown(path, -1, grp.getgrnam(group_name).gr_gid)
        except KeyError:
            raise GazedError(f"{path}: group {group_name!r} does not exist; create it, or change the setting") from None
        except PermissionError:
            raise GazedError(f"{path}: the daemon's user is not a member of the group {group_name!r}; add it") from None
    path.chmod(0o660 if group_name else 0o600)


def _make_address_in_use_error(endpoint: str) -> GazedError:
    return GazedError(f"{endpoint}: already in use, probably by another gazed; stop it, or choose another endpoint")
