"""Identifies the models behind the source `appearance`, so that a calibration is applied only to their output."""

import hashlib
import os
from pathlib import Path

import msgspec

import gazed.eyes
import gazed.gaze
from gazed.eyes.extractor import EyeSettings
from gazed.gaze.settings import GazeSettings
from gazed.head.tracker import HeadSettings

PREPROCESSING_VERSION = 1  # increment it when a change of code alters the source's output for the same weights
WEIGHT_SUFFIXES = (".npz", ".onnx")
UNRELATED_GAZE_KEYS = ("model", "filter", "average_s")
IDENTIFIER_LENGTH = 16


def compute_appearance_model_id(head: HeadSettings, eyes: EyeSettings, gaze: GazeSettings) -> str:
    """Return a digest of the settings that select models, and of the weights of the eye and gaze stages."""
    gaze_values = [value for key, value in msgspec.structs.asdict(gaze).items() if key not in UNRELATED_GAZE_KEYS]
    digest = hashlib.sha256(f"{PREPROCESSING_VERSION} {head.tracker} {eyes.extractor} {gaze_values}".encode())
    paths = [path for package in (gazed.eyes, gazed.gaze) for path in sorted(Path(package.__path__[0]).rglob("*.*"))]
    paths += sorted(Path(eyes.weights).glob("*.*")) if eyes.weights else []
    paths += [Path(eyes.region_weights)] if eyes.region_weights else []
    for path in paths:
        if path.suffix in WEIGHT_SUFFIXES and os.access(path, os.R_OK):  # the extractor reports an unreadable file
            digest.update(path.read_bytes())
    return digest.hexdigest()[:IDENTIFIER_LENGTH]
