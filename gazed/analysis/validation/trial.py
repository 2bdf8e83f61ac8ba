"""A validation trial: the samples recorded on one target, and their errors relative to it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from gazed.calibration.fixation_selection import estimate_fixation_radius_deg
from gazed.calibration.targets import TargetInterval
from gazed.errors import GazedError
from gazed.messages import Sample
from gazed.numeric.angles import Vector, project_azimuthal_deg
from gazed.numeric.arrays import FloatArray
from gazed.rig import Rig, Surface

GazeSignal = Literal["filtered", "raw"]

INVALID_SOURCES = ("head", "none")
SURFACE_TOLERANCE_MM = 5.0  # a target within this distance of a surface is on it
MIN_INCIDENCE_COSINE = 0.05  # a ray that does not intersect the plane is treated as one at this grazing angle
MAX_REACTION_TIME_S = 0.7
ARRIVAL_RADIUS_FACTOR = 1.5  # the gaze has arrived when it is within this multiple of the fixation radius


class ValidationTrial:
    """The arrays contain only the valid samples: those with gaze from the eyes. Outliers are not removed."""

    def __init__(self, rig: Rig, point_mm: Vector, samples: Sequence[Sample]) -> None:
        self.point_mm = point_mm
        self.surface = next((surface for surface in rig.surfaces if _is_on_surface(point_mm, surface)), None)
        self.sample_count = len(samples)
        self.source_counts = Counter(sample.source for sample in samples)
        self.valid_indices = np.flatnonzero([sample.source not in INVALID_SOURCES for sample in samples])
        valid_samples = [samples[index] for index in self.valid_indices.tolist()]
        self.calibrated_count = sum(sample.calibrated for sample in valid_samples)
        self.uncertainties_deg = np.array([sample.uncertainty_deg for sample in valid_samples], float)
        rays = np.array(
            [(sample.origin_mm, sample.direction, sample.filtered_direction) for sample in valid_samples], float
        )
        self.origins_mm, self.raw_directions, self.filtered_directions = rays.reshape(-1, 3, 3).swapaxes(0, 1)

    def get_directions(self, gaze_signal: GazeSignal) -> FloatArray:
        return self.raw_directions if gaze_signal == "raw" else self.filtered_directions

    def compute_errors_deg(self, directions: FloatArray) -> FloatArray:
        """Return the errors to the right of and above the target, shape (n, 2). A row's norm is the angular error."""
        target_directions = _normalize_vectors(self.point_mm - self.origins_mm)
        lateral_components = np.einsum("nij,nj->ni", _compute_right_up_axes(target_directions), directions)
        local_directions = np.column_stack([lateral_components, -(target_directions * directions).sum(1)])
        errors_deg = np.array([project_azimuthal_deg(direction) for direction in local_directions.tolist()], complex)
        return np.column_stack([errors_deg.real, errors_deg.imag])

    def compute_errors_mm(self, directions: FloatArray) -> FloatArray:
        """Return the errors to the right of and below the target, shape (n, 2), in the plane of its surface.

        For a target on no surface, the plane is perpendicular to the mean line of sight.
        """
        sight_lines_mm = self.point_mm - self.origins_mm
        if self.surface:
            axes = _normalize_vectors(self.surface.edges_mm)
        else:
            axes = _compute_right_up_axes(_normalize_vectors(sight_lines_mm.sum(0))) * [[1], [-1]]
        normal = np.cross(*axes)
        plane_distances_mm = sight_lines_mm @ normal
        cosines = np.maximum(np.sign(plane_distances_mm) * (directions @ normal), MIN_INCIDENCE_COSINE)
        ray_lengths_mm = np.abs(plane_distances_mm) / cosines
        return np.asarray((ray_lengths_mm[:, None] * directions - sight_lines_mm) @ axes.T)


def create_trimmed_trial(rig: Rig, point_mm: Vector, samples: Sequence[Sample]) -> ValidationTrial:
    """Return a trial without the initial `samples` that precede the gaze's arrival at its final position.

    Nothing is trimmed if the arrival is later than `MAX_REACTION_TIME_S` or is in the second half of `samples`.
    """
    full_trial = ValidationTrial(rig, point_mm, samples)
    errors_deg = full_trial.compute_errors_deg(full_trial.raw_directions)
    second_half_deg = errors_deg[len(errors_deg) // 2 :]
    if len(second_half_deg) < 2:
        return full_trial
    distances_deg = np.linalg.norm(errors_deg - np.median(second_half_deg, axis=0), axis=1)
    has_arrived = distances_deg < ARRIVAL_RADIUS_FACTOR * estimate_fixation_radius_deg(second_half_deg)
    arrival_index = full_trial.valid_indices[has_arrived.argmax()]
    reaction_time_s = samples[arrival_index].time_s - samples[0].time_s
    if has_arrived[0] or arrival_index > len(samples) / 2 or reaction_time_s > MAX_REACTION_TIME_S:
        return full_trial
    return ValidationTrial(rig, point_mm, samples[arrival_index:])


def split_into_trials(rig: Rig, samples: Iterable[Sample], targets: Sequence[TargetInterval]) -> list[ValidationTrial]:
    """Return one trial per target. `targets` must be sorted by frame; `samples` is read only up to the last target."""
    trials: list[ValidationTrial] = []
    target_samples: list[Sample] = []
    frame_index = None
    for sample in samples:
        if sample.frame is not None:  # an idle tick has no frame, and is assigned to the previous one
            frame_index = sample.frame
        if frame_index is None:
            continue
        while frame_index > targets[len(trials)].last_frame:
            trials.append(create_trimmed_trial(rig, targets[len(trials)].point_mm, target_samples))
            target_samples = []
            if len(trials) == len(targets):
                return trials
        if frame_index >= targets[len(trials)].first_frame:
            target_samples.append(sample)
    if target_samples:
        trials.append(create_trimmed_trial(rig, targets[len(trials)].point_mm, target_samples))
    if len(trials) < len(targets):
        target = targets[len(trials)]
        input_extent = "has no frames" if frame_index is None else f"ends with frame {frame_index}"
        raise GazedError(
            f"line {target.line_number} of the targets starts at frame {target.first_frame}; the input {input_extent}"
        )
    return trials


def _is_on_surface(point_mm: Vector, surface: Surface) -> bool:
    surface_fraction = np.linalg.lstsq(surface.edges_mm.T, np.subtract(point_mm, surface.top_left_mm))[0]
    return bool(np.linalg.norm(surface.point_mm(*surface_fraction.clip(0, 1)) - point_mm) < SURFACE_TOLERANCE_MM)


def _normalize_vectors(vectors: FloatArray) -> FloatArray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-15))


def _compute_right_up_axes(directions: FloatArray) -> FloatArray:
    """Return the horizontal right axis and the up axis perpendicular to each direction, shape (..., 2, 3)."""
    right_axes = _normalize_vectors(np.cross(directions, (0.0, 1.0, 0.0)))
    return np.stack([right_axes, np.cross(right_axes, directions)], -2)
