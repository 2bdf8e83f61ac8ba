"""Face detection with MediaPipe's short-range detector, and pose measurement with its 468-landmark face mesh."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gazed.head.face import EYE_CENTRE_SPACING_MM, Face
from gazed.head.litert_model import LiteRtModel
from gazed.head.models import DETECTION_MODEL, LANDMARK_MODEL, read_model
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import FloatArray, Pixels
from gazed.numeric.rotation import compute_head_rotation

MIN_DETECTION_PROBABILITY = 0.25  # low, for infrared faces; the mesh's score rejects the false positives
MIN_DETECTION_LOGIT = math.log(MIN_DETECTION_PROBABILITY / (1 - MIN_DETECTION_PROBABILITY))
CONFIDENT_MESH_LOGIT = 8.0  # at or above this score, a mesh is accepted without verification by the detector
VERIFICATION_CROP_SCALE = 1.3
MAX_VERIFICATION_ERROR_MM = 20.0
MAX_FACES_PER_TILE = 4
MAX_MESH_ITERATIONS = 3
CONVERGENCE_TOLERANCE_MM = 6.0  # if an iteration moves an eye further than this, its crop was misaligned
MESH_CROP_SCALE = 1.5  # ratio of the crop to the face in the mesh's training data
FACE_HEIGHT_MM = 172.0  # from the top of the mesh to the chin

# Bias corrections, fitted on simulated subjects: the mesh reports a yaw of 60 degrees as 48, and too low a pitch.
YAW_SATURATION_DEG = 110.0
MAX_YAW_CORRECTION_DEG = 15.0
PITCH_CORRECTION_DEG = 3.0

# Indices into the mesh's landmarks.
LEFT_EYE_CORNER_INDICES = [362, 263]
RIGHT_EYE_CORNER_INDICES = [133, 33]
FOREHEAD_INDEX = 10
CHIN_INDEX = 152
# Symmetric pairs: the eye corners, brow, temple, cheek and jaw.
LEFT_SIDE_INDICES = [362, 263, 334, 356, 454, 425, 288]
RIGHT_SIDE_INDICES = [133, 33, 105, 127, 234, 205, 58]


class _FaceDetection(NamedTuple):
    mesh_crop: Patch
    eyes_px: FloatArray  # rows: the subject's left and right eye


class _MeshFit(NamedTuple):
    face: Face
    logit: float


class MediaPipeFaceDetector:
    """Implements `FaceFinder` with the downloaded MediaPipe models."""

    def __init__(self, model_directory: Path | None = None, mirrored: bool = False) -> None:
        self._detection_model = LiteRtModel(read_model(DETECTION_MODEL, model_directory), input_min=-1.0)
        self._mesh_model = LiteRtModel(read_model(LANDMARK_MODEL, model_directory), input_min=0.0)
        self._mirrored = mirrored
        anchors = np.vstack([_generate_anchors(16, 2), _generate_anchors(8, 6)])
        self._anchors_px = anchors * self._detection_model.size_px - 0.5

    def search(self, pixels: Pixels, x: float, y: float, side_px: float, angle_deg: float) -> list[Face]:
        faces = []
        for crop, _ in self._detect_faces(pixels, Patch(x, y, side_px, self._detection_model.size_px, angle_deg)):
            mesh_fit = self._iterate_mesh(pixels, crop, None)
            if mesh_fit and mesh_fit.logit < CONFIDENT_MESH_LOGIT:  # the detector may report a sideways face as upright
                rotated_crops = (crop._replace(angle_deg=crop.angle_deg + roll_deg) for roll_deg in (90, -90))
                rotated_fits = (self._iterate_mesh(pixels, rotated_crop, None) for rotated_crop in rotated_crops)
                mesh_fit = max([mesh_fit, *filter(None, rotated_fits)], key=lambda mesh_fit: mesh_fit.logit)
            if mesh_fit and self._verify_fit(pixels, mesh_fit):
                faces.append(mesh_fit.face)
        return faces

    def measure(self, pixels: Pixels, initial_face: Face, doubted: bool) -> Face | None:
        mesh_fit = self._iterate_mesh(pixels, self._compute_mesh_crop(initial_face), initial_face)
        return mesh_fit.face if mesh_fit and (not doubted or self._verify_fit(pixels, mesh_fit)) else None

    def _iterate_mesh(self, pixels: Pixels, crop: Patch, previous_face: Face | None) -> _MeshFit | None:
        """Fit the mesh and re-crop until the eye positions change by less than `CONVERGENCE_TOLERANCE_MM`.

        One fit corrects only part of the misalignment of `crop`. Return None if they do not converge: an unconverged
        mesh could drift from one face to another.
        """
        for _ in range(MAX_MESH_ITERATIONS + (previous_face is None)):
            mesh_fit = self._fit_mesh(pixels, crop)
            if not mesh_fit or (
                previous_face and _compute_eye_error_mm(mesh_fit.face, previous_face.eyes_px) < CONVERGENCE_TOLERANCE_MM
            ):
                return mesh_fit
            previous_face = mesh_fit.face
            crop = self._compute_mesh_crop(mesh_fit.face)
        return None

    def _verify_fit(self, pixels: Pixels, mesh_fit: _MeshFit) -> bool:
        """Return whether `mesh_fit` is accepted.

        Any texture can give a logit below `CONFIDENT_MESH_LOGIT`, so such a fit requires a detection with the same eye
        positions.
        """
        if mesh_fit.logit >= CONFIDENT_MESH_LOGIT:
            return True
        crop = self._compute_mesh_crop(mesh_fit.face)
        tile = crop._replace(side_px=VERIFICATION_CROP_SCALE * crop.side_px, size_px=self._detection_model.size_px)
        return any(
            _compute_eye_error_mm(mesh_fit.face, detection.eyes_px) < MAX_VERIFICATION_ERROR_MM
            for detection in self._detect_faces(pixels, tile)
        )

    def _compute_mesh_crop(self, face: Face) -> Patch:
        """Return the upright square around the landmarks of `face`, enlarged by `MESH_CROP_SCALE`."""
        x, y, _ = face.landmarks_px.T
        return Patch.from_points(x + 1j * y, MESH_CROP_SCALE, self._mesh_model.size_px, face.angle_deg)

    def _detect_faces(self, pixels: Pixels, tile: Patch) -> list[_FaceDetection]:
        """Return the faces in `tile` by descending score, after weighted non-maximum suppression."""
        regressions, logits = self._detection_model.run_inference(tile.extract_image(pixels))
        anchor_indices = np.flatnonzero(logits.ravel() > MIN_DETECTION_LOGIT)
        scores = 1 / (1 + np.exp(-logits.ravel()[anchor_indices]))
        boxes = regressions[0, anchor_indices].reshape(-1, 8, 2)  # centre, size, two eyes and four other keypoints
        boxes[:, [0, 2, 3]] += self._anchors_px[anchor_indices, None]
        detections: list[_FaceDetection] = []
        while len(scores) and len(detections) < MAX_FACES_PER_TILE:
            best_box = boxes[scores.argmax()]
            overlap_mask = np.abs(boxes[:, 0] - best_box[0]).max(1) <= abs(best_box[1, 0]) / 2
            detections.append(self._decode_box(tile, np.average(boxes[overlap_mask], 0, scores[overlap_mask])))
            boxes, scores = boxes[~overlap_mask], scores[~overlap_mask]
        return detections

    def _decode_box(self, tile: Patch, box: FloatArray) -> _FaceDetection:
        centre, image_left_eye, image_right_eye = _transform_points(tile, box[[0, 2, 3]])
        angle_deg = math.degrees(math.atan2(*(image_right_eye - image_left_eye)[::-1]))
        side_px = MESH_CROP_SCALE * tile.scale * max(float(box[1, 0]), 1)
        eye_positions_px = [image_left_eye, image_right_eye] if self._mirrored else [image_right_eye, image_left_eye]
        crop = Patch(centre[0], centre[1], side_px, self._mesh_model.size_px, angle_deg)
        return _FaceDetection(crop, np.array(eye_positions_px))

    def _fit_mesh(self, pixels: Pixels, crop: Patch) -> _MeshFit | None:
        image = crop.extract_image(pixels)
        points, logit = self._mesh_model.run_inference(np.asarray(cv2.flip(image, 1)) if self._mirrored else image)
        if not logit.item() > 0:
            return None
        points = points.reshape(-1, 3) - (0.5, 0.5, 0)  # the model's origin is the first pixel's corner, not its centre
        if self._mirrored:
            points[:, 0] = crop.size_px - 1 - points[:, 0]
        landmarks_px = np.column_stack([_transform_points(crop, points[:, :2]), points[:, 2] * crop.scale])
        return _MeshFit(_build_face(landmarks_px, self._mirrored), logit.item())


def _transform_points(patch: Patch, points_px: FloatArray) -> FloatArray:
    """Transform rows of (x, y) from patch coordinates to image coordinates."""
    matrix = patch.compute_affine_matrix()
    return points_px @ matrix[:, :2].T + matrix[:, 2]


def _compute_eye_error_mm(face: Face, eye_positions_px: FloatArray) -> float:
    """Return the largest coordinate difference between the eyes of `face` and `eye_positions_px`."""
    return float(np.abs(face.eyes_px - eye_positions_px).max()) / face.px_per_mm


def _generate_anchors(grid_size: int, anchors_per_cell: int) -> FloatArray:
    """Return the anchor centres of one detector layer, normalized to the range 0 to 1."""
    cell_centres = (np.arange(grid_size) + 0.5) / grid_size
    return np.stack(np.meshgrid(cell_centres, cell_centres), -1).reshape(-1, 2).repeat(anchors_per_cell, 0)


def _build_face(landmarks_px: FloatArray, is_mirrored: bool) -> Face:
    """Estimate the pose from the mesh's landmarks, and convert them to head coordinates."""
    eye_positions_px = landmarks_px[[LEFT_EYE_CORNER_INDICES, RIGHT_EYE_CORNER_INDICES]].sum(1) / 2
    right_axis = (landmarks_px[RIGHT_SIDE_INDICES] - landmarks_px[LEFT_SIDE_INDICES]).sum(0)
    up_axis = landmarks_px[FOREHEAD_INDEX] - landmarks_px[CHIN_INDEX]
    width_scale = math.dist(eye_positions_px[0], eye_positions_px[1]) / EYE_CENTRE_SPACING_MM
    height_scale = math.hypot(*up_axis) / FACE_HEIGHT_MM
    right_axis, up_axis = right_axis / math.hypot(*right_axis), up_axis / math.hypot(*up_axis)
    # The mesh's depths are inaccurate, so the weight of a length decreases as it aligns with the camera ray.
    width_weight, height_weight = (1 - right_axis[2] ** 2) ** 3, (1 - up_axis[2] ** 2) ** 3
    px_per_mm = (width_weight * width_scale + height_weight * height_scale) / (width_weight + height_weight)
    # The cross product of `right_axis` and `up_axis`; np.cross is several times slower for one pair.
    back_axis = (right_axis[[1, 2, 0]] * up_axis[[2, 0, 1]] - right_axis[[2, 0, 1]] * up_axis[[1, 2, 0]]) * (
        -1 if is_mirrored else 1
    )
    yaw_deg = math.degrees(math.atan2(right_axis[2], back_axis[2]))
    yaw_correction_deg = max(min(yaw_deg**3 / YAW_SATURATION_DEG**2, MAX_YAW_CORRECTION_DEG), -MAX_YAW_CORRECTION_DEG)
    correction_rotation = compute_head_rotation(yaw_correction_deg, PITCH_CORRECTION_DEG, 0.0)
    axes = px_per_mm * np.column_stack([right_axis, up_axis, back_axis]) @ correction_rotation
    origin_px = (eye_positions_px[0] + eye_positions_px[1]) / 2
    points_mm = (np.vstack([eye_positions_px, landmarks_px]) - origin_px) @ np.linalg.inv(axes).T
    return Face(np.column_stack([axes, origin_px]), points_mm[:2], points_mm[2:])
