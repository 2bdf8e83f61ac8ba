"""The HTML report of `gazed-tools plan`."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from firmware_tools.planning import coverage, maps
from firmware_tools.planning.accuracy import ERROR_LABELS, AccuracyPredictor, PredictedErrors, get_reference_target_mm
from gazed.analysis.reports.markup import Content, Markup
from gazed.analysis.reports.page import (
    format_number,
    format_percent,
    render_key_metrics,
    render_note,
    render_page,
    render_section,
    render_table,
    render_warning,
)
from gazed.numeric.arrays import FloatArray
from gazed.rig import Surface

HEAD_DISTANCE_FACTORS = (0.6, 0.8, 1.0, 1.25, 1.5)  # relative to the distance of the seat
MIN_RESOLUTION_PX_PER_MM = 1.5  # at which a pupil is 6 px wide

ErrorsBySurface = Mapping[Surface, FloatArray]  # the output of maps.predict_surface_errors


def render_plan_report(predictor: AccuracyPredictor, errors_by_surface: ErrorsBySurface, rig_name: str) -> Markup:
    rig = predictor.rig
    page_content: list[Content] = [
        render_key_metrics(format_key_metrics(predictor)),
        map(render_warning, generate_warnings(predictor, errors_by_surface)),
        render_note(
            f"A prediction for average eyes without glasses, with a feature noise of {predictor.noise_px:g} px. "
            "Each error is the radius that contains 68% of unfiltered samples. Eyelids, focus, lighting and fixational "
            "eye movements are not modelled, so measure the assembled rig with gazed validate."
        ),
        render_section("Head box", _render_head_box_section(predictor)),
    ]
    if rig.leds:
        page_content.append(render_section("Glint visibility", _render_glint_section(predictor)))
    if rig.leds and errors_by_surface:
        page_content.append(
            render_section("Error over each surface", _render_surface_section(predictor, errors_by_surface))
        )
    seat_text = ", ".join(format_number(coordinate_mm, decimals=0) for coordinate_mm in predictor.seat_mm)
    field_of_view_text = "{:.0f}° × {:.0f}°".format(*coverage.compute_field_of_view_deg(rig.camera))
    return render_page(
        "Rig plan", f"{rig_name} · field of view {field_of_view_text} · seat at {seat_text} mm", page_content
    )


def format_key_metrics(predictor: AccuracyPredictor) -> list[tuple[str, str]]:
    """Return the formatted value and the label of each key metric, for a head at `predictor.seat_mm`."""
    camera = predictor.rig.camera
    width_mm, height_mm = coverage.compute_head_range_mm(camera, predictor.seat_mm)
    resolution_px_per_mm = coverage.compute_resolution_px_per_mm(camera, predictor.seat_mm)
    predicted_errors = predictor.predict_errors(get_reference_target_mm(predictor.rig))
    return [
        (f"{width_mm:.0f} × {height_mm:.0f} mm", "head range"),
        (format_number(resolution_px_per_mm, " px/mm", 1), "resolution at the eye"),
        (format_number(predicted_errors.calibrated_deg, "°"), "error, calibrated"),
        (format_number(predicted_errors.uncalibrated_deg, "°", 1), "error, uncalibrated"),
    ]


def generate_warnings(predictor: AccuracyPredictor, errors_by_surface: ErrorsBySurface) -> Iterator[str]:
    rig = predictor.rig
    if not coverage.is_face_in_view(rig.camera, predictor.seat_mm):
        yield "A face at the seat is not entirely inside the image. Use a shorter lens, or aim the camera at the seat."
    if coverage.compute_resolution_px_per_mm(rig.camera, predictor.seat_mm) < MIN_RESOLUTION_PX_PER_MM:
        yield f"Below {MIN_RESOLUTION_PX_PER_MM} px/mm, pupils and glints are poorly resolved. Use a longer lens."
    if not rig.leds:
        yield "The rig has no LED, so there are no glints and the error cannot be predicted."
        return
    if len(rig.leds) == 1:
        yield "One glint does not determine the distance; the prediction omits this error. Add a second LED."
    if names := [surface.name for surface, errors_deg in errors_by_surface.items() if np.isnan(errors_deg).any()]:
        yield f"No glint is visible on part or all of: {', '.join(names)}. Expect errors of several degrees there."


def _render_head_box_section(predictor: AccuracyPredictor) -> Content:
    rig = predictor.rig
    target_text = f"the centre of “{rig.surfaces[0].name}”" if rig.surfaces else "the camera"
    note_text = (
        f"Calibrated error of a gaze at {target_text}, by the position of the midpoint of the eyes. Positions at which "
        "the face is out of view are blank. The darkest shade includes positions with no visible glint."
    )
    if rig.head_box:
        visible_fraction = coverage.compute_visible_fraction(rig.camera, rig.head_box)
        note_text += f" The camera covers {format_percent(visible_fraction)} of the rig file's head box."
    rows = [_format_head_distance_row(predictor, distance_factor) for distance_factor in HEAD_DISTANCE_FACTORS]
    table = render_table(["Head at z", "Width", "Height", "px/mm", *ERROR_LABELS], rows)
    return render_note(note_text), maps.render_head_box_maps(predictor), table


def _format_head_distance_row(predictor: AccuracyPredictor, distance_factor: float) -> list[str]:
    camera = predictor.rig.camera
    z_mm = camera.position_mm[2] + distance_factor * float(predictor.seat_mm[2] - camera.position_mm[2])
    head_position_mm = coverage.compute_point_on_camera_line_mm(predictor, z_mm)
    predicted_errors = predictor.predict_errors(get_reference_target_mm(predictor.rig), head_position_mm)
    return [
        format_number(z_mm, " mm", 0),
        *(format_number(length_mm, " mm", 0) for length_mm in coverage.compute_head_range_mm(camera, head_position_mm)),
        format_number(coverage.compute_resolution_px_per_mm(camera, head_position_mm), "", 1),
        *(format_number(error_deg, "°") for error_deg in predicted_errors),
    ]


def _render_glint_section(predictor: AccuracyPredictor) -> Content:
    rows = []
    for led in range(len(predictor.rig.leds)):
        limits_deg = [
            coverage.find_glint_limit_deg(predictor, led, rotation_signs)
            for rotation_signs in coverage.GAZE_ROTATIONS.values()
        ]
        rows.append([f"LED {led}", *(format_number(limit_deg, "°", 0) for limit_deg in limits_deg)])
    columns = ["Gaze angle from the camera at which the glint is lost", *map(str.capitalize, coverage.GAZE_ROTATIONS)]
    return (
        render_note("By gaze direction from the seat, for eye or head rotation. White means that no glint is visible."),
        maps.render_glint_map(predictor),
        render_table(columns, rows),
        render_note("The eyelids occlude a glint at smaller angles, especially if gaze is below the camera."),
    )


def _render_surface_section(predictor: AccuracyPredictor, errors_by_surface: ErrorsBySurface) -> Content:
    rows = [_format_surface_row(predictor, surface, errors_deg) for surface, errors_deg in errors_by_surface.items()]
    surface_maps = [
        maps.render_surface_maps(surface, errors_deg)
        for surface, errors_deg in errors_by_surface.items()
        if np.isfinite(errors_deg).any()
    ]
    return (
        render_note(
            f"For a head at the seat, with no calibration or with one on {predictor.calibration_target_count} targets "
            "at that position. The table gives medians over the area in which glints are visible."
        ),
        render_table(["Surface", "With glints", *ERROR_LABELS, "Worst calibrated", "Calibrated, mm"], rows),
        surface_maps,
        maps.ERROR_COLOUR_SCALE.render_legend(),
    )


def _format_surface_row(predictor: AccuracyPredictor, surface: Surface, errors_deg: FloatArray) -> list[str]:
    finite_errors_deg = errors_deg[np.isfinite(errors_deg).all(-1)]
    median_errors = PredictedErrors(math.nan, math.nan, math.nan)
    if len(finite_errors_deg):
        median_errors = PredictedErrors(*np.median(finite_errors_deg, axis=0))
    max_error_deg = max(
        (PredictedErrors(*cell_errors_deg).calibrated_deg for cell_errors_deg in finite_errors_deg), default=math.nan
    )
    distance_mm = math.dist(surface.point_mm(0.5, 0.5), predictor.seat_mm)
    return [
        surface.name,
        format_percent(finite_errors_deg.size / errors_deg.size),
        *(format_number(error_deg, "°") for error_deg in (*median_errors, max_error_deg)),
        format_number(math.radians(median_errors.calibrated_deg) * distance_mm, "", 1),
    ]
