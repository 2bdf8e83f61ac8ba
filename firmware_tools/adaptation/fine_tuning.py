"""Split a dataset by person, fine-tune the eye networks on the training split, and export the weights."""

import random
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from firmware_tools.adaptation.dataset import PRIVATE_FILE_MODE, EyeCrop
from firmware_tools.training.eyes.labels import PATCH_SIZES_PX, LabelledEye
from gazed.errors import GazedError
from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY, EyeNetwork
from gazed.eyes.features import Pupil
from gazed.fileio.atomic_write import write_atomically, write_json
from gazed.fileio.config_loader import StrictStruct, load_json

TUNED_DIRECTORY_NAME = "_tuned"  # inside the dataset; a person's name cannot start with an underscore
MANIFEST_FILE_NAME = "training.json"
NETWORK_FILE_NAMES = [f"{role}.onnx" for role in PATCH_SIZES_PX]
HELD_OUT_FRACTION = 0.2  # of the people, as in Brousseau 5.1.4


class TrainingManifest(StrictStruct, frozen=True):
    """The contents of `training.json`. `trained_on` holds the names of the people in the training split."""

    trained_on: tuple[str, ...]
    format: Literal[1] = 1


def select_labelled_crops(crops: Sequence[EyeCrop]) -> list[EyeCrop]:
    if labelled_crops := [crop for crop in crops if crop.record.usable_label]:
        return labelled_crops
    raise GazedError("no crop has a usable label; run `gazed-tools adapt propose`, then `gazed-tools adapt review`")


def split_by_person(crops: Sequence[EyeCrop], hold_out: Sequence[str] | None) -> tuple[list[EyeCrop], list[str]]:
    """Return the training crops and the names of the held-out people: `hold_out` (case-insensitive) or else a random
    subset.
    """
    crops = select_labelled_crops(crops)
    names = sorted({crop.person for crop in crops})
    if len(names) < 2:
        raise GazedError(f"only one person ({names[0]}) has usable labels; collect a second person for evaluation")
    canonical_names = {name.casefold(): name for name in names}
    if unknown_names := [name for name in hold_out or () if name.casefold() not in canonical_names]:
        raise GazedError(f"--hold-out: {unknown_names[0]!r} has no usable labels; choose from: {', '.join(names)}")
    selected_names = hold_out or random.Random(0).sample(names, max(1, round(HELD_OUT_FRACTION * len(names))))
    held_out_names = sorted({canonical_names[name.casefold()] for name in selected_names})
    if held_out_names == names:
        raise GazedError(f"--hold-out: all {len(names)} people are held out, so the training set is empty")
    return [crop for crop in crops if crop.person not in held_out_names], held_out_names


def fine_tune_weights(dataset_directory: Path, crops: Sequence[EyeCrop], duration_minutes: float) -> None:
    """Fine-tune the default weights on `crops`. The previous result is replaced only after training has completed."""
    from firmware_tools.training.eyes.trainer import fine_tune_networks  # imported lazily, because it needs PyTorch

    tuned_directory = dataset_directory / TUNED_DIRECTORY_NAME
    manifest_path = tuned_directory / MANIFEST_FILE_NAME
    with tempfile.TemporaryDirectory(dir=dataset_directory, prefix=".training-") as temporary_directory:
        eyes = [load_labelled_eye(crop) for crop in crops]
        fine_tune_networks(eyes, DEFAULT_WEIGHTS_DIRECTORY, Path(temporary_directory), duration_minutes)
        manifest_path.unlink(missing_ok=True)  # so that a crash cannot leave new weights with the old manifest
        copy_weights(Path(temporary_directory), tuned_directory)
        write_json(manifest_path, TrainingManifest(tuple(sorted({crop.person for crop in crops}))), PRIVATE_FILE_MODE)


def load_labelled_eye(crop: EyeCrop) -> LabelledEye:
    """Convert `crop`, which must have a usable label, to a training example."""
    label = crop.record.usable_label
    assert label is not None
    pupil = None
    if ellipse := label.pupil:
        pupil = Pupil(ellipse.x, ellipse.y, ellipse.major_px, ellipse.minor_px, ellipse.angle_deg, 0.0)
    opening_mm = 0.0 if label.state == "closed" else crop.record.opening_mm
    return LabelledEye(crop.read_image(), crop.record.region, label.state, pupil, label.glints, opening_mm)


def select_held_out_crops(dataset_directory: Path, crops: Sequence[EyeCrop]) -> list[EyeCrop]:
    """Return the labelled crops of all people outside the training split, including those added after training."""
    manifest_path = dataset_directory / TUNED_DIRECTORY_NAME / MANIFEST_FILE_NAME
    if not manifest_path.exists():
        raise GazedError(f"{dataset_directory}: contains no tuned weights; run `gazed-tools adapt train` first")
    training_names = load_json(manifest_path, TrainingManifest, "a training manifest").trained_on
    if held_out_crops := [crop for crop in select_labelled_crops(crops) if crop.person not in training_names]:
        return held_out_crops
    raise GazedError("all labelled people are in the training set; collect and label another person for evaluation")


def copy_weights(source_directory: Path, output_directory: Path) -> None:
    """Validate and copy both networks. Existing files are replaced only after both copies have been written."""
    for name in NETWORK_FILE_NAMES:
        EyeNetwork(source_directory / name)  # raises a descriptive GazedError if the file is invalid
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for name in NETWORK_FILE_NAMES:
            shutil.copyfile(source_directory / name, stack.enter_context(write_atomically(output_directory / name)))
