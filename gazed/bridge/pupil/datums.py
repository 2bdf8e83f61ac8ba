"""Convert a sample to Pupil's datum formats. As in Pupil Core, a missing measurement is sent with a confidence of 0."""

import math
from typing import Any

import numpy as np

from gazed.bridge.pupil.scene_camera import VirtualSceneCamera, convert_to_scene_axes
from gazed.messages import EyeSample, Hit, Sample
from gazed.numeric.angles import Vector
from gazed.rig import Camera

Datum = dict[str, Any]

# With this scale, the customary confidence threshold of 0.6 accepts uncalibrated eyes and rejects head-only gaze.
ZERO_CONFIDENCE_UNCERTAINTY_DEG = 20.0
DEFAULT_GAZE_DISTANCE_MM = 1000.0  # used when the ray intersects no surface
MAX_GAZE_DISTANCE_MM = 5000.0
# Pupil models the eye as a sphere around the centre of rotation. These are population means, from an eye's gaze origin.
ROTATION_CENTRE_OFFSET_MM = 5.3  # backward
PUPIL_OFFSET_MM = 4.3  # forward
SPHERE_RADIUS_MM = ROTATION_CENTRE_OFFSET_MM + PUPIL_OFFSET_MM
HALF_INTERPUPILLARY_DISTANCE_MM = 31.5
EMPTY_ELLIPSE = {"center": (0.0, 0.0), "axes": (0.0, 0.0), "angle": 0.0}


def compute_confidence(sample: Sample) -> float:
    if not sample.direction:
        return 0.0
    return max(1 - (sample.uncertainty_deg or 0) / ZERO_CONFIDENCE_UNCERTAINTY_DEG, 0.0)


def make_pupil_2d_datum(eye_id: int, eye: EyeSample, camera: Camera, timestamp_s: float) -> Datum:
    """Return the 2D pupil datum of `eye`. `eye_id` is 0 for the right eye and 1 for the left eye."""
    width_px, height_px = camera.size_px
    x, y = eye.pupil_px or (0.0, float(height_px))
    major_axis_px, minor_axis_px, angle_deg = eye.pupil_ellipse or (0.0, 0.0, 0.0)
    return {
        "topic": f"pupil.{eye_id}.2d",
        "timestamp": timestamp_s,
        "id": eye_id,
        "method": "2d gazed",
        "confidence": 1.0 if eye.pupil_px else 0.0,
        "norm_pos": (x / width_px, 1 - y / height_px),
        "diameter": major_axis_px,
        # OpenCV convention: the minor axis comes first, and the angle refers to it.
        "ellipse": {"center": (x, y), "axes": (minor_axis_px, major_axis_px), "angle": (angle_deg + 90) % 180},
    }


def make_pupil_3d_datum(datum_2d: Datum, eye: EyeSample, camera: Camera, model_confidence: float) -> Datum:
    """Extend `datum_2d` with the 3D eye model, in the coordinate frame of the infrared camera."""
    sphere_centre_mm = [0.0, 0.0, 0.0]
    pupil_centre_mm = [0.0, 0.0, 0.0]
    normal = [0.0, 0.0, -1.0]
    projected_sphere = EMPTY_ELLIPSE
    if eye.origin_mm and eye.direction:
        origin_mm = camera.axes @ np.subtract(eye.origin_mm, camera.position_mm)
        direction = camera.axes @ eye.direction
        sphere_centre_mm = (origin_mm - ROTATION_CENTRE_OFFSET_MM * direction).tolist()
        pupil_centre_mm = (origin_mm + PUPIL_OFFSET_MM * direction).tolist()
        normal = direction.tolist()
        px_per_mm = [focal_length_px / sphere_centre_mm[2] for focal_length_px in camera.focal_px]
        projected_sphere = {
            "center": [camera.principal_px[axis] + px_per_mm[axis] * sphere_centre_mm[axis] for axis in (0, 1)],
            "axes": [2 * SPHERE_RADIUS_MM * scale for scale in px_per_mm],
            "angle": 0.0,
        }
    diameter_mm = eye.pupil_diameter_mm or 0.0
    return datum_2d | {
        "topic": f"pupil.{datum_2d['id']}.3d",
        "method": "3d gazed",
        "confidence": datum_2d["confidence"] if eye.direction else 0.0,
        "model_confidence": model_confidence if eye.direction else 0.0,
        "diameter_3d": diameter_mm,
        "phi": math.atan2(normal[2], normal[0]),
        "theta": math.atan2(math.hypot(normal[0], normal[2]), normal[1]),
        "circle_3d": {"center": pupil_centre_mm, "normal": normal, "radius": diameter_mm / 2},
        "sphere": {"center": sphere_centre_mm, "radius": SPHERE_RADIUS_MM},
        "projected_sphere": projected_sphere,
    }


