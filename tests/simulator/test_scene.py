"""The rendered images and the ground truth of `Simulator`."""

import math

import cv2
import numpy as np
import pytest

from gazed.examples import KIOSK_RIG
from gazed.rig import Rig, load_rig
from gazed.simulator.eye.eyeball import compute_visual_axis
from gazed.simulator.eye.optics import project_eye_features
from gazed.simulator.scene import Simulator
from gazed.simulator.story import Posture, Story
from tests.support.scenes import (
    FIRST_PERSON_SEED,
    SEATED_POSTURE,
    get_cached_person,
    make_rotated_posture,
    make_simulator,
    make_small_rig,
)

CLOSE_UP_RIG = make_small_rig(focal_px=2400.0)
FRONTAL_POSTURE = Posture(SEATED_POSTURE.position_mm, (0, -60, 0), pitch_deg=-10)


def project_glints_px(simulator, posture):
    person = simulator.actors[0].person
    rig = simulator.rig
    eyes = zip(person.eyes, person.compute_eye_poses(posture, None), strict=True)
    return np.array(
        [project_eye_features(eye.eyeball, pose, rig.camera, rig.led_positions_mm).glints_px for eye, pose in eyes]
    )


def get_grey_level(pixels, point_px):
    return int(pixels[round(point_px[1]), round(point_px[0])])


def render_cheek_patch(simulator, time_s=0.0):
    return simulator.render(time_s).pixels[300:330, 170:200].astype(float)


def test_render_depends_on_seed_but_not_on_previous_frames():
    rig = make_small_rig()
    first_simulator, second_simulator = Simulator(rig, seed=3), Simulator(rig, seed=3)
    second_simulator.render(7.0)
    assert np.array_equal(first_simulator.render(1.0).pixels, second_simulator.render(1.0).pixels)
    assert cv2.absdiff(first_simulator.render(1.0).pixels, Simulator(rig, seed=4).render(1.0).pixels).mean() > 2


@pytest.mark.parametrize(
    "camera_options", [{}, {"roll_deg": 30, "mirrored": True}, {"distortion": (-2.0, 0.5, 0.01, 0)}], ids=str
)
def test_rendered_glint_centroids_match_projected_positions(camera_options):
    simulator = make_simulator(make_small_rig((641, 403), 2400.0, **camera_options), FRONTAL_POSTURE)
    simulator.gain = 0.2  # prevents saturation of the glints
    pixels = simulator.render(0).pixels
    for x, y in project_glints_px(simulator, FRONTAL_POSTURE).reshape(-1, 2):
        left_px, top_px = round(x) - 2, round(y) - 2
        patch = pixels[top_px : top_px + 5, left_px : left_px + 5].astype(np.float32)
        moments = cv2.moments(np.maximum(patch - 0.2 * patch.max(), 0))
        assert (left_px + moments["m10"] / moments["m00"], top_px + moments["m01"] / moments["m00"]) == pytest.approx(
            (x, y), abs=0.15
        )


def test_glint_disappears_if_its_led_power_or_glint_gain_is_zero():
    simulator = make_simulator(CLOSE_UP_RIG, FRONTAL_POSTURE)
    simulator.led_powers = [1.0, 0.0]
    pixels = simulator.render(0).pixels
    for enabled_glint_px, disabled_glint_px in project_glints_px(simulator, FRONTAL_POSTURE):
        assert get_grey_level(pixels, enabled_glint_px) > 200 and get_grey_level(pixels, disabled_glint_px) < 60
    simulator.glint_gain = 0.0
    assert get_grey_level(simulator.render(0).pixels, enabled_glint_px) < 60


def test_closed_eyelids_and_nearer_head_occlude_glints():
    closed_eyes = Story(FRONTAL_POSTURE)
    closed_eyes.blink(0, 2)
    for simulator in (
        make_simulator(CLOSE_UP_RIG, closed_eyes),
        make_simulator(CLOSE_UP_RIG, FRONTAL_POSTURE, Posture((0, -60, 400))),
    ):
        simulator.gain = 0.3
        pixels = simulator.render(1).pixels
        unoccluded_simulator = make_simulator(CLOSE_UP_RIG, FRONTAL_POSTURE)
        unoccluded_simulator.gain = 0.3
        for glint_position_px in project_glints_px(simulator, FRONTAL_POSTURE).reshape(-1, 2):
            neighbour_point_px = np.add(glint_position_px, (0, 3))
            assert abs(get_grey_level(pixels, glint_position_px) - get_grey_level(pixels, neighbour_point_px)) < 25
            assert (
                get_grey_level(unoccluded_simulator.render(1).pixels, glint_position_px)
                > get_grey_level(unoccluded_simulator.render(1).pixels, neighbour_point_px) + 40
            )


