"""Adapt the eye networks to your own camera."""

import argparse
import asyncio
import contextlib
import sys
import zlib
from pathlib import Path
from typing import get_args

import cv2

from firmware_tools.adaptation import fine_tuning
from firmware_tools.adaptation.collection import LiveCropCollector, collect_from_file
from firmware_tools.adaptation.dataset import PersonDirectory, load_crops
from firmware_tools.adaptation.evaluation import ExtractorMetrics, evaluate_extractor
from firmware_tools.adaptation.labelling import propose_labels
from firmware_tools.cli.options import parse_positive_float, require_extra
from gazed.camera.file_source import open_frames
from gazed.cli.progress import show_progress
from gazed.daemon.config import LIVE_SOURCES, load_config
from gazed.daemon.devices import open_devices
from gazed.errors import GazedError
from gazed.eyes.extractor import ExtractorName, EyeSettings, create_extractor
from gazed.head.tracker import HeadTracker

MAX_SHOT_COUNT = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="STEP")
    step_parsers = {}
    for name, handler, description in (
        ("collect", _collect_crops, "store crops of one person's eyes, some with LEDs switched off"),
        ("propose", _propose_labels, "label all unreviewed crops with an extractor"),
        ("review", _review_labels, "review and correct the labels in a browser"),
        ("train", _train_weights, "fine-tune the default networks, with some people held out"),
        ("compare", _compare_weights, "evaluate the default and the tuned weights on the held-out people"),
        ("export", _export_weights, "write the tuned weights for the daemon, unless the default ones are better"),
    ):
        step_parsers[name] = subparsers.add_parser(name, help=description, description=description)
        step_parsers[name].add_argument(
            "dataset", metavar="DIRECTORY", type=Path, help="the dataset of crops and labels"
        )
        step_parsers[name].set_defaults(step_handler=handler)
    add_argument = step_parsers["collect"].add_argument
    add_argument(
        "--person", required=True, help="a name or an identifier; use the same one for all sessions of a person"
    )
    add_argument("--config", metavar="FILE", type=Path, help="the daemon's configuration")
    add_argument("--rig", metavar="FILE", help="the rig file; overrides the configuration")
    add_argument("--source", help="camera, /dev/videoN, simulator, a video or an image directory")
    add_argument("--fps", type=float, help="frame rate of a file source")
    add_argument(
        "--shots", type=int, default=20, help="number of frames from which to store both eyes (default: %(default)s)"
    )
    add_argument(
        "--interval",
        metavar="SECONDS",
        type=parse_positive_float,
        default=2.0,
        help="time between shots (default: %(default)s)",
    )
    add_argument = step_parsers["propose"].add_argument
    add_argument("--extractor", choices=get_args(ExtractorName), default="rule", help="default: %(default)s")
    step_parsers["review"].add_argument("--port", type=int, choices=range(1 << 16), metavar="N", default=0)
    add_argument = step_parsers["train"].add_argument
    add_argument("--minutes", type=parse_positive_float, default=10.0, help="training time (default: %(default)s)")
    add_argument(
        "--hold-out", metavar="PERSON", nargs="+", help="people to hold out for evaluation (default: a random fifth)"
    )
    add_argument = step_parsers["export"].add_argument
    add_argument("-o", "--output", metavar="WEIGHTS", type=Path, required=True, help="output directory")
    add_argument("--even-if-worse", action="store_true", help="export even if the default weights are better")


def run(options: argparse.Namespace) -> None:
    cv2.setNumThreads(1)  # the images are too small to benefit from threads
    options.step_handler(options)


