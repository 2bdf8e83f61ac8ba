"""An HTTP server for a page's static files and WebSocket, with every request authenticated."""

import asyncio
import contextlib
import ipaddress
import os
import signal
import socket
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from gazed.errors import GazedError
from gazed.web.auth import RequestAuthenticator
from gazed.web.websocket_relay import WebSocketRelay

LOOPBACK_ADDRESS = "127.0.0.1"
BROWSER_CLIENT_PATH = Path(__file__).with_name("gazed.js")
STATIC_DIRECTORY = Path(__file__).with_name("static")
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # the URL contains the token
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # eye images must not be written to the browser's cache
}
SHUTDOWN_TIMEOUT_S = 1.0


def collect_static_files(index_path: Path, other_paths: Iterable[Path] = ()) -> dict[str, Path]:
    """Return the allowlist of files to serve, keyed by URL path relative to /TOKEN/. It always includes gazed.js."""
    static_files = {path.name: path for path in (BROWSER_CLIENT_PATH, *other_paths) if path.suffix in CONTENT_TYPES}
    return static_files | {"": index_path}


def serve_relay(
    static_files: Mapping[str, Path],
    relay: WebSocketRelay,
    authenticator: RequestAuthenticator,
    address: str,
    port: int,
) -> contextlib.AbstractAsyncContextManager[str]:
    """Serve `static_files`, and `relay` at /TOKEN/stream. The context manager yields the page's URL."""
    application = web.Application()
    application.router.add_get("/{token}/stream", relay.handle_connection)
    application.on_shutdown.append(lambda _: relay.close())
    return serve_application(application, static_files, authenticator, address, port)


@contextlib.asynccontextmanager
async def serve_application(
    application: web.Application,
    static_files: Mapping[str, Path],
    authenticator: RequestAuthenticator,
    address: str,
    port: int,
) -> AsyncIterator[str]:
    """Serve `static_files` and `application`, whose routes must start with /{token}/. Yield the page's URL."""
    _add_authentication(application, authenticator)
    _add_static_routes(application, static_files, authenticator.token)
    # The access log is disabled because every request line contains the token.
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=SHUTDOWN_TIMEOUT_S)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address, port).start()
        except OSError as error:
            failure_reason = os.strerror(error.errno or 0).lower()
            raise GazedError(f"cannot listen on {address}, port {port}: {failure_reason}") from error
        bound_port = runner.addresses[0][1]
        yield f"http://{_format_url_host(address)}:{bound_port}/{authenticator.token}/"
    finally:
        await runner.cleanup()


def get_local_hostnames() -> list[str]:
    hostname = socket.gethostname()
    return [hostname, f"{hostname}.local"]


def run_until_signal(coroutine: Coroutine[object, object, None]) -> None:
    """Run `coroutine` to completion. SIGTERM and SIGINT cancel it, so that its cleanup code runs."""

    async def run_task() -> None:
        task = asyncio.create_task(coroutine)
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(run_task())


def _add_authentication(application: web.Application, authenticator: RequestAuthenticator) -> None:
    @web.middleware
    async def authenticate_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        headers = request.headers
        requires_origin = request.method != "GET" or "Upgrade" in headers
        if rejection_reason := authenticator.get_rejection_reason(
            request.path, headers.get("Host"), headers.get("Origin"), requires_origin
        ):
            raise web.HTTPForbidden(text=rejection_reason)
        return await handler(request)

    async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(SECURITY_HEADERS)

    application.middlewares.append(authenticate_request)
    application.on_response_prepare.append(add_security_headers)


def _add_static_routes(application: web.Application, static_files: Mapping[str, Path], token: str) -> None:
    async def serve_file(request: web.Request) -> web.Response:
        if not (path := static_files.get(request.match_info["name"])):
            raise web.HTTPNotFound
        return web.Response(body=path.read_bytes(), content_type=CONTENT_TYPES[path.suffix], charset="utf-8")

    async def redirect_to_index(_: web.Request) -> web.Response:
        raise web.HTTPFound(f"/{token}/")

    application.add_routes([web.get("/{token}/{name:.*}", serve_file), web.get("/{token}", redirect_to_index)])


def _format_url_host(address: str) -> str:
    if ipaddress.ip_address(address).is_unspecified:
        return socket.gethostname()
    return f"[{address}]" if ":" in address else address