def test_brightness_scales_with_power_exposure_gain_and_sunlight():
    simulator = make_simulator(CLOSE_UP_RIG, FRONTAL_POSTURE)
    simulator.ambient = 0.0
    nominal_level = render_cheek_patch(simulator).mean()
    assert 60 < nominal_level < 200
    simulator.led_powers = [0.5, 0.5]
    assert render_cheek_patch(simulator).mean() == pytest.approx(nominal_level / 2, rel=0.02)
    simulator.exposure_s /= 2
    assert render_cheek_patch(simulator).mean() == pytest.approx(nominal_level / 4, rel=0.02)
    simulator.gain = 4.0
    assert render_cheek_patch(simulator).mean() == pytest.approx(nominal_level, rel=0.02)
    simulator.led_powers = [0.0, 0.0]
    assert render_cheek_patch(simulator).mean() < 1
    simulator.sunlight = 0.5
    assert render_cheek_patch(simulator).mean() > 20


def test_noise_doubles_if_gain_compensates_for_quarter_exposure():
    simulator = make_simulator(CLOSE_UP_RIG, FRONTAL_POSTURE)
    nominal_noise = (render_cheek_patch(simulator, 0) - render_cheek_patch(simulator, 1)).std()
    simulator.exposure_s /= 4
    simulator.gain = 4.0
    assert (render_cheek_patch(simulator, 0) - render_cheek_patch(simulator, 1)).std() == pytest.approx(
        2 * nominal_noise, rel=0.2
    )


def test_glasses_change_rendered_image():
    without_glasses, with_glasses = (
        make_simulator(CLOSE_UP_RIG, FRONTAL_POSTURE, glasses=has_glasses).render(0).pixels
        for has_glasses in (False, True)
    )
    assert (cv2.absdiff(without_glasses, with_glasses) > 20).mean() > 0.01


def test_rig_without_leds_is_lit_by_daylight():
    assert render_cheek_patch(make_simulator(Rig(CLOSE_UP_RIG.camera), FRONTAL_POSTURE)).mean() > 60


@pytest.mark.parametrize("position_mm", [(5000, 30, 600), (0, 30, -600), (140, 30, 600)])
@pytest.mark.parametrize("yaw_deg", [0, 88, 180])
def test_subject_is_rendered_only_inside_field_of_view(position_mm, yaw_deg):
    rig = make_small_rig((320, 200), 700.0, distortion=(-0.3, 0.1, 0, 0))
    empty_scene_pixels = make_simulator(rig).render(0).pixels
    pixels = make_simulator(rig, make_rotated_posture(yaw_deg, 0, 0, position_mm), glasses=True).render(0).pixels
    assert np.array_equal(pixels, empty_scene_pixels) == (position_mm != (140, 30, 600))


def test_truth_ray_and_both_visual_axes_intersect_target():
    posture = Posture((30, 60, 550), (-200, 100, 0), 15, -5, 20)
    ground_truth = make_simulator(CLOSE_UP_RIG, posture).truth(0)
    distance_mm = math.dist(ground_truth.origin_mm, ground_truth.target_mm)
    assert ground_truth.origin_mm + distance_mm * np.array(ground_truth.direction) == pytest.approx(posture.target_mm)
    person = get_cached_person(FIRST_PERSON_SEED)
    for eye, pose in zip(person.eyes, person.compute_eye_poses(posture, (0, -1, 0)), strict=True):
        origin_mm, direction = compute_visual_axis(eye.eyeball, pose)
        assert origin_mm - direction * origin_mm[2] / direction[2] == pytest.approx(posture.target_mm, abs=0.01)


def test_look_at_overrides_script_from_its_time_until_cleared():
    simulator = Simulator(load_rig(KIOSK_RIG))
    scripted_targets_mm = [simulator.truth(time_s).target_mm for time_s in (1, 3, 5)]
    simulator.look_at((10, 20, 0), 2)
    simulator.look_at(None, 4)
    assert [simulator.truth(time_s).target_mm for time_s in (1, 3, 5)] == [
        scripted_targets_mm[0],
        (10, 20, 0),
        scripted_targets_mm[2],
    ]
