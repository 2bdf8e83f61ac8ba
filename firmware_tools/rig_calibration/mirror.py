"""Bundle adjustment of the LEDs and the screen, which the camera images only in a mirror to which the tag is attached.

The tag gives the pose of the mirror in each image. One fit then minimizes the reprojection error over the mirror poses,
the LED positions and the pose of the sheet on the screen. Coordinates are in the camera frame: right, down, forward. A
pose is a rotation vector followed by the position of the board's top left corner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import least_squares, linear_sum_assignment
from scipy.spatial.transform import Rotation

from firmware_tools.rig_calibration.boards import BoardDetection
from firmware_tools.rig_calibration.mirror_detection import MirrorView
from gazed.errors import GazedError
from gazed.numeric.arrays import FloatArray
from gazed.rig import Camera

POSE_SIZE = 6
GLASS_REFRACTIVE_INDEX = 1.51  # the apparent depth of the reflective coating is the thickness divided by this

# The fit has two stages, each with a gate on the distance from an LED to a blob's reflected ray, and a robust loss.
# The first converges from the rig file's approximate positions. The second suppresses partly occluded blobs.
INITIAL_GATE_MM = 60.0
FIT_STAGES = ((INITIAL_GATE_MM, "soft_l1"), (8.0, "cauchy"))
ROBUST_LOSS_SCALE_PX = 0.5
# The distances of the mirrors and of the LEDs are strongly correlated, so inexact steps would stop the fit too early.
SOLVER_OPTIONS = {
    "f_scale": ROBUST_LOSS_SCALE_PX,
    "x_scale": "jac",
    "ftol": 1e-6,
    "tr_options": {"atol": 1e-10, "btol": 1e-10},
}

MIN_VIEW_COUNT = 4
MAX_RMS_ERROR_PX = 1.5
MAX_LED_SIGMA_MM = 5.0


class SheetPoseEstimate(NamedTuple):
    pose: FloatArray
    sigmas: FloatArray


@dataclass(frozen=True)
class MirrorFit:
    led_positions_mm: FloatArray  # (LED count, 3)
    led_covariances: FloatArray  # (LED count, 3, 3)
    sheet: SheetPoseEstimate | None  # None if the sheet is not visible
    rms_error_px: float
    mean_path_length_mm: float  # from the camera to the mirror and back


class _LedMatches(NamedTuple):
    """The LEDs that are visible in one view."""

    led_indices: NDArray[np.intp]
    blobs_px: FloatArray


class _BundleVariables(NamedTuple):
    led_positions_mm: FloatArray  # (LED count, 3)
    sheet_poses: FloatArray  # (1, POSE_SIZE), or (0, POSE_SIZE) if the sheet is not visible
    mirror_poses: FloatArray  # (view count, POSE_SIZE)

    def flatten(self) -> FloatArray:
        return np.concatenate([array.ravel() for array in self])

    def unflatten(self, vector: FloatArray) -> "_BundleVariables":
        """Split `vector` into arrays that have the same shapes as the fields of this instance."""
        subvectors = np.split(vector, np.cumsum([array.size for array in self[:-1]]))
        return _BundleVariables(
            *(subvector.reshape(array.shape) for subvector, array in zip(subvectors, self, strict=True))
        )


def fit_mirror_views(
    views: Sequence[MirrorView], camera: Camera, initial_leds_mm: FloatArray, glass_thickness_mm: float
) -> MirrorFit:
    """Fit the LED positions and the poses to `views`.

    Raise GazedError unless they determine every LED position to within `MAX_LED_SIGMA_MM`.
    """
    if len(views) < MIN_VIEW_COUNT:
        raise GazedError(f"the tag is visible in {len(views)} images, but {MIN_VIEW_COUNT} are required; capture more")
    coating_depth_mm = glass_thickness_mm / GLASS_REFRACTIVE_INDEX
    mirror_poses = np.array([_estimate_board_pose(view.tag, camera) for view in views])
    sheet_poses = _initialize_sheet_poses(views, mirror_poses, camera, coating_depth_mm)
    variables = _BundleVariables(initial_leds_mm, sheet_poses, mirror_poses)

    for gate_distance_mm, loss_name in FIT_STAGES:
        led_matches = []
        for view, mirror_pose in zip(views, variables.mirror_poses, strict=True):
            virtual_leds_mm = _reflect_points(variables.led_positions_mm, mirror_pose, coating_depth_mm)
            led_matches.append(_match_blobs(view.blobs_px, virtual_leds_mm, camera, gate_distance_mm))
        _check_led_visibility(led_matches, len(initial_leds_mm))
        bundle_problem = _BundleProblem(views, led_matches, camera, coating_depth_mm, variables)
        jacobian_sparsity = bundle_problem.make_jacobian_sparsity()
        result = least_squares(
            bundle_problem.compute_residuals_px,
            variables.flatten(),
            loss=loss_name,
            jac_sparsity=jacobian_sparsity,
            **SOLVER_OPTIONS,
        )
        variables = variables.unflatten(result.x)

    rms_error_px = float(np.sqrt(np.mean(result.fun**2)))
    if rms_error_px > MAX_RMS_ERROR_PX:
        raise GazedError(
            f"the mirror images' reprojection error of {rms_error_px:.1f} px exceeds the limit of "
            f"{MAX_RMS_ERROR_PX:g} px; mount the tag flat, and hold the mirror still"
        )
    information_matrix = (result.jac.T @ result.jac).toarray()
    # Improves the condition number.
    scale_matrix = np.sqrt(np.outer(information_matrix.diagonal(), information_matrix.diagonal()))
    return _make_mirror_fit(
        variables, rms_error_px**2 * np.linalg.inv(information_matrix / scale_matrix) / scale_matrix, rms_error_px
    )


def _make_mirror_fit(variables: _BundleVariables, covariance: FloatArray, rms_error_px: float) -> MirrorFit:
    sigmas = variables.unflatten(np.sqrt(np.abs(covariance.diagonal())))
    for led, sigma_mm in enumerate(np.linalg.norm(sigmas.led_positions_mm, axis=1)):
        if not sigma_mm < MAX_LED_SIGMA_MM:
            raise GazedError(
                f"the position of LED {led} has a standard deviation of {sigma_mm:.0f} mm, above the limit of "
                f"{MAX_LED_SIGMA_MM:g} mm; vary the mirror's tilt and distance more"
            )
    start_indices = range(0, variables.led_positions_mm.size, 3)
    led_covariances = np.array(
        [covariance[start_index : start_index + 3, start_index : start_index + 3] for start_index in start_indices]
    ).reshape(-1, 3, 3)
    sheet_pose = (
        SheetPoseEstimate(variables.sheet_poses[0], sigmas.sheet_poses[0]) if len(variables.sheet_poses) else None
    )
    mean_mirror_depth_mm = float(variables.mirror_poses[:, -1].mean())
    return MirrorFit(variables.led_positions_mm, led_covariances, sheet_pose, rms_error_px, 2 * mean_mirror_depth_mm)


class _BundleProblem:
    """The reprojection errors of all observed points: the tag corners, then the sheet corners, then the LEDs."""

    def __init__(
        self,
        views: Sequence[MirrorView],
        led_matches: Sequence[_LedMatches],
        camera: Camera,
        coating_depth_mm: float,
        initial_variables: _BundleVariables,
    ) -> None:
        self._camera = camera
        self._coating_depth_mm = coating_depth_mm
        self._initial_variables = initial_variables
        tag_detections = [view.tag for view in views]
        sheet_detections = [view.sheet or BoardDetection(np.empty((0, 3)), np.empty((0, 2))) for view in views]
        self._tag_points_mm = np.concatenate([tag_detection.points_mm for tag_detection in tag_detections])
        self._sheet_points_mm = np.concatenate([sheet_detection.points_mm for sheet_detection in sheet_detections])
        self._led_indices = np.concatenate([view_matches.led_indices for view_matches in led_matches])
        point_groups_px = [detection.points_px for detection in (*tag_detections, *sheet_detections)] + [
            view_matches.blobs_px for view_matches in led_matches
        ]
        self._observed_px = np.concatenate(point_groups_px)
        self._view_indices = np.repeat(
            np.arange(len(point_groups_px)) % len(views), [len(point_group_px) for point_group_px in point_groups_px]
        )

    def make_jacobian_sparsity(self) -> sparse.csr_array:
        """Return the Jacobian's sparsity pattern.

        Each residual depends on one mirror pose, so finite differences can perturb all mirror poses at once.
        """
        led_positions_mm, sheet_poses, mirror_poses = self._initial_variables
        view_selector = sparse.eye_array(len(mirror_poses)).tocsr()[self._view_indices]
        shared_block = np.ones((self._observed_px.size, led_positions_mm.size + sheet_poses.size))
        return sparse.hstack([shared_block, sparse.kron(view_selector, np.ones((2, POSE_SIZE)))], "csr")

    def compute_residuals_px(self, vector: FloatArray) -> FloatArray:
        led_positions_mm, sheet_poses, mirror_poses = self._initial_variables.unflatten(vector)
        tag_poses, reflection_poses = np.split(mirror_poses[self._view_indices], [len(self._tag_points_mm)])
        sheet_points_mm = [_transform_points(self._sheet_points_mm, pose) for pose in sheet_poses]
        hidden_points_mm = np.concatenate([*sheet_points_mm, led_positions_mm[self._led_indices]])
        virtual_points_mm = _reflect_points(hidden_points_mm, reflection_poses, self._coating_depth_mm)
        points_mm = np.concatenate([_transform_points(self._tag_points_mm, tag_poses), virtual_points_mm])
        projected_points_px = self._camera.project_points(points_mm @ self._camera.axes + self._camera.position_mm)
        return (projected_points_px - self._observed_px).ravel()


def _match_blobs(
    blob_centres_px: FloatArray, virtual_leds_mm: FloatArray, camera: Camera, gate_distance_mm: float
) -> _LedMatches:
    """Assign each LED's mirror image to at most one blob whose ray passes within `gate_distance_mm` of it."""
    if not len(blob_centres_px):
        return _LedMatches(np.empty(0, np.intp), blob_centres_px)
    rays = np.column_stack([camera.undistort_points(blob_centres_px), np.ones(len(blob_centres_px))])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    distances_mm = np.linalg.norm(np.cross(virtual_leds_mm[:, None], rays), axis=2)
    led_indices, blob_indices = linear_sum_assignment(np.minimum(distances_mm, gate_distance_mm))
    within_gate = distances_mm[led_indices, blob_indices] < gate_distance_mm
    return _LedMatches(led_indices[within_gate], blob_centres_px[blob_indices[within_gate]])


