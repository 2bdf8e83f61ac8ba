"""Estimate whether the driver's gaze is on the road and whether the eyes are closed. No alert rule is applied here."""

import functools
import math
from dataclasses import dataclass, replace

from gazed.attention.driver.forward import ForwardEstimator
from gazed.attention.settings import DriverProfile, DriverSettings
from gazed.messages import HeadSample, Sample
from gazed.numeric.angles import Vector, angles_deg_to_direction, compute_direction, direction_to_angles_deg
from gazed.protocol.events import DegradedCause, EyeClosureState, ForwardState, RoadGazeState, TrackingLoss, TurnSignal
from gazed.rig import Rig

# Gaze in no zone is on the road within these angles from the forward direction, which approximate a windscreen.
ROAD_DOOR_SIDE_DEG = 30.0
ROAD_PASSENGER_SIDE_LIMIT_DEG = 45.0
ROAD_DOWN_LIMIT_DEG = 12.0
ROAD_UP_LIMIT_DEG = 20.0
ROAD_CENTRE_RADIUS_DEG = 5.0  # contains most of an attentive driver's gaze
# Area 3 of the EU's advanced driver distraction warning (ADDW) lies below the first angle and within the second.
ADDW_AREA_DOWN_DEG = 30.0
ADDW_AREA_SIDE_DEG = 55.0
COARSE_UNCERTAINTY_DEG = 8.0  # at this uncertainty, a glance without head rotation may go undetected
MAX_RIG_ERROR_DEG = 10.0  # if the learned forward direction differs more from the rig's, the zones are ignored
MIN_SIGNALLED_SIDE_DEG = 15.0
SIGNALLED_DOWN_DEG = 20.0  # includes the door mirrors
MIN_HEAD_TURN_DEG = 40.0  # the eyes rarely counter-rotate this far, so the head alone shows an off-road glance
MIN_LOST_HEAD_TURN_DEG = 20.0  # a face that is lost at this yaw is assumed to have turned further
CAMERA_FAULTS: tuple[DegradedCause, ...] = ("camera_frozen", "camera_blocked")

CLOSED_OPENING_FRACTION = 0.2  # of the baseline eyelid opening: the P80 criterion of PERCLOS
MIN_BASELINE_OPENING_MM = 6.0
BASELINE_RISE_TIME_CONSTANT_S = 5.0
BASELINE_FALL_TIME_CONSTANT_S = 600.0  # slow, so that the baseline does not follow a drowsy driver's eyelids
FULLY_CLOSED_OPENING_MM = 1.0


@dataclass(slots=True)
class DriverObservation:
    gaze_state: RoadGazeState = "unknown"
    zone: str | None = None
    is_driving_related: bool = False  # off-road, at a mirror or the instrument cluster
    is_in_addw_area: bool = False  # off-road, in ADDW area 3
    is_ambiguous: bool = False  # "unknown" because the gaze is off the road by no more than its uncertainty
    eye_state: EyeClosureState = "unknown"
    tracking_loss: TrackingLoss | None = "face"
    gaze_deg: tuple[float, float] | None = None  # to the right of and above the forward direction
    head_right_deg: float = 0.0  # relative to the forward head pose; the last value while the face is lost
    head_up_deg: float = 0.0
    is_inferred: bool = False  # off-road only because the face was lost during a head turn


