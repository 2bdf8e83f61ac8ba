"""Detects faces from dark tiles, verifies their eyes with the coarse eye network, and measures the pose by moments."""

import cmath
import itertools
import math
from typing import NamedTuple

import numpy as np

from gazed.eyes.cnn_model import COARSE_FIELD_MM, DEFAULT_WEIGHTS_DIRECTORY, EyeNetwork
from gazed.eyes.detection import detect_eyes
from gazed.head.face import EYE_CENTRE_SPACING_MM, EYE_CENTRES_MM, Face
from gazed.head.moments.landmarks import HeadAnglePrior, compute_unit_length_mm, fit_landmarks
from gazed.head.moments.pairs import SEARCH_IMAGE_SIZE_PX, propose_eye_pairs
from gazed.head.moments.patterns import FacePatterns, describe_face
from gazed.head.template_tracker import ComplexPoints
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import Pixels
from gazed.numeric.rotation import compute_head_rotation

MAX_VERIFIED_PAIRS = 6  # per tile
DUPLICATE_PAIR_TOLERANCE_MM = 12.0
MAX_EYE_ITERATIONS = 3
CONVERGENCE_TOLERANCE_MM = 3.0
MAX_EYE_SHIFT_MM = 22.0  # from the expected position; enough to move from a brow to its eye, but not to the other eye
CONFIDENT_PROBABILITY = 0.9
MAX_UNKNOWN_PROBABILITY = 0.5  # for an eye to count as visible
# Indexed by the number of confidently open eyes. Any dark line may be classified as a closed eye.
MIN_FACE_SCORE_BY_OPEN_EYE_COUNT = (0.75, 0.6, 0.4)
MIN_TRACKED_FACE_SCORE = 0.2

# Standard deviations of yaw and pitch, from the linear regression and from template tracking.
REGRESSION_SIGMA_DEG = np.array([10.0, 8.0])
TRACKING_SIGMA_DEG = np.array([3.0, 3.0])


class _VerifiedEyePair(NamedTuple):
    """The network's result for two eyes, ordered left to right in an upright image."""

    positions_px: ComplexPoints
    is_visible: list[bool]
    open_count: int  # of eyes that are open with high confidence


