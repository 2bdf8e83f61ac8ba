"""The JSON-RPC 2.0 definitions that the daemon and its clients share: error codes, exceptions and message encoding."""

from enum import IntEnum
from typing import Any

import msgspec

from gazed.errors import GazedError

JSONRPC_VERSION = "2.0"
MAX_REQUEST_BYTES = 65_536


class ErrorCode(IntEnum):
    NOT_JSON = -32700
    INVALID_REQUEST = -32600
    UNKNOWN_METHOD = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    REFUSED = -32000
    TOO_MANY_REQUESTS = -32001


class SilenceError(GazedError, TimeoutError):
    """The daemon is not running, or no response or message arrived within the timeout."""


class CallError(GazedError):
    """The daemon rejected a request. `code` is the JSON-RPC error code."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def encode_request(method: str, params: dict[str, Any]) -> bytes:
    """Encode a request. `params` may contain NumPy arrays and scalars.

    Raise CallError if the request exceeds `MAX_REQUEST_BYTES`.
    """
    request = {"jsonrpc": JSONRPC_VERSION, "id": 1, "method": method, "params": params}
    try:
        request_body = msgspec.json.encode(request, enc_hook=_convert_numpy_value)
    except UnicodeEncodeError as error:
        raise GazedError(f"{error.object!a}: not UTF-8 text; check the terminal's encoding") from error
    check_request_size(request_body)  # over CURVE, the daemon would close the connection without an error response
    return request_body


def check_request_size(request_body: bytes) -> None:
    # The message omits len(body), because the daemon's proxy has already truncated an oversized request.
    if len(request_body) > MAX_REQUEST_BYTES:
        raise CallError(f"request size exceeds the limit of {MAX_REQUEST_BYTES} bytes", ErrorCode.INVALID_REQUEST)


def decode_response(response_body: bytes) -> Any:
    """Return the `result` member of a response. Raises CallError for an error response."""
    response = msgspec.json.decode(response_body)
    if "error" in response:
        raise CallError(response["error"]["message"], response["error"]["code"])
    return response["result"]


def _convert_numpy_value(value: object) -> object:
    """Convert a NumPy array or scalar to built-in types, without importing NumPy."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} is not JSON serializable")
    return value.tolist()
