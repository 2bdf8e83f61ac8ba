"""Select the active LEDs when a reflection on spectacles occludes a pupil (Brousseau, section 7.1)."""

import itertools
import math

import numpy as np

from gazed.eyes.features import EyeRegion
from gazed.illumination.auto_exposure import crop_metering_region
from gazed.numeric.arrays import Pixels
from gazed.rig import Rig

GLARE_LEVEL = 230  # limited-range video saturates at 235
MIN_GLARE_AREA_FRACTION = 0.03  # of the metering region: about half a pupil, and several times the glints' area
TRIAL_DURATION_S = 0.4  # longer than a blink
MAX_OCCLUDED_FRACTION = 0.25  # of the eye observations in a trial
RETRY_DELAY_S = 10.0  # after every subset has failed its trial


def has_glare(pixels: Pixels, eye: EyeRegion) -> bool:
    region = crop_metering_region(pixels, eye)
    return bool(np.count_nonzero(region >= GLARE_LEVEL) > MIN_GLARE_AREA_FRACTION * region.size)


class LedSubsetSelector:
    """Uses all LEDs until glare occurs, then tries each pair in order of decreasing baseline."""

    def __init__(self, rig: Rig) -> None:
        positions_mm = [led.position_mm for led in rig.leds]
        all_indices = tuple(range(len(positions_mm)))
        led_pairs = list(itertools.combinations(all_indices, 2)) if len(all_indices) > 2 else []
        led_pairs.sort(key=lambda pair: -math.dist(positions_mm[pair[0]], positions_mm[pair[1]]))
        self._subsets = [all_indices, *led_pairs]
        self.reset()

    @property
    def has_alternatives(self) -> bool:
        return len(self._subsets) > 1

    @property
    def active_indices(self) -> tuple[int, ...]:
        """The indices in the rig of the LEDs to turn on."""
        return self._subsets[self._subset_index]

    def reset(self) -> None:
        self._subset_index = 0
        self._failed_trials: dict[int, float] = {}  # the occluded fraction of each failed subset, by its index
        self._trial_start_s: float | None = None
        self._occluded_fractions: list[float] = []

    def observe_glare(self, occluded_fraction: float, now_s: float) -> None:
        """Process the fraction of one frame's eyes whose pupil is occluded by glare. This may change the subset."""
        if self._trial_start_s is None:
            self._trial_start_s = now_s
        if now_s < self._trial_start_s:
            return
        self._occluded_fractions.append(occluded_fraction)
        if now_s - self._trial_start_s < TRIAL_DURATION_S:
            return
        mean_fraction = sum(self._occluded_fractions) / len(self._occluded_fractions)
        self._trial_start_s = now_s
        self._occluded_fractions = []
        if mean_fraction <= MAX_OCCLUDED_FRACTION:
            self._failed_trials.clear()
            return
        self._failed_trials[self._subset_index] = mean_fraction
        if len(self._failed_trials) < len(self._subsets):
            self._subset_index = (self._subset_index + 1) % len(self._subsets)
        else:
            self._subset_index = min(self._failed_trials, key=self._failed_trials.__getitem__)
            self._failed_trials.clear()
            self._trial_start_s = now_s + RETRY_DELAY_S
