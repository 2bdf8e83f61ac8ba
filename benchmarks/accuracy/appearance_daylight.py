"""Cross-validates the appearance method on real eyes in daylight, with folds split by subject. No weights are saved.

DIRECTORY contains labels.csv (file, subject, eye, head_yaw_deg, gaze_yaw_deg, gaze_pitch_deg; yaw is positive towards
the right of the image) and square eye patches of about 35 mm, cropped from the Columbia Gaze data set.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from benchmarks.accuracy.appearance_metrics import (
    compute_binocular_error_deg,
    measure_model_error_deg,
    predict_eyes,
    print_ablations,
)
from benchmarks.common.options import make_count_parser
from benchmarks.common.tables import print_table_header, print_table_row
from firmware_tools.training.appearance.dataset import AppearanceDataset, train_model
from firmware_tools.training.appearance.fit import AppearanceHyperparameters
from gazed.camera.file_source import read_grey_image
from gazed.camera.frame import Frame
from gazed.cli.progress import show_progress
from gazed.eyes.extractor import EyeFeatureExtractor, EyeSettings, create_extractor
from gazed.eyes.features import EyeRegion
from gazed.fileio.csv_table import CsvRow, read_table
from gazed.gaze.appearance.model import AppearanceModel
from gazed.gaze.appearance.normalization import NormalizedEyeFrame
from gazed.gaze.appearance.online_adaptation import BayesianResidualRegressor
from gazed.gaze.appearance.views import VIEW_SLICES, DescriptorInputs, compute_descriptor
from gazed.gaze.pccr.eye_model import LEFT, SIDES
from gazed.numeric.arrays import FloatArray, GreyImage

PATCH_SIZE_MM = 34.5
ANGLE_COLUMNS = ("head_yaw_deg", "gaze_yaw_deg", "gaze_pitch_deg")
EYE_VIEW_NAMES = [name for name in VIEW_SLICES if name != "landmarks"]
EYE_VIEWS = [VIEW_SLICES[name] for name in EYE_VIEW_NAMES]
FOLD_COUNT = 3
# Selected by cross-validation on the subjects outside the last fold.
HYPERPARAMETERS = AppearanceHyperparameters(
    anchor_count=200, rbf_centre_count=400, view_scale=1.0, view_ridge=1e-3, regressor_ridge=3e-5, descriptor_weight=0.1
)
REGION_JITTER_SIGMAS = (1.2, 1.2, 0.05, 2.0)  # a head tracker's errors: x and y in px, relative scale, angle in degrees
ADAPTATION_IMAGE_COUNT = 20
ADAPTATION_DIRECTION_COUNT = 10
ADAPTATION_REPEAT_COUNT = 5


def read_label_rows(directory: Path, max_subject_count: int | None) -> list[CsvRow]:
    rows = list(read_table(directory / "labels.csv", ("file", "subject", "eye", *ANGLE_COLUMNS)))
    subject_ids = sorted({row.parse_count("subject") for row in rows})[:max_subject_count]
    return [row for row in rows if row.parse_count("subject") in subject_ids]


def make_eye_region(patch_size_px: int, jitter_rng: np.random.Generator | None) -> EyeRegion:
    region_jitter = (
        jitter_rng.normal(0, REGION_JITTER_SIGMAS).tolist() if jitter_rng else [0.0] * len(REGION_JITTER_SIGMAS)
    )
    offset_x_px, offset_y_px, scale_error, angle_deg = region_jitter
    centre_px = (patch_size_px - 1) / 2
    px_per_mm = (1 + scale_error) * patch_size_px / PATCH_SIZE_MM
    return EyeRegion(centre_px + offset_x_px, centre_px + offset_y_px, px_per_mm, angle_deg)


def compute_patch_descriptor(
    extractor: EyeFeatureExtractor, image: GreyImage, region: EyeRegion, eye_index: int, head_yaw_deg: float
) -> FloatArray:
    frame = Frame(image, 0.0, 0)
    extractor.reset()
    extractor.extract_features(frame, [region])  # as in a video, the second pass starts at the previous pupil
    (eye,), (detection,) = extractor.extract_features(frame, [region])
    yaw_sign = -1 if eye_index == LEFT else 1
    axes = ((yaw_sign, 0, 0), (0, 1, 0), (0, 0, 1))
    eye_frame = NormalizedEyeFrame(region, eye_index == LEFT, axes, complex(yaw_sign * head_yaw_deg), (0, 0, 0))
    return compute_descriptor(image, None, DescriptorInputs(eye_index, eye_frame, eye.pupil, detection))


def build_dataset(
    directory: Path, rows: list[CsvRow], jitter_rng: np.random.Generator | None = None
) -> AppearanceDataset:
    """Compute each eye's descriptor. `jitter_rng` perturbs the eye regions, for data augmentation."""
    extractor = create_extractor(EyeSettings())
    image_indices: dict[tuple[int, float, float, float], int] = {}
    records = []
    for row in show_progress(rows, "Computing descriptors"):
        image = read_grey_image(directory / row.get_text("file"))
        eye_index = SIDES.index(row.get_text("eye"))
        subject = row.parse_count("subject")
        head_yaw_deg, yaw_deg, pitch_deg = map(row.parse_float, ANGLE_COLUMNS)
        region = make_eye_region(len(image), jitter_rng)
        descriptor = compute_patch_descriptor(extractor, image, region, eye_index, head_yaw_deg)
        image_index = image_indices.setdefault((subject, head_yaw_deg, yaw_deg, pitch_deg), len(image_indices))
        is_flipped = eye_index == LEFT
        records.append(
            (descriptor, (-yaw_deg if is_flipped else yaw_deg, -pitch_deg), subject, image_index, is_flipped)
        )
    return AppearanceDataset(*map(np.array, zip(*records, strict=True)))


