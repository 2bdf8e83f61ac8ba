"""Refinement of the eye parameters from hints and from vergence."""

import numpy as np
import pytest

from gazed.calibration import hints
from gazed.calibration.online_refinement import OnlineRefinement, OnlineRefinementState
from gazed.errors import GazedError
from gazed.gaze.pccr.options import get_model_options
from gazed.gaze.pccr.solver import GlintSolver
from gazed.messages import Hit, Sample
from gazed.numeric.arrays import unpack_floats
from gazed.numeric.serialization import decode_state, encode_state
from gazed.protocol import commands
from tests.support.subjects import FIVE_TARGETS_MM, KIOSK, SyntheticSubject, compute_angle_deg

SCREEN_CENTRE_MM = (0, 0, 0)
ROAD_MM = (0, 30, -5000)
TOUCH_SIGMA_MM = 4  # between a touch and the point of gaze


def simulate_touch(subject, point_mm, gaze_target_mm=None):
    """Send a hint at `point_mm`, after a fixation on `gaze_target_mm` or, if that is None, near `point_mm`."""
    subject.fixate(gaze_target_mm or tuple(subject.rng.normal(point_mm, (TOUCH_SIGMA_MM, TOUCH_SIGMA_MM, 0))), 18)
    subject.tracker.apply_command(commands.Hint(point_mm=point_mm))


def sample_screen_point(subject):
    return (*subject.rng.uniform((-210, -115), (210, 115)).tolist(), 0.0)


def send_incorrect_hints(subject, hint_count):
    for _ in range(hint_count):
        simulate_touch(subject, sample_screen_point(subject), sample_screen_point(subject))


def test_five_hints_with_one_outlier_halve_the_bias():
    initial_biases_deg, final_biases_deg = [], []
    for seed in range(15):
        subject = SyntheticSubject(seed)
        initial_biases_deg.append(subject.measure_bias_deg())
        for index in range(5):
            if index == seed % 5:
                send_incorrect_hints(subject, 1)
            else:
                simulate_touch(subject, sample_screen_point(subject))
        final_biases_deg.append(subject.measure_bias_deg())
    assert np.mean(final_biases_deg) < np.mean(initial_biases_deg) / 2
    assert max(final_biases_deg) < 1.2


def test_incorrect_hints_do_not_degrade_calibrated_gaze():
    subject = SyntheticSubject(1)
    subject.calibrate()
    send_incorrect_hints(subject, 50)
    assert subject.measure_bias_deg() < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_incorrect_hints_that_fit_by_chance_do_not_degrade_uncalibrated_gaze(seed):
    subject = SyntheticSubject(seed)
    initial_bias_deg = subject.measure_bias_deg()
    send_incorrect_hints(subject, 30)
    assert subject.measure_bias_deg() < initial_bias_deg + 0.2


def test_hints_with_large_spread_halve_the_bias():
    initial_bias_deg = final_bias_deg = 0.0
    for seed in range(6):
        subject = SyntheticSubject(seed)
        initial_bias_deg += subject.measure_bias_deg([ROAD_MM])
        for _ in range(40):
            is_on_road = subject.rng.random() < 0.8
            subject.fixate(tuple(subject.rng.normal(ROAD_MM, 200)) if is_on_road else sample_screen_point(subject), 16)
            subject.tracker.apply_command(commands.Hint(point_mm=ROAD_MM, spread_deg=3))
        final_bias_deg += subject.measure_bias_deg([ROAD_MM])
    assert final_bias_deg < initial_bias_deg / 2


def test_vergence_reduces_disparity_between_eyes_without_hints():
    def measure_disparity_deg(subject):
        sample = subject.fixate(SCREEN_CENTRE_MM, 1)[0]
        left_error, right_error = (eye.direction + np.divide(eye.origin_mm, 600) for eye in (sample.left, sample.right))
        return compute_angle_deg(np.add((0, 0, -1), left_error - right_error), (0, 0, -1))

    initial_disparity_deg = final_disparity_deg = 0.0
    for seed in range(6):
        subject = SyntheticSubject(seed, noise_px=0.01)
        initial_disparity_deg += measure_disparity_deg(subject)
        for _ in range(10):
            subject.fixate(sample_screen_point(subject), 31)
        final_disparity_deg += measure_disparity_deg(subject)
    assert final_disparity_deg < initial_disparity_deg / 4


