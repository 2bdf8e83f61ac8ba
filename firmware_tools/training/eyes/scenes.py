"""Render synthetic eye images with their ground-truth labels."""

import dataclasses
import math

import cv2
import numpy as np

from firmware_tools.training.eyes import distractors
from firmware_tools.training.eyes.labels import (
    MAX_CLOSED_OPENING_MM,
    MIN_OPEN_OPENING_MM,
    LabelledEye,
    TrainingBatch,
    extract_examples,
)
from firmware_tools.training.eyes.scene_sampler import EyeScene, sample_eye, sample_scene
from firmware_tools.training.eyes.sensors import SensorParameters, sample_log_uniform
from gazed.eyes.features import EyeRegion, EyeState
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.rig import Camera
from gazed.simulator.eye.glasses import render_glasses, sample_glasses
from gazed.simulator.eye.tracer import RenderedEye, render_eye
from gazed.simulator.eye.view import PUPIL_OFFSET_MM, RenderWindow

IMAGES_PER_SUBJECT = 4
MIN_VISIBILITY = 0.2  # a feature that glare, tint or an occluder attenuates below this is labelled as occluded
MIN_PUPIL_VISIBLE_FRACTION = 0.25
SATURATION_LEVEL = 250


def disable_opencv_threads() -> None:
    """Disable OpenCV's threads in a worker process.

    There is one worker per core, so more threads would only cause contention.
    """
    cv2.setNumThreads(1)


def generate_batch(seed: int, subject_count: int = 16) -> TrainingBatch:
    """Render `IMAGES_PER_SUBJECT` images of each of `subject_count` eyes, and extract training patches from them."""
    rng = np.random.default_rng(seed)
    labelled_eyes = []
    for _ in range(subject_count):
        eye = sample_eye(rng)
        for _ in range(IMAGES_PER_SUBJECT):
            field_size_mm, px_per_mm, sensor_parameters = _sample_camera(rng)
            is_close_up = rng.random() < (0.5 if field_size_mm < 32 else 0.15 if field_size_mm < 45 else 0.03)
            scene = sample_scene(eye, is_close_up, rng)
            labelled_eyes.append(render_labelled_eye(scene, px_per_mm, field_size_mm, sensor_parameters, rng))
    return extract_examples(labelled_eyes, rng)


def _sample_camera(rng: np.random.Generator) -> tuple[float, float, SensorParameters]:
    """Return the field of view in millimetres, the resolution in pixels per millimetre, and the sensor."""
    random_value = rng.random()
    if random_value < 0.08:  # high resolutions are rare: they are slow to render, and the networks' input has 2.4 px/mm
        return rng.uniform(17, 22), rng.uniform(6, 12), SensorParameters.sample_sharp(rng)
    if random_value < 0.44:
        field_size_mm = sample_log_uniform(rng, 17, 62)
        return field_size_mm, sample_log_uniform(rng, 2.0, 160 / field_size_mm), SensorParameters.sample_sharp(rng)
    field_size_mm = math.exp(rng.triangular(math.log(20), math.log(45), math.log(90)))
    px_per_mm = sample_log_uniform(rng, max(0.85, 40 / field_size_mm), 140 / field_size_mm)
    return field_size_mm, px_per_mm, SensorParameters.sample_degraded(rng, px_per_mm)


