"""Compares the accuracy and CPU time per eye of gazed's three extractors, PuRe, ElSe and MediaPipe Iris.

Each data set is a subdirectory of DATA with a labels.csv. That file has the column `file`, and either `pupil_x` and
`pupil_y` (optionally with `glint0_x` and the other glint columns) or `open` (1 or 0). An undetected pupil counts as
incorrect.
"""

import argparse
import json
import math
import operator
import statistics
import sys
from pathlib import Path
from typing import get_args

from benchmarks.common.options import parse_positive_int
from benchmarks.common.tables import format_percentage, print_table_header, print_table_row
from benchmarks.peers.environments import RUNNER_DIRECTORY, capture_output, get_peer_python
from benchmarks.peers.runners.eye_detectors import EyePrediction, time_detector
from gazed.camera.file_source import read_grey_image
from gazed.cli.progress import show_progress
from gazed.errors import GazedError
from gazed.eyes.extractor import ExtractorName, EyeSettings, create_extractor
from gazed.fileio.csv_table import CsvRow, read_table
from gazed.numeric.arrays import GreyImage
from gazed.rig import MAX_LEDS

EXTRACTOR_NAMES = get_args(ExtractorName)
METHOD_NAMES = (*EXTRACTOR_NAMES, "PuRe", "ElSe", "MediaPipe")
# The precision of each data set's labels. Other data sets use a fraction of the image width.
PUPIL_TOLERANCES_PX = {"near-eyes": 2.0, "iris-camera-eyes": 1.0, "glint-eyes": 0.5}
DEFAULT_TOLERANCE_WIDTH_FRACTION = 0.05
GLINT_RECALL_TOLERANCE_PX = 0.5
GLINT_PRECISION_TOLERANCE_PX = 1.0
SINGLE_THREAD_VARIABLES = {"OPENCV_FOR_THREADS_NUM": "1", "OPENBLAS_NUM_THREADS": "1"}  # cheshm bundles its own OpenCV
IRIS_MODEL_PATH_SCRIPT = (
    "from importlib.util import find_spec; "
    "print(find_spec('mediapipe').submodule_search_locations[0] + '/modules/iris_landmark/iris_landmark.tflite')"
)

Point = tuple[float, float]


def parse_point(row: CsvRow, prefix: str) -> Point | None:
    """Return the columns `<prefix>_x` and `<prefix>_y`, or None if the point is not labelled."""
    x = row.parse_optional_float(f"{prefix}_x")
    return None if x is None else (x, row.parse_float(f"{prefix}_y"))


def load_datasets(data_directory: Path, max_image_count: int | None) -> dict[Path, list[CsvRow]]:
    """Return the labelled rows of each data set, by its directory."""
    datasets = {}
    for labels_path in sorted(data_directory.glob("*/labels.csv")):
        try:
            rows = list(read_table(labels_path, ["file"]))
        except GazedError as error:
            print(f"Skipped: {error}", file=sys.stderr)
            continue
        if labelled_rows := [row for row in rows if parse_point(row, "pupil") or row.get_text("open")]:
            stride = math.ceil(len(labelled_rows) / max_image_count) if max_image_count else 1
            datasets[labels_path.parent] = labelled_rows[::stride]
    if not datasets:
        raise GazedError(f"{data_directory}: no subdirectory has a labels.csv with pupil or state labels; see --help")
    return datasets


def run_extractor(settings: EyeSettings, images: list[GreyImage]) -> tuple[list[EyePrediction], float]:
    extraction_results, cpu_time_ms = time_detector(create_extractor(settings).extract_still_features, images)
    predictions = [
        EyePrediction(
            pupil=(eye.pupil.x, eye.pupil.y) if eye.pupil else None,
            glints=[(glint.x, glint.y) for glint in eye.glints],
            state=eye.state,
        )
        for eye in extraction_results
    ]
    return predictions, cpu_time_ms


def run_peer(name: str, options: argparse.Namespace, image_paths: list[Path]) -> tuple[list[EyePrediction], float]:
    runner_path = RUNNER_DIRECTORY / "eye_detectors.py"
    command: list[str | Path]
    if name == "MediaPipe":
        model_path = capture_output([get_peer_python("mediapipe", options.mediapipe), "-c", IRIS_MODEL_PATH_SCRIPT])
        command = [sys.executable, runner_path, "iris", model_path.strip()]
    else:
        command = [get_peer_python("cheshm", options.cheshm), runner_path, name]
    request = json.dumps([str(path) for path in image_paths])
    predictions, cpu_time_ms = json.loads(capture_output(command, request, SINGLE_THREAD_VARIABLES))
    return predictions, cpu_time_ms


def score_pupils(
    true_centres_px: list[Point], predictions: list[EyePrediction], tolerances_px: list[float]
) -> dict[str, str]:
    errors_px = [
        math.dist(true_centre_px, prediction["pupil"]) if prediction["pupil"] else math.inf
        for true_centre_px, prediction in zip(true_centres_px, predictions, strict=True)
    ]
    finite_errors_px = [error_px for error_px in errors_px if error_px < math.inf]
    return {
        "Pupils correct, %": format_percentage(list(map(operator.le, errors_px, tolerances_px))),
        "Undetected, %": format_percentage([error_px == math.inf for error_px in errors_px]),
        "Median error, px": f"{statistics.median(finite_errors_px):.2f}" if finite_errors_px else "",
    }


