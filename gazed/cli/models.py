"""`gazed models fetch`: download the face models and compile the pipeline."""

import argparse
import sys
from pathlib import Path

from gazed.examples import KIOSK_RIG
from gazed.head.model_download import fetch_models
from gazed.head.models import get_default_model_directory, has_models
from gazed.head.tracker import HeadSettings
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import TrackerSettings
from gazed.rig import load_rig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["fetch"], help="download the face models, unless valid ones are present")
    parser.add_argument(
        "--folder",
        dest="directory",
        type=Path,
        default=get_default_model_directory(),
        help="model directory (default: %(default)s)",
    )
    parser.add_argument("--wheel", type=Path, help="extract the models from this mediapipe 0.10.18 wheel, offline")
    parser.add_argument("--no-compile", action="store_true", help="defer JIT compilation to the first run")


def run(options: argparse.Namespace) -> None:
    if not options.wheel and not has_models(options.directory):
        print("Downloading the face models (36 MB)", file=sys.stderr)
    print(f"The face models are in {fetch_models(options.directory, options.wheel)}")
    if options.directory != get_default_model_directory():
        print("To use them, set GAZED_MODELS or the configuration key head.models to that directory")
    if not options.no_compile:
        _compile_pipeline(options.directory)


def _compile_pipeline(model_directory: Path) -> None:
    """Populate the JIT cache, so that the first run starts without compiling."""
    print("Compiling the tracker; this takes about 30 s, or several minutes on a low-power board", file=sys.stderr)
    Pipeline(load_rig(KIOSK_RIG), TrackerSettings(head=HeadSettings(models=str(model_directory)))).warm_up()
