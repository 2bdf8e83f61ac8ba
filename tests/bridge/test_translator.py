import math

import msgspec
import numpy as np
import pytest

from gazed.bridge.pupil.scene_camera import MAX_NORMALIZED_COORDINATE, VirtualSceneCamera
from gazed.bridge.pupil.translator import PupilTranslator
from gazed.errors import GazedError
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.messages import EyeSample, Sample
from gazed.numeric.angles import compute_direction
from gazed.protocol.events import Blink, Fixation
from gazed.rig import load_rig

KIOSK = load_rig(KIOSK_RIG)
CABIN = load_rig(CABIN_RIG)
ORIGIN_MM = (0.0, 30.0, 600.0)
SCREEN_CENTRE_MM = (0, 0, 0)
CLOCK_OFFSET_S = 100.0


def make_sample(target_mm, time_s=1.0, tracked_sides=("left", "right")):
    direction = compute_direction(ORIGIN_MM, target_mm)
    sample = Sample(time_s=time_s, source="glints", origin_mm=ORIGIN_MM, direction=direction, uncertainty_deg=1.0)
    for eye_name in tracked_sides:
        eye_origin_mm = (ORIGIN_MM[0] + (31 if eye_name == "right" else -31), *ORIGIN_MM[1:])
        eye = EyeSample(
            state="open",
            origin_mm=eye_origin_mm,
            direction=compute_direction(eye_origin_mm, target_mm),
            pupil_diameter_mm=4.0,
            pupil_px=(320.0, 200.0),
            pupil_ellipse=(18.0, 16.0, 10.0),
        )
        setattr(sample, eye_name, eye)
    return sample


def create_translator(subscribed_prefixes, rig=KIOSK):
    return PupilTranslator(VirtualSceneCamera(rig, None), subscribed_prefixes)


def translate_message(translator, message):
    """Translate `message` with `translator`, and return the resulting datums by topic."""
    return {datum["topic"]: datum for datum in translator.translate_message(message, CLOCK_OFFSET_S)}


def test_scene_camera_positions_and_homographies_match_rig_surfaces():
    rng = np.random.default_rng(0)
    scene_camera = VirtualSceneCamera(CABIN, None)
    for surface in CABIN.surfaces * 5:
        origin_mm = tuple(rng.uniform((-100, 150, 500), (100, 300, 700)))
        fraction_x, fraction_y = rng.uniform(0, 1, 2)
        direction = compute_direction(origin_mm, surface.point_mm(fraction_x, fraction_y))
        expected_norm_pos = pytest.approx((fraction_x, 1 - fraction_y))
        assert scene_camera.compute_norm_pos(surface.name, origin_mm, direction) == expected_norm_pos
        image_x, image_y = scene_camera.compute_norm_pos("road", origin_mm, direction)
        if image_y == pytest.approx(-MAX_NORMALIZED_COORDINATE):  # the ray does not intersect the image plane
            assert surface.name == "lap"
            continue
        image_to_surface = scene_camera.compute_homographies(surface.name, origin_mm)["img_to_surf_trans"]
        homogeneous_point = np.array(image_to_surface) @ (1000 * image_x, 1000 * (1 - image_y), 1)
        assert homogeneous_point[:2] / homogeneous_point[2] == expected_norm_pos


def test_scene_camera_rejects_unknown_surface_name():
    with pytest.raises(GazedError, match="surfaces are: screen"):
        VirtualSceneCamera(KIOSK, "Screen")


def test_pupil_and_gaze_datums_use_pupil_core_coordinate_conventions():
    datums_by_topic = translate_message(create_translator(set()), make_sample(KIOSK.camera.position_mm))
    right_pupil = datums_by_topic["pupil.0.3d"]
    assert right_pupil["timestamp"] == 101
    assert right_pupil["norm_pos"] == (0.25, 0.75)
    assert right_pupil["diameter"] == 18
    assert right_pupil["ellipse"] == {"center": (320, 200), "axes": (16, 18), "angle": 100}
    assert right_pupil["sphere"]["center"][0] < 0 < datums_by_topic["pupil.1.3d"]["sphere"]["center"][0]
    assert (right_pupil["phi"], right_pupil["theta"]) == pytest.approx((-math.pi / 2, math.pi / 2), abs=0.06)
    x, y, z = datums_by_topic["gaze.3d.01."]["gaze_point_3d"]
    assert x == 0 < y < z


def test_translator_emits_monocular_datum_for_single_tracked_eye():
    datums_by_topic = translate_message(create_translator(set()), make_sample(SCREEN_CENTRE_MM, tracked_sides=["left"]))
    [pupil_datum] = datums_by_topic["gaze.3d.1."]["base_data"]
    assert pupil_datum["id"] == 1


def test_surface_datum_is_finite_and_off_surface_for_missing_or_averted_gaze():
    translator = create_translator({b"surfaces."})
    translate_message(translator, make_sample(SCREEN_CENTRE_MM))
    for sample in (Sample(time_s=2), make_sample((0, 30, 1200), 3), make_sample((100, 30, 600), 4)):
        datums_by_topic = translate_message(translator, sample)
        [surface_gaze] = datums_by_topic["surfaces.screen"]["gaze_on_surfaces"]
        assert surface_gaze["on_surf"] is False
        assert np.isfinite(surface_gaze["norm_pos"]).all()
        assert bool(datums_by_topic["gaze.3d.01."]["confidence"]) == bool(sample.direction)


def test_translator_uses_default_image_surface_for_rig_without_surfaces():
    translator = create_translator({b""}, msgspec.structs.replace(KIOSK, surfaces=()))
    datums_by_topic = translate_message(translator, make_sample(SCREEN_CENTRE_MM))
    assert datums_by_topic["gaze.3d.01."]["norm_pos"] == pytest.approx((0.5, 0.5))


def test_translator_updates_fixation_periodically_until_it_ends():
    translator = create_translator({b"surfaces.screen"})
    fixation_start = Fixation(
        time_s=1.1,
        start_s=1.0,
        duration_s=0.1,
        phase="start",
        id=7,
        origin_mm=ORIGIN_MM,
        direction=compute_direction(ORIGIN_MM, SCREEN_CENTRE_MM),
        hit=None,
        dispersion_deg=0.2,
    )
    translate_message(translator, make_sample(SCREEN_CENTRE_MM, 1.1))
    assert translate_message(translator, fixation_start)["fixations"]["timestamp"] == 101
    datums_by_topic = translate_message(translator, make_sample(SCREEN_CENTRE_MM, 1.2))
    assert "fixations" not in datums_by_topic
    assert datums_by_topic["surfaces.screen"]["fixations_on_surfaces"][0]["id"] == 7
    assert translate_message(translator, make_sample(SCREEN_CENTRE_MM, 1.5))["fixations"]["duration"] == 500
    assert not translate_message(translator, msgspec.structs.replace(fixation_start, phase="end", pursuit=True))
    assert "fixations" not in translate_message(translator, make_sample(SCREEN_CENTRE_MM, 2.5))


def test_translator_timestamps_blink_offset_at_end_of_blink():
    blink = Blink(time_s=3.3, start_s=3.0, duration_s=0.25, phase="end")
    datum = translate_message(create_translator(set()), blink)["blinks"]
    assert datum["type"] == "offset"
    assert datum["timestamp"] == 103.25