def score_glints(rows: list[CsvRow], predictions: list[EyePrediction]) -> dict[str, str]:
    errors_px = []
    predicted_count = 0
    for row, prediction in zip(rows, predictions, strict=True):
        true_positions_px = [point_px for index in range(MAX_LEDS) if (point_px := parse_point(row, f"glint{index}"))]
        if true_positions_px and "glints" in prediction:
            predicted_count += len(prediction["glints"])
            errors_px += [
                min(
                    (math.dist(true_position_px, glint_position_px) for glint_position_px in prediction["glints"]),
                    default=math.inf,
                )
                for true_position_px in true_positions_px
            ]
    if not errors_px:
        return {}
    true_positive_count = sum(error_px <= GLINT_PRECISION_TOLERANCE_PX for error_px in errors_px)
    return {
        "Glint recall, %": format_percentage([error_px <= GLINT_RECALL_TOLERANCE_PX for error_px in errors_px]),
        "Glint precision, %": f"{100 * true_positive_count / max(predicted_count, 1):.1f}",
    }


def classify_at_best_threshold(aspect_ratios: list[float], true_states: list[str]) -> list[str]:
    """Classify `aspect_ratios` with the threshold that maximizes accuracy on `true_states`, which favours the peer."""
    candidate_classifications = (
        ["open" if aspect_ratio >= threshold else "closed" for aspect_ratio in aspect_ratios]
        for threshold in aspect_ratios
    )
    return max(candidate_classifications, key=lambda eye_states: sum(map(operator.eq, eye_states, true_states)))


def score_states(rows: list[CsvRow], predictions: list[EyePrediction]) -> dict[str, str]:
    true_states = ["open" if row.parse_float("open") else "closed" for row in rows]
    if "state" in predictions[0]:
        predicted_states = [prediction["state"] for prediction in predictions]
    elif "eye_aspect_ratio" in predictions[0]:
        predicted_states = classify_at_best_threshold(
            [prediction["eye_aspect_ratio"] for prediction in predictions], true_states
        )
    else:
        return {}
    is_incorrect = [
        predicted_state not in (true_state, "unknown")
        for predicted_state, true_state in zip(predicted_states, true_states, strict=True)
    ]
    return {
        "State incorrect, %": format_percentage(is_incorrect),
        "State unknown, %": format_percentage([predicted_state == "unknown" for predicted_state in predicted_states]),
    }


def evaluate_dataset(directory: Path, rows: list[CsvRow], options: argparse.Namespace) -> None:
    image_paths = [directory / row.get_text("file") for row in rows]
    images = [read_grey_image(path) for path in image_paths]
    results_by_method = {
        name: run_extractor(EyeSettings(name, options.weights), images)
        if name in EXTRACTOR_NAMES
        else run_peer(name, options, image_paths)
        for name in show_progress(options.methods, directory.name)
    }
    pupil_centres_px = [pupil_centre_px for row in rows if (pupil_centre_px := parse_point(row, "pupil"))]
    has_pupil_labels = len(pupil_centres_px) == len(rows)
    tolerance_px = PUPIL_TOLERANCES_PX.get(directory.name)
    tolerances_px = [tolerance_px or DEFAULT_TOLERANCE_WIDTH_FRACTION * image.shape[1] for image in images]
    table = []
    for name, (predictions, cpu_time_ms) in results_by_method.items():
        cells_by_column = {"Method": name}
        if has_pupil_labels:
            cells_by_column |= score_pupils(pupil_centres_px, predictions, tolerances_px) | score_glints(
                rows, predictions
            )
        if all(row.get_text("open") for row in rows):
            cells_by_column |= score_states(rows, predictions)
        cells_by_column["CPU, ms"] = f"{cpu_time_ms:.2f}"
        if "PuRe" in results_by_method:
            cells_by_column["Relative to PuRe"] = f"{cpu_time_ms / results_by_method['PuRe'][1]:.2f}"
        table.append(cells_by_column)

    title = f"{directory.name}: {len(rows)} images"
    if has_pupil_labels:
        tolerance_text = (
            f"{tolerance_px:g} px" if tolerance_px else f"{DEFAULT_TOLERANCE_WIDTH_FRACTION:.0%} of the width"
        )
        title += f", pupil tolerance {tolerance_text}"
    print(f"\n{title}\n")
    columns = max((list(cells_by_column) for cells_by_column in table), key=len)
    print_table_header(*columns)
    for cells_by_column in table:
        print_table_row(
            *(cells_by_column.get(column, "").ljust(max(len(column), len("MediaPipe"))) for column in columns)
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument(
        "--limit", metavar="N", type=parse_positive_int, help="use at most N evenly spaced images of each data set"
    )
    parser.add_argument("--methods", nargs="+", choices=METHOD_NAMES, default=METHOD_NAMES)
    parser.add_argument("--weights", metavar="DIRECTORY", help="the networks' weights (default: the bundled ones)")
    for peer_name in ("cheshm", "mediapipe"):
        help_text = f"a virtual environment with {peer_name} (default: create one)"
        parser.add_argument(f"--{peer_name}", metavar="VENV", type=Path, help=help_text)


def run(options: argparse.Namespace) -> None:
    for directory, rows in load_datasets(options.data, options.limit).items():
        evaluate_dataset(directory, rows, options)
