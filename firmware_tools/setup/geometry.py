"""Build the tables of a rig file from tape measurements."""

from typing import Any

import numpy as np

from firmware_tools.setup.questions import Questionnaire, parse_point_mm, parse_points_mm, parse_size_mm, parse_size_px
from gazed.examples import CABIN_RIG
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.rig import load_rig

HEAD_BOX_HALF_SIZE_MM = np.array([220.0, 150.0, 220.0])
MIN_EYE_DISTANCE_MM = 200.0  # rejects most distances in centimetres or inches
MIRRORED_SURFACE_NAMES = {"left_mirror": "right_mirror", "right_mirror": "left_mirror"}


def measure_rig(
    questionnaire: Questionnaire, intrinsics: dict[str, Any], driver_side: str | None, has_leds: bool
) -> dict[str, Any]:
    """Return the values of a cabin's rig file, or of a kiosk's if `driver_side` is None."""
    rig: dict[str, Any] = {"format": 1}
    camera_position_mm = np.zeros(3)
    if driver_side is None:
        screen_table = _measure_screen(questionnaire)
        camera_position_mm = np.array(questionnaire.get_answer("camera-mm", parse_point_mm))

    def parse_eye_position(text: str) -> Vector:
        if (point_mm := parse_point_mm(text))[2] - camera_position_mm[2] < MIN_EYE_DISTANCE_MM:
            raise ValueError(f"Z must be at least {MIN_EYE_DISTANCE_MM:g} mm beyond the lens, got {point_mm[2]:g}")
        return point_mm

    eye_position_mm = np.array(questionnaire.get_answer("eyes-mm", parse_eye_position))
    rig["camera"] = intrinsics | {
        "position_mm": _round_point(camera_position_mm),
        "aim_mm": _round_point(eye_position_mm),
    }
    if has_leds:
        led_offsets_mm = questionnaire.get_answer("leds-mm", parse_points_mm)
        rig["leds"] = [{"position_mm": _round_point(camera_position_mm + offset_mm)} for offset_mm in led_offsets_mm]
    if driver_side is None:
        rig["surfaces"] = [screen_table]
    else:
        rig["gravity"] = (0.0, -1.0, 0.0)
        rig["surfaces"] = _make_cabin_surfaces(eye_position_mm, driver_side)
    rig["head_box"] = {
        "min_mm": _round_point(eye_position_mm - HEAD_BOX_HALF_SIZE_MM),
        "max_mm": _round_point(eye_position_mm + HEAD_BOX_HALF_SIZE_MM),
    }
    return rig


def _measure_screen(questionnaire: Questionnaire) -> dict[str, Any]:
    width_mm, height_mm = questionnaire.get_answer("screen-mm", parse_size_mm)
    return {
        "name": "screen",
        "top_left_mm": (-width_mm / 2, height_mm / 2, 0.0),
        "top_right_mm": (width_mm / 2, height_mm / 2, 0.0),
        "bottom_left_mm": (-width_mm / 2, -height_mm / 2, 0.0),
        "size_px": questionnaire.get_answer("screen-px", parse_size_px),
    }


def _make_cabin_surfaces(eye_position_mm: FloatArray, driver_side: str) -> list[dict[str, Any]]:
    """Return the surfaces of `CABIN_RIG` at the same offsets from `eye_position_mm`.

    They are mirrored if `driver_side` is "right".
    """
    example_rig = load_rig(CABIN_RIG)
    is_mirrored = driver_side == "right"
    left_fraction, right_fraction, x_sign = (1, 0, -1) if is_mirrored else (0, 1, 1)
    fractions_by_corner = {
        "top_left_mm": (left_fraction, 0),
        "top_right_mm": (right_fraction, 0),
        "bottom_left_mm": (left_fraction, 1),
    }
    surface_tables = []
    for surface in example_rig.surfaces:
        table: dict[str, Any] = {
            "name": MIRRORED_SURFACE_NAMES.get(surface.name, surface.name) if is_mirrored else surface.name
        }
        for corner_key, fractions in fractions_by_corner.items():
            offset_mm = surface.point_mm(*fractions) - example_rig.camera.aim_mm
            table[corner_key] = _round_point(eye_position_mm + offset_mm * (x_sign, 1, 1))
        surface_tables.append(table)
    return surface_tables


def _round_point(point_mm: FloatArray) -> list[float]:
    return [round(value, 1) for value in point_mm.tolist()]
