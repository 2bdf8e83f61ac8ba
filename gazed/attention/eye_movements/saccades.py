"""Test whether a burst of high gaze velocity is a saccade, and measure it."""

from itertools import pairwise
from statistics import median

from gazed.attention.eye_movements.gaze_history import SIGNIFICANCE_SIGMAS, GazePoint
from gazed.numeric.angles import Vector, compute_angle_deg, project_azimuthal_deg, unproject_azimuthal_deg
from gazed.protocol.events import Saccade

MIN_AMPLITUDE_DEG = 0.5  # smaller saccades are counted as part of a fixation
MAIN_SEQUENCE_INTERCEPT_S = 0.021
MAIN_SEQUENCE_SLOPE_S_PER_DEG = 0.0022
MIN_PEAK_DEG_PER_S = 50.0  # the peak velocity of the smallest saccade
MAX_PEAK_DEG_PER_S = 1200.0  # the physiological limit
MAX_DURATION_RATIO = 2.0  # relative to the main sequence
HALF_AMPLITUDE_TIME_FRACTION = 0.4  # below 0.5 because acceleration is faster than deceleration
SUBTHRESHOLD_S = 0.002  # at each end, a saccade is below the velocity threshold for about this long
CENTRAL_AMPLITUDE_FRACTION = 0.8  # this central part belongs to the saccade even if noise lowers its velocity


def predict_saccade_duration_s(amplitude_deg: float) -> float:
    """Return the duration according to the main sequence, which is linear in `amplitude_deg`."""
    return MAIN_SEQUENCE_INTERCEPT_S + MAIN_SEQUENCE_SLOPE_S_PER_DEG * amplitude_deg


def is_significant_shift(
    pre_burst_points: list[GazePoint], post_burst_points: list[GazePoint], pursuit_deg_per_s: complex
) -> bool:
    """Return whether the shift from `pre_burst_points` to `post_burst_points` is significant, both with and without
    compensation for `pursuit_deg_per_s`. This rejects outliers, after which the gaze returns to its previous position.
    """
    min_shift_deg = max(
        MIN_AMPLITUDE_DEG,
        *(
            max(SIGNIFICANCE_SIGMAS * point.noise_deg, point.tolerance_deg)
            for point in pre_burst_points + post_burst_points
        ),
    )
    shift_deg = _compute_median_position_deg(post_burst_points) - _compute_median_position_deg(pre_burst_points)
    interval_s = median(point.time_s for point in post_burst_points) - median(
        point.time_s for point in pre_burst_points
    )
    return min(abs(shift_deg), abs(shift_deg - pursuit_deg_per_s * interval_s)) > min_shift_deg


def is_plausible_saccade(saccade: Saccade, sample_period_s: float) -> bool:
    """Return whether the peak velocity and the duration of `saccade` are plausible.

    A peak above `MAX_PEAK_DEG_PER_S` is an eyelid artefact. A peak below `MIN_PEAK_DEG_PER_S` (reduced for a long
    `sample_period_s`), or a duration above `MAX_DURATION_RATIO` times the predicted duration, is an acceleration of
    smooth pursuit.
    """
    # At a low sample rate, a saccade may be divided among three steps, which lowers the measured peak.
    min_peak_deg_per_s = min(MIN_PEAK_DEG_PER_S, saccade.amplitude_deg / (3 * sample_period_s))
    max_duration_s = MAX_DURATION_RATIO * predict_saccade_duration_s(saccade.amplitude_deg)
    return min_peak_deg_per_s <= saccade.peak_deg_per_s <= MAX_PEAK_DEG_PER_S and saccade.duration_s <= max_duration_s