def make_gaze_position_fields(
    scene_camera: VirtualSceneCamera, origin_mm: Vector, direction: Vector, hit: Hit | None
) -> Datum:
    """Return the fields `norm_pos` and `gaze_point_3d`, which gaze and fixation datums share."""
    distance_mm = min(math.dist(hit.point_mm, origin_mm), MAX_GAZE_DISTANCE_MM) if hit else DEFAULT_GAZE_DISTANCE_MM
    return {
        "norm_pos": scene_camera.compute_norm_pos(scene_camera.image_surface.name, origin_mm, direction),
        "gaze_point_3d": convert_to_scene_axes(np.multiply(direction, distance_mm)),
    }


def make_gaze_datum(
    sample: Sample, scene_camera: VirtualSceneCamera, origin_mm: Vector, direction: Vector, pupil_datums: list[Datum]
) -> Datum:
    """Return a monocular datum if exactly one eye is tracked, otherwise a binocular one.

    `origin_mm` and `direction` are the most recent valid gaze ray. `pupil_datums` is indexed by eye ID.
    """
    eye_centres_mm = {}
    gaze_normals = {}
    for eye_key, eye, sign in (("0", sample.right, 1), ("1", sample.left, -1)):
        if eye.origin_mm and eye.direction:
            rotation_centre_mm = eye.origin_mm - np.multiply(eye.direction, ROTATION_CENTRE_OFFSET_MM)
            eye_centres_mm[eye_key] = convert_to_scene_axes(rotation_centre_mm - origin_mm)
            gaze_normals[eye_key] = convert_to_scene_axes(eye.direction)
        else:
            eye_centres_mm[eye_key] = (sign * HALF_INTERPUPILLARY_DISTANCE_MM, 0.0, -ROTATION_CENTRE_OFFSET_MM)
            gaze_normals[eye_key] = convert_to_scene_axes(direction)
    datum = make_gaze_position_fields(scene_camera, origin_mm, direction, sample.hit)
    datum |= {"timestamp": pupil_datums[0]["timestamp"], "confidence": compute_confidence(sample)}
    if bool(sample.left.direction) == bool(sample.right.direction):
        return datum | {
            "topic": "gaze.3d.01.",
            "eye_centers_3d": eye_centres_mm,
            "gaze_normals_3d": gaze_normals,
            "base_data": pupil_datums,
        }
    eye_key = "0" if sample.right.direction else "1"
    return datum | {
        "topic": f"gaze.3d.{eye_key}.",
        "eye_center_3d": eye_centres_mm[eye_key],
        "gaze_normal_3d": gaze_normals[eye_key],
        "base_data": [pupil_datums[int(eye_key)]],
    }


def make_on_surface_datum(base_datum: Datum, norm_pos: tuple[float, float]) -> Datum:
    """Return the gaze or fixation `base_datum`, mapped to `norm_pos` on a surface."""
    return {
        "topic": f"{base_datum['topic']}_on_surface",
        "timestamp": base_datum["timestamp"],
        "norm_pos": norm_pos,
        "confidence": base_datum["confidence"],
        "on_surf": base_datum["confidence"] > 0 and all(0 <= coordinate <= 1 for coordinate in norm_pos),
        "base_data": (base_datum["topic"], base_datum["timestamp"]),
        **{key: base_datum[key] for key in ("id", "duration", "dispersion") if key in base_datum},
    }