def render_labelled_eye(
    scene: EyeScene,
    px_per_mm: float,
    field_size_mm: float,
    sensor_parameters: SensorParameters,
    rng: np.random.Generator,
) -> LabelledEye:
    """Render a crop of `scene` that is `field_size_mm` wide, and label the features that remain visible in it."""
    # A change of aspect ratio models a rectangular crop that was resized to a square.
    stretch_factor = math.exp(rng.normal(0, 0.1)) if scene.has_distractors and rng.random() < 0.25 else 1.0
    focal_length_px = px_per_mm * (scene.pose.centre_mm[2] - PUPIL_OFFSET_MM)
    camera = Camera(
        (16, 16), (focal_length_px * stretch_factor, focal_length_px / stretch_factor), (0, 0), (0, 0, 0), (0, 0, 1)
    )
    window = _sample_window(scene, camera, px_per_mm, field_size_mm, rng)
    blur_px = sensor_parameters.blur_px
    rendered_eye = render_eye(scene.eye, scene.pose, scene.lighting, camera, window, blur_px)
    region = EyeRegion(rendered_eye.centre_px[0] - window.left, rendered_eye.centre_px[1] - window.top, px_per_mm)
    pupil = rendered_eye.features.pupil
    pupil = pupil and dataclasses.replace(pupil, x=pupil.x - window.left, y=pupil.y - window.top)

    brightness_map = rendered_eye.brightness
    visibility_map = np.ones_like(brightness_map)
    distractors.add_spurious_reflections(brightness_map, rendered_eye.eyeball_mask, region, pupil, blur_px, rng)
    if scene.has_distractors:
        if rng.random() < 0.3:
            glasses = sample_glasses(rng)
            if rng.random() < 0.08:  # sunglasses
                glasses = glasses._replace(transmittance=rng.uniform(0, 0.04), half_height_mm=rng.uniform(18, 24))
            visibility_map = render_glasses(
                brightness_map, glasses, scene.eye.side, scene.pose, scene.lighting, camera, window, blur_px
            )
            visibility_map *= distractors.add_glare(brightness_map, region, blur_px, rng)
        visibility_map *= distractors.add_occluders(brightness_map, region, blur_px, rng)
        distractors.apply_nonuniform_lighting(brightness_map, region, rng)
    image = sensor_parameters.capture_image(brightness_map, rng)
    visibility_map *= cv2.blur((image < SATURATION_LEVEL).astype(np.float32), (2 * round(1.5 * px_per_mm) + 1,) * 2)

    eye_state = _classify_eye_state(rendered_eye, visibility_map, region)
    pupil_visible = (
        pupil is not None
        and rendered_eye.pupil_visible_fraction > MIN_PUPIL_VISIBLE_FRACTION
        and _get_pixel(visibility_map, pupil.x, pupil.y) > MIN_VISIBILITY
    )
    has_pupil_label = pupil_visible or (eye_state == "open" and rendered_eye.pupil_visible_fraction > 0)
    glint_positions_px = (rendered_eye.features.glints_px - window[:2])[rendered_eye.glint_visibility > 0]
    return LabelledEye(
        image=image,
        region=region,
        state=eye_state,
        pupil=pupil if has_pupil_label else None,
        glints_px=tuple((x, y) for x, y in glint_positions_px if _has_glint_contrast(image, x, y, sensor_parameters)),
        opening_mm=rendered_eye.opening_mm,
        pupil_visible=pupil_visible,
        axis=tuple(camera.axes[:2] @ -scene.pose.eye_rotation[:, 2]),
    )


def _sample_window(
    scene: EyeScene, camera: Camera, px_per_mm: float, field_size_mm: float, rng: np.random.Generator
) -> RenderWindow:
    width = round(field_size_mm * px_per_mm)
    height = round(width * rng.uniform(0.55, 1)) if rng.random() < 0.3 else width
    centre_mm = scene.pose.centre_mm - PUPIL_OFFSET_MM * scene.pose.head_rotation[:, 2]
    centre_px = camera.project_points(centre_mm[None])[0]
    centre_px += rng.normal(0, 0.11 if field_size_mm < 32 else 0.08, 2) * (width, height)
    if scene.has_distractors and rng.random() < 0.025:  # a negative example of skin, eyebrow or nose
        centre_px += rng.choice([-1, 1], 2) * rng.uniform(0.5, 0.9, 2) * (width, height)
    return RenderWindow(int(centre_px[0] - width / 2), int(centre_px[1] - height / 2), width, height)


def _classify_eye_state(rendered_eye: RenderedEye, visibility_map: FloatArray, region: EyeRegion) -> EyeState:
    if rendered_eye.opening_mm < (MAX_CLOSED_OPENING_MM + MIN_OPEN_OPENING_MM) / 2:
        eyelid_visibility = _get_pixel(visibility_map, region.x, region.y + 2 * region.px_per_mm)
        return "closed" if eyelid_visibility > MIN_VISIBILITY else "unknown"
    eyeball_area_px2 = float(rendered_eye.eyeball_mask.sum())
    visible_area_px2 = (rendered_eye.eyeball_mask * visibility_map).sum()
    is_visible = eyeball_area_px2 > 4 * region.px_per_mm**2 and visible_area_px2 > MIN_VISIBILITY * eyeball_area_px2
    return "open" if is_visible else "unknown"


def _get_pixel(image: FloatArray | GreyImage, x: float, y: float) -> float:
    """Return the pixel that is nearest to (`x`, `y`), or 0 outside `image`."""
    is_inside = 0 <= round(y) < image.shape[0] and 0 <= round(x) < image.shape[1]
    return float(image[round(y), round(x)]) if is_inside else 0.0


def _has_glint_contrast(image: GreyImage, x: float, y: float, sensor_parameters: SensorParameters) -> bool:
    """Return whether the pixel at (`x`, `y`) is brighter than its neighbourhood's median by a margin.

    Blur, glare or a dim LED reduces that contrast.
    """
    radius_px = 2 + 3 * sensor_parameters.blur_px
    neighbour_levels = sorted(
        _get_pixel(image, x + radius_px * math.cos(angle_rad), y + radius_px * math.sin(angle_rad))
        for angle_rad in range(6)
    )
    return _get_pixel(image, x, y) > 1.1 * neighbour_levels[3] + 6 + 3 * sensor_parameters.noise_sigma
