"""The glint solver: accuracy on simulated features, corrupted input, and its state."""

import math
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from gazed.analysis.feature_table import MISSING_GLINT
from gazed.errors import GazedError
from gazed.eyes.features import EyeFeatures, Glint, Pupil
from gazed.gaze.pccr.eye_model import RIGHT, get_uncalibrated_prior
from gazed.gaze.pccr.options import get_model_options
from gazed.gaze.pccr.solver import GlintSolver, GlintSolverState
from gazed.numeric.arrays import unpack_floats
from gazed.numeric.serialization import decode_state, encode_state
from gazed.pipeline.tracker import Tracker
from gazed.protocol import commands
from gazed.rig import Camera, Led, Rig
from tests.support.subjects import KIOSK, NINE_TARGETS_MM, SyntheticSubject, compute_angle_deg, remove_glints

TARGET_MM = (60.0, -40.0, 0.0)
FOUR_LED_RIG = msgspec.structs.replace(KIOSK, leds=(*KIOSK.leds, Led((-240, 0, 10)), Led((240, 0, 10))))

parametrize_rig = pytest.mark.parametrize("rig", [KIOSK, FOUR_LED_RIG], ids=["two LEDs", "four LEDs"])


def make_random_rig(seed):
    """Return a rig whose camera is rolled, and may be mirrored or have distortion.

    The 1 to 8 LEDs may be collinear with the camera.
    """
    rng = np.random.default_rng(seed)
    focal_length_px = rng.uniform(1800, 3500)
    x_mm, y_mm, z_mm = rng.uniform(-80, 80), rng.uniform(-170, -60), rng.uniform(0, 30)
    camera = Camera(
        size_px=(1600, 1200),
        focal_px=(focal_length_px, focal_length_px * rng.uniform(0.99, 1.01)),
        principal_px=(810.0, 590.0),
        position_mm=(x_mm, y_mm, z_mm),
        aim_mm=(0, 30, 600),
        distortion=(rng.uniform(-0.3, 0.2), 0.05, 0.001, -0.001, 0.0) if seed % 2 else (0.0,) * 5,
        roll_deg=rng.uniform(-180, 180),
        mirrored=bool(rng.integers(2)),
    )
    offsets_mm = [(dx, dy) for dx in (-220, -110, 110, 220) for dy in ((0,) if seed % 3 == 0 else (0, 130))]
    selected_offsets_mm = rng.permutation(offsets_mm)[: 1 + seed % 8].tolist()
    return Rig(camera, tuple(Led((x_mm + dx, y_mm + dy, z_mm)) for dx, dy in selected_offsets_mm))


def remove_second_glint(side, eye):
    return remove_glints(eye, [1])


@pytest.mark.parametrize("seed", range(24))
def test_solver_recovers_simulated_gaze_on_random_rig(seed):
    subject = SyntheticSubject(seed, make_random_rig(seed), noise_px=0.0)
    assert subject.calibrate().accepted
    errors_deg = []
    for _ in range(6):
        subject.position_mm = subject.rng.uniform((-70, -20, 500), (70, 80, 720))
        subject.angles_deg = tuple(subject.rng.uniform(-12, 12, 3))
        target_mm = tuple(subject.rng.uniform((-180, -110, -50), (180, 90, 50)))
        errors_deg.append(subject.compute_error_deg(subject.fixate(target_mm, 8)[-2:], target_mm))
    assert np.mean(errors_deg) < 0.2
    assert max(errors_deg) < 0.5


def test_solver_returns_no_gaze_for_random_features_and_then_recovers():
    rng = np.random.default_rng(0)
    tracker = Tracker(FOUR_LED_RIG)
    for frame_index in range(1500):
        eyes = []
        for x_px in (760, 520):
            sigma_px = rng.choice([25, 300, 1e9])
            glints = tuple(Glint(*rng.normal((x_px, 400), sigma_px).tolist(), 0.05) for _ in range(4))
            diameter_px = rng.choice([0, 14, 1e6, math.nan])
            pupil = Pupil(x_px, 400, diameter_px, diameter_px, rng.uniform(0, 180), 0.05)
            eyes.append(EyeFeatures("open", None, pupil, glints))
        assert tracker.track_features(frame_index / 60, frame_index, eyes).direction is None
    subject = SyntheticSubject(1, FOUR_LED_RIG, tracker=tracker)
    subject.time_s = 25.0
    subject.track_id = 0  # the same track, so that the solver keeps its state
    assert subject.compute_error_deg(subject.fixate(TARGET_MM), TARGET_MM) < 5


