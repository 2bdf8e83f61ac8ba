"""A ray-traced eyeball: sclera, refracting cornea, iris, dark or bright pupil, and reflections."""

from dataclasses import dataclass

import torch
from torch import Tensor

from firmware_tools.training.eye_region.face_surface import SceneLights
from firmware_tools.training.eye_region.subject import EyePose, SubjectAttributes
from firmware_tools.training.eye_region.tensor_math import (
    ParameterSampler,
    TensorVector,
    add_scaled,
    compute_coverage,
    compute_dot,
    make_direction,
    normalize_vector,
)

SCLERA_RADIUS_MM = 12.0
CORNEA_INDEX = 1.336
CORNEA_MAGNIFICATION = 1.13
ENTRANCE_PUPIL_FRACTION = 0.85  # apparent depth of the pupil behind the apex, as a fraction of its true depth


@dataclass(frozen=True)
class EyeballLayer:
    albedo: Tensor
    emission: Tensor  # reflections and retroreflection, which do not scale with the diffuse light
    point: TensorVector
    coverage: Tensor  # 0 where the ray misses the eyeball
    pupil_centre: TensorVector  # of the entrance pupil
    pupil_diameter_mm: Tensor


def render_eyeball(
    sampler: ParameterSampler,
    subject: SubjectAttributes,
    pose: EyePose,
    origin: TensorVector,
    to_camera: TensorVector,
    lights: SceneLights,
) -> EyeballLayer:
    draw_uniform, infrared = sampler.draw_uniform, subject.infrared
    # The optical axis is temporal to the visual axis by the angle kappa, which no single image reveals.
    kappa_yaw, kappa_pitch = sampler.draw_normal(3.0, 1.6), sampler.draw_normal(0.0, 1.3)
    axis = make_direction(pose.eye_yaw_deg - kappa_yaw, pose.eye_pitch_deg + kappa_pitch)
    zero = torch.zeros_like(infrared)
    horizontal_axis = normalize_vector((axis[2], zero, -axis[0]))
    vertical_axis = normalize_vector(add_scaled((zero, zero + 1, zero), axis, -axis[1]))
    cornea_radius, iris_radius = draw_uniform(7.3, 8.4), draw_uniform(5.3, 6.3)
    iris_offset = (SCLERA_RADIUS_MM**2 - iris_radius.square()).sqrt()
    cornea_offset = iris_offset - (cornea_radius.square() - iris_radius.square()).sqrt()
    iris_offset = iris_offset - draw_uniform(0.3, 1.0)

    sclera_distance, sclera_margin = _intersect_sphere(origin, to_camera, zero + SCLERA_RADIUS_MM)
    cornea_origin = add_scaled(origin, axis, -cornea_offset)
    cornea_distance, cornea_margin = _intersect_sphere(cornea_origin, to_camera, cornea_radius)
    is_cornea = (cornea_margin > 0) & (cornea_distance > sclera_distance)
    surface_point = add_scaled(origin, to_camera, torch.where(is_cornea, cornea_distance, sclera_distance))
    normal = normalize_vector(add_scaled(surface_point, axis, -cornea_offset * is_cornea))
    incidence_cosine = compute_dot(normal, to_camera).clamp(0, 1)

    refracted_cosine = (1 - (1 - incidence_cosine.square()) / CORNEA_INDEX**2).sqrt()
    refracted_direction = add_scaled(to_camera, normal, refracted_cosine * CORNEA_INDEX - incidence_cosine)
    axial_depth = compute_dot(surface_point, axis)
    iris_point = add_scaled(
        surface_point,
        refracted_direction,
        (iris_offset - axial_depth) / compute_dot(refracted_direction, axis).clamp_min(0.2),
    )
    iris_x = compute_dot(iris_point, horizontal_axis) - sampler.draw_normal(0.15, 0.12)
    iris_y = compute_dot(iris_point, vertical_axis) - sampler.draw_normal(0, 0.12)
    radius = torch.hypot(iris_x, iris_y)
    surface_x, surface_y = compute_dot(surface_point, horizontal_axis), compute_dot(surface_point, vertical_axis)
    limbus_distance = iris_radius - torch.hypot(surface_x, surface_y * draw_uniform(1.0, 1.08))

    light_iris = sampler.draw_flag(0.55) * (subject.melanin < 0.45) * (1 - subject.has_eye_shape("monolid"))
    iris_albedo = torch.lerp(sampler.draw_log_uniform(0.008, 0.05), draw_uniform(0.05, 0.2), light_iris)
    iris_albedo = torch.lerp(iris_albedo, sampler.draw_log_uniform(0.07, 0.42), infrared)
    fibre_noise = sampler.draw_noise(5 * iris_x / (radius + 0.5), 5 * iris_y / (radius + 0.5))
    iris_albedo = (
        iris_albedo * (1 + draw_uniform(0.05, 0.3) * fibre_noise) * (1 + draw_uniform(-0.08, 0.1) * (radius - 4))
    )
    iris_albedo = iris_albedo * (1 - draw_uniform(0, 0.6) * compute_coverage(1.0 - limbus_distance, 1.2))
    pupil_radius = draw_uniform(0.9, 2.6) + infrared * draw_uniform(0, 1.1)
    pupil = compute_coverage(pupil_radius - radius, 0.35)
    sclera_albedo = torch.lerp(draw_uniform(0.2, 0.7) * 0.3**subject.melanin, draw_uniform(0.25, 0.6), infrared)
    sclera_albedo = torch.maximum(sclera_albedo, iris_albedo * draw_uniform(0.9, 1.8))
    sclera_albedo = sclera_albedo * (1 + draw_uniform(0, 0.12) * sampler.draw_noise(surface_x / 2, surface_y / 1.2))
    on_iris = compute_coverage(limbus_distance, draw_uniform(0.4, 1.2) + infrared * draw_uniform(0, 0.8)) * (
        axial_depth > 0
    )
    albedo = torch.lerp(sclera_albedo, torch.lerp(iris_albedo, sampler.draw_log_uniform(0.006, 0.04), pupil), on_iris)

    reflected_direction = add_scaled((-to_camera[0], -to_camera[1], -to_camera[2]), normal, 2 * incidence_cosine)
    environment_noise = (
        sampler.draw_noise(reflected_direction[0] * 2.5, reflected_direction[1] * 2.5)
        - draw_uniform(0, 1) * reflected_direction[1]
    )
    emission = environment_noise.clamp_min(0).square() * sampler.draw_log_uniform(0.003, 0.1) * (1 - 0.8 * infrared)
    for direction, probability in ((lights.key_direction, 0.75), (lights.fill_direction, 0.35)):
        sharpness = sampler.draw_log_uniform(25, 260)
        peak_intensity = sampler.draw_flag(probability) * sampler.draw_log_uniform(0.002, 0.03) * sharpness
        emission = emission + peak_intensity * ((compute_dot(reflected_direction, direction) - 1) * sharpness).exp()
    emission = emission * (0.25 + 0.75 * on_iris)
    emission = emission + infrared * sampler.draw_flag(0.2) * sampler.draw_log_uniform(0.08, 1.0) * pupil * on_iris
    apex_offset = cornea_offset + cornea_radius
    pupil_offset = torch.lerp(apex_offset, iris_offset, ENTRANCE_PUPIL_FRACTION)
    coverage = compute_coverage(torch.maximum(sclera_margin, cornea_margin), 10.0)
    pupil_centre = add_scaled((zero + 0.15, zero, zero), axis, pupil_offset)
    return EyeballLayer(
        albedo, emission, surface_point, coverage, pupil_centre, 2 * CORNEA_MAGNIFICATION * pupil_radius
    )


def _intersect_sphere(origin: TensorVector, direction: TensorVector, radius: Tensor) -> tuple[Tensor, Tensor]:
    """Return the larger root for a sphere at (0, 0, 0), and the discriminant, which is negative for a miss."""
    projection = compute_dot(origin, direction)
    discriminant = projection.square() - compute_dot(origin, origin) + radius.square()
    return discriminant.clamp_min(0).sqrt() - projection, discriminant
