"""Learn the forward direction as the mode of the driver's recent gaze and head directions.

Directions are complex numbers: yaw + 1j * pitch, in degrees in the rig frame.
"""

import math

import numpy as np

from gazed.attention.settings import DriverSettings
from gazed.messages import Sample
from gazed.numeric.angles import Vector, compute_direction, direction_to_angles_deg
from gazed.protocol.commands import ForwardDirection
from gazed.protocol.events import ForwardState
from gazed.rig import Rig

POINT_INTERVAL_S = 0.2
HISTORY_S = 120.0
KERNEL_RADIUS_DEG = 10.0  # of the flat mean-shift kernel; directions outside it do not affect the estimate
MEAN_SHIFT_ITERATIONS = 2
MIN_SUPPORT_S = 0.6  # time within the kernel after which there is an estimate
LEARNED_SUPPORT_S = 30.0
RESTORED_SUPPORT_S = 10.0  # the weight of a stored direction
MOVED_SUPPORT_S = 2.0  # the weight of the previous direction after `camera_moved`
UNKNOWN_MARGIN_DEG = 30.0
LEARNING_MARGIN_DEG = 10.0  # decreases linearly to 0 at LEARNED_SUPPORT_S

# A competing mode replaces the estimate if its support is greater by one of these. A distraction is shorter.
LEARNED_LEAD_S = 60.0
LEARNING_LEAD_S = 20.0
PLAUSIBLE_LEAD_S = 0.2  # while learning, if it is nearer to the rig's -z by PLAUSIBLE_GAIN_DEG
PLAUSIBLE_GAIN_DEG = 20.0
MAX_GLANCE_SUPPORT_S = 1.3  # an estimate with less support may be a glance, so PLAUSIBLE_LEAD_S replaces it too
MAX_AIM_ERROR_DEG = 30.0  # in a measured cabin, a mode further from -z is more likely a distraction

# A camera rotation shifts the gaze and the direction from the head to the camera equally; a distraction does not.
MIN_CAMERA_ROTATION_DEG = 12.0
CAMERA_ROTATION_TOLERANCE_DEG = 8.0
CAMERA_ROTATION_CONFIRMATION_S = 2.0


class ModeEstimator:
    """The mode of the directions of the last `HISTORY_S`, each paired with the direction from head to camera."""

    def __init__(self, is_cabin_measured: bool) -> None:
        self._is_cabin_measured = is_cabin_measured
        self.mode_deg: complex | None = None
        self.bearing_deg = 0j  # the mean direction from the head to the camera while the direction is at the mode
        self.support_s = 0.0  # the highest time within the kernel since the mode was adopted
        self.is_restored = False
        # A ring buffer; its rows are the directions and the bearings.
        self._points_deg = np.full((2, round(HISTORY_S / POINT_INTERVAL_S)), np.nan, complex)
        self._next_index = 0
        self._rotated_points: list[tuple[complex, complex]] = []  # the evidence for a camera rotation

    @property
    def is_learned(self) -> bool:
        return self.is_restored or self.support_s >= LEARNED_SUPPORT_S

    def restore_mode(self, mode_deg: complex, bearing_deg: complex) -> None:
        self._restart([(mode_deg, bearing_deg)] * round(RESTORED_SUPPORT_S / POINT_INTERVAL_S))
        self.is_restored = True

    def discard_support(self) -> None:
        """Discard the mode's support, and keep the mode only as a weak prior."""
        if self.mode_deg is not None:
            self._restart([(self.mode_deg, self.bearing_deg)] * round(MOVED_SUPPORT_S / POINT_INTERVAL_S))

    def add_point(self, direction_deg: complex, bearing_deg: complex) -> None:
        self._store_point(direction_deg, bearing_deg)
        mode_deg = self.mode_deg
        if mode_deg is not None and abs(direction_deg - mode_deg) <= KERNEL_RADIUS_DEG:
            del self._rotated_points[-1:]
            self.mode_deg, self.bearing_deg, support_time_s = self._find_local_mode(mode_deg)
            self.support_s = max(self.support_s, support_time_s)
        elif mode_deg is not None and self._is_camera_rotation(direction_deg - mode_deg, bearing_deg):
            self._rotated_points.append((direction_deg, bearing_deg))
            if len(self._rotated_points) * POINT_INTERVAL_S >= CAMERA_ROTATION_CONFIRMATION_S:
                self._restart(self._rotated_points)
        else:
            del self._rotated_points[-1:]
            candidate_mode_deg, candidate_bearing_deg, support_time_s = self._find_local_mode(direction_deg)
            if support_time_s >= self._compute_required_support_s(candidate_mode_deg):
                self.mode_deg, self.bearing_deg, self.support_s = (
                    candidate_mode_deg,
                    candidate_bearing_deg,
                    support_time_s,
                )
                self.is_restored = False

    def _store_point(self, direction_deg: complex, bearing_deg: complex) -> None:
        self._points_deg[:, self._next_index] = direction_deg, bearing_deg
        self._next_index = (self._next_index + 1) % self._points_deg.shape[1]

    def _restart(self, points: list[tuple[complex, complex]]) -> None:
        self._points_deg.fill(np.nan)
        for point in points:
            self._store_point(*point)
        self._rotated_points = []
        self.mode_deg, self.bearing_deg, self.support_s = self._find_local_mode(points[-1][0])
        self.is_restored = False

    def _is_camera_rotation(self, shift_deg: complex, bearing_deg: complex) -> bool:
        rotation_deg = bearing_deg - self.bearing_deg
        return (
            abs(rotation_deg) >= MIN_CAMERA_ROTATION_DEG
            and abs(shift_deg - rotation_deg) <= CAMERA_ROTATION_TOLERANCE_DEG
        )

    def _compute_required_support_s(self, candidate_mode_deg: complex) -> float:
        is_implausible = self._is_cabin_measured and abs(candidate_mode_deg) > MAX_AIM_ERROR_DEG
        if self.mode_deg is None:
            return (
                LEARNING_LEAD_S if is_implausible else 0.0 if self._confirms_rig(candidate_mode_deg) else MIN_SUPPORT_S
            )
        may_be_glance = self.support_s < MAX_GLANCE_SUPPORT_S and not self._confirms_rig(self.mode_deg)
        is_more_plausible = abs(candidate_mode_deg) + PLAUSIBLE_GAIN_DEG <= abs(self.mode_deg)
        if self.support_s >= LEARNED_SUPPORT_S:
            lead_time_s = LEARNED_LEAD_S
        elif (may_be_glance or is_more_plausible) and not (self.is_restored or is_implausible):
            lead_time_s = PLAUSIBLE_LEAD_S
        else:
            lead_time_s = LEARNING_LEAD_S
        return self._find_local_mode(self.mode_deg)[2] + lead_time_s

    def _confirms_rig(self, direction_deg: complex) -> bool:
        return self._is_cabin_measured and abs(direction_deg) <= KERNEL_RADIUS_DEG

    def _find_local_mode(self, centre_deg: complex) -> tuple[complex, complex, float]:
        """Run mean shift from `centre_deg`. Return the mode, its mean bearing and the time within its kernel."""
        directions_deg, bearings_deg = self._points_deg
        for _ in range(MEAN_SHIFT_ITERATIONS):
            is_inlier = np.abs(directions_deg - centre_deg) <= KERNEL_RADIUS_DEG
            if not is_inlier.any():
                return centre_deg, self.bearing_deg, 0.0
            centre_deg = complex(directions_deg[is_inlier].mean())
        return centre_deg, complex(bearings_deg[is_inlier].mean()), int(is_inlier.sum()) * POINT_INTERVAL_S