@pytest.mark.parametrize("seed", range(4))
def test_vergence_behind_screen_does_not_bias_binocular_gaze(seed):
    subject = SyntheticSubject(seed)
    initial_bias_deg = subject.measure_bias_deg()
    for _ in range(15):
        subject.fixate(tuple(2.5 * np.array(sample_screen_point(subject)) - 1.5 * subject.position_mm), 31)
    assert subject.measure_bias_deg() < initial_bias_deg + 0.2


def test_new_subject_is_unaffected_by_hints_of_previous_subject():
    previous_subject = SyntheticSubject(1)
    for _ in range(5):
        simulate_touch(previous_subject, sample_screen_point(previous_subject))
    assert previous_subject.tracker.get_status().calibration.hints == 5
    previous_subject.simulate_absence(2)
    next_subject = SyntheticSubject(2, tracker=previous_subject.tracker)
    reference_subject = SyntheticSubject(2)
    next_subject.time_s = reference_subject.time_s = previous_subject.time_s
    next_subject.track_id = 2
    assert next_subject.fixate(SCREEN_CENTRE_MM) == reference_subject.fixate(SCREEN_CENTRE_MM)


def make_refinement():
    return OnlineRefinement(KIOSK, "full", None)


class SolvedFrameGenerator:
    """Produces the arguments of `OnlineRefinement.update` without a tracker."""

    def __init__(self):
        self.subject = SyntheticSubject()
        self._solver = GlintSolver(KIOSK, get_model_options("full"), make_refinement().parameters)

    def generate_fixation(self, target_mm, frame_count):
        hit = Hit(
            surface="screen", inside=True, point_mm=target_mm, position_mm=(0, 0), fraction=(0, 0), position_px=None
        )
        for time_s, eyes, head in self.subject.generate_frames(target_mm, frame_count):
            solution = self._solver.solve(time_s, eyes, head)
            left_sample, right_sample = solution.samples
            yield Sample(time_s=time_s, hit=hit, left=left_sample, right=right_sample), solution


def test_hints_are_rate_limited_and_largest_spread_is_evicted_at_capacity():
    frame_generator = SolvedFrameGenerator()
    refinement = make_refinement()

    def add_hint_after(frame_count, spread_deg):
        for sample, solution in frame_generator.generate_fixation(SCREEN_CENTRE_MM, frame_count):
            refinement.update(sample, solution)
        refinement.add_hint(frame_generator.subject.time_s, SCREEN_CENTRE_MM, spread_deg, 0.8)
        return refinement.inlier_hint_count

    assert [add_hint_after(frame_count, 0.5) for frame_count in (18, 7, 7, 2)] == [1, 1, 1, 2]
    assert [add_hint_after(16, 3) for _ in range(42)][-5:] == [40] * 5
    spreads_deg = [round(np.degrees(hint.sigmas_rad[0]), 1) for hint in refinement.snapshot_state().hints]
    assert spreads_deg == [0.5] * 2 + [3] * 38


@pytest.fixture(scope="module")
def solved_frames():
    frame_generator = SolvedFrameGenerator()
    return [frame for target_mm in FIVE_TARGETS_MM for frame in frame_generator.generate_fixation(target_mm, 30)]


def run_refinement(refinement, solved_frames):
    """Pass each of `solved_frames` and then a hint to `refinement`, and return the posterior after each hint."""
    posteriors = []
    for sample, solution in solved_frames:
        refinement.update(sample, solution)
        refinement.add_hint(sample.time_s, sample.hit.point_mm, 0.7, 0.8)
        posteriors.append(
            (refinement.parameters.tobytes(), refinement.covariance.tobytes(), refinement.inlier_hint_count)
        )
    return posteriors


