"""The `[gaze]` table of the configuration."""

from typing import Annotated, Literal

from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct
from gazed.gaze.filters import AdaptiveMeanFilter, DirectionFilter, IdentityFilter, MovingAverageFilter
from gazed.gaze.pccr.options import EyeModel

FilterName = Literal["adaptive", "average", "none"]
AppearanceModelName = Literal["network", "kdmcca"]


class GazeSettings(StrictStruct, frozen=True):
    model: EyeModel = "full"  # for uncalibrated subjects and new calibrations; a profile specifies its own model
    appearance: AppearanceModelName = "kdmcca"  # the model of the source `appearance`
    filter: FilterName = "adaptive"  # applies to `filtered_direction` and `hit`
    average_s: Annotated[float, Meta(ge=0.001, le=2)] = 0.15  # window length of the adaptive and average filters

    def make_filter(self) -> DirectionFilter:
        if self.filter == "none":
            return IdentityFilter()
        return AdaptiveMeanFilter(self.average_s) if self.filter == "adaptive" else MovingAverageFilter(self.average_s)
