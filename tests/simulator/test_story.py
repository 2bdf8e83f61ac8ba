"""The timing and interpolation of the simulator's scripts."""

import math

import numpy as np
import pytest

from gazed.examples import KIOSK_RIG
from gazed.rig import load_rig
from gazed.simulator.stories import BROWSING_PERIOD_S, compute_nominal_head_position_mm, make_browsing_story, visiting
from gazed.simulator.story import Posture, Story

RIG = load_rig(KIOSK_RIG)


def test_saccade_of_10_degrees_lasts_43_ms():
    story = Story(Posture((0, 0, 600)))
    story.look_at(1, (600 * math.tan(math.radians(10)), 0, 0))
    movement_kinds = [story(time_s).movement for time_s in (0.999, 1.001, 1.042, 1.044)]
    assert movement_kinds == ["fixation", "saccade", "saccade", "fixation"]


def test_pursuit_is_linear_and_next_transition_starts_at_current_value():
    story = Story(Posture((0, 0, 600)))
    story.pursue(0, (100, 0, 0), 2)
    story.pursue(1, (50, 80, 0), 1)
    assert (story(0.5).target_mm, story(0.5).movement) == ((25, 0, 0), "pursuit")
    assert story(1.5).target_mm == (50, 40, 0)


def test_story_rejects_transition_that_is_out_of_order():
    story = Story(Posture((0, 0, 600)))
    story.pursue(1, (50, 80, 0), 1)
    with pytest.raises(ValueError, match=r"time_s=0\.5 precedes .* at 1 s"):
        story.look_at(0.5, (0, 0, 0))


def test_long_blink_keeps_eyelids_closed_for_its_duration():
    story = Story(Posture((0, 0, 600)))
    story.blink(1, 3)
    assert [story(time_s).openness for time_s in (0.9, 1.1, 3.8, 4.01)] == [1, 0, 0, 1]


@pytest.mark.parametrize("seed", range(8))
def test_browsing_story_stays_within_screen_and_head_box_and_repeats_continuously(seed):
    story = make_browsing_story(RIG, seed)
    postures = [story(time_s) for time_s in np.arange(0, BROWSING_PERIOD_S + 1, 0.03)]
    positions_mm = np.array([posture.position_mm for posture in postures])
    assert (positions_mm > RIG.head_box.min_mm).all() and (positions_mm < RIG.head_box.max_mm).all()
    assert np.abs(np.diff(positions_mm, axis=0)).max() < 3
    assert (np.abs([posture.target_mm for posture in postures]) <= RIG.surfaces[0].top_right_mm).all()
    assert {posture.movement for posture in postures} == {"fixation", "saccade", "pursuit", "blink"}


def test_visiting_story_enters_and_exits_once_per_period():
    story = visiting(RIG, 0, arrive_s=2, leave_s=8, period_s=10)
    assert [bool(story(time_s)) for time_s in (0, 2.1, 7.9, 8.1, 12.1)] == [False, True, True, False, True]
    assert story(2.1).position_mm[0] < -500 and story(7.9).position_mm[0] > 500
    assert math.dist(story(5).position_mm, compute_nominal_head_position_mm(RIG)) < 40