def measure_saccade(
    pre_burst_points: list[GazePoint],
    burst_points: list[GazePoint],
    post_burst_points: list[GazePoint],
    threshold_deg_per_s: float,
) -> Saccade:
    """Estimate the onset, duration, amplitude and peak velocity, excluding the post-saccadic oscillation."""
    points = pre_burst_points + burst_points + post_burst_points
    start_position_deg = _compute_median_position_deg(pre_burst_points)
    shift_deg = _compute_median_position_deg(post_burst_points) - start_position_deg
    distance_deg = abs(shift_deg)
    times_s = [point.time_s for point in points]
    # From 0 to 1 along the shift.
    progress_fractions = [((point.position_deg - start_position_deg) / shift_deg).real for point in points]
    speeds_deg_per_s = [
        distance_deg * (end_fraction - start_fraction) / (end_s - start_s)
        for (start_fraction, start_s), (end_fraction, end_s) in pairwise(zip(progress_fractions, times_s, strict=True))
    ]
    first_step, middle_step, last_step = _find_saccade_steps(progress_fractions, speeds_deg_per_s, threshold_deg_per_s)

    # The onset lies within the first step and the offset within the last. At a low sample rate these steps are long,
    # so the main sequence determines the positions within them.
    midpoint_s = (
        times_s[middle_step] + (0.5 - progress_fractions[middle_step]) * distance_deg / speeds_deg_per_s[middle_step]
    )
    expected_duration_s = predict_saccade_duration_s(distance_deg)
    onset_s = midpoint_s - HALF_AMPLITUDE_TIME_FRACTION * expected_duration_s
    onset_s = min(max(onset_s, times_s[first_step] - SUBTHRESHOLD_S), times_s[first_step + 1] - SUBTHRESHOLD_S)
    offset_s = midpoint_s + (1 - HALF_AMPLITUDE_TIME_FRACTION) * expected_duration_s
    offset_s = max(min(offset_s, times_s[last_step + 1] + SUBTHRESHOLD_S), times_s[last_step] + SUBTHRESHOLD_S)
    from_direction = _compute_median_direction(pre_burst_points)
    to_direction = _compute_median_direction(post_burst_points)
    return Saccade(
        time_s=times_s[-1],
        start_s=onset_s,
        duration_s=offset_s - onset_s,
        from_direction=from_direction,
        to_direction=to_direction,
        amplitude_deg=compute_angle_deg(from_direction, to_direction),
        peak_deg_per_s=max(speeds_deg_per_s[first_step : last_step + 1]),
    )


def _find_saccade_steps(
    progress_fractions: list[float], speeds_deg_per_s: list[float], threshold_deg_per_s: float
) -> tuple[int, int, int]:
    """Return the indices of the first step, the half-amplitude step and the last step. Step k starts at point k."""
    middle_step = max(
        range(len(speeds_deg_per_s)),
        key=lambda step_index: (
            progress_fractions[step_index] < 0.5 <= progress_fractions[step_index + 1],
            speeds_deg_per_s[step_index],
        ),
    )
    min_central_progress = (1 - CENTRAL_AMPLITUDE_FRACTION) / 2
    max_central_progress = (1 + CENTRAL_AMPLITUDE_FRACTION) / 2
    first_step = last_step = middle_step
    while first_step > 0 and (
        speeds_deg_per_s[first_step - 1] > threshold_deg_per_s or progress_fractions[first_step] > min_central_progress
    ):
        first_step -= 1
    while last_step + 1 < len(speeds_deg_per_s) and (
        speeds_deg_per_s[last_step + 1] > threshold_deg_per_s
        or progress_fractions[last_step + 1] < max_central_progress
    ):
        last_step += 1
    return first_step, middle_step, last_step


def _compute_median_position_deg(points: list[GazePoint]) -> complex:
    return _compute_complex_median([point.position_deg for point in points])


def _compute_median_direction(points: list[GazePoint]) -> Vector:
    return unproject_azimuthal_deg(
        _compute_complex_median([project_azimuthal_deg(point.direction) for point in points])
    )


def _compute_complex_median(complex_values: list[complex]) -> complex:
    return complex(median([value.real for value in complex_values]), median([value.imag for value in complex_values]))