@pytest.mark.parametrize("snapshot_index", [0, 3, 70])
def test_restored_refinement_gives_identical_posterior(solved_frames, snapshot_index):
    expected = run_refinement(make_refinement(), solved_frames)[snapshot_index:]
    refinement, restored_refinement = make_refinement(), make_refinement()
    run_refinement(refinement, solved_frames[:snapshot_index])
    restored_refinement.restore_state(decode_state(encode_state(refinement.snapshot_state()), OnlineRefinementState))
    assert run_refinement(restored_refinement, solved_frames[snapshot_index:]) == expected
    assert run_refinement(refinement, solved_frames[snapshot_index:]) == expected


def test_reset_refinement_gives_same_posterior_as_new_refinement(solved_frames):
    refinement = make_refinement()
    expected = run_refinement(refinement, solved_frames)
    refinement.reset()
    assert run_refinement(refinement, solved_frames) == expected


def test_learned_state_has_released_layout_and_round_trips(solved_frames):
    refinement, restored_refinement = make_refinement(), make_refinement()
    run_refinement(refinement, solved_frames)
    learned_state = refinement.export_learned_state()
    refinement_state = refinement.snapshot_state()
    for key, constraints in (("hints", refinement_state.hints), ("agreements", refinement_state.vergence_constraints)):
        error_rad, jacobian, sigmas_rad, probability = constraints[-1]
        assert unpack_floats(learned_state[key], -1, 53)[-1].tolist() == [
            *error_rad,
            *sigmas_rad,
            probability,
            *jacobian.flat,
        ]
    restored_refinement.import_learned_state(learned_state)
    assert restored_refinement.export_learned_state() == learned_state
    assert restored_refinement.parameters.tolist() == refinement.parameters.tolist()


@pytest.mark.parametrize("key", ["hints", "agreements"])
def test_import_of_learned_state_rejects_missing_or_truncated_key(key):
    refinement = make_refinement()
    learned_state = refinement.export_learned_state()
    with pytest.raises(GazedError, match=f"{key}: 8 bytes"):
        refinement.import_learned_state(learned_state | {key: bytes(8)})
    del learned_state[key]
    with pytest.raises(GazedError, match=f"'{key}' is missing"):
        refinement.import_learned_state(learned_state)


def test_hints_with_shared_bias_do_not_make_gaze_confidently_wrong():
    rows = []
    for seed in range(10):
        subject = SyntheticSubject(seed)
        initial_bias_deg = subject.measure_bias_deg()
        for _ in range(5):
            x, y, z = sample_screen_point(subject)
            simulate_touch(subject, (x, y - 50, z), (x, y, z))
        rows.append(
            (initial_bias_deg, subject.measure_bias_deg(), subject.fixate(SCREEN_CENTRE_MM)[-1].uncertainty_deg)
        )
    initial_biases_deg, biases_deg, uncertainties_deg = np.transpose(rows)
    assert np.mean(biases_deg <= np.maximum(initial_biases_deg, uncertainties_deg)) >= 0.68
    assert uncertainties_deg.min() > 1.0


def test_reply_to_unused_hint_names_the_reason():
    subject = SyntheticSubject()

    def send_hint(point_mm=SCREEN_CENTRE_MM):
        return subject.tracker.apply_command(commands.Hint(point_mm=point_mm)).calibration.hint_problem

    assert send_hint() == hints.HINT_NO_GAZE
    subject.fixate(SCREEN_CENTRE_MM, 18)
    assert [send_hint(), send_hint()] == [None, hints.HINT_TOO_SOON]
    subject.fixate(SCREEN_CENTRE_MM, 18)
    assert send_hint((0, 0, 2000)) == hints.HINT_BEHIND_EYES
    subject.fixate(SCREEN_CENTRE_MM, 18)
    assert send_hint((200, 100, 0)) == hints.HINT_OUTLIER
    for target_mm in FIVE_TARGETS_MM:
        subject.fixate(target_mm, 4)
    assert send_hint() == hints.HINT_NO_FIXATION
