"""Assignment of detected glints to LEDs.

Each hypothesis pairs one glint with one LED, which fixes the translation of the whole glint pattern. Its score is the
log-likelihood ratio against all glints being spurious, from the other glints that then match and from the eyeball
position that it implies. An ambiguous result gives no match, because swapping two neighbours shifts gaze by many
degrees. Positions are in mm at the eye, perpendicular to the camera ray and relative to the pupil centre.
"""

import math
from typing import Annotated, NamedTuple

from gazed.eyes.features import MAX_GLINTS
from gazed.gaze.pccr.eye_model import APPARENT_PUPIL_OFFSET_MM, ROTATION_CENTRE_OFFSET_MM
from gazed.gaze.pccr.observation import UNMATCHED
from gazed.gaze.pccr.records import IndexArray, TypedRecord
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.rig import MAX_LEDS

AREA_PER_SPURIOUS_GLINT_MM2 = 500.0
GLINT_VISIBILITY_ODDS = 10.0
MAX_MAHALANOBIS_DISTANCE = 4.0
CORNEA_EDGE_RADIUS_MM = 3.3  # apparent distance from the pupil centre at which a glint leaves the cornea

# Deviations of the true pattern from the predicted one.
PATTERN_SCALE_SIGMA = 0.15
PATTERN_SHAPE_RELATIVE_SIGMA = 0.04
PATTERN_POSITION_SIGMA_MM = 0.05

EYEBALL_TO_PATTERN_SHIFT_RATIO = 1.0 + ROTATION_CENTRE_OFFSET_MM / APPARENT_PUPIL_OFFSET_MM
EYEBALL_JUMP_PROBABILITY = 0.05  # that the eyeball is not at the position that the head tracker predicts

EQUIVALENT_SHIFT_MM = 0.35  # hypotheses whose translations differ by less are the same solution
MIN_SINGLE_LED_SCORE = 1.0
MIN_MULTI_LED_SCORE = 6.0  # a single glint reaches this only if the previous frame or the other eye predicts it
MIN_SCORE_MARGIN = 3.0  # over the best different solution


class GlintMatchingProblem(TypedRecord):
    glint_count: int
    glints_mm: Annotated[FloatArray, (MAX_GLINTS, 2)]
    glint_sigmas_mm: Annotated[FloatArray, MAX_GLINTS]
    led_count: int
    pattern_mm: Annotated[FloatArray, (MAX_LEDS, 2)]  # predicted glint of each LED for the initial pose
    gaze_sigma_rad: float  # uncertainty of the initial pose's optical axis
    has_eyeball_prior: bool
    eyeball_offset_mm: Annotated[FloatArray, 2]  # expected eyeball position minus that of the initial pose
    eyeball_sigma_mm: float


class _PatternScale(NamedTuple):
    """The estimated size of the true pattern relative to the predicted one."""

    mean: float
    variance: float


class _GlintCandidate(NamedTuple):
    glint: int  # UNMATCHED if no glint is close enough
    score: float
    scale: _PatternScale  # updated with this glint


@jit_compile
def match_glints(problem: GlintMatchingProblem, glint_indices: IndexArray) -> bool:
    """Set `glint_indices` to the index of each LED's glint, or UNMATCHED. Return whether any LED is matched."""
    best_score = competing_score = -math.inf
    best_x = best_y = 0.0
    best_glint = best_led = UNMATCHED
    for glint in range(problem.glint_count):
        for led in range(problem.led_count):
            x = problem.glints_mm[glint, 0] - problem.pattern_mm[led, 0]
            y = problem.glints_mm[glint, 1] - problem.pattern_mm[led, 1]
            score = _score_translation(problem, x, y) + _match_other_leds(problem, glint, led, glint_indices)
            if (
                best_led != UNMATCHED
                and math.hypot(x - best_x, y - best_y) > EQUIVALENT_SHIFT_MM
                and glint_indices[best_led] != best_glint
            ):
                competing_score = max(competing_score, min(score, best_score))
            if score > best_score:
                best_score = score
                best_x, best_y = x, y
                best_glint, best_led = glint, led
    min_score = MIN_MULTI_LED_SCORE if problem.led_count > 1 else MIN_SINGLE_LED_SCORE
    if best_score < min_score or best_score - competing_score < MIN_SCORE_MARGIN:
        _clear_matches(glint_indices)
        return False
    _match_other_leds(problem, best_glint, best_led, glint_indices)
    return True


@jit_compile
def _clear_matches(glint_indices: IndexArray) -> None:
    for led in range(len(glint_indices)):
        glint_indices[led] = UNMATCHED


