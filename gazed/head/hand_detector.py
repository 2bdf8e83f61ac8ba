"""Find a hand next to a face with MediaPipe's hand landmark model, and classify its position.

MediaPipe's palm detector is unreliable on grey images, so the landmark model runs directly on crops around the face.
Points are complex: x + 1j * y.
"""

import cmath
import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.head.face import Face
from gazed.head.litert_model import LiteRtModel
from gazed.head.models import HAND_MODEL, read_model
from gazed.imaging.patches import Patch
from gazed.messages import HandPosition
from gazed.numeric.arrays import Pixels

MAX_INFERENCE_COUNT = 2  # per call; it bounds the CPU time
REFINEMENT_PROBABILITY = 0.1  # from this score, the crop is centred on the landmarks and evaluated again
DETECTION_PROBABILITY = 0.8
TRACKING_PROBABILITY = 0.5
HAND_CROP_SCALE = 2.0  # ratio of the crop to the hand in the model's training data
WRIST_INDEX = 0
MIDDLE_KNUCKLE_INDEX = 9

# The following are in the upright face frame: millimetres at the face's distance from the midpoint of the eyes, y down.
SEARCH_CROP_SIDE_MM = 280.0
SEARCH_CROPS = ((-85 + 80j, 0.0), (85 + 80j, 0.0), (120j, 0.0), (-40 + 100j, 60.0), (40 + 100j, -60.0))  # with rotation
MOUTH_CENTRE_MM = np.array((0.0, -68.0, -22.0))  # in head coordinates
MOUTH_RADIUS_MM = 10.0
MAX_FINGERTIP_Y_MM = 110.0  # a raised hand reaches above the chin
MAX_HAND_X_MM = 200.0
MIN_EAR_X_MM = 45.0
# A hand on the steering wheel can overlap the face in the image, but is much nearer to the camera.
MIN_HAND_SIZE_MM, MAX_HAND_SIZE_MM = 60.0, 260.0

HandLandmarks = NDArray[np.complex128]


class HandSearch(NamedTuple):
    """The state between calls of `find_hand`."""

    crop: Patch | None = None  # of the hand that is being tracked or confirmed
    is_confirmed: bool = False
    next_index: int = 0  # into SEARCH_CROPS

    def translate_crop(self, x_px: float, y_px: float) -> "HandSearch":
        crop = self.crop
        return self._replace(crop=crop._replace(x=crop.x + x_px, y=crop.y + y_px)) if crop else self


class HandDetector:
    def __init__(self, model_directory: Path | None = None) -> None:
        self._model = LiteRtModel(read_model(HAND_MODEL, model_directory), input_min=0.0)

    def find_hand(self, pixels: Pixels, face: Face, search_state: HandSearch) -> tuple[HandPosition, HandSearch]:
        """Continue `search_state`: evaluate its crop if it has one, otherwise the next of `SEARCH_CROPS`."""
        crop, is_confirmed, index = search_state
        for _ in range(MAX_INFERENCE_COUNT):
            is_refined = crop is not None
            if crop is None:
                crop = self._make_search_crop(face, index)
            landmarks_px, probability = self._fit_landmarks(pixels, crop)
            hand_position = classify_hand(landmarks_px, face)
            crop = self._make_hand_crop(landmarks_px)
            if hand_position != "none" and probability >= (
                TRACKING_PROBABILITY if is_confirmed else DETECTION_PROBABILITY
            ):
                return hand_position, HandSearch(crop, True, index)
            if is_refined or probability < REFINEMENT_PROBABILITY:
                # After losing a hand, the search restarts at the crop in which it was found.
                index = index if is_confirmed else (index + 1) % len(SEARCH_CROPS)
                crop, is_confirmed = None, False
        return "none", HandSearch(crop, False, index)

    def _make_search_crop(self, face: Face, index: int) -> Patch:
        offset_mm, rotation_deg = SEARCH_CROPS[index]
        origin_px, scale = _compute_face_frame(face)
        centre_px = origin_px + scale * offset_mm
        side_px = SEARCH_CROP_SIDE_MM * abs(scale)
        return Patch(centre_px.real, centre_px.imag, side_px, self._model.size_px, face.angle_deg + rotation_deg)

    def _make_hand_crop(self, landmarks_px: HandLandmarks) -> Patch:
        """Return the crop in which the fingers point up."""
        angle_rad = cmath.phase((landmarks_px[MIDDLE_KNUCKLE_INDEX] - landmarks_px[WRIST_INDEX]) * 1j)
        return Patch.from_points(landmarks_px, HAND_CROP_SCALE, self._model.size_px, math.degrees(angle_rad))

    def _fit_landmarks(self, pixels: Pixels, crop: Patch) -> tuple[HandLandmarks, float]:
        points, probability, *_ = self._model.run_inference(crop.extract_image(pixels))
        landmarks_px = [complex(*crop.transform_to_image(x, y)) for x, y, _ in points.reshape(-1, 3).tolist()]
        return np.array(landmarks_px), probability.item()


def classify_hand(landmarks_px: HandLandmarks, face: Face) -> HandPosition:
    origin_px, scale = _compute_face_frame(face)
    points_mm = (landmarks_px - origin_px) / scale
    size_mm = np.abs(points_mm[:, None] - points_mm).max()
    x_mm = abs(points_mm.real.mean())
    is_raised = points_mm.imag.min() <= MAX_FINGERTIP_Y_MM and x_mm <= MAX_HAND_X_MM
    if not (is_raised and MIN_HAND_SIZE_MM <= size_mm <= MAX_HAND_SIZE_MM):
        return "none"
    mouth_centre_mm = (complex(*face.transform_to_image(MOUTH_CENTRE_MM)[:2]) - origin_px) / scale
    hull_mm = cv2.convexHull(np.column_stack([points_mm.real, points_mm.imag]).astype(np.float32))
    if (
        cv2.pointPolygonTest(hull_mm, (mouth_centre_mm.real, mouth_centre_mm.imag), measureDist=True)
        >= -MOUTH_RADIUS_MM
    ):
        return "mouth"
    return "ear" if x_mm >= MIN_EAR_X_MM else "face"


def _compute_face_frame(face: Face) -> tuple[complex, complex]:
    """Return the origin and the complex scale that map the upright face frame to the image."""
    return complex(*face.pose[:2, 3]), cmath.rect(face.px_per_mm, math.radians(face.angle_deg))
