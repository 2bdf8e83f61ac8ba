"""The JSON-RPC 2.0 dispatcher. It produces a response for any request body, valid or not."""

import difflib
import functools
import logging
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from gazed.errors import GazedError
from gazed.fileio.config_loader import StrictStruct, convert_to_struct
from gazed.protocol.jsonrpc import JSONRPC_VERSION, CallError, ErrorCode, check_request_size

MAX_NESTING_DEPTH = 16
MAX_VALUE_COUNT = 4096
MAX_BATCH_SIZE = 16
MAX_BATCH_RESPONSE_BYTES = 1 << 18  # above this size, the remaining requests of the batch are rejected
MAX_METHOD_CHARACTERS = 64
MAX_ID_CHARACTERS = 256  # the response repeats the id
MAX_ERROR_CHARACTERS = 2000

_CONTAINER_TYPES = frozenset((list, dict))
_EXAMPLE_REQUEST = '{"jsonrpc": "2.0", "id": 1, "method": "status", "params": {}}'

log = logging.getLogger(__name__)

Result = TypeVar("Result")
RpcCoroutine = Generator[Future[Any], Any, Result]
"""A generator-based coroutine. `value = yield future` suspends it until `future` is done, without blocking the loop."""

# A completed future: yielding it lets the control server suspend the coroutine if its time budget is spent.
_YIELD_POINT: Future[None] = Future()
_YIELD_POINT.set_result(None)


class NoParams(StrictStruct, frozen=True):
    pass


@dataclass(frozen=True, slots=True)
class RpcMethod:
    name: str
    params_type: type[StrictStruct]
    handler: Callable[[Any], object]  # takes a `params_type`; returns the result, or an RpcCoroutine that returns it


MethodTable = Mapping[str, RpcMethod]


def index_methods(methods: Iterable[RpcMethod]) -> MethodTable:
    """Return `methods` by name. Raises ValueError for a duplicate name."""
    table: dict[str, RpcMethod] = {}
    for method in methods:
        if method.name in table:
            raise ValueError(f"duplicate control method {method.name!r}")
        table[method.name] = method
    return table


def handle_request(
    request_body: bytes, method_table: MethodTable, check_admission: Callable[[], None]
) -> RpcCoroutine[bytes]:
    """Return the response to a request or a batch. `check_admission` runs before each call, and may raise CallError."""
    try:
        request = _parse_request(request_body)
    except CallError as error:
        return _encode_error(None, error)
    if not isinstance(request, list):
        return (yield from _handle_call(request, method_table, check_admission))
    responses: list[bytes] = []
    for batch_request in request:
        yield _YIELD_POINT
        if (size_bytes := sum(map(len, responses))) > MAX_BATCH_RESPONSE_BYTES:
            check_admission = functools.partial(_reject_batch_entry, size_bytes)
        responses.append((yield from _handle_call(batch_request, method_table, check_admission)))
    return b"[" + b",".join(responses) + b"]"


def _reject_batch_entry(size_bytes: int) -> None:
    raise CallError(
        f"batch response size {size_bytes} exceeds the limit of {MAX_BATCH_RESPONSE_BYTES} bytes; "
        "send this request separately",
        ErrorCode.INVALID_REQUEST,
    )


def _parse_request(request_body: bytes) -> object:
    check_request_size(request_body)
    try:
        request = msgspec.json.decode(request_body)
    except RecursionError:
        raise _make_nesting_error() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CallError(f"invalid JSON: {error}", ErrorCode.NOT_JSON) from None
    if isinstance(request, list) and not 1 <= len(request) <= MAX_BATCH_SIZE:
        message = f"a batch must contain 1 to {MAX_BATCH_SIZE} requests, got {len(request)}"
        raise CallError(message, ErrorCode.INVALID_REQUEST)
    _check_complexity(request)
    return request


def _check_complexity(request: object) -> None:
    """Raise CallError if `request` exceeds `MAX_NESTING_DEPTH` or `MAX_VALUE_COUNT`. The traversal is breadth-first."""
    level_values: list[Any] = [request]
    value_count = 0
    for _ in range(MAX_NESTING_DEPTH + 1):
        containers = [value for value in level_values if type(value) in _CONTAINER_TYPES]
        if not containers:
            return
        value_count += sum(map(len, containers))
        if value_count > MAX_VALUE_COUNT:
            raise CallError(f"request exceeds the limit of {MAX_VALUE_COUNT} values", ErrorCode.INVALID_REQUEST)
        level_values = [
            child for parent in containers for child in (parent.values() if type(parent) is dict else parent)
        ]
    raise _make_nesting_error()


def _make_nesting_error() -> CallError:
    return CallError(f"request nesting exceeds the limit of {MAX_NESTING_DEPTH} levels", ErrorCode.INVALID_REQUEST)


def _handle_call(
    request: object, method_table: MethodTable, check_admission: Callable[[], None]
) -> RpcCoroutine[bytes]:
    request_id = request.get("id") if isinstance(request, dict) else None
    if not _is_valid_id(request_id):
        message = f"id must be a number, null, or a string of at most {MAX_ID_CHARACTERS} characters"
        return _encode_error(None, CallError(message, ErrorCode.INVALID_REQUEST))
    try:
        check_admission()
        method, params = _resolve_call(request, method_table)
        result = method.handler(params)
        if isinstance(result, Generator):
            result = yield from result
        return msgspec.json.encode({"jsonrpc": JSONRPC_VERSION, "id": request_id, "result": result})
    except GazedError as error:
        return _encode_error(request_id, error)
    except Exception as error:  # a bug in one handler must not stop the tracking
        log.exception("unhandled exception in a control method")
        return _encode_error(request_id, CallError(f"internal error: {error!r}", ErrorCode.INTERNAL_ERROR))


def _is_valid_id(request_id: object) -> bool:
    if isinstance(request_id, str):
        return len(request_id) <= MAX_ID_CHARACTERS
    return not isinstance(request_id, bool | list | dict)


def _resolve_call(request: object, method_table: MethodTable) -> tuple[RpcMethod, StrictStruct]:
    """Return the requested method and its validated params."""
    if (
        not isinstance(request, dict)
        or request.get("jsonrpc") != JSONRPC_VERSION
        or not isinstance(request.get("method"), str)
    ):
        raise CallError(f"not a JSON-RPC 2.0 request; example: {_EXAMPLE_REQUEST}", ErrorCode.INVALID_REQUEST)
    name = request["method"][:MAX_METHOD_CHARACTERS]
    if name not in method_table:
        similar_names = difflib.get_close_matches(name, method_table, 1)
        suggestion = f"did you mean {similar_names[0]}?" if similar_names else "call `methods` to list them"
        raise CallError(f"unknown method {name!r}; {suggestion}", ErrorCode.UNKNOWN_METHOD)
    params = request.get("params")
    if params not in (None, []) and not isinstance(params, dict):
        raise CallError(f"{name}: params must be a JSON object of named parameters", ErrorCode.INVALID_PARAMS)
    try:
        return method_table[name], convert_to_struct(params or {}, method_table[name].params_type, name)
    except GazedError as error:
        raise CallError(str(error), ErrorCode.INVALID_PARAMS) from None


def _encode_error(request_id: object, error: GazedError) -> bytes:
    error_code = error.code if isinstance(error, CallError) else ErrorCode.REFUSED
    message = str(error)[:MAX_ERROR_CHARACTERS].encode(errors="replace").decode()  # a path may contain surrogates
    response = {"jsonrpc": JSONRPC_VERSION, "id": request_id, "error": {"code": error_code, "message": message}}
    return msgspec.json.encode(response)