def _check_led_visibility(led_matches: Sequence[_LedMatches], led_count: int) -> None:
    view_counts = np.bincount(
        np.concatenate([view_matches.led_indices for view_matches in led_matches]), minlength=led_count
    )
    for led, view_count in enumerate(view_counts):
        if view_count < MIN_VIEW_COUNT:
            raise GazedError(
                f"LED {led} is visible in {view_count} images, but {MIN_VIEW_COUNT} are required; capture more, "
                f"and check that its position_mm in the rig file is correct to {INITIAL_GATE_MM / 2:g} mm"
            )


def _initialize_sheet_poses(
    views: Sequence[MirrorView], mirror_poses: FloatArray, camera: Camera, coating_depth_mm: float
) -> FloatArray:
    """Return the sheet's pose from the view with the most corners, shape (1, POSE_SIZE), or no rows without a sheet."""
    candidates = [(view.sheet, pose) for view, pose in zip(views, mirror_poses, strict=True) if view.sheet]
    if not candidates:
        return np.empty((0, POSE_SIZE))
    if len(candidates) < MIN_VIEW_COUNT:
        raise GazedError(
            f"the sheet is visible in {len(candidates)} mirror images, but {MIN_VIEW_COUNT} are required; capture more"
        )
    sheet_detection, mirror_pose = max(candidates, key=lambda candidate: len(candidate[0].points_px))
    # The mirror image of a planar board equals the board viewed from behind, which is a proper rigid transformation.
    origin_and_unit_points = np.array([(0.0, 0.0, 0.0), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0)])
    virtual_points_mm = _transform_points(origin_and_unit_points, _estimate_board_pose(sheet_detection, camera))
    origin_mm, *unit_points_mm = _reflect_points(virtual_points_mm, mirror_pose, coating_depth_mm)
    right_axis, down_axis = unit_points_mm - origin_mm
    rotation = Rotation.from_matrix(np.column_stack([right_axis, down_axis, np.cross(right_axis, down_axis)]))
    return np.concatenate([rotation.as_rotvec(), origin_mm])[None]


def _estimate_board_pose(detection: BoardDetection, camera: Camera) -> FloatArray:
    normalized_points = camera.undistort_points(detection.points_px)
    _, rotation, translation_mm = cv2.solvePnP(detection.points_mm, normalized_points, np.eye(3), np.zeros(5))
    return np.concatenate([rotation.ravel(), translation_mm.ravel()])


def _transform_points(points_mm: FloatArray, poses: FloatArray) -> FloatArray:
    """Transform `points_mm` by `poses`, which is a single pose or one pose per point."""
    return Rotation.from_rotvec(poses[..., :3]).apply(points_mm) + poses[..., 3:]


def _reflect_points(points_mm: FloatArray, mirror_poses: FloatArray, coating_depth_mm: float) -> FloatArray:
    """Return the mirror images of `points_mm`. `mirror_poses` is a single pose, or one for each point."""
    inward_normals = Rotation.from_rotvec(mirror_poses[..., :3]).apply((0.0, 0.0, 1.0))
    depths_mm = ((points_mm - mirror_poses[..., 3:]) * inward_normals).sum(axis=-1, keepdims=True)
    return points_mm - 2 * (depths_mm - coating_depth_mm) * inward_normals
