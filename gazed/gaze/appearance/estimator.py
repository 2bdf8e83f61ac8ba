"""Estimates one subject's gaze from the pupil and from the eye's appearance, using glint estimates as references."""

import copy
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gazed.eyes.features import EyeFeatures
from gazed.gaze.appearance.eyeball import EyeballTracker, locate_eyeball
from gazed.gaze.appearance.model import OUTLIER_THRESHOLD_SIGMAS
from gazed.gaze.appearance.normalization import AngleEstimate, NormalizedEyeFrame, compute_eye_frame
from gazed.gaze.appearance.online_adaptation import BayesianResidualRegressor, RegressorPosterior
from gazed.gaze.appearance.predictors import create_predictor
from gazed.gaze.fusion import GazeEstimate
from gazed.gaze.inputs import FrameInputs, FrameObservations
from gazed.gaze.pccr.eye_model import LEFT, RIGHT
from gazed.gaze.settings import AppearanceModelName
from gazed.messages import Source
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray, pack_floats, unpack_floats
from gazed.numeric.vector3 import add_vectors
from gazed.rig import Camera

SQUARE_RAD_PER_SQUARE_DEG = math.radians(1) ** 2
NOISE_FRACTION = 0.2  # of the appearance model's sigma that is independent between frames
MAX_PUPIL_SIGMA_DEG = 12.0
DISAGREEMENT_THRESHOLD_SIGMAS = 2.0
MAX_VARIANCE_FACTOR = 16.0  # so that a recently located eyeball still outweighs the appearance estimate

INITIAL_TRAINING_INTERVAL_S = 0.2
INITIAL_TRAINING_SAMPLE_COUNT = 300
STEADY_TRAINING_INTERVAL_S = 1.0

# Stored in recordings.
WEIGHTS_KEY = "taught_weights_{side}"
COVARIANCE_KEY = "taught_covariance_{side}"

logger = logging.getLogger(__name__)


class GlintReference(NamedTuple):
    """A frame in which validated glints gave an eye's gaze direction."""

    observations: FrameObservations
    direction: Vector


@dataclass(slots=True)
class EyeSourceState:
    """The state of `AppearanceEstimator`. `references` and `eyeballs` are indexed by side."""

    # An eyeball is located from its reference only when the glints disappear, which saves time in all other frames.
    references: list[GlintReference | None] = field(default_factory=lambda: [None, None])
    eyeballs: list[EyeballTracker | None] = field(default_factory=lambda: [None, None])
    training_sample_count: int = 0
    last_training_s: float = -math.inf


@dataclass(frozen=True, slots=True)
class AppearanceEstimatorState:
    sources: EyeSourceState
    posteriors: list[RegressorPosterior]


