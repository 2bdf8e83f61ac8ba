"""A smooth correction of gaze angles, fitted to the errors on calibration targets and stored in a profile.

Angles are azimuthal projections: degrees to the right + 1j * degrees up. The arithmetic is scalar Python because, for
at most MAX_ANCHOR_COUNT anchors, that is faster than NumPy calls.
"""

import math
from typing import Annotated

from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct
from gazed.numeric.angles import Vector, project_azimuthal_deg, unproject_azimuthal_deg

MAX_ANCHOR_COUNT = 25
# The fraction of the held-out variance that is expected at an anchor. The rest grows with the squared distance.
ANCHOR_VARIANCE_FRACTION = 0.5
MAX_VARIANCE_RATIO = 9.0  # to the held-out variance

_Coefficient = Annotated[float, Meta(ge=-10_000, le=10_000)]
AnglePair = tuple[_Coefficient, _Coefficient]  # horizontal and vertical
PositiveAngleDeg = Annotated[float, Meta(ge=0.001, le=180)]


class CorrectionAnchor(StrictStruct, frozen=True):
    position_deg: AnglePair  # the uncorrected gaze on a target
    weight_deg: AnglePair  # of the Gaussian basis function at `position_deg`


class ResidualCorrection(StrictStruct, frozen=True):
    """An affine function plus one Gaussian basis function per anchor."""

    offset_deg: AnglePair
    horizontal_gain: AnglePair  # the change of the correction per degree to the right
    vertical_gain: AnglePair
    anchors: Annotated[tuple[CorrectionAnchor, ...], Meta(max_length=MAX_ANCHOR_COUNT)]
    length_scale_deg: PositiveAngleDeg  # the sigma of the basis functions
    held_out_sigma_deg: PositiveAngleDeg  # per axis, of the errors on targets that were left out of the fit
    held_out_distance_deg: PositiveAngleDeg  # from those targets to the nearest anchor of their fit

    def evaluate(self, position_deg: complex) -> tuple[complex, float]:
        """Return the offset to add to `position_deg`, and the variance per axis of the remaining error in rad²."""
        x, y = position_deg.real, position_deg.imag
        offset_x = self.offset_deg[0] + self.horizontal_gain[0] * x + self.vertical_gain[0] * y
        offset_y = self.offset_deg[1] + self.horizontal_gain[1] * x + self.vertical_gain[1] * y
        exponent_scale = -0.5 / self.length_scale_deg**2
        min_squared_distance = math.inf
        for anchor in self.anchors:
            (anchor_x, anchor_y), (weight_x, weight_y) = anchor.position_deg, anchor.weight_deg
            squared_distance = (x - anchor_x) * (x - anchor_x) + (y - anchor_y) * (y - anchor_y)
            activation = math.exp(exponent_scale * squared_distance)
            offset_x += activation * weight_x
            offset_y += activation * weight_y
            if squared_distance < min_squared_distance:
                min_squared_distance = squared_distance
        relative_distance = min_squared_distance / self.held_out_distance_deg**2
        variance_ratio = min(
            ANCHOR_VARIANCE_FRACTION + (1 - ANCHOR_VARIANCE_FRACTION) * relative_distance, MAX_VARIANCE_RATIO
        )
        return complex(offset_x, offset_y), variance_ratio * math.radians(self.held_out_sigma_deg) ** 2


def offset_direction(direction: Vector, offset_deg: complex) -> Vector:
    return unproject_azimuthal_deg(project_azimuthal_deg(direction) + offset_deg)
