"""Call a control method and print its result as JSON."""

import argparse

import msgspec

from gazed.client.formatting import format_json
from gazed.client.options import add_connection_arguments, open_client
from gazed.errors import GazedError

STRING_PARAMETERS = ("name", "surface")  # never parsed as JSON, so a name such as 12 stays a string
VECTOR_PARAMETERS = ("point_mm", "fraction", "direction")  # brackets are optional, since some shells expand them


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("method", metavar="METHOD", help="method name; `gazed ctl methods` lists all methods")
    parser.add_argument(
        "params",
        metavar="KEY=VALUE",
        nargs="*",
        default=[],
        help="parameters, such as power=0.5, point_mm=0,40,0 or name=Ada",
    )
    add_connection_arguments(parser)


def run(options: argparse.Namespace) -> None:
    params = dict(map(parse_parameter, options.params))
    with open_client(options) as client:
        result = client.call(options.method, **params)
    print(format_json(result, indent=2))


def parse_parameter(argument: str) -> tuple[str, object]:
    """Split KEY=VALUE, and decode the value as JSON. A value that is not valid JSON is returned as a string."""
    key, separator, value_text = argument.partition("=")
    if not separator:
        raise GazedError(f"invalid parameter {argument!r}; expected KEY=VALUE, without spaces")
    if key in STRING_PARAMETERS:
        return key, value_text
    if key in VECTOR_PARAMETERS and "," in value_text and not value_text.startswith("["):
        value_text = f"[{value_text}]"
    try:
        return key, msgspec.json.decode(value_text)
    except (msgspec.DecodeError, RecursionError):
        return key, value_text