class AppearanceEstimator:
    """Provides the sources `pupil` and `appearance`."""

    def __init__(self, camera: Camera, model_name: AppearanceModelName) -> None:
        self._camera = camera
        self._predictor = create_predictor(model_name)
        self.reset()

    def track_eyeballs(self, observations: FrameObservations, validated_estimates: Sequence[GazeEstimate]) -> None:
        """Update the eyeball positions.

        Call this method for every frame with a face; `validated_estimates` holds the validated glint estimates.
        """
        state = self._state
        directions_by_eye = {estimate.side: estimate.direction for estimate in validated_estimates}
        for eye_index in (LEFT, RIGHT):
            if eye_index in directions_by_eye:
                state.references[eye_index] = GlintReference(observations, directions_by_eye[eye_index])
                continue
            if reference := state.references[eye_index]:
                time_s, head, face, eyes = reference.observations
                if pupil := eyes[eye_index].pupil:
                    eye_frame = compute_eye_frame(self._camera, head, eye_index)
                    state.eyeballs[eye_index] = locate_eyeball(
                        time_s, eye_index, face, eye_frame, pupil, reference.direction
                    )
                    state.references[eye_index] = None
            if eyeball := state.eyeballs[eye_index]:
                eyeball.update_face(observations.face)

    def estimate_gaze(
        self, inputs: FrameInputs, observations: FrameObservations, origin_mm: Vector
    ) -> list[GazeEstimate]:
        """Return each open eye's appearance estimate and, if its eyeball is located, its pupil estimate.

        `origin_mm` is midway between the eyes. The bias variances exclude the glints' bias, which both sources inherit.
        """
        estimates = []
        for eye_index in find_open_sides(observations.eyes):
            eye_frame = compute_eye_frame(self._camera, observations.head, eye_index)
            appearance_estimate = self._estimate_from_appearance(inputs, observations, eye_index, eye_frame)
            pupil_estimate = None
            if (pupil := observations.eyes[eye_index].pupil) and (eyeball := self._state.eyeballs[eye_index]):
                pupil_estimate = eyeball.estimate_gaze(observations.time_s, observations.face, eye_frame, pupil)
            if appearance_estimate:
                estimates.append(
                    _convert_to_rig_frame("appearance", eye_index, appearance_estimate, eye_frame, origin_mm)
                )
                pupil_estimate = pupil_estimate and _inflate_pupil_variance(pupil_estimate, appearance_estimate)
            if pupil_estimate and pupil_estimate.bias_variance < MAX_PUPIL_SIGMA_DEG**2:
                estimates.append(_convert_to_rig_frame("pupil", eye_index, pupil_estimate, eye_frame, origin_mm))
        return estimates

    def train_regressor(
        self, inputs: FrameInputs, observations: FrameObservations, validated_estimates: Sequence[GazeEstimate]
    ) -> None:
        """Add one of the `validated_estimates` estimates as a training sample, if a sample is due.

        Training only one eye per call limits the tick duration.
        """
        state = self._state
        is_initial = state.training_sample_count < INITIAL_TRAINING_SAMPLE_COUNT
        interval_s = INITIAL_TRAINING_INTERVAL_S if is_initial else STEADY_TRAINING_INTERVAL_S
        if abs(observations.time_s - state.last_training_s) < interval_s:
            return
        estimate = validated_estimates[state.training_sample_count % len(validated_estimates)]
        state.training_sample_count += 1
        state.last_training_s = observations.time_s

        eye_index = estimate.side or 0
        eye_frame = compute_eye_frame(self._camera, observations.head, eye_index)
        prediction = self._predictor.predict_angles(inputs, eye_index, eye_frame, observations.eyes[eye_index].pupil)
        target_angles_deg = eye_frame.to_angles_deg(estimate.direction)
        if prediction.outlier_score < OUTLIER_THRESHOLD_SIGMAS:
            self._regressors[eye_index].update_posterior(
                prediction, target_angles_deg, interval_s * len(validated_estimates)
            )

    def export_learned_state(self) -> dict[str, bytes]:
        return {key: pack_floats(array) for key, array in self._get_learned_arrays().items()}

    def import_learned_state(self, learned_state: Mapping[str, bytes]) -> None:
        """Restore the regressors. If they belong to another appearance model, log a warning and keep the prior."""
        learned_arrays = self._get_learned_arrays()
        if invalid_keys := [
            key for key, array in learned_arrays.items() if len(learned_state.get(key, b"")) != array.nbytes
        ]:
            logger.warning(
                "resume.person.learned: %s: missing or sized for another appearance model; online adaptation restarts",
                ", ".join(invalid_keys),
            )
            return
        for key, array in learned_arrays.items():
            array[...] = unpack_floats(learned_state[key], *array.shape)

    def reset(self) -> None:
        self._state = EyeSourceState()
        self._regressors = [BayesianResidualRegressor(self._predictor.feature_count) for _ in (LEFT, RIGHT)]

    def snapshot_state(self) -> AppearanceEstimatorState:
        posteriors = [regressor.posterior for regressor in self._regressors]
        return copy.deepcopy(AppearanceEstimatorState(self._state, posteriors))

    def restore_state(self, state: AppearanceEstimatorState) -> None:
        state = copy.deepcopy(state)
        self._state = state.sources
        for regressor, posterior in zip(self._regressors, state.posteriors, strict=True):
            regressor.posterior = posterior

    def _get_learned_arrays(self) -> dict[str, FloatArray]:
        """Return writable views of the regressors' posteriors, by stored key."""
        learned_arrays = {}
        for eye_index, regressor in enumerate(self._regressors):
            learned_arrays[WEIGHTS_KEY.format(side=eye_index)] = regressor.posterior.weights.view(float)
            learned_arrays[COVARIANCE_KEY.format(side=eye_index)] = regressor.posterior.covariance
        return learned_arrays

    def _estimate_from_appearance(
        self, inputs: FrameInputs, observations: FrameObservations, side: int, eye_frame: NormalizedEyeFrame
    ) -> AngleEstimate | None:
        prediction = self._predictor.predict_angles(inputs, side, eye_frame, observations.eyes[side].pupil)
        if not prediction.outlier_score < OUTLIER_THRESHOLD_SIGMAS:
            return None
        angles_deg, sigma_deg = self._regressors[side].correct_prediction(prediction)
        return AngleEstimate(angles_deg, (NOISE_FRACTION * prediction.sigma_deg) ** 2, sigma_deg**2)


def find_open_sides(eyes: Sequence[EyeFeatures]) -> list[int]:
    """Return the indices of the open eyes.

    If one eye is closed and the other has no pupil, the other is treated as closing.
    """
    any_closed = any(eye.state == "closed" for eye in eyes)
    return [eye_index for eye_index, eye in enumerate(eyes) if eye.state == "open" and (eye.pupil or not any_closed)]


def _inflate_pupil_variance(pupil_estimate: AngleEstimate, appearance_estimate: AngleEstimate) -> AngleEstimate:
    """Increase the bias variance of `pupil_estimate` to cover its difference from `appearance_estimate`, beyond the
    bias variance of `appearance_estimate`. The eyeball position may have drifted, or may have been located from a
    spurious glint.
    """
    disagreement_variance = abs(pupil_estimate.angles_deg - appearance_estimate.angles_deg) ** 2 / 2
    unexplained_variance = disagreement_variance - DISAGREEMENT_THRESHOLD_SIGMAS**2 * appearance_estimate.bias_variance
    variance = pupil_estimate.bias_variance
    inflated_variance = min(max(unexplained_variance, variance), MAX_VARIANCE_FACTOR * variance)
    return pupil_estimate._replace(bias_variance=inflated_variance)


def _convert_to_rig_frame(
    source: Source, eye_index: int, estimate: AngleEstimate, eye_frame: NormalizedEyeFrame, origin_mm: Vector
) -> GazeEstimate:
    return GazeEstimate(
        source,
        eye_index,
        add_vectors(origin_mm, eye_frame.eye_offset_mm),
        eye_frame.to_direction(estimate.angles_deg),
        estimate.noise_variance * SQUARE_RAD_PER_SQUARE_DEG,
        estimate.bias_variance * SQUARE_RAD_PER_SQUARE_DEG,
    )
