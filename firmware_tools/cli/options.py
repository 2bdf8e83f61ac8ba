"""Argument types, options and dependency checks that several commands share."""

import argparse
import importlib.util
import math

from gazed.errors import GazedError


def require_extra(extra_name: str, *module_names: str) -> None:
    """Raise GazedError, naming the package extra `extra_name`, if any of `module_names` is not installed."""
    if missing_modules := [name for name in module_names if importlib.util.find_spec(name) is None]:
        raise GazedError(
            f"this command requires {missing_modules[0]}; in the gazed checkout, run: pip install '.[{extra_name}]'"
        )


def parse_positive_float(argument_text: str) -> float:
    if not 0 < float(argument_text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be finite and greater than 0, got {argument_text}")
    return float(argument_text)


def add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--minutes", type=parse_positive_float, default=9.0, help="training time (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, choices=range(1000), metavar="0..999", default=0, help="random seed")
