"""Relay an allowlist of stream topics and control methods between browser pages and the daemon.

Each message to a page is a topic, a space and a JSON body. Responses to its calls have the topic `reply`.
"""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Annotated, Any

import msgspec
from aiohttp import WSMsgType, web

from gazed.client.async_client import AsyncClient
from gazed.errors import GazedError
from gazed.fileio.config_loader import StrictStruct
from gazed.protocol.jsonrpc import MAX_REQUEST_BYTES

MAX_CONNECTIONS = 16
MAX_CONCURRENT_CALLS = 3  # per connection; further requests are not read until a call completes
HEARTBEAT_INTERVAL_S = 10.0  # aiohttp closes an unresponsive connection after 1.5 intervals
CLOSE_TIMEOUT_S = 1.0

RelayMethod = Callable[..., Awaitable[object]]


class RelayRequest(StrictStruct, frozen=True):
    method: Annotated[str, msgspec.Meta(max_length=64)]
    params: dict[str, Any] = msgspec.field(default_factory=dict)
    id: int | str | None = None


class WebSocketRelay:
    """Relays topics and method calls between pages and the daemon.

    `connections` lists the open WebSockets, oldest first.
    """

    def __init__(self, client: AsyncClient, topics: Collection[str], methods: Mapping[str, RelayMethod]) -> None:
        self.connections: list[web.WebSocketResponse] = []
        self._client = client
        self._allowed_topics = topics
        self._methods = methods
        self._calibrating_connection: web.WebSocketResponse | None = None

    async def handle_connection(self, request: web.Request) -> web.WebSocketResponse:
        topics = self._parse_topics(request.query.get("topics"))
        if len(self.connections) >= MAX_CONNECTIONS:
            raise web.HTTPServiceUnavailable(text=f"the limit of {MAX_CONNECTIONS} WebSocket connections is reached")
        connection = web.WebSocketResponse(
            heartbeat=HEARTBEAT_INTERVAL_S, max_msg_size=MAX_REQUEST_BYTES, compress=False, timeout=CLOSE_TIMEOUT_S
        )
        await connection.prepare(request)
        self.connections.append(connection)
        stream_task = asyncio.create_task(self._forward_stream(connection, topics))
        try:
            await self._serve_requests(connection)
        finally:
            self.connections.remove(connection)
            stream_task.cancel()
            if self._calibrating_connection is connection:  # the page that displayed the targets has closed
                with contextlib.suppress(GazedError):
                    await self._dispatch_request(connection, RelayRequest("calibration.cancel"))
        return connection

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self.connections))

    def _parse_topics(self, query_value: str | None) -> set[str]:
        """Parse the comma-separated topics in `query_value`.

        None selects all allowed topics, and an empty string selects no topic.
        """
        topics = set(self._allowed_topics if query_value is None else filter(None, query_value.split(",")))
        if not topics <= set(self._allowed_topics):
            raise web.HTTPBadRequest(text=f"topics: expected a subset of {', '.join(self._allowed_topics)}")
        return topics

    async def _forward_stream(self, connection: web.WebSocketResponse, topics: set[str]) -> None:
        try:
            async with contextlib.aclosing(self._client.iterate_messages(topics)) as messages:
                async for message in messages:
                    await connection.send_frame(message, WSMsgType.TEXT)
        except GazedError as error:
            await send_message(connection, "error", {"message": str(error)})
        except ConnectionError:
            pass  # the page has disconnected, and handle_connection cleans up

    async def _serve_requests(self, connection: web.WebSocketResponse) -> None:
        pending_tasks: set[asyncio.Task[None]] = set()
        async for message in connection:
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                pending_tasks.add(asyncio.create_task(self._handle_request(connection, message.data)))
            if len(pending_tasks) >= MAX_CONCURRENT_CALLS:
                _, pending_tasks = await asyncio.wait(pending_tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*pending_tasks)

    async def _handle_request(self, connection: web.WebSocketResponse, body: str | bytes) -> None:
        request_id = None
        try:
            request = msgspec.json.decode(body, type=RelayRequest)
            request_id = request.id
            response = {"result": await self._dispatch_request(connection, request)}
        except (GazedError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            response = {"error": {"message": str(error)}}
        await send_message(connection, "reply", {"id": request_id, **response})

    async def _dispatch_request(self, connection: web.WebSocketResponse, request: RelayRequest) -> object:
        if request.method not in self._methods:
            raise GazedError(f"method {request.method!r} is not allowed; allowed methods: {', '.join(self._methods)}")
        if request.method in ("calibration.start", "calibration.redo"):
            self._calibrating_connection = connection
        elif request.method in ("calibration.finish", "calibration.cancel"):
            self._calibrating_connection = None
        return await self._methods[request.method](**request.params)


def create_proxy_methods(client: AsyncClient, method_names: Iterable[str]) -> dict[str, RelayMethod]:
    """Return a relay method for each of `method_names` that forwards its parameters to `client` unchanged."""
    return {name: functools.partial(client.call, name) for name in method_names}


async def send_message(connection: web.WebSocketResponse, topic: str, message_body: Mapping[str, object]) -> None:
    """Send `topic` and `message_body` on `connection`, or discard them if the page has disconnected."""
    with contextlib.suppress(ConnectionError):
        await connection.send_frame(topic.encode() + b" " + msgspec.json.encode(message_body), WSMsgType.TEXT)
