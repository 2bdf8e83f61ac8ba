"""Authenticate HTTP requests by URL token, Host header and Origin header."""

import ipaddress
import re
import secrets
from collections.abc import Iterable
from pathlib import Path

from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_atomically
from gazed.fileio.config_loader import read_text

TOKEN_ENTROPY_BYTES = 24
TOKEN_PATTERN = re.compile(r"[A-Za-z0-9_-]{22,200}")
# Any port is accepted, because an SSH tunnel can forward from a different one.
HOST_HEADER_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9.-]+))(?::[0-9]{1,5})?")


def generate_token() -> str:
    return secrets.token_urlsafe(TOKEN_ENTROPY_BYTES)


def load_or_create_token(path: Path) -> str:
    """Return the token in `path`. If the file does not exist, create it with a new token and mode 0600."""
    if not path.exists():
        with write_atomically(path, 0o600) as temporary_path:
            temporary_path.write_text(f"{generate_token()}\n")
    token = read_text(path).strip()
    if not TOKEN_PATTERN.fullmatch(token):
        raise GazedError(
            f"{path}: invalid token; expected 22 to 200 letters, digits, '-' or '_'. "
            "Specify a path that does not exist to generate one"
        )
    return token


class RequestAuthenticator:
    """Requires every URL path to start with /TOKEN/. A cookie is unsuitable: it is sent to every port of its host.

    The Host and Origin checks reject other sites even if they obtain the token. `allowed_origins` are accepted in
    addition to the page's own origin, and `allowed_hostnames` in addition to localhost and IP addresses.
    """

    def __init__(
        self, token: str | None = None, allowed_origins: Iterable[str] = (), allowed_hostnames: Iterable[str] = ()
    ) -> None:
        self.token = token or generate_token()
        self._allowed_origins = set(allowed_origins)
        self._allowed_hostnames = {"localhost", *map(str.lower, allowed_hostnames)}

    def get_rejection_reason(
        self, path: str, host: str | None, origin: str | None, requires_origin: bool
    ) -> str | None:
        """Return None if the request is authorized. Set `requires_origin` for writes and WebSocket upgrades."""
        token = path.removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
            return "missing or invalid token; open the complete URL that the command printed at its latest start"
        if not self._is_host_allowed((host or "").lower()):
            return "the Host header is not a hostname of this server; use its IP address"
        is_origin_allowed = origin == f"http://{host}" or origin in self._allowed_origins
        if not is_origin_allowed and (requires_origin or origin is not None):
            return "the Origin header is missing or is not an allowed origin"
        return None

    def _is_host_allowed(self, host: str) -> bool:
        """Return whether `host` is allowed. Any IP address is allowed, since DNS rebinding requires a hostname."""
        if not (match := HOST_HEADER_PATTERN.fullmatch(host)):
            return False
        try:
            ipaddress.ip_address(match["ipv6"] or match["name"])
        except ValueError:
            return match["name"] in self._allowed_hostnames
        return True
