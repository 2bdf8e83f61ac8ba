"""Accumulates the wall time of each pipeline stage, for `gazed bench`."""

from collections.abc import Callable
from typing import Literal, get_args

StageName = Literal["head", "eyes", "gaze", "learning", "events", "encoding"]


class StageTimer:
    """Accumulates the time per stage in `totals_s`.

    `read_clock_s` is injected because the pipeline itself reads no clock.
    """

    def __init__(self, read_clock_s: Callable[[], float]) -> None:
        self.totals_s: dict[str, float] = dict.fromkeys(get_args(StageName), 0.0)
        self._read_clock_s = read_clock_s
        self._stage_start_s = 0.0

    def start_stage(self) -> float:
        """Start timing the next stage, and return the current time."""
        self._stage_start_s = self._read_clock_s()
        return self._stage_start_s

    def end_stage(self, stage_name: StageName) -> float:
        """Add the elapsed time to the total of `stage_name`, start the next stage, and return the current time."""
        start_s = self._stage_start_s
        self.totals_s[stage_name] += self.start_stage() - start_s
        return self._stage_start_s
