"""Selects one subject and tracks their head, running the face detector only when template tracking is insufficient."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from gazed.camera.frame import Frame
from gazed.fileio.config_loader import StrictStruct
from gazed.head.detectors import FaceDetectorName, create_face_detector
from gazed.head.face import EYE_CENTRES_MM, Face, FaceFinder
from gazed.head.face_search import (
    HEAD_MARGIN_MM,
    FaceSearchState,
    SearchArea,
    SearchTile,
    compute_search_area,
    search_faces,
)
from gazed.head.gestures import Gesture, GestureState, GestureTracker
from gazed.head.pose import Head, HeadPoseEstimator, TrackedHead
from gazed.head.seat import (
    DriverSide,
    SeatEstimate,
    SeatPosition,
    compute_seat_position,
    is_in_driver_region,
    matches_seat_estimate,
    update_seat_estimate,
)
from gazed.head.template_tracker import LucasKanadeFaceTracker
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import pack_floats, unpack_floats
from gazed.rig import Rig

# The association gate: a face continues a track only within these limits of the track's last position.
MAX_LATERAL_SHIFT_MM = 170.0  # perpendicular to the camera ray; two adjacent heads are further apart
MAX_DISTANCE_RATIO = 1.45
MAX_OCCLUDED_DISTANCE_RATIO = 1.25  # tighter, since the occluder may be a nearer face
HEAD_BOX_HYSTERESIS_MM = 30.0
MAX_UNMEASURED_ROTATION_DEG = 8.0  # a larger rotation since the last measurement triggers a new one
MEASUREMENT_GRACE_S = 0.5  # how long tracking continues while an overdue measurement fails, as under partial occlusion
MEASUREMENT_RETRY_INTERVAL_S = 0.1

PackedFace = tuple[bytes, bytes, bytes]  # pose, eyes_mm and landmarks_mm, encoded by `pack_floats`


class HeadSettings(StrictStruct, frozen=True):
    tracker: FaceDetectorName = "mesh"  # "moments" needs no downloaded model
    models: str | None = None  # model directory, if it is not the default of `gazed models fetch`
    # Interval between landmark measurements; a turn of 8° or a poor match triggers one earlier.
    measure_every_s: Annotated[float, Meta(ge=0, le=10)] = 0.5
    dropout_s: Annotated[float, Meta(ge=0.1, le=60)] = 1.5  # a face that reappears within this time keeps its track
    # Mouth and hand measurements per second while a driver is monitored with the `mesh` tracker; 0 disables them.
    gesture_rate_hz: Annotated[float, Meta(ge=0, le=15)] = 5.0


@dataclass(slots=True)
class FaceTrack:
    """The tracking state of the current subject's face."""

    head: Head  # `head` and `face` are those of `last_visible_s`
    face: Face
    last_visible_s: float
    template_tracker: LucasKanadeFaceTracker
    last_measurement_s: float
    next_measurement_s: float
    may_be_occluded: bool  # the face did not match a template when it was last visible
    has_measurement_failed: bool = False
    recovery_search: FaceSearchState | None = None  # set while the face is lost


class _ResumedFace(NamedTuple):
    face: Face
    last_visible_s: float


@dataclass(slots=True)
class HeadTrackerState:
    """All state that `HeadTracker` carries from frame to frame. The templates contain pixels of the face."""

    track: FaceTrack | None = None
    search: FaceSearchState = field(default_factory=FaceSearchState)  # used while there is no track
    track_count: int = 0
    measurement_count: int = 0
    resumed_face: _ResumedFace | None = None  # from `resume_track`; becomes a track in the next frame
    seat: SeatEstimate | None = None  # set while the subject is selected by seat
    gestures: GestureState | None = None  # only in a snapshot