class MomentsFaceDetector:
    """Implements `FaceFinder` with only the weights that are bundled with gazed."""

    def __init__(self, mirrored: bool = False) -> None:
        self._network = EyeNetwork(DEFAULT_WEIGHTS_DIRECTORY / "coarse.onnx")
        self._patterns = FacePatterns.load()
        self._handedness = -1 if mirrored else 1

    def search(self, pixels: Pixels, x: float, y: float, side_px: float, angle_deg: float) -> list[Face]:
        tile = Patch(x, y, side_px, SEARCH_IMAGE_SIZE_PX, angle_deg)
        eye_pairs = propose_eye_pairs(tile.extract_image(pixels), self._patterns)
        faces = []
        for _ in range(MAX_VERIFIED_PAIRS):
            if not len(eye_pairs):
                break
            eye_pair = eye_pairs[0]
            eye_spacing = abs(eye_pair[1] - eye_pair[0])
            expected_positions_px = np.array(
                [complex(*tile.transform_to_image(eye.real, eye.imag)) for eye in eye_pair.tolist()]
            )
            eyes = self._verify_eyes(pixels, expected_positions_px, tile.scale * eye_spacing / EYE_CENTRE_SPACING_MM)
            if face := self._measure_new_face(pixels, eyes):
                faces.append(face)
                eye_pairs = eye_pairs[np.abs(eye_pairs.mean(1) - eye_pair.mean()) > 2 * eye_spacing]
            else:
                tolerance = DUPLICATE_PAIR_TOLERANCE_MM / EYE_CENTRE_SPACING_MM * eye_spacing
                eye_pairs = eye_pairs[np.abs(eye_pairs - eye_pair).max(1) > tolerance]
        return faces

    def measure(self, pixels: Pixels, initial_face: Face, doubted: bool) -> Face | None:
        """Measure the face near `initial_face`.

        Unless `doubted` is true, the angles of `initial_face` are a strong prior, because tracking is more precise than
        the landmarks.
        """
        expected_positions_px = np.asarray(initial_face.eyes_px @ (1, 1j), complex)[:: -self._handedness]
        eyes = self._verify_eyes(pixels, expected_positions_px, initial_face.px_per_mm)
        if not any(eyes.is_visible):
            return None
        shifts_px = eyes.positions_px - expected_positions_px
        # An occluded eye is shifted like the visible one.
        eye_positions_px = expected_positions_px + np.where(eyes.is_visible, shifts_px, shifts_px[::-1])
        if doubted:
            return self._measure_face(pixels, eye_positions_px, MIN_FACE_SCORE_BY_OPEN_EYE_COUNT[eyes.open_count])
        right_z, up_z, back_z = initial_face.pose[2, :3].tolist()
        angles_rad = math.atan2(self._handedness * right_z, math.hypot(up_z, back_z)), math.atan2(up_z, back_z)
        tracking_prior = HeadAnglePrior(np.degrees(angles_rad), TRACKING_SIGMA_DEG)
        return self._measure_face(pixels, eye_positions_px, MIN_TRACKED_FACE_SCORE, tracking_prior)

    def _measure_new_face(self, pixels: Pixels, eyes: _VerifiedEyePair) -> Face | None:
        """Measure the face around `eyes`.

        Its upright score must exceed its inverted score, since an inverted face also has two valid eyes.
        """
        if not all(eyes.is_visible):
            return None
        inverted_score = self._patterns.compute_face_scores(describe_face(pixels, eyes.positions_px[::-1])).item()
        min_score = max(MIN_FACE_SCORE_BY_OPEN_EYE_COUNT[eyes.open_count], inverted_score)
        return self._measure_face(pixels, eyes.positions_px, min_score)

    def _measure_face(
        self,
        pixels: Pixels,
        eye_positions_px: ComplexPoints,
        min_score: float,
        tracking_prior: HeadAnglePrior | None = None,
    ) -> Face | None:
        """Return the face around `eye_positions_px`, or None unless its score exceeds `min_score`."""
        descriptor = describe_face(pixels, eye_positions_px)
        if not self._patterns.compute_face_scores(descriptor).item() > min_score:
            return None
        prior = HeadAnglePrior(self._patterns.predict_angles_deg(descriptor)[0], REGRESSION_SIGMA_DEG)
        return self._build_face(
            pixels, eye_positions_px, prior.fuse_with_prior(tracking_prior) if tracking_prior else prior
        )

    def _verify_eyes(self, pixels: Pixels, expected_positions_px: ComplexPoints, px_per_mm: float) -> _VerifiedEyePair:
        """Classify each expected position with the network, iteratively re-centring on the detected eyes."""
        side_px = COARSE_FIELD_MM * px_per_mm
        angle_deg = math.degrees(cmath.phase(expected_positions_px[1] - expected_positions_px[0]))
        positions_px = expected_positions_px
        for _ in range(MAX_EYE_ITERATIONS):
            previous_positions_px = positions_px
            patches = [
                Patch(position_px.real, position_px.imag, side_px, self._network.size_px, angle_deg)
                for position_px in previous_positions_px.tolist()
            ]
            detections = detect_eyes(self._network, pixels, patches)
            outputs = [detection.output for detection in detections]
            positions_px = np.array([complex(detection.region.x, detection.region.y) for detection in detections])
            has_no_eye = all(output.unknown_probability > CONFIDENT_PROBABILITY for output in outputs)
            if has_no_eye or np.abs(positions_px - previous_positions_px).max() < CONVERGENCE_TOLERANCE_MM * px_per_mm:
                break
        is_visible = [
            bool(shift_px < MAX_EYE_SHIFT_MM * px_per_mm and output.unknown_probability < MAX_UNKNOWN_PROBABILITY)
            for shift_px, output in zip(np.abs(positions_px - expected_positions_px), outputs, strict=True)
        ]
        visible_outputs = itertools.compress(outputs, is_visible)
        open_count = sum(output.pupil_visible_probability > CONFIDENT_PROBABILITY for output in visible_outputs)
        return _VerifiedEyePair(positions_px, is_visible, open_count)

    def _build_face(self, pixels: Pixels, eye_positions_px: ComplexPoints, prior: HeadAnglePrior) -> Face:
        """Fit yaw and pitch from the landmarks. The line between the eyes then determines the roll and the scale."""
        landmark_fit = fit_landmarks(pixels, eye_positions_px, prior)
        origin_px = eye_positions_px.mean()
        scale = (eye_positions_px[1] - eye_positions_px[0]) / 2 / compute_unit_length_mm(landmark_fit.yaw_deg)
        to_image = np.array([[-scale.real, scale.imag, 0], [-scale.imag, -scale.real, 0], [0, 0, abs(scale)]])
        axes = (
            to_image
            @ compute_head_rotation(landmark_fit.yaw_deg, landmark_fit.pitch_deg, 0.0)
            * (self._handedness, 1, 1)
        )
        offsets_px = landmark_fit.landmarks_px - origin_px
        landmarks_mm = np.linalg.solve(axes, np.array([offsets_px.real, offsets_px.imag, np.zeros(len(offsets_px))])).T
        pose = np.column_stack([axes, (origin_px.real, origin_px.imag, 0)])
        return Face(pose, EYE_CENTRES_MM, np.vstack([EYE_CENTRES_MM, landmarks_mm]))
