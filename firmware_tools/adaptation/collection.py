"""Capture eye crops of one person at intervals, some with LEDs switched off, as in Brousseau 5.1.2."""

import random
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from firmware_tools.adaptation.dataset import CropRecord, PersonDirectory
from gazed.camera.frame import Frame
from gazed.daemon.devices import CaptureDevices
from gazed.errors import GazedError
from gazed.eyes.classic.extractor import ClassicEyeExtractor
from gazed.eyes.features import EyeRegion
from gazed.head.pose import Head
from gazed.head.tracker import HeadTracker
from gazed.illumination.auto_exposure import MIN_SETTLING_TIME_S, SETTLING_FRAMES
from gazed.illumination.settings import LedSettings, SetLeds
from gazed.imaging.patches import crop_window
from gazed.rig import Rig

CROP_RADIUS_MM = 24.0  # includes a margin for the translation and scale augmentation in training
LEDS_OFF_FRACTION = 6 / 20  # of the captures, as in the thesis
FRAME_TIMEOUT_S = 5.0
FACE_TIMEOUT_S = 30.0
AUTO_EXPOSURE_DELAY_S = 0.6  # time for the auto-exposure to converge after an LED is switched
POLL_INTERVAL_S = 0.1  # the LED driver's watchdog turns the LEDs off unless it is updated regularly


def sample_disabled_leds(shot_count: int, led_count: int, rng: random.Random) -> list[list[int]]:
    """Return the indices of the LEDs to switch off in each shot."""
    selected_shots = set(rng.sample(range(shot_count), round(LEDS_OFF_FRACTION * shot_count) if led_count else 0))
    return [
        rng.sample(range(led_count), rng.randint(1, led_count)) if index in selected_shots else []
        for index in range(shot_count)
    ]


def collect_from_file(
    frames: Iterable[Frame],
    head_tracker: HeadTracker,
    output_directory: PersonDirectory,
    shot_count: int,
    interval_s: float,
) -> Iterator[None]:
    """Save both eyes in up to `shot_count` frames that are at least `interval_s` apart. Yield after each frame."""
    next_capture_s = 0.0
    for frame in frames:
        if (head := head_tracker.step(frame)) and frame.time_s >= next_capture_s:
            _save_crops(frame, head, None, output_directory)
            yield
            next_capture_s = frame.time_s + interval_s
            shot_count -= 1
            if not shot_count:
                return


class LiveCropCollector:
    """Captures from a live source through the daemon's illumination controller, so the eye safety limits apply."""

    def __init__(self, rig: Rig, devices: CaptureDevices, settings: LedSettings, head_tracker: HeadTracker) -> None:
        self._rig = rig
        self._source = devices.source
        self._illumination = devices.illumination
        self._led_settings = settings
        self._head_tracker = head_tracker
        self._extractor = ClassicEyeExtractor("rule", rig)
        self._extractor.warm_up()

    def collect_crops(self, output_directory: PersonDirectory, shot_count: int, interval_s: float) -> Iterator[None]:
        """Save both eyes in up to `shot_count` frames that are at least `interval_s` apart. Yield after each frame."""
        has_led_control = not self._illumination.get_status().simulated
        for disabled_leds in sample_disabled_leds(
            shot_count, len(self._rig.leds) if has_led_control else 0, random.Random()
        ):
            frame, head, led_states = self._wait_for_stable_frame(interval_s, None)
            if disabled_leds:
                for led_index in disabled_leds:
                    self._illumination.set_leds(SetLeds(0, led_index))
                frame, head, led_states = self._wait_for_stable_frame(AUTO_EXPOSURE_DELAY_S, head)
            _save_crops(frame, head, led_states if has_led_control else None, output_directory)
            if disabled_leds:
                self._illumination.set_leds(SetLeds(self._led_settings.power))
            yield

    def _wait_for_stable_frame(
        self, min_delay_s: float, fallback_head: Head | None
    ) -> tuple[Frame, Head, tuple[bool, ...]]:
        """Return the first frame after `min_delay_s` that was exposed with the current LED states and has a tracked
        head. If `fallback_head` is given, the most recent head is reused when tracking fails because LEDs are off.
        """
        start_s = last_frame_s = last_change_s = time.monotonic()
        led_states = self._get_led_states()
        frames_since_change = 0
        while True:
            frame = self._source.read_latest_frame(POLL_INTERVAL_S)
            now_s = time.monotonic()
            head = self._head_tracker.step(frame) if frame else None
            eyes = self._extractor.extract_features(frame, (head.left, head.right)).features if frame and head else None
            self._illumination.update_illumination(now_s, frame, head, eyes)
            if self._get_led_states() != led_states:
                led_states = self._get_led_states()
                last_change_s = now_s
                frames_since_change = 0
            if frame:
                last_frame_s = now_s
                frames_since_change += 1
                if fallback_head and head:
                    fallback_head = head
                is_stable = frames_since_change > SETTLING_FRAMES and now_s - last_change_s > MIN_SETTLING_TIME_S
                if is_stable and now_s - start_s >= min_delay_s and (selected_head := head or fallback_head):
                    return frame, selected_head, led_states
            if now_s - last_frame_s > FRAME_TIMEOUT_S:
                failure_reason = self._source.fault or f"no frame received for {FRAME_TIMEOUT_S:g} s"
                raise GazedError(f"{failure_reason}; if the service is running, stop it")
            if now_s - start_s > min_delay_s + FACE_TIMEOUT_S:
                raise GazedError(
                    self._illumination.fault
                    or f"no face detected for {FACE_TIMEOUT_S:g} s; move into the rig's head box"
                )

    def _get_led_states(self) -> tuple[bool, ...]:
        return tuple(led_power > 0 for led_power in self._illumination.get_status().powers)


def _save_crops(frame: Frame, head: Head, led_states: Sequence[bool] | None, output_directory: PersonDirectory) -> None:
    """Save a crop of each eye that is inside `frame`, without resampling. The rest of the face is not stored."""
    height, width = frame.pixels.shape
    regions: dict[Literal["left", "right"], EyeRegion] = {"left": head.left, "right": head.right}
    for eye_name, region in regions.items():
        if 0 <= region.x < width and 0 <= region.y < height:
            image, left_px, top_px = crop_window(frame.pixels, region.x, region.y, CROP_RADIUS_MM * region.px_per_mm)
            crop_record = CropRecord(
                eye=eye_name,
                centre_px=(float(region.x - left_px), float(region.y - top_px)),
                px_per_mm=float(region.px_per_mm),
                angle_deg=float(region.angle_deg),
                leds_lit=None if led_states is None else tuple(led_states),
            )
            output_directory.add_crop(np.ascontiguousarray(image), crop_record)