class HeadTracker:
    """Tracks the nearest face in the rig's head box. `finder` replaces the detector that `settings` selects.

    If `driver_side` is set and the rig has no head box, only the face in the driver's seat is tracked.
    """

    def __init__(self, rig: Rig, settings: HeadSettings | None = None, finder: FaceFinder | None = None) -> None:
        self.driver_side: DriverSide | None = None
        self._rig = rig
        self._settings = settings = settings or HeadSettings()
        self._detector = finder or create_face_detector(settings.tracker, settings.models, rig.camera.mirrored)
        self._pose_estimator = HeadPoseEstimator(rig.camera)
        self._search_area = compute_search_area(rig)
        self._state = HeadTrackerState()
        self._gestures: GestureTracker | None = None
        if finder is None and settings.tracker == "mesh" and settings.gesture_rate_hz:
            model_directory = Path(settings.models) if settings.models else None
            self._gestures = GestureTracker(model_directory, rig.camera.mirrored, 1 / settings.gesture_rate_hz)

    @property
    def face(self) -> Face | None:
        """The face of the last frame, with its landmarks, for callers of `step`."""
        track = self._state.track
        return track.face if track and not track.recovery_search else None

    def step(self, frame: Frame) -> Head | None:
        """Run `track_head` and `refresh_landmarks`, and return the head."""
        tracked_head = self.track_head(frame)
        self.refresh_landmarks(frame)
        return tracked_head.head if tracked_head else None

    def track_head(self, frame: Frame) -> TrackedHead | None:
        """Return the head in `frame`. This is the latency-critical part; call `refresh_landmarks` afterwards."""
        state = self._state
        if state.resumed_face:
            state.track = self._create_resumed_track(frame, *state.resumed_face)
            state.resumed_face = None
        if state.track and abs(frame.time_s - state.track.last_visible_s) > self._settings.dropout_s:
            state.track = None
            state.search = FaceSearchState()
        if track := state.track:
            tracked_head = self._continue_track(frame, track) or self._recover_track(frame, track)
        else:
            tracked_head = self._start_track(frame)
        if tracked_head and (seat_position := self._compute_seat_position(tracked_head.head.position_mm)):
            state.seat = update_seat_estimate(state.seat, seat_position, frame.time_s)
        return tracked_head

    def poll_gesture(self, time_s: float) -> Gesture:
        """Return the driver's mouth opening and hand position, as measured in an earlier frame."""
        return self._gestures.poll_gesture(time_s) if self._gestures and self.driver_side else Gesture()

    def refresh_landmarks(self, frame: Frame) -> None:
        """Measure the tracked face with the detector at the track's `next_measurement_s`.

        A rotation above `MAX_UNMEASURED_ROTATION_DEG` also triggers a measurement. This affects only later frames.
        """
        if self._gestures and self.driver_side:
            self._gestures.submit_frame(frame, self.face)
        track = self._state.track
        if not track or track.recovery_search or track.last_measurement_s == frame.time_s:
            return
        has_rotated = track.template_tracker.rotation_deg > MAX_UNMEASURED_ROTATION_DEG
        is_due = not track.last_measurement_s <= frame.time_s < track.next_measurement_s
        if is_due or (has_rotated and not track.has_measurement_failed):
            face = self._detector.measure(frame.pixels, track.face, doubted=False)
            if face and (head := self._associate_face(face, track)):
                self._accept_measurement(frame, head, face.register_to(track.face), may_be_occluded=False)
            else:
                track.next_measurement_s = frame.time_s + MEASUREMENT_RETRY_INTERVAL_S
                track.has_measurement_failed = True

    def warm_up(self) -> None:
        """Compile the functions and allocate the buffers that tracking the first face requires, without changing the
        state.
        """
        pixels = np.zeros((64, 64), np.uint8)
        face = Face(np.array([[-0.3, 0, 0, 32], [0, -0.3, 0, 32], [0, 0, 0.3, 0]]), EYE_CENTRES_MM, np.eye(3))
        self._detector.search(pixels, 32, 32, 64, 0)
        self._detector.measure(pixels, face, doubted=False)
        tracked_face, _ = LucasKanadeFaceTracker.from_face(pixels, face).track_face(pixels, MAX_LATERAL_SHIFT_MM)
        self._pose_estimator.estimate_head(tracked_face, track_id=0)

    def reset(self) -> None:
        """Reset the tracker to its initial state. Track IDs and measurement indices restart from 1."""
        self.restore_state(HeadTrackerState())

    def snapshot_state(self) -> HeadTrackerState:
        """Return an independent copy of all state that affects later frames."""
        gestures = self._gestures.snapshot_state() if self._gestures else None
        return copy.deepcopy(replace(self._state, gestures=gestures))

    def restore_state(self, state: HeadTrackerState) -> None:
        """Restore `state`, a result of `snapshot_state`.

        With the same rig and settings, later results are bit-identical.
        """
        self._state = copy.deepcopy(replace(state, gestures=None))
        if self._gestures:
            self._gestures.restore_state(state.gestures or GestureState())

    def get_resume_point(self) -> tuple[int, PackedFace | None, float]:
        """Return the arguments of `resume_track`, which recordings store as `resume.head`. They contain no pixels."""
        state = self._state
        if not (source := state.track or state.resumed_face):
            return state.track_count, None, 0.0
        face = source.face
        packed_face = pack_floats(face.pose), pack_floats(face.eyes_mm), pack_floats(face.landmarks_mm)
        return state.track_count, packed_face, source.last_visible_s

    def resume_track(self, track_count: int, packed_face: PackedFace | None, last_visible_s: float) -> None:
        """Reset the tracker, and schedule a measurement of the face of track `track_count` at its last position in the
        next frame. Raise ValueError, leaving the state unchanged, if an array of `packed_face` has an invalid size.
        """
        state = HeadTrackerState(
            track_count=track_count, measurement_count=self._state.measurement_count, seat=self._state.seat
        )
        if packed_face:
            pose, eye_positions_mm, landmarks_mm = packed_face
            face = Face(
                unpack_floats(pose, 3, 4), unpack_floats(eye_positions_mm, 2, 3), unpack_floats(landmarks_mm, -1, 3)
            )
            state.resumed_face = _ResumedFace(face, last_visible_s)
        self.restore_state(state)

    def _create_resumed_track(self, frame: Frame, face: Face, last_visible_s: float) -> FaceTrack:
        """Create a track whose measurement is overdue, so that it is verified in this frame."""
        face = self._assign_measurement_index(face)
        return FaceTrack(
            head=self._pose_estimator.estimate_head(face, self._state.track_count),
            face=face,
            last_visible_s=last_visible_s,
            template_tracker=LucasKanadeFaceTracker.from_face(frame.pixels, face),
            last_measurement_s=-math.inf,
            next_measurement_s=-math.inf,
            may_be_occluded=True,
        )

    def _start_track(self, frame: Frame) -> TrackedHead | None:
        """Search the head box, and start a new track on the nearest face, with a preference for the driver's side."""
        state = self._state

        def validate_face(face: Face) -> Head | None:
            head = self._pose_estimator.estimate_head(face, state.track_count + 1)
            seat_position = self._compute_seat_position(head.position_mm)
            if seat_position and not matches_seat_estimate(seat_position, state.seat, frame.time_s):
                return None
            return head if self._is_in_tracked_region(head.position_mm, margin_mm=0.0) else None

        def compute_cost_mm(position_mm: Vector) -> float:
            seat_position = self._compute_seat_position(position_mm)
            return math.dist(position_mm, self._rig.camera.position_mm) + (
                seat_position.offset_mm if seat_position else 0.0
            )

        tracked_head = self._acquire_face(frame, self._search_area, state.search, validate_face, compute_cost_mm)
        if tracked_head:
            state.track_count += 1
        return tracked_head

    def _continue_track(self, frame: Frame, track: FaceTrack) -> TrackedHead | None:
        """Track by template alignment.

        Fall back on the detector if the alignment is not confident, or if the last measurement is older than
        `measure_every_s` plus `MEASUREMENT_GRACE_S`.
        """
        predicted_face, is_confident = track.template_tracker.track_face(frame.pixels, MAX_LATERAL_SHIFT_MM)
        if track.recovery_search and not is_confident:
            return None
        measurement_age_s = abs(frame.time_s - track.last_measurement_s)
        if not is_confident or measurement_age_s > self._settings.measure_every_s + MEASUREMENT_GRACE_S:
            face = self._detector.measure(frame.pixels, predicted_face, doubted=not is_confident)
            if not (face and (head := self._associate_face(face, track))):
                return None
            if is_confident:
                face = face.register_to(predicted_face)
            return self._accept_measurement(frame, head, face, may_be_occluded=not is_confident)
        if not (head := self._associate_face(predicted_face, track)):
            return None
        track.head = head
        track.face = predicted_face
        track.last_visible_s = frame.time_s
        track.may_be_occluded = False
        track.recovery_search = None
        return TrackedHead(head, predicted_face)

    def _recover_track(self, frame: Frame, track: FaceTrack) -> TrackedHead | None:
        """Search around the last position of a lost face. No other subject is acquired until `dropout_s` expires."""
        track.recovery_search = search_state = track.recovery_search or FaceSearchState()
        x, y = track.face.eyes_px.mean(0).tolist()
        tile = SearchTile(x, y, 2 * (MAX_LATERAL_SHIFT_MM + HEAD_MARGIN_MM) * track.face.px_per_mm)
        area = SearchArea([tile], track.face.angle_deg, is_rate_limited=False)
        compute_shift_mm = partial(math.dist, track.head.position_mm)
        return self._acquire_face(
            frame, area, search_state, partial(self._associate_face, track=track), compute_shift_mm
        )

    def _acquire_face(
        self,
        frame: Frame,
        area: SearchArea,
        search_state: FaceSearchState,
        validate_face: Callable[[Face], Head | None],
        compute_cost_mm: Callable[[Vector], float],
    ) -> TrackedHead | None:
        """Accept the valid face whose position has the lowest cost, from the largest tile size that contains one."""
        for faces in search_faces(self._detector, frame, area, search_state):
            if candidates := [TrackedHead(head, face) for face in faces if (head := validate_face(face))]:
                nearest_candidate = min(candidates, key=lambda candidate: compute_cost_mm(candidate.head.position_mm))
                return self._accept_measurement(frame, *nearest_candidate, may_be_occluded=True)
        return None

    def _accept_measurement(self, frame: Frame, head: Head, face: Face, may_be_occluded: bool) -> TrackedHead:
        """Reinitialize the track and its templates from a measured face."""
        face = self._assign_measurement_index(face)
        self._state.track = FaceTrack(
            head=head,
            face=face,
            last_visible_s=frame.time_s,
            template_tracker=LucasKanadeFaceTracker.from_face(frame.pixels, face),
            last_measurement_s=frame.time_s,
            next_measurement_s=frame.time_s + self._settings.measure_every_s,
            may_be_occluded=may_be_occluded,
        )
        return TrackedHead(head, face)

    def _assign_measurement_index(self, face: Face) -> Face:
        self._state.measurement_count += 1
        return replace(face, measurement_index=self._state.measurement_count)

    def _associate_face(self, face: Face, track: FaceTrack) -> Head | None:
        """Return the head of `face` if it is within the head box and the association gate of `track`."""
        head = self._pose_estimator.estimate_head(face, track.head.visit)
        camera_position_mm = self._rig.camera.position_mm
        distance_mm = math.dist(head.position_mm, camera_position_mm)
        previous_distance_mm = math.dist(track.head.position_mm, camera_position_mm)
        shift_mm = math.dist(head.position_mm, track.head.position_mm)
        lateral_shift_mm2 = shift_mm**2 - (distance_mm - previous_distance_mm) ** 2
        max_ratio = MAX_OCCLUDED_DISTANCE_RATIO if track.may_be_occluded else MAX_DISTANCE_RATIO
        is_within_gate = (
            lateral_shift_mm2 < MAX_LATERAL_SHIFT_MM**2
            and 1 / max_ratio < distance_mm / previous_distance_mm < max_ratio
        )
        return head if is_within_gate and self._is_in_tracked_region(head.position_mm, HEAD_BOX_HYSTERESIS_MM) else None

    def _compute_seat_position(self, point_mm: Vector) -> SeatPosition | None:
        """Return the seat position of `point_mm`, or None if `driver_side` is None or the rig has a head box."""
        if self.driver_side is None or self._rig.head_box:
            return None
        return compute_seat_position(self._rig.camera, self.driver_side, point_mm)

    def _is_in_tracked_region(self, point_mm: Vector, margin_mm: float) -> bool:
        if seat_position := self._compute_seat_position(point_mm):
            return is_in_driver_region(seat_position, margin_mm)
        head_box = self._rig.head_box
        return not head_box or all(
            minimum - margin_mm <= coordinate <= maximum + margin_mm
            for minimum, coordinate, maximum in zip(head_box.min_mm, point_mm, head_box.max_mm, strict=True)
        )
