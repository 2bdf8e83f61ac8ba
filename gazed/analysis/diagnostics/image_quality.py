"""Track a subject for a few seconds, and check the image quality and the tracker's CPU time."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from gazed.analysis.diagnostics.check_result import CheckResult, make_check_result
from gazed.camera.frame import Frame, sample_thumbnail
from gazed.daemon.devices import CaptureDevices
from gazed.eyes.features import Pupil
from gazed.imaging.patches import crop_window
from gazed.numeric.arrays import GreyImage, Pixels
from gazed.pipeline.tracker import Tracker

POLL_INTERVAL_S = 0.1
FIRST_FRAME_TIMEOUT_S = 7.0
BLUR_MEASUREMENT_INTERVAL_S = 0.2
MAX_UPRIGHT_ROLL_DEG = 135.0
ROTATED_SEARCH_RATE_HZ = 30
ROTATED_SEARCH_FRAMES = 60  # the face search examines only a part of the image in each frame
EDGE_RAY_COUNT = 24
EDGE_HALF_LENGTH_PX = 6
EDGE_STEP_PX = 0.5
# The focus check passes if the blur is below either limit. The limit in pixels is near the minimum for any lens.
MAX_BLUR_PX = 1.3
MAX_BLUR_MM = 0.35
MIN_DETECTION_FRACTION = 0.6  # of the frames; allows for blinks and glances away
MAX_BRIGHTNESS_RATIO = 1.6  # relative to the setpoint, in either direction
MAX_CPU_FRACTION = 0.8  # of the frame period


@dataclass
class TrackingStatistics:
    frame_count: int = 0
    cpu_time_s: float = 0.0
    face_frame_count: int = 0
    inverted_frame_count: int = 0  # frames whose face is upside down
    pupil_frame_count: int = 0  # frames with at least one pupil
    glint_frame_count: int = 0  # frames whose gaze source is the glints
    blurs_px: list[float] = field(default_factory=list)
    blurs_mm: list[float] = field(default_factory=list)
    faceless_image: GreyImage | None = None  # the frame without a face that has the highest contrast
    faceless_contrast: float = 0.0


def collect_tracking_statistics(
    devices: CaptureDevices, tracker: Tracker | None, duration_s: float
) -> TrackingStatistics:
    """Run the camera, the illumination control and `tracker` for `duration_s` from the first frame."""
    statistics = TrackingStatistics()
    deadline_s = time.monotonic() + FIRST_FRAME_TIMEOUT_S
    next_blur_measurement_s = 0.0
    while (now_s := time.monotonic()) < deadline_s and not devices.source.ended:
        frame = devices.source.read_latest_frame(POLL_INTERVAL_S)
        if frame and not statistics.frame_count:
            deadline_s = time.monotonic() + duration_s
        statistics.frame_count += frame is not None
        if not frame or not tracker:
            devices.illumination.update_illumination(time.monotonic(), frame, None, ())
            continue
        start_s = time.thread_time()
        result = tracker.process_frame(frame)
        tracker.update_models(result)
        statistics.cpu_time_s += time.thread_time() - start_s
        pupils = [eye.pupil for eye in result.eyes if eye.pupil]
        statistics.face_frame_count += result.head is not None
        statistics.pupil_frame_count += bool(pupils)
        statistics.glint_frame_count += result.sample.source == "glints"
        if result.head:
            statistics.inverted_frame_count += abs(result.head.roll_deg) > MAX_UPRIGHT_ROLL_DEG
        elif (contrast := float(sample_thumbnail(frame.pixels).std())) > statistics.faceless_contrast:
            statistics.faceless_contrast = contrast
            statistics.faceless_image = frame.pixels[:, :].copy()
        if result.head and pupils and now_s >= next_blur_measurement_s:
            next_blur_measurement_s = now_s + BLUR_MEASUREMENT_INTERVAL_S
            blur_px = measure_edge_blur_px(frame.pixels, pupils[0])
            statistics.blurs_px.append(blur_px)
            statistics.blurs_mm.append(blur_px / result.head.left.px_per_mm)
        devices.illumination.update_illumination(time.monotonic(), frame, result.head, result.eyes)
    return statistics


def measure_edge_blur_px(pixels: Pixels, pupil: Pupil) -> float:
    """Return the sigma of a Gaussian blur, from the contrast of the pupil's edge divided by its maximum gradient."""
    region, left_px, top_px = crop_window(pixels, pupil.x, pupil.y, pupil.major_px / 2 + EDGE_HALF_LENGTH_PX + 2)
    angles_rad = np.linspace(0, math.tau, EDGE_RAY_COUNT, endpoint=False)[:, None]
    contour = (pupil.major_px * np.cos(angles_rad) + 1j * pupil.minor_px * np.sin(angles_rad)) / 2
    contour = contour * np.exp(1j * math.radians(pupil.angle_deg))
    offsets_px = np.arange(-min(EDGE_HALF_LENGTH_PX, pupil.minor_px / 2), EDGE_HALF_LENGTH_PX, EDGE_STEP_PX)
    centre = complex(pupil.x - left_px, pupil.y - top_px)
    points = (centre + contour + contour / np.abs(contour) * offsets_px).astype(np.complex64)
    radial_profiles = cv2.remap(region.astype(np.float32), points.real.copy(), points.imag.copy(), cv2.INTER_LINEAR)
    profile = np.median(radial_profiles, axis=0)  # robust to the few rays that cross a glint or an eyelid
    max_gradient = max(float(np.diff(profile).max()) / EDGE_STEP_PX, 1e-6)
    return float(np.ptp(profile)) / max_gradient / math.sqrt(math.tau)


