"""Detection of the tag, of the sheet's reflection and of the LEDs' reflections in an image of the mirror."""

from dataclasses import dataclass

import cv2
import numpy as np

from firmware_tools.rig_calibration.boards import BoardDetection, CalibrationBoard
from gazed.numeric.arrays import FloatArray, GreyImage

BLOB_THRESHOLD = 235  # grey level
MAX_BLOB_AREA_FRACTION = 0.002  # of the image
BLOB_MARGIN_PX = 4


@dataclass(frozen=True)
class MirrorView:
    tag: BoardDetection
    sheet: BoardDetection | None
    blobs_px: FloatArray  # (n, 2): candidates for the reflections of the LEDs


def detect_mirror_view(
    image: GreyImage, sheet_board: CalibrationBoard, tag_board: CalibrationBoard
) -> MirrorView | None:
    """Detect `tag_board` and the reflections of `sheet_board` and of the LEDs in `image`.

    Return None if `tag_board` is not visible.
    """
    tag_detection = tag_board.detect_corners(image)
    if tag_detection is None:
        return None
    return MirrorView(tag_detection, sheet_board.detect_corners(image, mirrored=True), _detect_bright_blobs(image))


def _detect_bright_blobs(image: GreyImage) -> FloatArray:
    """Return the centroids of the isolated blobs in `image` with grey levels of at least `BLOB_THRESHOLD`.

    Blobs that exceed `MAX_BLOB_AREA_FRACTION` of the image or are within `BLOB_MARGIN_PX` of its border are excluded.
    """
    _, _, component_statistics, _ = cv2.connectedComponentsWithStats((image >= BLOB_THRESHOLD).astype(np.uint8))
    centroids_px = []
    for blob_left, blob_top, width, height, area in component_statistics[1:]:
        left_px, top_px = blob_left - BLOB_MARGIN_PX, blob_top - BLOB_MARGIN_PX
        right_px, bottom_px = blob_left + width + BLOB_MARGIN_PX, blob_top + height + BLOB_MARGIN_PX
        is_inside = left_px >= 0 and top_px >= 0 and right_px <= image.shape[1] and bottom_px <= image.shape[0]
        if not is_inside or area > MAX_BLOB_AREA_FRACTION * image.size:
            continue
        patch = image[top_px:bottom_px, left_px:right_px].astype(np.float32)
        background_level = np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]]).max()
        if background_level < BLOB_THRESHOLD:
            moments = cv2.moments(np.maximum(patch - background_level, 0))
            centroids_px.append((left_px + moments["m10"] / moments["m00"], top_px + moments["m01"] / moments["m00"]))
    return np.array(centroids_px).reshape(-1, 2)
