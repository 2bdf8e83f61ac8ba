"""The check of a feature table's glint order against the rig's LED order."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from gazed.analysis.feature_table import FeatureFrame, check_glint_order
from gazed.errors import GazedError
from gazed.rig import Led
from tests.support.subjects import KIOSK, NINE_TARGETS_MM, SyntheticSubject, remove_glints

PATH = Path("features.csv")
FOUR_LEDS = tuple(Led((x, y, 0)) for x, y in [(-200, -150), (200, -150), (200, 150), (-200, 150)])


def generate_frames(rig):
    """Return one frame for each of `NINE_TARGETS_MM`, with one glint removed from each eye."""
    subject = SyntheticSubject(rig=rig)
    frames = []
    for index, target_mm in enumerate(NINE_TARGETS_MM):
        eyes = map(subject.add_noise, subject.compute_ground_truth(target_mm)[0])
        frames.append(FeatureFrame(index / 60, index, tuple(remove_glints(eye, [index % 4]) for eye in eyes)))
    return frames


@pytest.mark.parametrize("camera_changes", [{}, {"mirrored": True}, {"roll_deg": 180.0}])
def test_check_glint_order_passes_frames_in_rig_order(camera_changes):
    rig = replace(KIOSK, leds=FOUR_LEDS, camera=replace(KIOSK.camera, **camera_changes))
    frames = generate_frames(rig)
    assert list(check_glint_order(frames, rig, PATH)) == frames


@pytest.mark.parametrize("led_order", [(1, 0, 2, 3), (1, 2, 3, 0), (3, 2, 1, 0)])
def test_check_glint_order_names_permutation_of_four_leds(led_order):
    frames = generate_frames(replace(KIOSK, leds=tuple(FOUR_LEDS[index] for index in led_order)))
    with pytest.raises(GazedError) as error:
        list(check_glint_order(frames, replace(KIOSK, leds=FOUR_LEDS), PATH))
    assert all(f"glint{column} matches leds[{led}]" in str(error.value) for column, led in enumerate(led_order))
