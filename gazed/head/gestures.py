"""Measure the driver's mouth opening and hand position on a worker thread, a few times per second.

A result is delivered with the first frame that is one interval newer than its own, so a replay gives the same samples
whatever the worker's speed.
"""

import logging
import math
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazed.camera.frame import Frame
from gazed.errors import GazedError
from gazed.head.face import Face
from gazed.head.hand_detector import HandDetector, HandSearch
from gazed.head.mediapipe_detector import MediaPipeFaceDetector
from gazed.imaging.patches import crop_window
from gazed.messages import HandPosition
from gazed.numeric.arrays import GreyImage

MAX_FACE_AGE_S = 8.0  # a hand or a phone can hide the face, so its last position is searched for this long
MAX_RESULT_AGE_INTERVALS = 3
WINDOW_HALF_SIDE_MM = 340.0  # contains every crop of the hand detector that overlaps its search region
INNER_LIP_INDICES = (13, 14)  # into the mesh's landmarks
TIME_EPSILON_S = 1e-3  # so that an interval of exactly n frames is not rounded up to n + 1

logger = logging.getLogger(__name__)


class Gesture(NamedTuple):
    mouth_opening_mm: float | None = None
    hand: HandPosition | None = None


class GestureMeasurement(NamedTuple):
    gesture: Gesture
    hand_search: HandSearch  # in frame coordinates


NO_MEASUREMENT = GestureMeasurement(Gesture(), HandSearch())


@dataclass(slots=True)
class GestureState:
    gesture: Gesture = NO_MEASUREMENT.gesture  # the delivered result
    latest: GestureMeasurement = NO_MEASUREMENT  # of the frame at `submit_s`
    submit_s: float = -math.inf
    face: Face | None = None
    face_s: float = -math.inf


class GestureTracker:
    """Call `poll_gesture` and then `submit_frame` for each frame. The worker loads the models on first use."""

    def __init__(self, model_directory: Path | None, mirrored: bool, interval_s: float) -> None:
        self._model_directory = model_directory
        self._mirrored = mirrored
        self._interval_s = interval_s
        self._executor = ThreadPoolExecutor(1, "gestures")
        self._detectors: tuple[MediaPipeFaceDetector, HandDetector | None] | None = None
        self._future: Future[GestureMeasurement] | None = None
        self._state = GestureState()

    def poll_gesture(self, time_s: float) -> Gesture:
        """Return the gesture for the frame at `time_s`.

        This blocks only if the worker needs longer than `_interval_s`.
        """
        state = self._state
        if self._is_measurement_due(time_s):
            self._wait_for_worker()
            is_current = abs(time_s - state.submit_s) <= MAX_RESULT_AGE_INTERVALS * self._interval_s
            state.gesture = state.latest.gesture if is_current else Gesture()
        return state.gesture

    def submit_frame(self, frame: Frame, face: Face | None) -> None:
        """Start a measurement of `frame` if `_interval_s` has elapsed since the last submission.

        `face` is None if `frame` has no tracked face.
        """
        state = self._state
        if face:
            state.face, state.face_s = face, frame.time_s
        elif abs(frame.time_s - state.face_s) > MAX_FACE_AGE_S:
            state.face = None
        if state.face and self._is_measurement_due(frame.time_s):
            self._wait_for_worker()
            x, y = state.face.pose[:2, 3].tolist()
            window, left_px, top_px = crop_window(frame.pixels, x, y, WINDOW_HALF_SIDE_MM * state.face.px_per_mm)
            state.submit_s = frame.time_s
            # The window is copied because the camera reuses its buffers.
            arguments = np.array(window), left_px, top_px, state.face, face is not None, state.latest.hand_search
            self._future = self._executor.submit(self._measure_gesture, *arguments)

    def snapshot_state(self) -> GestureState:
        self._wait_for_worker()
        return replace(self._state)

    def restore_state(self, state: GestureState) -> None:
        self._future = None
        self._state = replace(state)

    def _is_measurement_due(self, time_s: float) -> bool:
        return abs(time_s - self._state.submit_s) >= self._interval_s - TIME_EPSILON_S

    def _wait_for_worker(self) -> None:
        if future := self._future:
            self._future = None
            self._state.latest = future.result()

    def _measure_gesture(
        self, window: GreyImage, left: int, top: int, face: Face, is_face_visible: bool, search_state: HandSearch
    ) -> GestureMeasurement:
        """Measure the gesture in `window`, on the worker thread. `face` and `search_state` are in frame coordinates."""
        face_detector, hand_detector = self._detectors = self._detectors or self._load_detectors()
        face = replace(face, pose=face.pose - np.outer((left, top, 0), (0, 0, 0, 1)))
        mouth_opening_mm = None
        if is_face_visible and (measured_face := face_detector.measure(window, face, doubted=False)):
            mouth_opening_mm = round(math.dist(*(measured_face.landmarks_mm[index] for index in INNER_LIP_INDICES)), 1)
        if hand_detector is None:
            return GestureMeasurement(Gesture(mouth_opening_mm), search_state)
        hand_position, search_state = hand_detector.find_hand(window, face, search_state.translate_crop(-left, -top))
        return GestureMeasurement(Gesture(mouth_opening_mm, hand_position), search_state.translate_crop(left, top))

    def _load_detectors(self) -> tuple[MediaPipeFaceDetector, HandDetector | None]:
        face_detector = MediaPipeFaceDetector(self._model_directory, self._mirrored)
        try:
            return face_detector, HandDetector(self._model_directory)
        except GazedError as error:  # a model directory of an earlier release lacks it
            logger.warning("a phone in the hand and covered yawns cannot be detected: %s", error)
            return face_detector, None