INVALID_FEATURES = {
    "swapped glints": lambda eye: replace(eye, glints=eye.glints[::-1]),
    "coincident glints": lambda eye: replace(eye, glints=eye.glints[:1] * 2),
    "pupil far from the glints": lambda eye: replace(eye, pupil=replace(eye.pupil, x=eye.pupil.x + 40)),
    "no glints": lambda eye: replace(eye, glints=(MISSING_GLINT, MISSING_GLINT)),
    "infinite pupil position": lambda eye: replace(eye, pupil=replace(eye.pupil, x=math.inf)),
    "closed eye": lambda eye: replace(eye, state="closed"),
}


@pytest.mark.parametrize("corrupt", INVALID_FEATURES.values(), ids=INVALID_FEATURES)
def test_solver_rejects_only_the_eye_with_invalid_features(corrupt):
    subject = SyntheticSubject(2)
    subject.glints_ordered = True
    subject.calibrate()
    for sample in subject.fixate(TARGET_MM, 3, lambda side, eye: corrupt(eye)):
        assert (sample.source, sample.direction) == ("none", None)
    samples = subject.fixate(TARGET_MM, 12, lambda side, eye: corrupt(eye) if side == RIGHT else eye)
    assert all(sample.right.direction is None for sample in samples)
    assert subject.compute_error_deg(samples, TARGET_MM) < 0.4
    assert subject.compute_error_deg(subject.fixate(TARGET_MM), TARGET_MM) < 0.3


@parametrize_rig
def test_solver_ignores_spurious_glints(rig):
    def add_spurious_glints(side, eye):
        spurious_glints = [Glint(eye.pupil.x + dx, eye.pupil.y + dy, 0.05) for dx, dy in ((-9, -7), (12, 1), (3, -12))]
        return replace(eye, glints=(*eye.glints, *spurious_glints))

    subject = SyntheticSubject(3, rig)
    subject.calibrate()
    assert subject.compute_error_deg(subject.fixate(TARGET_MM, 12, add_spurious_glints), TARGET_MM) < 0.3


FEATURE_LOSSES = {
    "one glint of one eye": lambda side, eye: remove_glints(eye, [0] if side == RIGHT else []),
    "all glints but one": lambda side, eye: remove_glints(eye, [0, 2, 3]),
    "one eye": lambda side, eye: EyeFeatures("closed") if side == RIGHT else eye,
    "one eye and all glints but one": lambda side, eye: (
        EyeFeatures() if side == RIGHT else remove_glints(eye, [0, 2, 3])
    ),
}


@pytest.mark.parametrize("remove_features", FEATURE_LOSSES.values(), ids=FEATURE_LOSSES)
@parametrize_rig
def test_uncalibrated_gaze_is_continuous_when_features_are_lost(rig, remove_features):
    subject = SyntheticSubject(4, rig, noise_px=0.0)
    sample_before = subject.fixate(TARGET_MM, 90)[-1]
    samples_after = subject.fixate(TARGET_MM, 20, remove_features)
    assert compute_angle_deg(sample_before.direction, samples_after[0].direction) < 0.1
    assert compute_angle_deg(sample_before.direction, samples_after[-1].direction) < 0.2
    assert math.dist(sample_before.origin_mm, samples_after[-1].origin_mm) < 5


def test_single_glint_is_not_matched_without_prior():
    samples = SyntheticSubject(5).fixate(TARGET_MM, 5, remove_second_glint)
    assert all(sample.direction is None for sample in samples)


def test_single_glint_stays_matched_across_saccades():
    subject = SyntheticSubject(5)
    subject.calibrate()
    subject.fixate(TARGET_MM)
    for target_mm in [(-200, 0, 0), (0, 0, 0), (200, 50, 0), (-30, -100, 0)]:
        assert subject.compute_error_deg(subject.fixate(target_mm, 6, remove_second_glint), target_mm) < 0.5


