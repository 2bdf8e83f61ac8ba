"""Estimates over time whether a subject's eyes are open, closed or unknown, from both eyes' region estimates.

Two kinds of evidence start a closure. The network's closed probability already distinguishes closed eyelids from
eyelids that follow a downward gaze, and can sustain a closure of any length. A sudden rise of the closure above the
subject's own baseline also finds incomplete blinks, but lasts no longer than a blink. The thresholds were chosen on
simulated drives.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

from gazed.eyes.features import EyeState
from gazed.eyes.region_network import RegionEstimate

# Evidence is the log likelihood ratio of closed to open.
TRAINING_PRIOR_LOGIT = -1.0  # 27% of the training samples are closed
MIN_EYE_EVIDENCE = -6.0
MAX_EYE_EVIDENCE = 4.0  # smaller in magnitude than the minimum, so that a wink counts as open
CLOSED_EVIDENCE = 4.0
SUSTAINING_EVIDENCE = 2.5  # during a closure
OPEN_EVIDENCE = -1.0
HOLD_FRACTION = 0.5  # a closure survives inconclusive frames for this fraction of the time that it was observed
MAX_HOLD_S = 1.0
MAX_FRAME_INTERVAL_S = 0.25  # frames that are further apart do not confirm each other

BASELINE_TIME_CONSTANT_S = 0.5
NOISE_TIME_CONSTANT_S = 3.0
INITIAL_NOISE = 0.04
MIN_BLINK_RISE = 0.1
BLINK_NOISE_FACTOR = 6.0  # times the mean absolute deviation from the baseline
CONFIRMING_RISE_FRACTION = 0.2  # of the blink threshold, which the adjacent frame must reach
MAX_BLINK_S = 0.35

# In a glance downwards, the head and the eyelids drop together. When a subject falls asleep, the eyelids are first.
HEAD_LAG_S = 0.5
MIN_GLANCE_DROP_DEG = 4.0
MAX_GLANCE_S = 1.5
GLANCE_EVIDENCE = 2.5  # the additional evidence that a closure needs during a glance

HIDDEN_PROBABILITY = 0.5
WINK_PROBABILITY = 0.95


@dataclass(slots=True)
class EyelidHistory:
    time_s: float = -math.inf
    closed_since_s: float | None = None
    hold_s: float = 0.0  # for how much longer inconclusive frames continue the closure
    evidence: float = 0.0  # in the previous frame
    rise: float = 0.0  # of the closure above the baseline in the previous frame, in blink thresholds
    baseline_closure: float | None = None
    closure_noise: float = INITIAL_NOISE
    lagged_head_pitch_deg: float | None = None
    glance_s: float = -math.inf  # when the head last dropped as in a glance


class ClosureEstimator:
    """Holds one subject's eyelid history."""

    def __init__(self) -> None:
        self._history = EyelidHistory()

    @property
    def is_closed(self) -> bool:
        return self._history.closed_since_s is not None

    def estimate_states(
        self, time_s: float, estimates: Sequence[RegionEstimate], head_pitch_deg: float = 0.0
    ) -> list[EyeState]:
        """Return the state of each eye in `estimates`. `head_pitch_deg` is positive downwards."""
        history = self._history
        elapsed_s = abs(time_s - history.time_s)
        if elapsed_s > MAX_FRAME_INTERVAL_S:
            history.evidence = history.rise = 0.0
            history.hold_s = max(history.hold_s - elapsed_s, 0.0)
            history.closed_since_s = history.closed_since_s if history.hold_s else None
            elapsed_s = 0.0
        closure_evidence = sum(map(_compute_eye_evidence, estimates))
        if self._detect_glance(time_s, elapsed_s, head_pitch_deg):
            closure_evidence -= min(max(closure_evidence, 0.0), GLANCE_EVIDENCE)
        closure_rise = self._measure_rise(time_s, elapsed_s, estimates)
        self._update_closure(time_s, elapsed_s, closure_evidence, closure_rise)
        history.time_s = time_s
        history.evidence = closure_evidence
        history.rise = closure_rise
        if self.is_closed:
            return ["closed" for _ in estimates]
        if closure_evidence > OPEN_EVIDENCE:
            return ["unknown" for _ in estimates]
        eye_states = [classify_eye(estimate) for estimate in estimates]
        return eye_states if "open" in eye_states else ["unknown" for _ in estimates]

    def skip_frame(self, time_s: float) -> None:
        """Record a frame without region estimates, whose eye state the extractor decided. It ends a closure."""
        history = self._history
        history.time_s = time_s
        history.closed_since_s = None
        history.hold_s = history.rise = 0.0
        history.evidence = MIN_EYE_EVIDENCE
        history.lagged_head_pitch_deg = None

    def reset(self) -> None:
        self._history = EyelidHistory()

    def snapshot_state(self) -> EyelidHistory:
        return copy.copy(self._history)

    def restore_state(self, state: EyelidHistory) -> None:
        self._history = copy.copy(state)

    def _update_closure(self, time_s: float, elapsed_s: float, closure_evidence: float, closure_rise: float) -> None:
        """Start, continue or end a closure. A start needs two consecutive frames."""
        history = self._history
        if history.closed_since_s is None:
            is_confirmed = min(closure_evidence, history.evidence) > CLOSED_EVIDENCE
            is_blink = (
                max(closure_rise, history.rise) > 1 and min(closure_rise, history.rise) > CONFIRMING_RISE_FRACTION
            )
            if is_confirmed or is_blink:
                history.closed_since_s = time_s
                history.hold_s = elapsed_s if is_confirmed else 0.0
            return
        is_sustained = closure_evidence > (SUSTAINING_EVIDENCE if history.hold_s else CLOSED_EVIDENCE)
        hold_change_s = HOLD_FRACTION * elapsed_s if is_sustained else -elapsed_s
        history.hold_s = min(max(history.hold_s + hold_change_s, 0.0), MAX_HOLD_S)
        is_blinking = closure_rise > CONFIRMING_RISE_FRACTION and not self._outlasts_blink(time_s)
        has_opened = closure_evidence < OPEN_EVIDENCE and (
            history.evidence < OPEN_EVIDENCE or not self._outlasts_blink(time_s)
        )
        if not is_blinking and (has_opened or not history.hold_s):
            history.closed_since_s = None
            history.hold_s = 0.0

    def _detect_glance(self, time_s: float, elapsed_s: float, head_pitch_deg: float) -> bool:
        """Return whether the head pitched down by more than `MIN_GLANCE_DROP_DEG` within `MAX_GLANCE_S`.

        A pitch change that follows a closure of at least `MAX_BLINK_S` is ignored.
        """
        history = self._history
        if history.lagged_head_pitch_deg is None or not elapsed_s:
            history.lagged_head_pitch_deg = head_pitch_deg
        pitch_change_deg = head_pitch_deg - history.lagged_head_pitch_deg
        history.lagged_head_pitch_deg += pitch_change_deg * elapsed_s / HEAD_LAG_S
        if pitch_change_deg > MIN_GLANCE_DROP_DEG and not self._outlasts_blink(time_s):
            history.glance_s = time_s
        return 0 <= time_s - history.glance_s < MAX_GLANCE_S

    def _outlasts_blink(self, time_s: float) -> bool:
        closed_since_s = self._history.closed_since_s
        return closed_since_s is not None and abs(time_s - closed_since_s) >= MAX_BLINK_S

    def _measure_rise(self, time_s: float, elapsed_s: float, estimates: Sequence[RegionEstimate]) -> float:
        """Return the closure's rise above the baseline, divided by the blink threshold.

        Also update `baseline_closure` and `closure_noise`.
        """
        history = self._history
        visible_estimates = [estimate for estimate in estimates if estimate.hidden_probability < HIDDEN_PROBABILITY]
        if not visible_estimates:
            return 0.0
        closures = [estimate.closure for estimate in visible_estimates]
        closure = math.prod(closures) ** (1 / len(closures))  # the geometric mean is low for a wink
        if history.baseline_closure is None:
            history.baseline_closure = closure
        deviation = closure - history.baseline_closure
        threshold = max(MIN_BLINK_RISE, BLINK_NOISE_FACTOR * history.closure_noise)
        if history.closed_since_s is None:
            history.baseline_closure += deviation * min(elapsed_s / BASELINE_TIME_CONSTANT_S, 1.0)
            noise_change = min(abs(deviation), threshold / 2) - history.closure_noise
            history.closure_noise += noise_change * elapsed_s / NOISE_TIME_CONSTANT_S
        elif self._outlasts_blink(time_s):
            history.baseline_closure = closure
        return deviation / threshold


def _compute_eye_evidence(estimate: RegionEstimate) -> float:
    probability = min(max(estimate.closed_probability, 1e-6), 1 - 1e-6)
    closure_evidence = math.log(probability / (1 - probability)) - TRAINING_PRIOR_LOGIT
    return (1 - estimate.hidden_probability) * min(max(closure_evidence, MIN_EYE_EVIDENCE), MAX_EYE_EVIDENCE)


def classify_eye(estimate: RegionEstimate) -> EyeState:
    """Classify one eye of a subject whose eyes are not both closed."""
    if estimate.hidden_probability > HIDDEN_PROBABILITY:
        return "unknown"
    if estimate.closed_probability > WINK_PROBABILITY:
        return "closed"
    return "open" if estimate.closed_probability < 0.5 else "unknown"
