"""Measures feature errors and validity classification on held-out simulated eyes, at the scale of Brousseau's data set.

His phone has a focal length of 2502 px and two LEDs, and is held at 15 to 40 cm. An eye is valid if its pupil and both
glints are visible. As in his data set, one or both LEDs are off in 30 percent of the images.
"""

import argparse
import math
import statistics
from typing import get_args

import cv2
import numpy as np

from benchmarks.common.options import add_count_option
from benchmarks.common.tables import format_percentage, print_table_header, print_table_row
from firmware_tools.training.eyes.labels import LabelledEye
from firmware_tools.training.eyes.scene_sampler import EyeScene, sample_eye
from firmware_tools.training.eyes.scenes import render_labelled_eye
from firmware_tools.training.eyes.sensors import SensorParameters
from gazed.cli.progress import show_progress
from gazed.eyes.extractor import ExtractorName, EyeFeatureExtractor, EyeSettings, create_extractor
from gazed.numeric.rotation import compute_head_rotation
from gazed.simulator.eye.eyeball import SimulatedEyePose, compute_eye_rotation
from gazed.simulator.eye.view import SceneLighting

FOCAL_LENGTH_PX = 2502.0
LED_POSITIONS_MM = np.array([(0.0, -30.0, 0.0), (128.0, 30.0, 0.0)])
LED_STATE_PROBABILITIES = {(1, 1): 0.7, (1, 0): 0.1, (0, 1): 0.1, (0, 0): 0.1}
SCREEN_CORNERS_MM = ((6, -32, 0), (122, 32, 0))
CLOSED_EYE_PROBABILITY = 0.15
CROP_SIZE_MM = 34.0
OUTLIER_THRESHOLD_PX = 7.5  # the thesis excludes larger errors from its means; here they are included and also counted
COVERAGE_RADIUS_SIGMAS = 1.5  # contains 68% of a 2D Gaussian


def render_phone_eye(seed: int, is_cluttered: bool) -> LabelledEye:
    rng = np.random.default_rng(seed)
    eye = sample_eye(rng)
    distance_mm = rng.uniform(150, 400)
    centre_mm = np.array([0.0, 0.0, distance_mm])
    head_rotation = compute_head_rotation(*rng.normal(0, 8, 3))
    eye_rotation = compute_eye_rotation(eye.eyeball, centre_mm, head_rotation, rng.uniform(*SCREEN_CORNERS_MM))
    eyelid_openness = rng.uniform(0, 0.15) if rng.random() < CLOSED_EYE_PROBABILITY else rng.uniform(0.9, 1.15)
    pupil_radius_mm = rng.uniform(0.9, 3.2)
    pose = SimulatedEyePose(centre_mm, head_rotation, eye_rotation, pupil_radius_mm, eyelid_openness)
    led_states = rng.choice(list(LED_STATE_PROBABILITIES), p=list(LED_STATE_PROBABILITIES.values()))
    lighting = SceneLighting(LED_POSITIONS_MM, 0.4 * led_states, ambient=rng.uniform(0.05, 0.4))
    sensor_parameters = SensorParameters(
        rng.uniform(0.8, 2.0), rng.uniform(0.15, 0.6), rng.uniform(1.5, 6), rng.uniform(0.6, 1.0)
    )
    px_per_mm = FOCAL_LENGTH_PX / distance_mm
    return render_labelled_eye(
        EyeScene(eye, pose, lighting, is_cluttered), px_per_mm, CROP_SIZE_MM, sensor_parameters, rng
    )


def format_mean_and_median(errors_px: list[float]) -> str:
    return f"{statistics.mean(errors_px):.2f} ({statistics.median(errors_px):.2f})" if errors_px else "-"


def score_extractor(extractor: EyeFeatureExtractor, labelled_eyes: list[LabelledEye]) -> list[str]:
    """Return the table cells. Errors are measured only on eyes that are valid and are classified as valid."""
    pupil_errors_px = []
    glint_errors_px = []
    is_covered = []
    is_validity_correct = []
    for label in labelled_eyes:
        features = extractor.extract_still_features(label.image)
        true_pupil = label.pupil if label.pupil_visible and len(label.glints_px) == 2 else None
        pupil = features.pupil if len(features.glints) >= 2 else None
        is_validity_correct.append((true_pupil is None) == (pupil is None))
        if true_pupil and pupil:
            error_px = math.hypot(pupil.x - true_pupil.x, pupil.y - true_pupil.y)
            pupil_errors_px.append(error_px)
            is_covered.append(error_px < COVERAGE_RADIUS_SIGMAS * pupil.sigma_px)
            glint_errors_px += [
                min(math.hypot(glint.x - x, glint.y - y) for glint in features.glints) for x, y in label.glints_px
            ]
    is_outlier = [error_px > OUTLIER_THRESHOLD_PX for error_px in pupil_errors_px]
    return [
        format_mean_and_median(pupil_errors_px),
        format_mean_and_median(glint_errors_px),
        *map(format_percentage, (is_outlier, is_covered, is_validity_correct)),
    ]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_count_option(parser, "--people", 1000, "the number of subjects, with one image each")
    parser.add_argument("--extractors", nargs="+", choices=get_args(ExtractorName), default=get_args(ExtractorName))
    parser.add_argument("--weights", metavar="DIRECTORY", help="the networks' weights (default: the bundled ones)")
    parser.add_argument("--cluttered", action="store_true", help="add glasses, glare, hair, hands and shadows")


def run(options: argparse.Namespace) -> None:
    cv2.setNumThreads(1)
    eyes = [render_phone_eye(seed, options.cluttered) for seed in show_progress(range(options.people), "Rendering")]
    print_table_header(
        "Extractor",
        "Pupil error, mean (median), px",
        "Glint error, px",
        "Outliers, %",
        f"Within {COVERAGE_RADIUS_SIGMAS} sigma, %",
        "Validity correct, %",
    )
    for name in options.extractors:
        print_table_row(name, *score_extractor(create_extractor(EyeSettings(name, options.weights)), eyes))