def check_orientation(statistics: TrackingStatistics, tracker: Tracker) -> Iterator[CheckResult]:
    """Yield a failure if the face is inverted, or is detected only after the image is rotated by 180 degrees.

    The test of the rotated image resets `tracker`.
    """
    is_inverted = statistics.inverted_frame_count > statistics.face_frame_count / 2
    if not statistics.face_frame_count and statistics.faceless_image is not None:
        rotated_image = np.ascontiguousarray(statistics.faceless_image[::-1, ::-1])
        tracker.reset()
        for index in range(ROTATED_SEARCH_FRAMES):
            result = tracker.process_frame(Frame(rotated_image, index / ROTATED_SEARCH_RATE_HZ, index))
            tracker.update_models(result)
        is_inverted = result.head is not None and abs(result.head.roll_deg) <= MAX_UPRIGHT_ROLL_DEG
    if is_inverted:
        remediation = "turn the camera over, or invert both horizontal_flip and vertical_flip in camera.controls"
        yield CheckResult("orientation", "FAIL", f"the image is upside down; {remediation}")


def check_tracking(
    statistics: TrackingStatistics, devices: CaptureDevices, led_count: int, brightness_setpoint: float
) -> Iterator[CheckResult]:
    face_fraction = statistics.face_frame_count / statistics.frame_count
    remediation = "sit inside the rig's head_box and look at the camera; `gazed console` shows the image"
    observation = f"detected in {face_fraction:.0%} of the frames"
    yield make_check_result("face", face_fraction >= MIN_DETECTION_FRACTION, observation, remediation)
    if statistics.face_frame_count:
        if (eye_brightness := devices.illumination.get_status().eye_brightness) is not None:
            yield _check_brightness(eye_brightness, brightness_setpoint)
        yield _check_focus(statistics)
        yield _check_glints(statistics, led_count)
    yield _check_speed(statistics.cpu_time_s / statistics.frame_count, devices.source.rate_hz)


def _check_brightness(brightness: float, setpoint: float) -> CheckResult:
    brightness_ratio = brightness / setpoint
    remediation = (
        "open the aperture, or increase camera.exposure_range_s" if brightness_ratio < 1 else "reduce the aperture"
    )
    has_passed = 1 / MAX_BRIGHTNESS_RATIO < brightness_ratio < MAX_BRIGHTNESS_RATIO
    return make_check_result("brightness", has_passed, f"{brightness:.0f} of 255 at the eyes", remediation, "warn")


def _check_focus(statistics: TrackingStatistics) -> CheckResult:
    remediation = "adjust the focus until the eyelashes are sharp in `gazed console`"
    pupil_fraction = statistics.pupil_frame_count / statistics.face_frame_count
    if pupil_fraction < MIN_DETECTION_FRACTION or not statistics.blurs_px:
        return CheckResult(
            "focus", "FAIL", f"a pupil is detected in {pupil_fraction:.0%} of the face frames; {remediation}"
        )
    blur_px = float(np.median(statistics.blurs_px))
    has_passed = blur_px < MAX_BLUR_PX or float(np.median(statistics.blurs_mm)) < MAX_BLUR_MM
    return make_check_result("focus", has_passed, f"the blur of the pupil's edge is {blur_px:.1f} px", remediation)


def _check_glints(statistics: TrackingStatistics, led_count: int) -> CheckResult:
    if led_count < 2:
        return CheckResult("glints", "skip", "the rig has fewer than two LEDs")
    glint_fraction = statistics.glint_frame_count / statistics.face_frame_count
    observation = f"glints are the gaze source in {glint_fraction:.0%} of the face frames"
    remediation = (
        "check that each LED is on and aimed at the face, and that the LED positions in the rig file are correct"
    )
    return make_check_result("glints", glint_fraction >= MIN_DETECTION_FRACTION, observation, remediation)


def _check_speed(frame_time_s: float, rate_hz: float) -> CheckResult:
    observation = f"{frame_time_s * 1000:.1f} ms of CPU time per frame, in a period of {1000 / rate_hz:.1f} ms"
    max_rate_hz = max(int(MAX_CPU_FRACTION / max(frame_time_s, 1e-6)), 1)
    remediation = f"set camera.rate_hz to {max_rate_hz} or less, and check the board's cooling"
    return make_check_result("speed", frame_time_s * rate_hz <= MAX_CPU_FRACTION, observation, remediation)
