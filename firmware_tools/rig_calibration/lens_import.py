"""Read a lens calibration that OpenCV (YAML, XML or JSON) or ROS (camera_info YAML) has written."""

import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gazed.errors import GazedError
from gazed.fileio.config_loader import quote_text, read_text
from gazed.rig import COEFFICIENT_COUNTS

# OpenCV has no standard keys. These are from its samples and tutorials, and from ROS's files and messages.
MATRIX_KEYS = ("camera_matrix", "cameraMatrix", "Camera_Matrix", "K", "k")
COEFFICIENT_KEYS = (
    "distortion_coefficients",
    "Distortion_Coefficients",
    "dist_coeffs",
    "dist_coeff",
    "distCoeffs",
    "D",
    "d",
)
SIZE_KEYS = (("image_width", "image_Width", "width"), ("image_height", "image_Height", "height"))
MODEL_ALIASES = {"fisheye": "equidistant"}
DISTORTION_MODELS = tuple(name for name in COEFFICIENT_COUNTS if name)
MAX_BRACKET_COUNT = 1000  # OpenCV's parser is recursive, and has no depth limit
MAX_SKEW_FRACTION = 1e-3  # of the focal length


def read_lens_calibration(path: Path, distortion_model: str | None = None) -> dict[str, Any]:
    """Return keys of a rig's camera table. `size_px` is absent if the file does not state it.

    `distortion_model` overrides the file's model.
    """
    text = read_text(path).lstrip()
    if text.count("[") + text.count("{") > MAX_BRACKET_COUNT:
        raise GazedError(f"{path}: has over {MAX_BRACKET_COUNT} lists or tables; remove the image points from it")
    if not text.startswith(("%YAML", "<?xml", "{")):
        # OpenCV's parser requires this signature, a single document, and list items that are indented below their key.
        text = "%YAML:1.0\n" + re.sub(r"(?m)^(?= *- )", " ", text.partition("\n---")[0]) + "\n"
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return _read_intrinsics(storage, distortion_model)
    except (cv2.error, SystemError) as error:  # the constructor wraps cv2.error in SystemError
        raise GazedError(f"{path}: not a calibration file of OpenCV or ROS") from error
    except ValueError as error:
        raise GazedError(f"{path}: {error}") from error


def _read_intrinsics(storage: cv2.FileStorage, distortion_model: str | None) -> dict[str, Any]:
    matrix = _read_numbers(storage, MATRIX_KEYS)
    coefficients = _read_numbers(storage, COEFFICIENT_KEYS)
    if len(matrix) != 9:
        raise ValueError(f"expected 9 numbers in {' or '.join(MATRIX_KEYS)}, got {len(matrix)}")
    if not coefficients:
        raise ValueError(f"has no distortion coefficients; expected one of the keys {', '.join(COEFFICIENT_KEYS)}")
    focal_x_px, skew_px, principal_x_px, _, focal_y_px, principal_y_px, *last_row = matrix
    if abs(skew_px) > MAX_SKEW_FRACTION * abs(focal_x_px) or not np.allclose(last_row, (0, 0, 1)):
        raise ValueError("the camera matrix must be row-major and have no skew")
    intrinsics: dict[str, Any] = {
        "focal_px": (focal_x_px, focal_y_px),
        "principal_px": (principal_x_px, principal_y_px),
        "distortion": coefficients,
        "distortion_model": distortion_model or _read_distortion_model(storage, len(coefficients)),
    }
    width, height = (_read_numbers(storage, size_keys) for size_keys in SIZE_KEYS)
    if width and height:
        intrinsics["size_px"] = (int(width[0]), int(height[0]))
    return intrinsics


def _read_distortion_model(storage: cv2.FileStorage, coefficient_count: int) -> str | None:
    if name := storage.getNode("distortion_model").string():
        if (name := MODEL_ALIASES.get(name, name)) not in DISTORTION_MODELS:
            raise ValueError(f"distortion_model {quote_text(name)} is not one of: {', '.join(DISTORTION_MODELS)}")
        return name
    if is_fisheye := _read_numbers(storage, ("fisheye_model",)):  # OpenCV's calibration tutorial writes it
        return "equidistant" if is_fisheye[0] else None
    if coefficient_count == 4:
        raise ValueError(
            "four coefficients may be a fisheye's or a pinhole's; specify --distortion-model equidistant or plumb_bob"
        )
    return None


def _read_numbers(storage: cv2.FileStorage, keys: tuple[str, ...]) -> list[float]:
    """Return the numbers at the first of `keys` that exists, in row-major order."""
    for key in keys:
        if not (node := storage.getNode(key)).empty():
            return _flatten_node(node, key)
    return []


def _flatten_node(node: cv2.FileNode, key: str) -> list[float]:
    if node.isMap():
        return _flatten_node(node.getNode("data"), key)
    if node.isSeq():
        return [number for index in range(node.size()) for number in _flatten_node(node.at(index), key)]
    if not (node.isInt() or node.isReal()) or not np.isfinite(node.real()):
        raise ValueError(f"{key}: expected finite numbers")
    return [node.real()]
