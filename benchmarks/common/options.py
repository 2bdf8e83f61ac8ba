"""Command-line options and option types that several benchmarks use."""

import argparse
import math
from collections.abc import Callable


def make_count_parser(min_count: int) -> Callable[[str], int]:
    """Return an argparse type that accepts integers of at least `min_count`."""

    def parse_count(argument_text: str) -> int:
        if not argument_text.isdecimal() or int(argument_text) < min_count:
            raise argparse.ArgumentTypeError(f"expected an integer of at least {min_count}, got {argument_text!r}")
        return int(argument_text)

    return parse_count


parse_positive_int = make_count_parser(1)
parse_non_negative_int = make_count_parser(0)


def parse_positive_float(argument_text: str) -> float:
    try:
        value = float(argument_text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number, got {argument_text!r}")
    return value


def add_count_option(
    parser: argparse.ArgumentParser, option_name: str, default_count: int, description: str, minimum: int = 1
) -> None:
    help_text = f"{description} (default: {default_count})"
    parser.add_argument(
        option_name, type=make_count_parser(minimum), default=default_count, metavar="N", help=help_text
    )


def add_duration_option(
    parser: argparse.ArgumentParser, option_name: str, default_duration_s: float, description: str
) -> None:
    help_text = f"{description} (default: {default_duration_s:g})"
    parser.add_argument(option_name, type=parse_positive_float, default=default_duration_s, metavar="S", help=help_text)


def add_gain_option(parser: argparse.ArgumentParser) -> None:
    help_text = "the sensor gain; the exposure time is divided by it, which increases the noise (default: 1)"
    parser.add_argument("--gain", type=int, choices=(1, 2, 4, 8, 16), default=1, help=help_text)


def add_subject_options(parser: argparse.ArgumentParser) -> None:
    """Add `--seeds` and `--rate`, which select the simulated subjects and their frame rate."""
    parser.add_argument(
        "--seeds", type=parse_non_negative_int, nargs="+", default=range(30, 40), help="one seed per subject"
    )
    parser.add_argument("--rate", type=parse_positive_float, default=20.0, help="the frame rate in Hz (default: 20)")
