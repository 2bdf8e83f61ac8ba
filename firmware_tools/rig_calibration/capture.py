"""Automatic capture of an image whenever a board is stationary in a new pose."""

from collections.abc import Iterator, Sequence

import numpy as np

from firmware_tools.rig_calibration.boards import CalibrationBoard
from gazed.errors import GazedError
from gazed.illumination.manual_control import ManualCaptureSession
from gazed.numeric.arrays import FloatArray, GreyImage

MAX_STATIONARY_MOTION_PX = 1.0
MIN_NEW_POSE_DISTANCE_PX = 25.0
NEW_POSE_TIMEOUT_S = 60.0


def capture_board_images(session: ManualCaptureSession, boards: Sequence[CalibrationBoard]) -> Iterator[GreyImage]:
    """Yield one image of each distinct stationary pose of any of `boards`.

    Raise GazedError if no new pose is captured within `NEW_POSE_TIMEOUT_S`.
    """
    captured_extents: list[FloatArray] = []
    previous_extent = None
    last_capture_s = session.read_frame().time_s
    while True:
        if previous_extent is None:
            session.adjust_exposure()
        session.wait_until_settled()
        frame = session.read_frame()
        if frame.time_s - last_capture_s > NEW_POSE_TIMEOUT_S:
            raise GazedError(
                f"timed out after {NEW_POSE_TIMEOUT_S:g} s waiting for a new board pose; check the focus and lighting"
            )
        image = frame.pixels[:, :]
        extent_px = _measure_board_extent_px(image, boards)
        if extent_px is not None and previous_extent is not None:
            is_stationary = np.abs(extent_px - previous_extent).max() < MAX_STATIONARY_MOTION_PX
            is_new = all(
                np.abs(extent_px - captured_extent_px).max() > MIN_NEW_POSE_DISTANCE_PX
                for captured_extent_px in captured_extents
            )
            if is_stationary and is_new:
                captured_extents.append(extent_px)
                last_capture_s = frame.time_s
                yield image
        previous_extent = extent_px


def _measure_board_extent_px(image: GreyImage, boards: Sequence[CalibrationBoard]) -> FloatArray | None:
    """Return the centroid and twice the standard deviation of the first detected board's corners, in x and y."""
    for board in boards:
        if detection := board.detect_corners(image):
            return np.concatenate([detection.points_px.mean(axis=0), 2 * detection.points_px.std(axis=0)])
    return None
