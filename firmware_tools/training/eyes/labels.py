"""Labelled eye images, and the extraction of training patches and label vectors from them."""

import math
from dataclasses import dataclass

import numpy as np

from gazed.eyes.cnn_model import COARSE_FIELD_MM, FINE_FIELD_MM, EyeNetworkOutput
from gazed.eyes.features import EyeRegion, EyeState, Pupil
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import FloatArray, GreyImage

PATCH_SIZES_PX = {"coarse": 64, "fine": 48}
MAX_GLINTS = 9  # eight LEDs and the sun
FIELD_INDICES = {name: index for index, name in enumerate(EyeNetworkOutput._fields)}
LABEL_LENGTH = len(FIELD_INDICES) + 2 * MAX_GLINTS
# The label `open_probability` rises linearly from 0 to 1 between these eyelid openings.
MAX_CLOSED_OPENING_MM, MIN_OPEN_OPENING_MM = 2.2, 3.8

TrainingBatch = dict[str, tuple[GreyImage, FloatArray]]  # maps a network's role to its patches and label vectors


@dataclass(frozen=True)
class LabelledEye:
    image: GreyImage
    region: EyeRegion
    state: EyeState
    pupil: Pupil | None = None
    glints_px: tuple[tuple[float, float], ...] = ()  # all glints on the cornea
    opening_mm: float | None = None
    pupil_visible: bool = True  # false if the pupil is occluded but its position is known
    axis: tuple[float, float] | None = None  # image x and y components of the unit vector along the optical axis


def extract_examples(eyes: list[LabelledEye], rng: np.random.Generator) -> TrainingBatch:
    """Extract two patches per eye and network, with position jitter that models the extractor's error."""
    batch = {}
    for network_role, sample_patches in (("coarse", _sample_coarse_patches), ("fine", _sample_fine_patches)):
        examples = [(eye, patch) for eye in eyes for patch in sample_patches(eye, rng)]
        images = np.array([patch.extract_image(eye.image, network_role == "fine") for eye, patch in examples])
        batch[network_role] = images, np.array([_encode_label(eye, patch) for eye, patch in examples], np.float32)
    return batch


def _sample_coarse_patches(eye: LabelledEye, rng: np.random.Generator) -> list[Patch]:
    size_px = PATCH_SIZES_PX["coarse"]
    jittered_patch = _sample_patch(eye.region, 2.5, COARSE_FIELD_MM, size_px, eye.region, rng)
    return [Patch.from_whole_image(eye.image, size_px), jittered_patch]


def _sample_fine_patches(eye: LabelledEye, rng: np.random.Generator) -> list[Patch]:
    return [
        _sample_patch(eye.pupil or eye.region, sigma_mm, FINE_FIELD_MM, PATCH_SIZES_PX["fine"], eye.region, rng)
        for sigma_mm in (1.6, rng.choice([3.0, 9.0], p=[0.88, 0.12]))
    ]


def _sample_patch(
    centre: Pupil | EyeRegion,
    sigma_mm: float,
    field_size_mm: float,
    size_px: int,
    region: EyeRegion,
    rng: np.random.Generator,
) -> Patch:
    """Sample a patch with Gaussian errors in position (`sigma_mm` about `centre`), log scale and angle."""
    offset_x, offset_y = rng.normal(0, sigma_mm * region.px_per_mm, 2)
    side_px = field_size_mm * region.px_per_mm * math.exp(rng.normal(0, 0.13))
    return Patch(centre.x + offset_x, centre.y + offset_y, side_px, size_px, region.angle_deg + rng.normal(0, 4))


def _encode_label(eye: LabelledEye, patch: Patch) -> list[float]:
    """Return the fields of `EyeNetworkOutput` and then the glints, in patch coordinates. Unknown values are NaN."""
    patch_to_image = patch.compute_affine_matrix()
    image_to_patch = np.linalg.inv(patch_to_image[:, :2])

    def transform_point(x: float, y: float) -> FloatArray:
        return image_to_patch @ ((x, y) - patch_to_image[:, 2])

    def is_inside_patch(point_px: FloatArray, margin_px: float = 0.0) -> bool:
        return bool(np.abs(point_px - (patch.size_px - 1) / 2).max() < patch.size_px / 2 - margin_px)

    label_fields: dict[str, float] = {
        "pupil_visible_probability": 0.0,
        "open_probability": 0.0,
        "closed_probability": 0.0,
        "unknown_probability": 1.0,
    }
    centre_px = transform_point(eye.region.x, eye.region.y)
    contains_pupil = eye.pupil is not None and is_inside_patch(transform_point(eye.pupil.x, eye.pupil.y), 1)
    if eye.state != "unknown" and (contains_pupil or is_inside_patch(centre_px)):
        open_probability = float(eye.state == "open")
        if eye.opening_mm is not None:
            label_fields["opening_mm"] = eye.opening_mm
            open_probability = float(np.interp(eye.opening_mm, (MAX_CLOSED_OPENING_MM, MIN_OPEN_OPENING_MM), (0, 1)))
        label_fields |= {
            "open_probability": open_probability,
            "closed_probability": 1 - open_probability,
            "unknown_probability": 0.0,
            "centre_x": centre_px[0],
            "centre_y": centre_px[1],
            "log_px_per_mm": math.log(eye.region.px_per_mm / patch.scale),
        }
        if eye.axis and eye.state == "open":
            label_fields["axis_x"], label_fields["axis_y"] = patch.scale * image_to_patch @ eye.axis
    if eye.pupil and contains_pupil:
        label_fields["pupil_x"], label_fields["pupil_y"] = transform_point(eye.pupil.x, eye.pupil.y)
        if eye.pupil_visible:
            log_stretch = math.log(eye.pupil.major_px / eye.pupil.minor_px) / 2
            double_angle_rad = 2 * math.radians(eye.pupil.angle_deg - patch.angle_deg)
            label_fields |= {
                "pupil_visible_probability": 1.0,
                "log_radius": math.log(math.sqrt(eye.pupil.major_px * eye.pupil.minor_px) / 2 / patch.scale),
                "stretch_cos": log_stretch * math.cos(double_angle_rad),
                "stretch_sin": log_stretch * math.sin(double_angle_rad),
            }
    label = [label_fields.get(name, math.nan) for name in FIELD_INDICES]
    for glint_position_px in eye.glints_px[:MAX_GLINTS]:
        if is_inside_patch(position_px := transform_point(*glint_position_px), 2):
            label.extend(position_px)
    return label + [math.nan] * (LABEL_LENGTH - len(label))