@jit_compile
def _score_translation(problem: GlintMatchingProblem, x_mm: float, y_mm: float) -> float:
    """Return the log-likelihood ratio of a translation of the pattern by (`x_mm`, `y_mm`)."""
    probability_density = _compute_normal_density(x_mm, y_mm, problem.gaze_sigma_rad * APPARENT_PUPIL_OFFSET_MM)
    if problem.has_eyeball_prior:
        tracked_density = _compute_normal_density(
            x_mm - problem.eyeball_offset_mm[0] / EYEBALL_TO_PATTERN_SHIFT_RATIO,
            y_mm - problem.eyeball_offset_mm[1] / EYEBALL_TO_PATTERN_SHIFT_RATIO,
            problem.eyeball_sigma_mm / EYEBALL_TO_PATTERN_SHIFT_RATIO,
        )
        probability_density = (
            EYEBALL_JUMP_PROBABILITY * probability_density + (1.0 - EYEBALL_JUMP_PROBABILITY) * tracked_density
        )
    return math.log(GLINT_VISIBILITY_ODDS * AREA_PER_SPURIOUS_GLINT_MM2 * probability_density)


@jit_compile
def _compute_normal_density(x: float, y: float, sigma: float) -> float:
    return math.exp(-0.5 * (x * x + y * y) / sigma**2) / (2 * math.pi * sigma**2)


@jit_compile
def _match_other_leds(
    problem: GlintMatchingProblem, anchor_glint: int, anchor_led: int, glint_indices: IndexArray
) -> float:
    """Fill `glint_indices` given that `anchor_glint` belongs to `anchor_led`, and return the other LEDs' score.

    LEDs are matched in order of distance from the anchor, so that the nearest ones determine the pattern's scale.
    """
    _clear_matches(glint_indices)
    glint_indices[anchor_led] = anchor_glint
    used_glint_mask = 1 << anchor_glint
    visited_led_mask = 1 << anchor_led
    scale = _PatternScale(1.0, PATTERN_SCALE_SIGMA**2)
    score = 0.0
    for _ in range(problem.led_count - 1):
        led, dx, dy = _find_nearest_led(problem, anchor_led, visited_led_mask)
        visited_led_mask |= 1 << led
        candidate = _find_best_glint(problem, anchor_glint, dx, dy, scale, used_glint_mask)
        if candidate.glint != UNMATCHED:
            glint_indices[led] = candidate.glint
            used_glint_mask |= 1 << candidate.glint
            score += candidate.score
            scale = candidate.scale
        else:
            x = problem.glints_mm[anchor_glint, 0] + scale.mean * dx
            y = problem.glints_mm[anchor_glint, 1] + scale.mean * dy
            if math.hypot(x, y) > CORNEA_EDGE_RADIUS_MM:  # this glint is expected to be invisible
                score += math.log(GLINT_VISIBILITY_ODDS)
    return score


@jit_compile
def _find_nearest_led(
    problem: GlintMatchingProblem, anchor_led: int, visited_led_mask: int
) -> tuple[int, float, float]:
    """Return the unvisited LED whose predicted glint is nearest to that of `anchor_led`, and their x and y offset."""
    nearest_led = anchor_led
    dx, dy = math.inf, 0.0
    for led in range(problem.led_count):
        x = problem.pattern_mm[led, 0] - problem.pattern_mm[anchor_led, 0]
        y = problem.pattern_mm[led, 1] - problem.pattern_mm[anchor_led, 1]
        if not visited_led_mask >> led & 1 and x * x + y * y < dx * dx + dy * dy:
            nearest_led = led
            dx, dy = x, y
    return nearest_led, dx, dy


@jit_compile
def _find_best_glint(
    problem: GlintMatchingProblem, anchor_glint: int, dx: float, dy: float, scale: _PatternScale, used_glint_mask: int
) -> _GlintCandidate:
    """Return the unused glint whose offset from `anchor_glint` has the highest match score for the predicted offset
    (`dx`, `dy`).
    """
    length_mm = math.sqrt(dx * dx + dy * dy)
    model_variance = PATTERN_POSITION_SIGMA_MM**2 + (PATTERN_SHAPE_RELATIVE_SIGMA * length_mm) ** 2
    best_candidate = _GlintCandidate(UNMATCHED, 0.0, scale)
    for glint in range(problem.glint_count):
        x = problem.glints_mm[glint, 0] - problem.glints_mm[anchor_glint, 0]
        y = problem.glints_mm[glint, 1] - problem.glints_mm[anchor_glint, 1]
        radial_error = (x * dx + y * dy) / length_mm - scale.mean * length_mm
        lateral_error = (x * dy - y * dx) / length_mm
        noise_variance = problem.glint_sigmas_mm[glint] ** 2 + problem.glint_sigmas_mm[anchor_glint] ** 2
        lateral_variance = model_variance + noise_variance
        radial_variance = lateral_variance + scale.variance * length_mm**2
        chi_squared = radial_error**2 / radial_variance + lateral_error**2 / lateral_variance
        if chi_squared < MAX_MAHALANOBIS_DISTANCE**2 and not used_glint_mask >> glint & 1:
            peak_density = 1.0 / (2 * math.pi * math.sqrt(radial_variance * lateral_variance))
            score = math.log(GLINT_VISIBILITY_ODDS * AREA_PER_SPURIOUS_GLINT_MM2 * peak_density) - 0.5 * chi_squared
            if score > best_candidate.score:
                gain = 1.0 - lateral_variance / radial_variance
                new_scale = _PatternScale(scale.mean + gain * radial_error / length_mm, (1.0 - gain) * scale.variance)
                best_candidate = _GlintCandidate(glint, score, new_scale)
    return best_candidate
