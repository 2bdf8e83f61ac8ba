"""The head positions at which the camera images a whole face, and the gaze angles at which glints are visible."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from firmware_tools.planning.accuracy import AccuracyPredictor
from gazed.numeric.angles import angles_deg_to_direction, compute_direction, direction_to_angles_deg
from gazed.numeric.arrays import FloatArray
from gazed.rig import Camera, HeadBox

# The region that face detection requires, relative to the midpoint of the eyes: from the eyebrows' ends to the mouth.
FACE_CORNERS_MM = np.array(list(itertools.product((-55.0, 55.0), (-75.0, 30.0), (0.0,))))
MIN_DEPTH_MM = 100.0
HEAD_BOX_SAMPLES_PER_AXIS = 13
MAX_HEAD_OFFSET_MM = 2000.0
HEAD_OFFSET_STEP_MM = 2.0

MAX_GAZE_ROTATION_DEG = 85.0
BISECTION_STEP_COUNT = 8
GAZE_ROTATIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, 1), "down": (0, -1)}  # signs of yaw and pitch


def is_face_in_view(camera: Camera, head_positions_mm: FloatArray) -> NDArray[np.bool_]:
    """Return whether the whole face is inside the image, for each position in `head_positions_mm` of shape (..., 3)."""
    points_mm = (head_positions_mm[..., None, :] + FACE_CORNERS_MM).reshape(-1, 3)
    in_camera_frame_mm = (points_mm - camera.position_mm) @ camera.axes.T
    depths_mm = in_camera_frame_mm[:, 2]
    # The distortion polynomial maps points far outside the field of view back into the image, so exclude those first.
    corners_px = np.array(list(itertools.product(*((0, length_px) for length_px in camera.size_px))))
    max_radius = np.linalg.norm(camera.undistort_points(corners_px), axis=1).max()
    in_view_mask = (np.linalg.norm(in_camera_frame_mm[:, :2], axis=1) <= max_radius * depths_mm) & (
        depths_mm > MIN_DEPTH_MM
    )
    if in_view_mask.any():
        points_px = camera.project_points(points_mm[in_view_mask])
        in_view_mask[in_view_mask] = ((points_px >= 0) & (points_px < camera.size_px)).all(1)
    return np.asarray(in_view_mask.reshape(*head_positions_mm.shape[:-1], len(FACE_CORNERS_MM)).all(-1))


def compute_visible_fraction(camera: Camera, head_box: HeadBox) -> float:
    """Return the fraction of the volume of `head_box` in which a face is in view."""
    cell_centres_mm = np.linspace(head_box.min_mm, head_box.max_mm, 2 * HEAD_BOX_SAMPLES_PER_AXIS + 1, axis=1)[:, 1::2]
    return float(is_face_in_view(camera, np.stack(np.meshgrid(*cell_centres_mm), -1)).mean())


def compute_head_range_mm(camera: Camera, head_position_mm: FloatArray) -> tuple[float, float]:
    """Return the width and height of the region, at the z of `head_position_mm`, in which a face is in view."""
    offsets_mm = np.arange(-MAX_HEAD_OFFSET_MM, MAX_HEAD_OFFSET_MM, HEAD_OFFSET_STEP_MM)[:, None]
    column_points_mm = head_position_mm + offsets_mm * (0, 1, 0)
    visible_column_mm = column_points_mm[is_face_in_view(camera, column_points_mm)]
    if not len(visible_column_mm):
        return 0.0, 0.0
    visible_in_row = is_face_in_view(camera, visible_column_mm.mean(0) + offsets_mm * (1, 0, 0))
    return HEAD_OFFSET_STEP_MM * int(visible_in_row.sum()), HEAD_OFFSET_STEP_MM * len(visible_column_mm)


def compute_resolution_px_per_mm(camera: Camera, head_position_mm: FloatArray) -> float:
    """Return the image resolution at `head_position_mm`, or NaN if `head_position_mm` is behind the camera."""
    depth_mm = (head_position_mm - camera.position_mm) @ camera.axes[2]
    return camera.focal_px[0] / float(depth_mm) if depth_mm > 0 else math.nan


def compute_field_of_view_deg(camera: Camera) -> tuple[float, float]:
    """Return the horizontal and the vertical field of view through the principal point."""
    width, height = camera.size_px
    x, y = camera.principal_px
    left_ray, right_ray, top_ray, bottom_ray = camera.unproject_points(
        np.array([(0, y), (width, y), (x, 0), (x, height)])
    )
    return math.degrees(math.acos(left_ray @ right_ray)), math.degrees(math.acos(top_ray @ bottom_ray))


def compute_point_on_camera_line_mm(predictor: AccuracyPredictor, z_mm: float) -> FloatArray:
    """Return the point at `z_mm` on the line from the camera through `predictor.seat_mm`."""
    camera_position_mm = np.array(predictor.rig.camera.position_mm)
    to_seat_mm = predictor.seat_mm - camera_position_mm
    return np.asarray(camera_position_mm + to_seat_mm * (z_mm - camera_position_mm[2]) / to_seat_mm[2])


def compute_camera_angles_deg(predictor: AccuracyPredictor) -> tuple[float, float]:
    """Return the yaw and pitch of the direction from `predictor.seat_mm` to the camera."""
    x, y, z = predictor.seat_mm.tolist()
    return direction_to_angles_deg(compute_direction((x, y, z), predictor.rig.camera.position_mm))


def predict_glint_visibility(predictor: AccuracyPredictor, yaw_deg: float, pitch_deg: float) -> NDArray[np.bool_]:
    """Return the glint visibility, shape (2, LED count), for a gaze from `predictor.seat_mm` that converges at the
    distance of the camera.
    """
    distance_mm = math.dist(predictor.seat_mm, predictor.rig.camera.position_mm)
    target_mm = predictor.seat_mm + distance_mm * np.array(angles_deg_to_direction(yaw_deg, pitch_deg))
    return np.asarray(np.isfinite(predictor.predict_gaze(target_mm).glints_px[..., 0]))


def find_glint_limit_deg(predictor: AccuracyPredictor, led: int, rotation_signs: tuple[int, int]) -> float:
    """Return the gaze angle from the camera, along `rotation_signs`, at which the glint of `led` leaves either cornea.

    The result is NaN if the glint is not visible in both eyes for a gaze at the camera.
    """
    camera_angles_deg = np.array(compute_camera_angles_deg(predictor))

    def is_visible(rotation_deg: float) -> bool:
        yaw_deg, pitch_deg = camera_angles_deg + rotation_deg * np.array(rotation_signs)
        return bool(predict_glint_visibility(predictor, yaw_deg, pitch_deg)[:, led].all())

    if not is_visible(0.0):
        return math.nan
    lower_bound_deg, upper_bound_deg = 0.0, MAX_GAZE_ROTATION_DEG
    for _ in range(BISECTION_STEP_COUNT):
        midpoint_deg = (lower_bound_deg + upper_bound_deg) / 2
        if is_visible(midpoint_deg):
            lower_bound_deg = midpoint_deg
        else:
            upper_bound_deg = midpoint_deg
    return lower_bound_deg
