"""Predict the coverage and accuracy of a rig, and write them as an HTML report."""

import argparse
import sys
from pathlib import Path

import msgspec
import numpy as np

from firmware_tools.cli.options import parse_positive_float
from firmware_tools.planning.accuracy import DEFAULT_NOISE_PX, AccuracyPredictor
from firmware_tools.planning.coverage import MIN_DEPTH_MM
from firmware_tools.planning.maps import predict_surface_errors
from firmware_tools.planning.report import format_key_metrics, generate_warnings, render_plan_report
from gazed.analysis.reports.page import write_page
from gazed.cli.progress import show_progress
from gazed.errors import GazedError
from gazed.fileio.config_loader import convert_to_struct
from gazed.messages import BoundedVector
from gazed.numeric.arrays import FloatArray
from gazed.rig import Camera, Rig, load_rig
from gazed.simulator.stories import compute_nominal_head_position_mm

MIN_NOISE_PX = 0.001
MAX_NOISE_PX = 5.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rig", type=Path, help="the rig file")
    parser.add_argument("-o", "--output", type=Path, help="the HTML report to write (default: ./RIG-plan.html)")
    parser.add_argument(
        "--focal-px", type=parse_positive_float, help="override the focal length: lens focal length / pixel pitch"
    )
    parser.add_argument(
        "--seat-mm",
        type=float,
        nargs=3,
        metavar=("X", "Y", "Z"),
        help="the midpoint of the eyes (default: on the camera's axis, at the centre of the head box)",
    )
    parser.add_argument(
        "--noise-px",
        type=parse_positive_float,
        default=DEFAULT_NOISE_PX,
        help="standard deviation of the pupil and glint positions (default: %(default)s)",
    )


def run(options: argparse.Namespace) -> None:
    rig = load_rig(options.rig)
    output_path = options.output or Path(f"{options.rig.stem}-plan.html")
    if output_path.resolve() == options.rig.resolve():
        raise GazedError(f"{output_path}: the output would overwrite the rig file; specify another --output")
    if not MIN_NOISE_PX <= options.noise_px <= MAX_NOISE_PX:
        raise GazedError(f"--noise-px must be from {MIN_NOISE_PX:g} to {MAX_NOISE_PX:g}, not {options.noise_px:g}")
    rig_name = options.rig.name
    if options.focal_px:
        rig = _replace_focal_length(rig, options.focal_px)
        rig_name += f" with a focal length of {options.focal_px:g} px"

    predictor = AccuracyPredictor(rig, _resolve_seat_mm(rig, options.seat_mm), options.noise_px)
    errors_by_surface = {
        surface: predict_surface_errors(predictor, surface) for surface in show_progress(rig.surfaces, "Planning")
    }
    write_page(output_path, render_plan_report(predictor, errors_by_surface, rig_name))
    for value, label in format_key_metrics(predictor):
        print(f"{label.capitalize():23}{value}")
    print(f"Wrote the report to {output_path}.")
    for warning in generate_warnings(predictor, errors_by_surface):
        print(warning, file=sys.stderr)


def _replace_focal_length(rig: Rig, focal_length_px: float) -> Rig:
    camera_fields = msgspec.structs.asdict(rig.camera) | {"focal_px": [focal_length_px, focal_length_px]}
    return msgspec.structs.replace(rig, camera=convert_to_struct(camera_fields, Camera, "options"))


def _resolve_seat_mm(rig: Rig, requested_position_mm: list[float] | None) -> FloatArray:
    seat_position_mm: FloatArray
    if requested_position_mm:
        seat_position_mm = np.array(convert_to_struct(requested_position_mm, BoundedVector, "--seat-mm"))  # type: ignore[arg-type]
    else:
        seat_position_mm = compute_nominal_head_position_mm(rig)
    min_z_mm = rig.camera.position_mm[2] + MIN_DEPTH_MM
    if seat_position_mm[2] < min_z_mm:
        raise GazedError(
            f"the seat's z is {seat_position_mm[2]:g} mm, but must be at least {min_z_mm:g} mm "
            "(z points at the subject); "
            "check --seat-mm, camera.aim_mm and head_box"
        )
    return seat_position_mm
