"""Verify from the images that the LEDs illuminate the scene, and that they do so in every frame."""

import math
from typing import Literal

IlluminationHealth = Literal["unknown", "ok", "missing", "out_of_step", "black"]

FAULT_MESSAGES = {
    "missing": "switching the LEDs does not change the image; check their power supply, wiring and strobe timing",
    "out_of_step": "the brightness flickers between frames; run `gazed-tools strobe`, or check for other lamps",
    "black": "the image is black at every exposure; the LEDs have failed, the lens is covered or the scene is empty",
}

# A probe turns the LEDs off briefly and tests whether the image darkens. It runs only while no glints are detected.
PROBE_DELAY_S = 3.0
PROBE_INTERVAL_S = 30.0
MIN_PROBE_DURATION_S = 0.1
PROBE_FRAMES = 4  # frames that are already in the capture queue were exposed with the LEDs on
MIN_LED_BRIGHTNESS_FRACTION = 0.04  # the LEDs contribute at least this, even in sunlight
MIN_BRIGHTNESS_CHANGE = 1.0  # grey levels
BLACK_THRESHOLD = 24  # the maximum grey level of a black image, allowing for the sensor's black level
BLACK_TIMEOUT_S = 10.0  # longer than a search through all exposure factors
FLICKER_STEP_FRACTION = 0.2  # a larger relative change between consecutive frames counts as a brightness step
MAX_FLICKER_FRAME_FRACTION = 0.1  # a blink or a moving shadow causes fewer steps
FLICKER_WINDOW_S = 2.0
MIN_FLICKER_WINDOW_FRAMES = 30


class IlluminationFaultDetector:
    def __init__(self) -> None:
        self._is_light_detected: bool | None = None
        self._is_flickering = False
        self._is_black = False
        self._black_start_s = math.inf
        self._next_probe_s = math.inf
        self._probe_deadline_s: float | None = None
        self._previous_brightness: float | None = None
        self._window_start_s = -math.inf
        self._window_frame_count = 0
        self._window_step_count = 0

    @property
    def health(self) -> IlluminationHealth:
        if self._is_black:
            return "black"
        if self._is_flickering:
            return "out_of_step"
        if self._is_light_detected is None:
            return "unknown"
        return "ok" if self._is_light_detected else "missing"

    @property
    def is_probing(self) -> bool:
        """Whether a probe is in progress, during which the caller must keep the LEDs off."""
        return self._probe_deadline_s is not None

    def cancel_comparison(self) -> None:
        """End any probe and discard the previous brightness, because the next frame is not comparable with it."""
        self._probe_deadline_s = self._previous_brightness = None

    def observe_empty_frame(self, max_level: int, now_s: float) -> None:
        """Process the maximum grey level of an illuminated frame without a face."""
        self._black_start_s = math.inf if max_level > BLACK_THRESHOLD else min(self._black_start_s, now_s)
        self._is_black = now_s - self._black_start_s >= BLACK_TIMEOUT_S

    def observe_face_frame(self, brightness: float, has_glints: bool, now_s: float, period_s: float) -> None:
        """Process the eye `brightness` of an illuminated frame whose exposure has settled. This may start a probe."""
        self._is_black = False
        self._black_start_s = math.inf
        self._update_flicker_window(brightness, now_s)
        if has_glints or self._next_probe_s == math.inf:
            self._next_probe_s = now_s + PROBE_DELAY_S
        if has_glints:
            self._is_light_detected = True
        elif now_s >= self._next_probe_s:
            self._next_probe_s = now_s + PROBE_INTERVAL_S
            self._probe_deadline_s = now_s + max(MIN_PROBE_DURATION_S, PROBE_FRAMES * period_s)

    def observe_probe_frame(self, brightness: float, now_s: float) -> None:
        """Process the `brightness` at the last eye positions while the LEDs are off. This may end the probe."""
        reference_brightness = self._previous_brightness
        if reference_brightness is not None and self._probe_deadline_s is not None:
            is_darker = reference_brightness - brightness > max(
                MIN_LED_BRIGHTNESS_FRACTION * reference_brightness, MIN_BRIGHTNESS_CHANGE
            )
            if is_darker or now_s >= self._probe_deadline_s:
                self._is_light_detected = is_darker
                self.cancel_comparison()

    def _update_flicker_window(self, brightness: float, now_s: float) -> None:
        if (previous_brightness := self._previous_brightness) is not None:
            threshold = max(FLICKER_STEP_FRACTION * max(brightness, previous_brightness), MIN_BRIGHTNESS_CHANGE)
            self._window_frame_count += 1
            self._window_step_count += abs(brightness - previous_brightness) > threshold
        self._previous_brightness = brightness
        if now_s - self._window_start_s >= FLICKER_WINDOW_S and self._window_frame_count >= MIN_FLICKER_WINDOW_FRAMES:
            self._is_flickering = self._window_step_count > MAX_FLICKER_FRAME_FRACTION * self._window_frame_count
            self._window_start_s = now_s
            self._window_frame_count = self._window_step_count = 0
