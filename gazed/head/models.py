"""Locates and validates the files of Google's MediaPipe face models (Apache-2.0). It never uses the network."""

import hashlib
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from gazed.errors import GazedError

MAX_MODEL_BYTES = 1 << 23
INSTALLED_MODEL_DIRECTORY = Path(sys.prefix, "share/gazed/models")  # shared by all users of an installation


@dataclass(frozen=True)
class FaceModelFile:
    path_in_wheel: str
    sha256: str

    @property
    def name(self) -> str:
        return Path(self.path_in_wheel).name

    def verify_checksum(self, model_bytes: bytes) -> bool:
        return hashlib.sha256(model_bytes).hexdigest() == self.sha256


DETECTION_MODEL = FaceModelFile(
    "mediapipe/modules/face_detection/face_detection_short_range.tflite",
    "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8",
)
LANDMARK_MODEL = FaceModelFile(
    "mediapipe/modules/face_landmark/face_landmark.tflite",
    "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
)
HAND_MODEL = FaceModelFile(
    "mediapipe/modules/hand_landmark/hand_landmark_full.tflite",
    "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3",
)
FACE_MODELS = (DETECTION_MODEL, LANDMARK_MODEL, HAND_MODEL)


def get_default_model_directory() -> Path:
    """Return `$GAZED_MODELS`, else `INSTALLED_MODEL_DIRECTORY` if it exists, else `$XDG_DATA_HOME/gazed/models`."""
    if directory := os.environ.get("GAZED_MODELS"):
        return Path(directory)
    if INSTALLED_MODEL_DIRECTORY.is_dir():
        return INSTALLED_MODEL_DIRECTORY
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "gazed/models")


def read_model(model_file: FaceModelFile, directory: Path | None = None) -> bytes:
    """Return the content of `model_file`. Raise GazedError if the file is unreadable or its SHA-256 does not match."""
    path = (directory or get_default_model_directory()) / model_file.name
    fetch_command = "gazed models fetch" + (f" --folder {shlex.quote(str(directory))}" if directory else "")
    try:
        with path.open("rb") as file:
            model_bytes = file.read(MAX_MODEL_BYTES)
    except OSError as error:
        raise GazedError(f"{path}: cannot read the face model ({error.strerror}); run `{fetch_command}`") from error
    if not model_file.verify_checksum(model_bytes):
        raise GazedError(f"{path}: the face model is corrupt (SHA-256 mismatch); run `{fetch_command}`")
    return model_bytes


def has_models(directory: Path | None = None) -> bool:
    """Return whether `directory` contains a valid copy of every face model."""
    try:
        return all(read_model(model_file, directory) for model_file in FACE_MODELS)
    except GazedError:
        return False