class DriverStateEstimator:
    """The forward direction is `settings.forward_deg` if that is set, else `road_direction`, else learned."""

    def __init__(
        self, rig: Rig, settings: DriverSettings, road_direction: Vector | None, forward_estimator: ForwardEstimator
    ) -> None:
        self._settings = settings
        self._forward = forward_estimator
        fixed_angles_deg = settings.forward_deg or (direction_to_angles_deg(road_direction) if road_direction else None)
        self._fixed_forward_deg = complex(*fixed_angles_deg) if fixed_angles_deg else None
        self._road_centres_mm: list[Vector] = [
            tuple(surface.point_mm(0.5, 0.5).tolist()) for surface in rig.surfaces if surface.name in settings.road
        ]
        self._passenger_sign = 1 if settings.side == "left" else -1
        self._previous_observation = DriverObservation()
        self._last_off_road_s = -math.inf
        self._last_head_s = -math.inf
        self._last_accurate_gaze_s = -math.inf
        self._baseline_opening_mm = MIN_BASELINE_OPENING_MM

    @property
    def forward_state(self) -> ForwardState:
        return self._forward.state if self._fixed_forward_deg is None else "fixed"

    @property
    def forward_deg(self) -> complex | None:
        return self._forward.gaze_deg if self._fixed_forward_deg is None else self._fixed_forward_deg

    @property
    def road_limits_deg(self) -> tuple[float, float, float, float]:
        """The left, right, lower and upper limit of the road region, relative to the forward direction."""
        margin_deg = self._forward.margin_deg if self._fixed_forward_deg is None else 0.0
        left_limit_deg, right_limit_deg = (ROAD_DOOR_SIDE_DEG, ROAD_PASSENGER_SIDE_LIMIT_DEG)[:: self._passenger_sign]
        return (
            -left_limit_deg - margin_deg,
            right_limit_deg + margin_deg,
            -ROAD_DOWN_LIMIT_DEG - margin_deg,
            ROAD_UP_LIMIT_DEG + margin_deg,
        )

    def reset_opening_baseline(self) -> None:
        self._baseline_opening_mm = MIN_BASELINE_OPENING_MM

    def estimate_state(
        self,
        sample: Sample,
        direction: Vector | None,
        zone: str | None,
        eye_state: EyeClosureState,
        elapsed_s: float,
        profile: DriverProfile,
        turn_signal: TurnSignal,
    ) -> DriverObservation:
        """Return the observation for `sample`.

        During a tracking loss, off-road gaze is held for up to `max_dropout_s`.
        """
        max_dropout_s = profile.dropout_s
        time_s = sample.time_s
        previous_observation = self._previous_observation
        uncertainty_deg = sample.uncertainty_deg or 0.0
        observation = self._classify_gaze(sample, direction, zone, turn_signal) if direction else DriverObservation()
        if direction and uncertainty_deg < COARSE_UNCERTAINTY_DEG:
            self._last_accurate_gaze_s = time_s
        elif observation.gaze_state == "road" and time_s - self._last_accurate_gaze_s <= max_dropout_s:
            observation.gaze_state = "unknown"  # during a brief loss of the eyes, head pose is insufficient evidence

        head_right_deg, head_up_deg = self._compute_head_angles_deg(sample.head)
        if sample.head is None:
            head_right_deg = previous_observation.head_right_deg
        else:
            self._last_head_s = time_s
        if (
            observation.gaze_state != "away"
            and self._is_head_turned_away(sample, head_right_deg, profile)
            and not _is_on_signalled_side(head_right_deg, turn_signal)
        ):
            is_inferred = time_s - self._last_head_s > max_dropout_s
            observation = DriverObservation("away", gaze_deg=observation.gaze_deg, is_inferred=is_inferred)

        opening_mm = max(sample.left.opening_mm or 0.0, sample.right.opening_mm or 0.0)
        if eye_state == "closed" and previous_observation.is_in_addw_area and opening_mm > FULLY_CLOSED_OPENING_MM:
            # In downward gaze the eyelids occlude the pupils, which the extractor reports as closed.
            observation = DriverObservation(
                "away", previous_observation.zone, previous_observation.is_driving_related, is_in_addw_area=True
            )
            eye_state = "open"
        elif eye_state == "open" and opening_mm and not observation.is_in_addw_area:
            eye_state = self._classify_opening(opening_mm, elapsed_s)
        if eye_state == "closed":
            observation = DriverObservation()

        is_gaze_unknown = observation.gaze_state == "unknown"
        tracking_loss: TrackingLoss | None = None
        if eye_state == "unknown":
            tracking_loss = "eyes"
        elif eye_state == "open" and is_gaze_unknown:
            tracking_loss = "gaze"
        if observation.gaze_state == "away":
            self._last_off_road_s = time_s
        elif (
            is_gaze_unknown
            and previous_observation.gaze_state == "away"
            and time_s - self._last_off_road_s <= max_dropout_s
        ):
            observation = replace(previous_observation, gaze_deg=observation.gaze_deg)
        observation.head_right_deg, observation.head_up_deg = head_right_deg, head_up_deg
        observation.eye_state = eye_state
        observation.tracking_loss = "face" if tracking_loss and not sample.head else tracking_loss
        self._previous_observation = observation
        return observation

    def _classify_gaze(
        self, sample: Sample, direction: Vector, zone: str | None, turn_signal: TurnSignal
    ) -> DriverObservation:
        """Classify `direction`. It is off-road only if its distance from the road exceeds `sample.uncertainty_deg`."""
        uncertainty_deg = sample.uncertainty_deg or 0.0
        forward_angles_deg = self.forward_deg
        if sample.source == "head" and self._fixed_forward_deg is None:
            forward_angles_deg = self._forward.head_deg
        relative_direction = _rotate_to_driver_frame(direction, forward_angles_deg or 0j)
        gaze_angles_deg = right_angle_deg, up_angle_deg = direction_to_angles_deg(relative_direction)
        if zone is not None and not self._are_zones_valid(sample.origin_mm):
            zone = None
        outside_road_deg = self._compute_distance_from_road_deg(right_angle_deg, up_angle_deg)
        is_signalled = (
            _is_on_signalled_side(right_angle_deg, turn_signal)
            and up_angle_deg >= -SIGNALLED_DOWN_DEG
            and (zone is None or zone in self._settings.driving)
        )
        if zone in self._settings.road or (zone is None and outside_road_deg <= 0) or is_signalled:
            return DriverObservation("road", zone, gaze_deg=gaze_angles_deg)
        is_in_distant_zone = (
            zone is not None
            and math.hypot(right_angle_deg, up_angle_deg) > ROAD_CENTRE_RADIUS_DEG + 2 * uncertainty_deg
        )
        if not is_in_distant_zone and outside_road_deg <= uncertainty_deg:
            return DriverObservation(is_ambiguous=True, gaze_deg=gaze_angles_deg)
        # The upper boundary of area 3 is a plane, so this angle is measured in the vertical plane and is not the pitch.
        plane_down_deg = math.degrees(math.atan2(-relative_direction[1], -relative_direction[2]))
        is_in_addw_area = plane_down_deg > ADDW_AREA_DOWN_DEG and abs(right_angle_deg) <= ADDW_AREA_SIDE_DEG
        return DriverObservation(
            "away", zone, zone in self._settings.driving, is_in_addw_area, gaze_deg=gaze_angles_deg
        )

    def _is_head_turned_away(self, sample: Sample, head_right_deg: float, profile: DriverProfile) -> bool:
        """Return whether `head_right_deg` alone indicates an off-road glance.

        The threshold is `MIN_HEAD_TURN_DEG`, or `MIN_LOST_HEAD_TURN_DEG` if `sample` has no head pose. Accurate gaze
        takes precedence.
        """
        if sample.head:
            return abs(head_right_deg) >= MIN_HEAD_TURN_DEG and self._last_accurate_gaze_s < sample.time_s
        is_camera_working = sample.frame is not None and not set(CAMERA_FAULTS).intersection(sample.integrity)
        return (
            is_camera_working
            and abs(head_right_deg) >= MIN_LOST_HEAD_TURN_DEG
            and sample.time_s - self._last_head_s <= profile.degraded_s
        )

    def _compute_distance_from_road_deg(self, right_angle_deg: float, up_angle_deg: float) -> float:
        """Return the angle beyond the nearest limit of the road region, which is negative inside it."""
        left_limit_deg, right_limit_deg, lower_limit_deg, upper_limit_deg = self.road_limits_deg
        return max(
            left_limit_deg - right_angle_deg,
            right_angle_deg - right_limit_deg,
            lower_limit_deg - up_angle_deg,
            up_angle_deg - upper_limit_deg,
        )

    def _are_zones_valid(self, origin_mm: Vector | None) -> bool:
        """Return False if the learned forward direction contradicts the rig by over `MAX_RIG_ERROR_DEG`."""
        learned_direction_deg = self._forward.gaze_deg
        if (
            self._fixed_forward_deg is not None
            or learned_direction_deg is None
            or abs(learned_direction_deg) <= MAX_RIG_ERROR_DEG
        ):
            return True
        return origin_mm is not None and any(
            abs(learned_direction_deg - complex(*direction_to_angles_deg(compute_direction(origin_mm, centre_mm))))
            <= MAX_RIG_ERROR_DEG
            for centre_mm in self._road_centres_mm
        )

    def _compute_head_angles_deg(self, head: HeadSample | None) -> tuple[float, float]:
        """Return the head's yaw and pitch relative to its learned forward pose, or zeros if either is unknown."""
        forward_angles_deg = self._forward.head_deg
        if head is None or forward_angles_deg is None:
            return 0.0, 0.0
        return head.yaw_deg - forward_angles_deg.real, head.pitch_deg - forward_angles_deg.imag

    def _classify_opening(self, opening_mm: float, elapsed_s: float) -> EyeClosureState:
        """Apply the P80 criterion to `opening_mm`, and update the baseline if the eyes are open."""
        baseline_opening_mm = self._baseline_opening_mm
        if opening_mm <= CLOSED_OPENING_FRACTION * baseline_opening_mm:
            return "closed"
        time_constant_s = (
            BASELINE_RISE_TIME_CONSTANT_S if opening_mm > baseline_opening_mm else BASELINE_FALL_TIME_CONSTANT_S
        )
        baseline_opening_mm += (opening_mm - baseline_opening_mm) * elapsed_s / time_constant_s
        self._baseline_opening_mm = max(baseline_opening_mm, MIN_BASELINE_OPENING_MM)
        return "open"


def _is_on_signalled_side(right_angle_deg: float, turn_signal: TurnSignal) -> bool:
    return (
        turn_signal != "off"
        and (right_angle_deg if turn_signal == "right" else -right_angle_deg) >= MIN_SIGNALLED_SIDE_DEG
    )


def _rotate_to_driver_frame(direction: Vector, forward_angles_deg: complex) -> Vector:
    """Express `direction` in the frame whose -z axis is the forward direction."""
    x, y, z = direction
    right, up, back = (x * axis[0] + y * axis[1] + z * axis[2] for axis in _compute_driver_axes(forward_angles_deg))
    return right, up, back


@functools.lru_cache(maxsize=4)
def _compute_driver_axes(forward_angles_deg: complex) -> tuple[Vector, Vector, Vector]:
    yaw_deg, pitch_deg = forward_angles_deg.real, forward_angles_deg.imag
    return (
        angles_deg_to_direction(yaw_deg + 90, 0.0),
        angles_deg_to_direction(yaw_deg, pitch_deg + 90),
        angles_deg_to_direction(yaw_deg + 180, -pitch_deg),
    )
