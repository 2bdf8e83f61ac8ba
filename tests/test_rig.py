import numpy as np
import pytest

from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG
from gazed.rig import Camera, load_rig

RIG_TEXT = KIOSK_RIG.read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("focal_px", "focal_pix", "camera.focal_pix: unknown key; did you mean focal_px?"),
        ("[[leds]]", "[[LEDs]]", "LEDs: unknown key; did you mean leds?"),
        ("2330.0, 2330.0", "0, 0", "camera.focal_px[0]: Expected `float` >= 50"),
        ("[-170.0,", "[170.0,", "leds[1].position_mm: less than 1 mm from leds[0]"),
        ("aim_mm = [0.0,", "aim_mm = [nan,", "camera.aim_mm[0]: Expected a finite number"),
        ("aim_mm", "# aim_mm", "camera: Object missing required field `aim_mm`"),
        ("30.0, 600.0]", "-160.0, 15.0]", "aim_mm must differ from position_mm"),
        ("639.5", "6395", "principal_px is outside the image"),
        ("[238.0, 134.0", "[238.0, -134.0", "surfaces[0]: top_right_mm and bottom_left_mm do not form a right angle"),
        ("200.0, 850.0", "200.0, 85.0", "head_box: each component of min_mm must be less"),
        ("format = 1", "format = 2", "format: Invalid enum value 2; use one of: 1"),
        ("format = 1", "format = " + "[" * 5000, "nesting depth exceeds the limit"),
        ("600.0]", "-inf]", "camera.aim_mm[2]: Expected a finite number, got -inf"),
        ("600.0]", "1e30]", "camera.aim_mm[2]: Expected `float` <= 100000"),
        ("600.0]", "0x" + "f" * 5000 + "]", "camera.aim_mm[2]: integer exceeds 64 bits"),
        ("600.0]", "9" * 5000 + "]", "not valid TOML"),
        ("600.0]", "-600.0]", "head_box: is behind the camera"),
        ("2330.0, 2330.0", "2330.0, 233.0", "camera.focal_px: the ratio of the two values exceeds 2.5"),
        ("2330.0, 2330.0", "50, 50", "camera.focal_px: implies a field of view over 160"),
        ("aim_mm", "distortion = [-250, 0, 0, 0]\naim_mm", "camera.distortion: is not invertible"),
        ("aim_mm", 'distortion_model = "fisheye"\naim_mm', "use one of: equidistant, plumb_bob, rational_polynomial"),
        (
            "aim_mm",
            'distortion_model = "equidistant"\ndistortion = [0.1, 0, 0, 0, 0]\naim_mm',
            "distortion must have 4 coefficients for distortion_model equidistant",
        ),
        ("aim_mm", "distortion = [0.1]\naim_mm", "distortion must have 4, 5, 8, 12 or 14 coefficients, in"),
        ("[170.0,", "[17000,", "leds[1].position_mm: over 5000 mm from the camera"),
        ("200.0, 850.0", "200.0, 450.5", "head_box: a side is shorter than 10 mm"),
        ("[1280,", "[1280.0,", "camera.size_px[0]: Expected `int`, got `float`"),
        ("format = 1", "format =\xa01", r"(at line 2, column 9): 'format =\xa01'"),
        ("format = 1", r'"a\nb" = nan', r"a\nb: Expected a finite number"),
        ("format = 1", "#" * 2_000_000, "file size exceeds the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_load_rig_reports_file_key_and_cause_in_one_line_for_invalid_value(tmp_path, old, new, message):
    path = tmp_path / "rig.toml"
    path.write_text(RIG_TEXT.replace(old, new))
    with pytest.raises(GazedError) as error_info:
        load_rig(path)
    assert str(error_info.value).startswith(f"{path}: ")
    assert message in str(error_info.value)
    assert "\n" not in str(error_info.value)


def make_camera(**overrides):
    return Camera((640, 400), (900, 910), (320, 200), (0, 0, 0), (0, 0, 1), **overrides)


@pytest.mark.parametrize(
    ("overrides", "right_px", "up_px"),
    [({}, (-1, 0), (0, -1)), ({"mirrored": True}, (1, 0), (0, -1)), ({"roll_deg": 90}, (0, 1), (-1, 0))],
)
def test_project_points_maps_subject_right_and_up_to_expected_image_directions(overrides, right_px, up_px):
    offsets_px = make_camera(**overrides).project_points(np.array([(10, 0, 500), (0, 10, 500)])) - (320, 200)
    np.testing.assert_array_equal(np.sign(offsets_px.round(6)), [right_px, up_px])


@pytest.mark.parametrize("seed", range(20))
def test_project_points_inverts_unproject_points(seed):
    rng = np.random.default_rng(seed)
    distortion_coefficients = tuple(rng.uniform(-1, 1, 5) * (0.3, 0.1, 0.003, 0.003, 0.02))
    camera = make_camera(distortion=distortion_coefficients, roll_deg=rng.uniform(-180, 180), mirrored=bool(seed % 2))
    pixels = rng.uniform((0, 0), (640, 400), (30, 2))
    np.testing.assert_allclose(camera.project_points(600 * camera.unproject_points(pixels)), pixels, atol=1e-3)


@pytest.mark.parametrize("overrides", [{}, {"distortion": (-0.03, 0.01, -0.005, 0.001)}], ids=["ideal", "calibrated"])
def test_fisheye_image_radius_is_polynomial_of_ray_angle(overrides):
    camera = make_camera(distortion_model="equidistant", **overrides)
    angles_rad = np.radians([0, 10, 35, 60, 80])
    rays = np.column_stack([-np.sin(angles_rad), np.zeros(5), np.cos(angles_rad)])
    normalized_radii = angles_rad * np.polynomial.polynomial.polyval(angles_rad**2, (1, *camera.distortion[:4]))
    expected_points_px = np.column_stack([320 + 900 * normalized_radii, np.full(5, 200)])
    assert camera.has_distortion
    np.testing.assert_allclose(camera.project_points(500 * rays), expected_points_px, atol=1e-6)
    np.testing.assert_allclose(camera.unproject_points(expected_points_px), rays, atol=1e-6)