def test_distance_filter_has_low_noise_and_stays_accurate_after_head_turn():
    subject = SyntheticSubject(6, noise_px=0.05)
    subject.calibrate()
    assert np.std([sample.origin_mm[2] for sample in subject.fixate(TARGET_MM, 60)[20:]]) < 1
    for yaw_deg in np.linspace(0, 30, 30):
        subject.angles_deg = (yaw_deg, 0, 0)
        subject.position_mm = np.array([80 * math.sin(math.radians(yaw_deg)), 30, 600])
        subject.fixate(TARGET_MM, 1)
    assert subject.compute_error_deg(subject.fixate(TARGET_MM, 30), TARGET_MM) < 0.3


def test_gravity_reduces_error_from_counter_roll():
    subject = SyntheticSubject(7, noise_px=0.0)
    subject.calibrate()
    subject.angles_deg = (0, 0, 80)
    subject.torsion_deg = -5.6

    def measure_left_error_deg():
        left_sample = subject.fixate(TARGET_MM)[-1].left
        return compute_angle_deg(left_sample.direction, np.subtract(TARGET_MM, left_sample.origin_mm))

    error_without_gravity_deg = measure_left_error_deg()
    subject.tracker.apply_command(commands.SetGravity((0, -9.8, 0)))
    assert measure_left_error_deg() < 0.7 * error_without_gravity_deg


def make_solver(eye_model="full"):
    return GlintSolver(FOUR_LED_RIG, get_model_options(eye_model), get_uncalibrated_prior(eye_model)[0])


def solve_frames(solver, frames):
    """Return the solution of each of `frames`, with its `observations` as bytes for a bit-exact comparison."""
    solutions = [solver.solve(*frame) for frame in frames]
    return [solution._replace(observations=solution.observations.tobytes()) for solution in solutions]


@pytest.fixture(scope="module")
def frames():
    """Frames of fixations with missing glints and eyes, so that all of the solver's state affects the results."""
    subject = SyntheticSubject(8, FOUR_LED_RIG)
    subject.angles_deg = (5, 0, 10)
    frames = []
    for target_mm, remove_features in zip(NINE_TARGETS_MM, FEATURE_LOSSES.values(), strict=False):
        frames += subject.generate_frames(target_mm, 6)
        frames += subject.generate_frames(target_mm, 3, remove_features)
    return frames


@pytest.mark.parametrize("model", ["full", "thesis"])
def test_restored_solver_gives_identical_solutions(frames, model):
    def make_configured_solver():
        solver = make_solver(model)
        solver.set_gravity((0.1, -1.0, 0.0))
        solver.set_parameters(get_uncalibrated_prior(model)[0] * 1.01)
        return solver

    expected = solve_frames(make_configured_solver(), frames)
    solver = make_configured_solver()
    for index, frame in enumerate(frames):
        restored_solver = make_solver(model)
        restored_solver.restore_state(decode_state(encode_state(solver.snapshot_state()), GlintSolverState))
        assert solve_frames(restored_solver, frames[index:]) == expected[index:]
        assert solve_frames(solver, [frame]) == [expected[index]]


def test_reset_solver_gives_same_solutions_as_new_solver(frames):
    solver = make_solver()
    expected = solve_frames(solver, frames)
    solver.reset()
    assert solve_frames(solver, frames) == expected


def test_learned_state_has_released_layout_and_round_trips(frames):
    initial_state = make_solver().export_learned_state()
    expected_distance = [*np.diag([0.3, 0.2, 0.06]) ** 2, (math.log(600), 0, math.log(63))]
    assert unpack_floats(initial_state["distance"], 4, 3) == pytest.approx(np.array(expected_distance))
    assert unpack_floats(initial_state["noise"], 2).tolist() == [1, 1]
    assert unpack_floats(initial_state["noise_samples"], 2).tolist() == [0, 0]

    solver, restored_solver = make_solver(), make_solver()
    solve_frames(solver, frames)
    learned_state = solver.export_learned_state()
    assert all(learned_state[key] != initial_state[key] for key in initial_state)
    restored_solver.import_learned_state(learned_state)
    assert restored_solver.export_learned_state() == learned_state


@pytest.mark.parametrize("key", ["distance", "noise", "noise_samples"])
def test_import_of_learned_state_rejects_missing_or_truncated_key(key):
    solver = make_solver()
    learned_state = solver.export_learned_state()
    with pytest.raises(GazedError, match=f"{key}: .* bytes"):
        solver.import_learned_state(learned_state | {key: learned_state[key][:-8]})
    del learned_state[key]
    with pytest.raises(GazedError, match=f"'{key}' is missing"):
        solver.import_learned_state(learned_state)
