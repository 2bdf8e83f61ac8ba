"""Definitions shared by the refinements of both sources: the limits on hints, and the reasons for ignoring a hint."""

import numpy as np

from gazed.calibration.constraints import LinearConstraint

WINDOW_S = 0.25  # a constraint uses the frames of this preceding interval
MIN_WINDOW_FIXATION_FRAMES = 3
MAX_HINT_COUNT = 40

# The values of `calibration.hint_problem` in the status.
HINT_TOO_SOON = f"the previous hint was less than {WINDOW_S:g} s earlier"
HINT_NO_GAZE = f"the eyes were tracked in fewer than {MIN_WINDOW_FIXATION_FRAMES} frames of the last {WINDOW_S:g} s"
HINT_NO_FIXATION = f"the eyes were not fixating during the last {WINDOW_S:g} s"
HINT_BEHIND_EYES = "the point is behind the eyes"
HINT_OUTLIER = "the point is inconsistent with the gaze and the other hints; it is kept, and later hints may confirm it"


def append_hint(hints: list[LinearConstraint], hint: LinearConstraint) -> None:
    """Append `hint` to `hints`. At `MAX_HINT_COUNT`, first evict the oldest of the hints with the largest sigma."""
    if len(hints) >= MAX_HINT_COUNT:
        del hints[int(np.argmax([stored_hint.sigmas_rad[0] for stored_hint in hints]))]
    hints.append(hint)