def measure_adapted_error_deg(model: AppearanceModel, test_set: AppearanceDataset) -> float:
    """Return the mean error on `test_set` after per-subject adaptation.

    Adaptation uses `ADAPTATION_DIRECTION_COUNT` random gaze directions, and the error is measured on the remaining
    directions.
    """
    rng = np.random.default_rng(0)
    errors_deg = []
    for subject in np.unique(test_set.subject_indices):
        eyes = test_set.select_rows(test_set.subject_indices == subject)
        predictions = predict_eyes(model, eyes, EYE_VIEWS)
        true_angles_deg = eyes.angles_deg @ (1, 1j)
        unflipped_angles_deg = np.where(eyes.flipped, -true_angles_deg.conj(), true_angles_deg)
        for _ in range(ADAPTATION_REPEAT_COUNT):
            adaptation_angles_deg = rng.choice(
                np.unique(unflipped_angles_deg), ADAPTATION_DIRECTION_COUNT, replace=False
            )
            is_test = ~np.isin(unflipped_angles_deg, adaptation_angles_deg)
            adaptation_images = rng.choice(
                np.unique(eyes.sample_indices[~is_test]), ADAPTATION_IMAGE_COUNT, replace=False
            )
            regressors = [BayesianResidualRegressor(len(model.fusion.offset)) for _ in SIDES]
            for index in np.flatnonzero(np.isin(eyes.sample_indices, adaptation_images)):
                regressors[int(eyes.flipped[index])].update_posterior(predictions[index], true_angles_deg[index])
            estimates = [
                regressors[int(eyes.flipped[index])].correct_prediction(predictions[index])
                for index in np.flatnonzero(is_test)
            ]
            errors_deg.append(compute_binocular_error_deg(eyes.select_rows(is_test), estimates))
    return float(np.mean(errors_deg))


def evaluate_fold(training_set: AppearanceDataset, test_set: AppearanceDataset) -> tuple[float, float]:
    """Train on `training_set`, and return the mean errors in degrees on `test_set` without and with adaptation."""
    model = train_model(training_set, HYPERPARAMETERS, EYE_VIEWS)
    return measure_model_error_deg(model, test_set, EYE_VIEWS), measure_adapted_error_deg(model, test_set)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("directory", metavar="DIRECTORY", type=Path)
    parser.add_argument("--people", metavar="N", type=make_count_parser(FOLD_COUNT), help="use the first N subjects")
    parser.add_argument("--ablations", action="store_true", help="also compare views and kernels, on the last fold")


def run(options: argparse.Namespace) -> None:
    cv2.setNumThreads(1)
    rows = read_label_rows(options.directory, options.people)
    eyes = build_dataset(options.directory, rows)
    jittered_eyes = build_dataset(options.directory, rows, np.random.default_rng(0))
    augmented_eyes = AppearanceDataset(*map(np.concatenate, zip(eyes, jittered_eyes, strict=True)))
    folds = []
    for fold_index in range(FOLD_COUNT):
        is_test = np.isin(eyes.subject_indices, np.unique(eyes.subject_indices)[fold_index::FOLD_COUNT])
        folds.append((augmented_eyes.select_rows(~np.tile(is_test, 2)), eyes.select_rows(is_test)))
    fold_errors_deg = [evaluate_fold(*fold) for fold in folds]
    print_table_header(
        "Test subjects", "Binocular error, degrees", f"After adaptation on {ADAPTATION_IMAGE_COUNT} images"
    )
    print_table_row("Last fold", *(f"{error_deg:.2f}" for error_deg in fold_errors_deg[-1]))
    print_table_row("Mean of all folds", *(f"{error_deg:.2f}" for error_deg in np.mean(fold_errors_deg, axis=0)))
    if options.ablations:
        print()
        print_ablations(*folds[-1], HYPERPARAMETERS, EYE_VIEW_NAMES)
