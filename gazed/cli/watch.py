"""Print the messages of a stream topic."""

import argparse
import itertools
import sys
from collections.abc import Iterator

from gazed.client.formatting import format_json, format_sample
from gazed.client.options import add_connection_arguments, open_client
from gazed.errors import GazedError
from gazed.protocol.endpoints import resolve_endpoint
from gazed.protocol.events import TOPICS as EVENT_TOPICS

ALL_TOPICS = ("gaze", "status", *EVENT_TOPICS, "truth")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "topic", metavar="TOPIC", nargs="?", default="gaze", help="topic to print, such as status (default: gaze)"
    )
    parser.add_argument(
        "--json", action="store_true", help="print samples as JSON (the default for other topics and for a pipe)"
    )
    parser.add_argument("--count", type=int, help="exit after this number of messages")
    add_connection_arguments(parser)


def run(options: argparse.Namespace) -> None:
    if options.count is not None and options.count < 1:
        raise GazedError(f"--count must be at least 1, got {options.count}")
    if options.topic not in ALL_TOPICS:
        raise GazedError(f"unknown topic {options.topic!r}; valid topics: {', '.join(ALL_TOPICS)}")
    resolve_endpoint("gaze", options.publish)  # fails early if the daemon is not running
    for line in itertools.islice(_iterate_output_lines(options), options.count):
        print(line, flush=True)


def _iterate_output_lines(options: argparse.Namespace) -> Iterator[str]:
    client = open_client(options)
    if options.topic == "gaze" and sys.stdout.isatty() and not options.json:
        samples = client.samples(silence_s=options.timeout)
        return (f"{sample.time_s:.3f} s  {format_sample(sample)}" for sample in samples)
    if options.topic in EVENT_TOPICS:
        # Events can be hours apart, so the timeout applies to the periodic attention state that accompanies them.
        events = client.events(options.topic, silence_s=options.timeout)
        return (format_json(event) for event in events if event.topic == options.topic)
    is_periodic = options.topic != "truth"
    return map(format_json, client.subscribe(options.topic, dict, silence_s=options.timeout if is_periodic else None))