def _collect_crops(options: argparse.Namespace) -> None:
    if not 1 <= options.shots <= MAX_SHOT_COUNT:
        raise GazedError(f"--shots: must be from 1 to {MAX_SHOT_COUNT}, got {options.shots}")
    person_directory = PersonDirectory(options.dataset, options.person)
    config_overrides = {key: value for key in ("rig", "source", "fps") if (value := getattr(options, key)) is not None}
    config = load_config(options.config, config_overrides)
    rig = config.load_rig()
    head_tracker = HeadTracker(rig, config.head)
    head_tracker.warm_up()
    with contextlib.ExitStack() as stack:
        if config.source in LIVE_SOURCES:
            devices = open_devices(config, rig, seed=zlib.crc32(person_directory.path.name.encode()))
            stack.callback(devices.close)
            capture_iterator = LiveCropCollector(rig, devices, config.leds, head_tracker).collect_crops(
                person_directory, options.shots, options.interval
            )
            print("Look around, move and tilt your head, and occasionally keep your eyes closed.", file=sys.stderr)
        else:
            frames = open_frames(Path(config.source), config.fps, rig.camera.size_px)
            capture_iterator = collect_from_file(
                frames, head_tracker, person_directory, options.shots, options.interval
            )
        for _ in show_progress(capture_iterator, "Collecting", options.shots):
            pass
    if not person_directory.added_count:
        raise GazedError(f"{config.source}: no face detected inside the rig's head box")
    print(f"Stored {person_directory.added_count} crops in {person_directory.path}.")
    print("Collect other people, then run `gazed-tools adapt propose`.")


def _propose_labels(options: argparse.Namespace) -> None:
    crops = [crop for crop in load_crops(options.dataset) if crop.record.labelled_by != "person"]
    propose_labels(
        create_extractor(EyeSettings(options.extractor)), options.extractor, show_progress(crops, "Labelling")
    )
    incomplete_count = sum(crop.record.usable_label is None for crop in crops)
    print(f"Model-labelled {len(crops)} crops; {incomplete_count} labels are incomplete and unusable until reviewed.")
    print("Run `gazed-tools adapt review`.")


def _review_labels(options: argparse.Namespace) -> None:
    # Imported lazily, because the other steps do not need the web server.
    from firmware_tools.adaptation.review_server import serve_review_page
    from gazed.web.server import run_until_signal

    async def serve_until_cancelled() -> None:
        async with serve_review_page(load_crops(options.dataset), options.port) as url:
            print(f"Open {url}\nEach change is saved immediately. Stop with Ctrl-C.", flush=True)
            await asyncio.Event().wait()

    run_until_signal(serve_until_cancelled())


def _train_weights(options: argparse.Namespace) -> None:
    crops, held_out_names = fine_tuning.split_by_person(load_crops(options.dataset), options.hold_out)
    require_extra("train", "torch", "onnx")
    print(f"Training on {len(crops)} crops for {options.minutes:g} minutes; held out: {', '.join(held_out_names)}")
    fine_tuning.fine_tune_weights(options.dataset, crops, options.minutes)
    print("Run `gazed-tools adapt compare`.")


def _compare_weights(options: argparse.Namespace) -> tuple[ExtractorMetrics, ExtractorMetrics]:
    """Print and return the metrics of the default weights and of the tuned weights."""
    crops = fine_tuning.select_held_out_crops(options.dataset, load_crops(options.dataset))
    default_metrics, tuned_metrics = (
        evaluate_extractor(create_extractor(EyeSettings(weights=weights)), show_progress(crops, "Evaluating"))
        for weights in (None, str(options.dataset / fine_tuning.TUNED_DIRECTORY_NAME))
    )
    print(f"{len(crops)} eyes of {', '.join(sorted({crop.person for crop in crops}))}, held out from training")
    if unreviewed_count := sum(crop.record.labelled_by == "model" for crop in crops):
        print(f"{unreviewed_count} are model-labelled and not reviewed, so their errors may be label errors.")
    print(f"{'':28}{'default':>8}{'tuned':>8}")
    for (title, default_value), (_, tuned_value) in zip(
        default_metrics.format_rows(), tuned_metrics.format_rows(), strict=True
    ):
        print(f"{title:28}{default_value:>8}{tuned_value:>8}")
    return default_metrics, tuned_metrics


def _export_weights(options: argparse.Namespace) -> None:
    default_metrics, tuned_metrics = _compare_weights(options)
    if tuned_metrics.failed_eye_count > default_metrics.failed_eye_count and not options.even_if_worse:
        raise GazedError(
            f"the tuned weights are worse (errors in {tuned_metrics.failed_eye_count} eyes instead of "
            f"{default_metrics.failed_eye_count}), so they were not exported; "
            "label more crops, or pass --even-if-worse"
        )
    fine_tuning.copy_weights(options.dataset / fine_tuning.TUNED_DIRECTORY_NAME, options.output)
    print(f"Wrote {options.output}. Set `eyes.weights` to this path in the configuration, or pass it as --weights.")
