"""Measures the eye region network's gaze error on real eyes in daylight, on which it was never trained.

DIRECTORY has the layout that `appearance-daylight` describes.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.accuracy.appearance_daylight import ANGLE_COLUMNS, make_eye_region, read_label_rows
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.camera.file_source import read_grey_image
from gazed.eyes.region_network import RegionNetwork, RegionView


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path)
    parser.add_argument("--weights", type=Path, help="a region.onnx to use instead of the bundled one")


def run(options: argparse.Namespace) -> None:
    network = RegionNetwork(options.weights)
    errors_by_photograph = defaultdict(list)
    for row in read_label_rows(options.directory, None):
        image = read_grey_image(options.directory / row.get_text("file"))
        head_yaw_deg, yaw_deg, pitch_deg = angles_deg = tuple(map(row.parse_float, ANGLE_COLUMNS))
        x_sign = -1 if row.get_text("eye") == "left" else 1
        view = RegionView(make_eye_region(len(image), None), x_sign < 0, complex(x_sign * head_yaw_deg))
        (estimate,) = network.estimate_regions(image, [view])
        error_deg = complex(x_sign * estimate.gaze_x_deg - yaw_deg, -estimate.gaze_y_deg - pitch_deg)
        errors_by_photograph[row.parse_count("subject"), angles_deg].append((error_deg, estimate.gaze_sigma_deg**-2))
    photograph_errors = [np.array(eyes).T for eyes in errors_by_photograph.values()]
    monocular_error_deg = np.mean([abs(errors_deg).mean() for errors_deg, _ in photograph_errors])
    binocular_error_deg = np.mean(
        [abs(np.average(errors_deg, weights=weights)) for errors_deg, weights in photograph_errors]
    )
    print_table_header("Photographs", "One eye, degrees", "Both eyes, degrees")
    print_table_row(len(photograph_errors), f"{monocular_error_deg:.1f}", f"{binocular_error_deg:.1f}")
