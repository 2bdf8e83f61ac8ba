"""An asyncio client for programs that forward the daemon's messages, such as the console and the bridges."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from pathlib import Path
from typing import Any

import zmq
import zmq.asyncio

from gazed.client.client import DEFAULT_CALL_TIMEOUT_S, make_call_timeout_error
from gazed.client.subscription import POLL_INTERVAL_S
from gazed.protocol.endpoints import connect_socket, resolve_endpoint
from gazed.protocol.jsonrpc import SilenceError, decode_response, encode_request


class AsyncClient:
    """Supports concurrent calls through a pool of REQ sockets, and stays usable across daemon restarts."""

    def __init__(
        self,
        publish_endpoint: str | None = None,
        control_endpoint: str | None = None,
        key_directory: Path | None = None,
        timeout_s: float = DEFAULT_CALL_TIMEOUT_S,
    ) -> None:
        self._publish_endpoint = publish_endpoint
        self._control_endpoint = control_endpoint
        self._key_directory = key_directory
        self._timeout_s = timeout_s
        self._context = zmq.asyncio.Context.shadow(zmq.Context.instance())
        self._idle_sockets: list[zmq.asyncio.Socket] = []

    async def call(self, method: str, /, **params: Any) -> Any:
        """Return the result of a control method. Raise CallError on an error response and SilenceError on timeout."""
        # Resolving on every call detects a stopped daemon immediately, instead of after the timeout.
        endpoint = resolve_endpoint("control", self._control_endpoint)
        socket = self._idle_sockets.pop() if self._idle_sockets else self._open_socket(zmq.REQ, endpoint)
        socket.sndtimeo = socket.rcvtimeo = round(1000 * self._timeout_s)
        try:
            await socket.send(encode_request(method, params))
            response = await socket.recv()
        except BaseException as error:
            socket.close()
            if isinstance(error, zmq.Again):
                self.close()  # the pooled sockets are connected to the same unresponsive daemon
                raise make_call_timeout_error(self._timeout_s, self._key_directory) from None
            raise
        self._idle_sockets.append(socket)
        return decode_response(response)

    async def iterate_messages(self, topics: Iterable[str]) -> AsyncGenerator[bytes]:
        """Wait for the daemon to start, then yield each undecoded message: the topic, a space and the JSON body."""
        with self._open_socket(zmq.SUB, await self._wait_for_publish_endpoint()) as socket:
            for topic in topics:
                socket.subscribe(f"{topic} ")
            while True:
                yield await socket.recv()
                await asyncio.sleep(0)  # recv() does not suspend during a backlog, which would starve other tasks

    def close(self) -> None:
        while self._idle_sockets:
            self._idle_sockets.pop().close()

    async def _wait_for_publish_endpoint(self) -> str:
        while True:
            try:
                return resolve_endpoint("gaze", self._publish_endpoint)
            except SilenceError:
                await asyncio.sleep(POLL_INTERVAL_S)

    def _open_socket(self, socket_type: int, endpoint: str) -> zmq.asyncio.Socket:
        socket = self._context.socket(socket_type)
        connect_socket(socket, endpoint, self._key_directory)
        return socket
