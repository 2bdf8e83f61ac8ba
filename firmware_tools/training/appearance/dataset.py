"""Convert synthetic samples to eye descriptors with ground-truth gaze, and train the appearance model on them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_tools.training.appearance.fit import AppearanceHyperparameters, fit_model
from firmware_tools.training.appearance.synthetic_samples import AppearanceSample
from gazed.camera.frame import Frame
from gazed.eyes.extractor import EyeSettings, create_extractor
from gazed.gaze.appearance.estimator import find_open_sides
from gazed.gaze.appearance.model import AppearanceModel
from gazed.gaze.appearance.normalization import compute_eye_frame
from gazed.gaze.appearance.views import VIEW_SLICES, DescriptorInputs, compute_descriptor
from gazed.numeric.arrays import FloatArray

GAZE_BIN_WIDTH_DEG = 12.0
HEAD_BIN_WIDTH_DEG = 18.0


class AppearanceDataset(NamedTuple):
    """Arrays with one row per eye."""

    descriptors: FloatArray
    angles_deg: FloatArray
    subject_indices: NDArray[np.int64]
    sample_indices: NDArray[np.int64]  # equal for the two eyes of one image
    flipped: NDArray[np.bool_]

    def select_rows(self, mask: NDArray[np.bool_]) -> "AppearanceDataset":
        return AppearanceDataset._make(array[mask] for array in self)


def build_dataset(samples_by_subject: Iterable[Iterable[AppearanceSample]]) -> AppearanceDataset:
    """Compute the descriptor of each eye that the extractor classifies as open, as the tracker does at run time."""
    extractor = create_extractor(EyeSettings())
    rows: list[tuple[FloatArray, tuple[float, float], int, int, bool]] = []
    for subject_index, samples in enumerate(samples_by_subject):
        for sample in samples:
            frame = Frame(sample.pixels, 0.0, 0)
            regions = sample.head.left, sample.head.right
            sample_index = len(rows)
            extractor.reset()  # discards the pupil positions of the previous sample
            extractor.extract_features(frame, regions)
            # The second call is initialized with the detected pupils, as in a video.
            features, detections = extractor.extract_features(frame, regions)
            for eye_index in find_open_sides(features):
                eye_frame = compute_eye_frame(sample.camera, sample.head, eye_index)
                descriptor_inputs = DescriptorInputs(
                    eye_index, eye_frame, features[eye_index].pupil, detections[eye_index]
                )
                descriptor = compute_descriptor(sample.pixels, sample.face, descriptor_inputs)
                gaze_angles_deg = eye_frame.to_angles_deg(tuple(sample.directions[eye_index]))
                rows.append(
                    (
                        descriptor,
                        (gaze_angles_deg.real, gaze_angles_deg.imag),
                        subject_index,
                        sample_index,
                        eye_frame.flipped,
                    )
                )
    return AppearanceDataset(*map(np.array, zip(*rows, strict=True)))


def train_model(
    dataset: AppearanceDataset,
    hyperparameters: AppearanceHyperparameters,
    view_slices: Iterable[slice] = VIEW_SLICES.values(),
) -> AppearanceModel:
    """Fit the model to the columns in `view_slices`. Each DMCCA class is a joint bin of gaze and head angles."""
    head_angles_deg = dataset.descriptors[:, VIEW_SLICES["vector"]][:, 2:]
    class_labels = np.round(np.hstack([dataset.angles_deg / GAZE_BIN_WIDTH_DEG, head_angles_deg / HEAD_BIN_WIDTH_DEG]))
    views = [dataset.descriptors[:, columns] for columns in view_slices]
    return fit_model(views, dataset.angles_deg, class_labels, hyperparameters)