class ForwardEstimator:
    """Gaze and head have separate estimates, because a driver's resting head pose differs from the line of sight."""

    def __init__(self, rig: Rig, settings: DriverSettings) -> None:
        is_cabin_measured = any(surface.name in settings.road for surface in rig.surfaces)
        self._camera_position_mm = rig.camera.position_mm
        self._gaze = ModeEstimator(is_cabin_measured)
        self._head = ModeEstimator(is_cabin_measured)
        self._next_point_s = -math.inf
        self._has_camera_moved = False

    @property
    def gaze_deg(self) -> complex | None:
        return self._get_primary_estimator().mode_deg

    @property
    def head_deg(self) -> complex | None:
        return self._head.mode_deg

    @property
    def state(self) -> ForwardState:
        estimator = self._get_primary_estimator()
        return "unknown" if estimator.mode_deg is None else "learned" if estimator.is_learned else "learning"

    @property
    def margin_deg(self) -> float:
        """The angle by which the road region is widened on each side."""
        estimator = self._get_primary_estimator()
        if estimator.mode_deg is None:
            return UNKNOWN_MARGIN_DEG
        return 0.0 if estimator.is_learned else LEARNING_MARGIN_DEG * (1 - estimator.support_s / LEARNED_SUPPORT_S)

    def add_sample(self, sample: Sample, direction: Vector | None) -> None:
        """Update the estimates from `sample`, taken while the vehicle is moving.

        `direction` is its gaze, or None if the eyes are closed.
        """
        had_camera_moved, self._has_camera_moved = self._has_camera_moved, "camera_moved" in sample.integrity
        if self._has_camera_moved and not had_camera_moved:
            self._gaze.discard_support()
            self._head.discard_support()
        head = sample.head
        if direction is None or head is None or sample.time_s < self._next_point_s:
            return
        self._next_point_s = max(self._next_point_s, sample.time_s - POINT_INTERVAL_S / 2) + POINT_INTERVAL_S
        bearing_deg = complex(*direction_to_angles_deg(compute_direction(head.position_mm, self._camera_position_mm)))
        self._head.add_point(complex(head.yaw_deg, head.pitch_deg), bearing_deg)
        if sample.source != "head":
            self._gaze.add_point(complex(*direction_to_angles_deg(direction)), bearing_deg)

    def export_direction(self) -> ForwardDirection | None:
        """Return the estimate, or None unless it is learned."""
        gaze, head_mode_deg = self._gaze, self._head.mode_deg
        if not gaze.is_learned or gaze.mode_deg is None or head_mode_deg is None:
            return None
        return ForwardDirection(*map(split_angles_deg, (gaze.mode_deg, head_mode_deg, gaze.bearing_deg)))

    def restore_direction(self, direction: ForwardDirection) -> None:
        self._gaze.restore_mode(complex(*direction.gaze_deg), complex(*direction.bearing_deg))
        self._head.restore_mode(complex(*direction.head_deg), complex(*direction.bearing_deg))

    def _get_primary_estimator(self) -> ModeEstimator:
        """Return the gaze estimator, or the head estimator if the eyes provide no gaze, as behind sunglasses."""
        return self._head if self._gaze.mode_deg is None else self._gaze


def split_angles_deg(direction_deg: complex) -> tuple[float, float]:
    return round(direction_deg.real, 2), round(direction_deg.imag, 2)
