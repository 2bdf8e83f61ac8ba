"""The stateful stage that estimates the gaze of each eye from its pupil and glints."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gazed.eyes.features import EyeFeatures
from gazed.gaze.learned_state import unpack_learned_array
from gazed.gaze.pccr.context import (
    BinocularState,
    BinocularWorkspace,
    MonocularState,
    MonocularWorkspace,
    SolverConfig,
)
from gazed.gaze.pccr.distance_filter import LOG_SPACING, STATE_SIZE, make_initial_estimate
from gazed.gaze.pccr.eye_model import LEFT, NOMINAL_PUPIL_DIAMETER_MM, RIGHT, get_uncalibrated_prior
from gazed.gaze.pccr.frame_solver import solve_frame
from gazed.gaze.pccr.geometry import make_rig_geometry
from gazed.gaze.pccr.measurement import FeatureNormalizer, make_frame_measurement
from gazed.gaze.pccr.observation import EYE_OBSERVATION_DTYPE, UNMATCHED, EyeObservations
from gazed.gaze.pccr.options import EyeModelOptions, get_model_options
from gazed.gaze.pccr.orientation import NASAL_AXIS
from gazed.gaze.pccr.records import StructuredArray, allocate_records, make_record_dtype
from gazed.gaze.pccr.sensitivity import linearize_observations
from gazed.head.pose import Head
from gazed.messages import EyeSample
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray, pack_floats
from gazed.numeric.rotation import directions_to_angles_deg
from gazed.rig import Rig

POINT_PUPIL_DIAMETER_MM = 0.05  # approximates the spherical model's single ray from the pupil centre

_CONFIG_DTYPE = make_record_dtype(SolverConfig)
_BINOCULAR_STATE_DTYPE = make_record_dtype(BinocularState)
_MONOCULAR_STATE_DTYPE = make_record_dtype(MonocularState)
_BINOCULAR_WORKSPACE_DTYPE = make_record_dtype(BinocularWorkspace)
_MONOCULAR_WORKSPACE_DTYPE = make_record_dtype(MonocularWorkspace)


class GlintSolution(NamedTuple):
    """The result of one frame. Each pair is the left and the right eye."""

    samples: tuple[EyeSample, EyeSample]  # `origin_mm` and `direction` are None for an eye that is not solved
    noise_variances: tuple[float, float]  # of gaze, in rad² per axis; 0 for an eye that is not solved
    left_to_right_mm: Vector  # between the centres of rotation; predicted from the head pose if an eye is not solved
    observations: EyeObservations


@dataclass
class GlintSolverState:
    time_s: float | None  # of the previous frame
    parameters: FloatArray
    gravity: FloatArray
    binocular: StructuredArray  # one BinocularState
    monocular: StructuredArray  # two MonocularState


class GlintSolver:
    """Tracks one subject: the distance and spacing of the eyes, the feature noise, and priors for glint matching."""

    def __init__(
        self, rig: Rig, options: EyeModelOptions, parameters: FloatArray, eye_spacing_mm: float | None = None
    ) -> None:
        self.geometry = make_rig_geometry(rig)
        self._options = options
        self._eye_spacing_mm = eye_spacing_mm
        self._led_count = len(rig.leds)
        self._normalizer = FeatureNormalizer(rig.camera)

        self._config = np.zeros(1, _CONFIG_DTYPE)
        self._config["estimates_pupil_diameter"] = options.estimates_pupil_diameter
        self._config["uses_listing_law"] = options.uses_listing_law
        self._config["uses_head_roll"] = options.uses_head_roll
        self._config["uses_eye_spacing"] = options.uses_eye_spacing
        self.set_parameters(parameters)

        self._time_s: float | None = None
        self._binocular_state = np.zeros(1, _BINOCULAR_STATE_DTYPE)
        self._monocular_states = np.zeros(2, _MONOCULAR_STATE_DTYPE)
        self._binocular_workspace = np.zeros(1, _BINOCULAR_WORKSPACE_DTYPE)
        self._monocular_workspaces = np.zeros(2, _MONOCULAR_WORKSPACE_DTYPE)
        # These are views into `_binocular_state`, which is therefore only ever modified in place.
        self._distance_mean = self._binocular_state["distance"]["mean"][0]
        self._distance_covariance = self._binocular_state["distance"]["covariance"][0]
        self.reset()

    def reset(self) -> None:
        """Discard the state accumulated from previous frames.

        The parameters and the gravity direction are unchanged.
        """
        self._time_s = None
        self._binocular_state[:] = 0
        self._distance_mean[:], self._distance_covariance[:] = make_initial_estimate(self._eye_spacing_mm)
        monocular_states = self._monocular_states
        monocular_states[:] = 0
        monocular_states["time_since_solved_s"] = math.inf
        monocular_states["noise_scale"] = 1.0
        has_diameter = self._options.estimates_pupil_diameter
        monocular_states["pupil_diameter_mm"] = NOMINAL_PUPIL_DIAMETER_MM if has_diameter else POINT_PUPIL_DIAMETER_MM

    def set_parameters(self, parameters: FloatArray) -> None:
        """Set the eye parameters: the left eye's vector followed by the right eye's."""
        self._config["parameters"] = parameters.reshape(2, -1)

    def set_gravity(self, direction: Vector | None) -> None:
        """Set the direction of gravity. `direction` need not be normalized; if it is None, counter-roll is disabled."""
        if direction is not None and self._options.models_counter_roll:
            self._config["gravity"] = np.divide(direction, math.hypot(*direction))
        else:
            self._config["gravity"] = 0.0

    def solve(
        self, time_s: float, eyes: Sequence[EyeFeatures], head: Head | None, glints_ordered: bool = False
    ) -> GlintSolution:
        """Solve one frame.

        If `glints_ordered`, each eye has one glint per LED, which is NaN if it was not detected. Otherwise the solver
        matches the glints to the LEDs.
        """
        elapsed_s = math.inf if self._time_s is None else max(float(time_s - self._time_s), 0.0)
        self._time_s = time_s
        observations = allocate_records(2, EYE_OBSERVATION_DTYPE)
        solve_frame(
            self.geometry[:],
            self._config,
            make_frame_measurement(elapsed_s, glints_ordered, head)[:],
            self._normalizer.normalize_features(eyes, head),
            self._binocular_state,
            self._monocular_states,
            self._binocular_workspace,
            self._monocular_workspaces,
            observations,
        )
        left_variance, right_variance = observations["noise_variance"].tolist()
        x, y, z = observations["orbit_axes"][LEFT, NASAL_AXIS].tolist()
        spacing_mm = math.exp(self._distance_mean[LOG_SPACING])
        return GlintSolution(
            self._make_samples(eyes, observations),
            (left_variance, right_variance),
            (x * spacing_mm, y * spacing_mm, z * spacing_mm),
            observations,
        )

    def _make_samples(self, eyes: Sequence[EyeFeatures], observations: EyeObservations) -> tuple[EyeSample, EyeSample]:
        # One conversion per field is faster than indexing single records.
        valid_flags = observations["valid"].tolist()
        origins_mm = observations["origin_mm"].tolist()
        directions = observations["direction"].tolist()
        pupil_diameters_mm = observations["pupil_diameter_mm"].tolist()
        glint_indices = observations["glint_indices"].tolist()
        samples = []
        for eye_index, eye in enumerate(eyes):
            pupil = eye.pupil
            pupil_centre_px = (pupil.x, pupil.y) if pupil else None
            sample = EyeSample(state=eye.state, opening_mm=eye.opening_mm, pupil_px=pupil_centre_px)
            sample.glints_px = [
                None if index == UNMATCHED else (eye.glints[index].x, eye.glints[index].y)
                for index in glint_indices[eye_index][: self._led_count]
            ]
            if pupil and pupil.major_px > 0:
                sample.pupil_ellipse = pupil.major_px, pupil.minor_px, pupil.angle_deg
            if valid_flags[eye_index]:
                sample.origin_mm = tuple(origins_mm[eye_index])
                sample.direction = tuple(directions[eye_index])
                if sample.pupil_ellipse and self._options.estimates_pupil_diameter:
                    sample.pupil_diameter_mm = pupil_diameters_mm[eye_index]
            samples.append(sample)
        return samples[LEFT], samples[RIGHT]

    def snapshot_state(self) -> GlintSolverState:
        return GlintSolverState(
            time_s=self._time_s,
            parameters=self._config["parameters"].copy(),
            gravity=self._config["gravity"].copy(),
            binocular=self._binocular_state.copy(),
            monocular=self._monocular_states.copy(),
        )

    def restore_state(self, state: GlintSolverState) -> None:
        self._time_s = state.time_s
        self._config["parameters"] = state.parameters
        self._config["gravity"] = state.gravity
        self._binocular_state[:] = state.binocular
        self._monocular_states[:] = state.monocular

    def export_learned_state(self) -> dict[str, bytes]:
        """Return the slowly converging part of the state. The keys and layouts are part of the recording format."""
        return {
            "distance": pack_floats(np.vstack([self._distance_covariance, self._distance_mean])),
            "noise": pack_floats(self._monocular_states["noise_scale"]),
            "noise_samples": pack_floats(self._monocular_states["noise_sample_count"]),
        }

    def import_learned_state(self, learned_state: Mapping[str, bytes]) -> None:
        """Load the output of `export_learned_state`. Raise GazedError if a key is missing or has the wrong size."""
        distance_state = unpack_learned_array(learned_state, "distance", STATE_SIZE + 1, STATE_SIZE)
        noise_scales = unpack_learned_array(learned_state, "noise", 2)
        noise_sample_counts = unpack_learned_array(learned_state, "noise_samples", 2)
        self._distance_covariance[:] = distance_state[:STATE_SIZE]
        self._distance_mean[:] = distance_state[STATE_SIZE]
        self._monocular_states["noise_scale"] = noise_scales
        self._monocular_states["noise_sample_count"] = noise_sample_counts


def warm_up_solver(rig: Rig) -> None:
    """Compile, or load from the cache, the functions that frames, hints and calibration fits call."""
    solver = GlintSolver(rig, get_model_options("full"), get_uncalibrated_prior("full")[0])
    observations = solver.solve(0.0, (EyeFeatures(), EyeFeatures()), None).observations
    linearize_observations(solver.geometry, observations)
    directions_to_angles_deg(observations["direction"])
