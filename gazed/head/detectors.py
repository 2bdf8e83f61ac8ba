"""The factory of the face detectors, and head detection in a still image without a rig."""

from pathlib import Path
from typing import Literal

import numpy as np

from gazed.head.face import FaceFinder
from gazed.head.face_search import SEARCH_ROLLS_DEG, SearchTile, compute_tile_pyramid
from gazed.head.pose import HeadPoseEstimator, TrackedHead
from gazed.numeric.arrays import GreyImage
from gazed.rig import Camera

FaceDetectorName = Literal["mesh", "moments"]

MIN_TILE_SIDE_PX = 256  # smaller tiles would only add faces that are too small to measure
# A nearly orthographic camera gives angles relative to the camera ray, which need no intrinsics.
ORTHOGRAPHIC_FOCAL_PX = 100_000.0


def create_face_detector(
    name: FaceDetectorName, model_directory: str | None = None, is_mirrored: bool = False
) -> FaceFinder:
    """Create the detector `name`.

    Its module is imported lazily, so that the other detector's libraries are not loaded.
    """
    if name == "moments":
        from gazed.head.moments.detector import MomentsFaceDetector

        return MomentsFaceDetector(is_mirrored)
    from gazed.head.mediapipe_detector import MediaPipeFaceDetector

    return MediaPipeFaceDetector(Path(model_directory) if model_directory else None, is_mirrored)


def detect_head(detector: FaceFinder, image: GreyImage) -> TrackedHead | None:
    """Return the largest face of the first tile that contains one. The head's `position_mm` is not meaningful."""
    height, width = image.shape
    centre_px = width / 2, height / 2
    tiles = compute_tile_pyramid(np.zeros(2), np.array([width, height], float), MIN_TILE_SIDE_PX)
    tiles.insert(1, SearchTile(*centre_px, 2 * max(width, height)))  # for a face that is larger than the image
    for roll_deg in SEARCH_ROLLS_DEG:
        for tile in tiles:
            if faces := detector.search(image, *tile, roll_deg):
                face = max(faces, key=lambda face: face.px_per_mm)
                camera = Camera((width, height), (ORTHOGRAPHIC_FOCAL_PX,) * 2, centre_px, (0, 0, 0), (0, 0, 1000))
                return TrackedHead(HeadPoseEstimator(camera).estimate_head(face, track_id=1), face)
    return None
