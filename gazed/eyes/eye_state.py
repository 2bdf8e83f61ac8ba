"""Classification of an eye as open, closed or unknown from the network output, and rejection of blink artefacts.

All eye-state decisions of the CNN extractor are made in this module.
"""

import math
from dataclasses import dataclass

from gazed.eyes.cnn_model import FINE_FIELD_MM, EyeNetworkOutput
from gazed.eyes.detection import EyeDetection
from gazed.eyes.features import EyeFeatures, EyeRegion, EyeState, Glint, Pupil

HIGH_CONFIDENCE_THRESHOLD = 0.9  # above this probability, no second inference is needed
DETECTION_THRESHOLD = 0.5
PUPIL_VISIBLE_THRESHOLD = 0.3
# The training set has four open eyes per closed eye, and real eyelashes bias the networks further towards open.
CLOSED_THRESHOLD = 0.27
MIN_CLOSED_TO_UNKNOWN_RATIO = 2.0
MIN_CORNEAL_GLINT_COUNT = 2  # only an exposed cornea reflects two LEDs

# A pupil whose predicted sigma is large, and much larger than it recently was, is usually an eyelash or glare.
IMPRECISE_SIGMA_MM = 1.0
PRECISE_SIGMA_MM = IMPRECISE_SIGMA_MM / 2.5
PRECISE_PUPIL_WINDOW_S = 0.5
# Just before and after the eyelids close, the pupil is mostly occluded and the fit is biased downwards by many degrees.
OCCLUDED_MAX_OPENING_MM = 5.0
OCCLUDED_MIN_SIGMA_MM = 0.15
BLINK_TRANSITION_S = 0.05


def is_pupil_candidate(output: EyeNetworkOutput) -> bool:
    """Return whether `output` qualifies for the subpixel fit.

    `open_probability` must exceed `DETECTION_THRESHOLD`, and `pupil_visible_probability` must exceed
    `PUPIL_VISIBLE_THRESHOLD`.
    """
    return output.open_probability > DETECTION_THRESHOLD and output.pupil_visible_probability > PUPIL_VISIBLE_THRESHOLD


def is_conclusive(output: EyeNetworkOutput) -> bool:
    """Return whether the visible-pupil or closed-eye probability exceeds `HIGH_CONFIDENCE_THRESHOLD`."""
    return max(output.pupil_visible_probability, output.closed_probability) > HIGH_CONFIDENCE_THRESHOLD


def classify_eye_state(output: EyeNetworkOutput, glint_count: int) -> EyeState:
    """Classify an eye from the network's probabilities and the number of glints that the subpixel fit confirmed."""
    if output.open_probability > HIGH_CONFIDENCE_THRESHOLD or glint_count >= MIN_CORNEAL_GLINT_COUNT:
        return "open"
    if output.closed_probability > max(CLOSED_THRESHOLD, MIN_CLOSED_TO_UNKNOWN_RATIO * output.unknown_probability):
        return "closed"
    return "unknown"


def build_eye_features(output: EyeNetworkOutput, pupil: Pupil | None, glints: tuple[Glint, ...]) -> EyeFeatures:
    """Classify the eye and keep only the measurements that are valid in that state."""
    eye_state = classify_eye_state(output, len(glints))
    if eye_state == "unknown":
        return EyeFeatures()
    eyelid_opening_mm = max(output.opening_mm, 0.0)
    return (
        EyeFeatures(eye_state, eyelid_opening_mm, pupil, glints)
        if eye_state == "open"
        else EyeFeatures(eye_state, eyelid_opening_mm)
    )


@dataclass(slots=True)
class BlinkArtefactFilter:
    """Rejects false pupils during one eye's blinks. A pupil with a persistently large sigma is not rejected."""

    last_precise_s: float = -math.inf  # last time that the network's pupil sigma was small
    last_unambiguous_s: float = -math.inf  # last time that the eye was closed or its pupil clearly unoccluded
    last_frame_s: float = -math.inf

    def filter_features(
        self, time_s: float, region: EyeRegion, features: EyeFeatures, detection: EyeDetection
    ) -> EyeFeatures:
        """Return `features`, or an eye of unknown state if its pupil is an artefact.

        `detection` is the fine network's output.
        """
        previous_frame_s = self.last_frame_s
        self.last_frame_s = time_s
        if not features.pupil:
            if features.state == "closed":
                self.last_unambiguous_s = time_s
            return features

        network_sigma_mm = math.exp(detection.output.log_sigma) * FINE_FIELD_MM / detection.patch.size_px
        fitted_sigma_mm = features.pupil.sigma_px / region.px_per_mm
        if network_sigma_mm < PRECISE_SIGMA_MM:
            self.last_precise_s = time_s
        if fitted_sigma_mm < OCCLUDED_MIN_SIGMA_MM / 2:
            self.last_unambiguous_s = time_s

        was_precise = 0 <= time_s - self.last_precise_s < PRECISE_PUPIL_WINDOW_S
        is_eyelash = network_sigma_mm > IMPRECISE_SIGMA_MM and was_precise
        is_occluded = fitted_sigma_mm > OCCLUDED_MIN_SIGMA_MM and (features.opening_mm or 0) < OCCLUDED_MAX_OPENING_MM
        is_transition = (
            0 <= time_s - self.last_unambiguous_s < BLINK_TRANSITION_S
            or self.last_unambiguous_s == previous_frame_s > -math.inf  # the frame period may exceed the interval
        )
        return EyeFeatures() if is_eyelash or (is_occluded and is_transition) else features
