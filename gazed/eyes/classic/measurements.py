"""Peak, contrast and ellipse measurements that the classic extractors share."""

import math

from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile

INTENSITY_OFFSET = 16.0  # added before ratios and logarithms, to bound the effect of noise in dark pixels


@jit_compile
def find_subpixel_peak(samples: FloatArray, start_index: int) -> float:
    """Return the position of the maximum of `samples[start_index:]`, refined by parabolic interpolation."""
    peak_index = start_index
    for index in range(start_index, len(samples)):
        if samples[index] > samples[peak_index]:
            peak_index = index
    if peak_index == 0 or peak_index == len(samples) - 1:
        return float(peak_index)
    curvature = 2 * samples[peak_index] - samples[peak_index - 1] - samples[peak_index + 1]
    peak_offset = (samples[peak_index + 1] - samples[peak_index - 1]) / (2 * curvature) if curvature > 0 else 0.0
    return float(peak_index + min(max(peak_offset, -0.5), 0.5))


@jit_compile
def compute_edge_contrast(inner_intensity: float, outer_intensity: float) -> float:
    """Return the Michelson contrast of an edge. It is invariant to shadow, and higher for a pupil than for an iris."""
    return (outer_intensity - inner_intensity) / (outer_intensity + inner_intensity + 2 * INTENSITY_OFFSET)


def compute_ellipse_axes(xx: float, xy: float, yy: float) -> tuple[float, float, float]:
    """Return the full major and minor axes and the angle in degrees of the filled ellipse with these second moments."""
    mean = (xx + yy) / 2
    anisotropy = math.hypot((xx - yy) / 2, xy)
    angle_deg = math.degrees(math.atan2(2 * xy, xx - yy) / 2) % 180
    return 4 * math.sqrt(mean + anisotropy), 4 * math.sqrt(max(mean - anisotropy, 0.0)), angle_deg
