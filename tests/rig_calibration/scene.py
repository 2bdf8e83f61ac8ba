"""Ray-traced images of the boards and of a back-surface mirror. The geometry is independent of the fit's code."""

import itertools

import cv2
import numpy as np
from msgspec.structs import replace
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from firmware_tools.rig_calibration.boards import CELLS_PER_SQUARE, make_boards
from gazed.examples import KIOSK_RIG
from gazed.rig import Camera, Led, load_rig

SHEET, TAG = make_boards()
TEXELS_PER_MM = 8
PAPER_MARGIN_MM = 6
GLASS_THICKNESS_MM = 3.0
GLASS_REFRACTIVE_INDEX = 1.52
RAY_GRID_STEP_PX = 8  # interpolation between rays at this spacing is accurate to 0.001 px

PAPER_GREY_LEVEL = 180
TONER_GREY_LEVEL = 25
BACKGROUND_GREY_LEVEL = 40

# The example kiosk with realistic assembly errors.
TRUE_RIG = replace(
    load_rig(KIOSK_RIG),
    camera=Camera((1280, 800), (2412, 2409), (651, 388), (4, -166, 21), (-12, 41, 600), (-0.21, 0.3, 0, 0, 0), 1.2),
    leds=(Led((-161, -152, 9)), Led((178, -169, 24))),
)


class BoardSceneRenderer:
    """Renders images of the calibration boards and the mirror. Positions are in the rig frame."""

    def __init__(self, rig, seed):
        self._rig = rig
        self._camera = rig.camera
        self._camera_mm = np.array(rig.camera.position_mm)
        self._image_shape = rig.camera.size_px[::-1]
        self._rng = np.random.default_rng(seed)
        step_px = RAY_GRID_STEP_PX
        grid_axes_px = [
            np.arange(-step_px // 2, length_px + step_px, step_px) - 0.5 for length_px in rig.camera.size_px
        ]
        grid_points_px = np.stack(np.meshgrid(*grid_axes_px), -1)
        self._rays = rig.camera.unproject_points(grid_points_px).reshape(*grid_points_px.shape[:2], 3)
        self._textures = {board: make_texture(board) for board in (SHEET, TAG)}

    def render_sheet_image(self):
        centre_mm = self._unproject(self._rng.uniform(520, 750), self._rng.uniform(0.25, 0.75, 2))
        axes = Rotation.from_rotvec(self._rng.uniform(-0.5, 0.5, 3)).apply(self._camera.axes)
        corner_mm = centre_mm - 125 * axes[0] - 87 * axes[1]
        image = self._make_background()
        self._draw_board(image, SHEET, corner_mm, axes, self._camera_mm, self._rays)
        return self._simulate_sensor(image)

    def render_mirror_image(self, reflected_point_mm):
        """Orient the mirror so that `reflected_point_mm` appears in the upper part of the image, above the tag."""
        reflection_point_mm = self._unproject(self._rng.uniform(380, 650), self._rng.uniform((0.2, 0.15), (0.8, 0.3)))
        normal = normalize(
            normalize(reflection_point_mm - self._camera_mm) + normalize(reflection_point_mm - reflected_point_mm)
        )
        right_axis = normalize(np.cross(self._camera.axes[1] + self._rng.normal(0, 0.05, 3), normal))
        tag_axes = np.array([right_axis, np.cross(normal, right_axis), normal])
        tag_ray = self._unproject(1, (self._rng.uniform(0.4, 0.6), 0.74)) - self._camera_mm
        tag_centre_mm = self._camera_mm + tag_ray * ((reflection_point_mm - self._camera_mm) @ normal) / (
            tag_ray @ normal
        )
        tag_corner_mm = tag_centre_mm - 72 * tag_axes[0] - 36 * tag_axes[1]

        image = self._make_background()
        screen = self._rig.surfaces[0]
        screen_right, screen_down = map(normalize, screen.edges_mm)
        screen_axes = np.array([screen_right, screen_down, np.cross(screen_right, screen_down)])
        reflected_rays = self._reflect_rays(self._rays, tag_corner_mm, normal)
        self._draw_board(image, SHEET, screen.top_left_mm, screen_axes, *reflected_rays)
        for led_position_mm in self._rig.led_positions_mm:
            if (position_px := self._find_led_reflection_px(led_position_mm, tag_corner_mm, normal)) is not None:
                self._draw_led(image, position_px)
        self._draw_board(image, TAG, tag_corner_mm, tag_axes, self._camera_mm, self._rays)
        return self._simulate_sensor(image)

    def _make_background(self):
        return np.full(self._image_shape, BACKGROUND_GREY_LEVEL, np.float32)

    def _unproject(self, distance_mm, image_fractions):
        ray = self._camera.unproject_points(np.multiply(image_fractions, self._camera.size_px))[0]
        return self._camera_mm + distance_mm * ray

    def _reflect_rays(self, rays, mirror_point_mm, normal):
        """Return the origins and directions of `rays` after refraction into the glass, reflection and exit."""
        cosines = (rays @ normal)[..., None]
        refracted_tangents = (rays - cosines * normal) / GLASS_REFRACTIVE_INDEX
        refracted_cosines = np.sqrt(1 - (refracted_tangents**2).sum(-1, keepdims=True))
        lateral_shifts_mm = 2 * GLASS_THICKNESS_MM * refracted_tangents / refracted_cosines
        entry_points_mm = self._camera_mm + rays * ((mirror_point_mm - self._camera_mm) @ normal) / cosines
        return entry_points_mm + lateral_shifts_mm, rays - 2 * cosines * normal

    def _find_led_reflection_px(self, led_position_mm, mirror_point_mm, normal):
        """Return the image position of the reflection of `led_position_mm`, or None if it is outside the image."""

        def compute_residual_mm(position_px):
            origins_mm, directions = self._reflect_rays(
                self._camera.unproject_points(position_px), mirror_point_mm, normal
            )
            return np.cross(led_position_mm - origins_mm[0], directions[0])

        initial_position_px = self._camera.project_points(
            [led_position_mm - 2 * ((led_position_mm - mirror_point_mm) @ normal) * normal]
        )[0]
        is_inside = (initial_position_px > 0).all() and (initial_position_px < self._camera.size_px).all()
        return least_squares(compute_residual_mm, initial_position_px, diff_step=1e-4).x if is_inside else None

    def _draw_led(self, image, position_px):
        """Add a saturating Gaussian blob to `image` at `position_px`."""
        row_profile, column_profile = (
            np.exp(-((np.arange(length_px) - centre_px) ** 2) / 8).astype(np.float32)
            for length_px, centre_px in zip(self._image_shape, position_px[::-1], strict=True)
        )
        rows = np.flatnonzero(row_profile)
        image[rows] += np.outer(3000 * row_profile[rows], column_profile)

    def _draw_board(self, image, board, corner_mm, axes, ray_origins_mm, rays):
        distances_mm = ((corner_mm - ray_origins_mm) @ axes[2]) / (rays @ axes[2])
        board_points_mm = (ray_origins_mm + distances_mm[..., None] * rays - corner_mm) @ axes[:2].T
        grid_texels = ((board_points_mm + PAPER_MARGIN_MM) * TEXELS_PER_MM - 0.5).astype(np.float32)
        step_px = RAY_GRID_STEP_PX
        height, width = self._image_shape
        texels = cv2.resize(grid_texels, None, fx=step_px, fy=step_px)[step_px:, step_px:][:height, :width]
        cv2.remap(self._textures[board], texels, None, cv2.INTER_LINEAR, image, cv2.BORDER_TRANSPARENT)

    def _simulate_sensor(self, image):
        noise_image = 2.5 * self._rng.standard_normal(self._image_shape, np.float32)
        return np.clip(cv2.GaussianBlur(image, (0, 0), 0.9) + noise_image, 0, 255).round().astype(np.uint8)


def make_texture(board):
    texels_per_cell = round(board.square_mm * TEXELS_PER_MM / CELLS_PER_SQUARE)
    cell_grey_levels = np.where(board.render_cells(), PAPER_GREY_LEVEL, TONER_GREY_LEVEL).astype(np.float32)
    pattern = cell_grey_levels.repeat(texels_per_cell, 0).repeat(texels_per_cell, 1)
    page = np.pad(pattern, PAPER_MARGIN_MM * TEXELS_PER_MM, constant_values=PAPER_GREY_LEVEL)
    return cv2.GaussianBlur(page, (0, 0), 1.5)


def normalize(vector):
    return vector / np.linalg.norm(vector)


def render_calibration_images(rig, output_directory, seed, lens_count=24, mirror_count=32):
    """Write `lens_count` images to the subdirectory `lens`, and `mirror_count` images to `mirror`.

    The last quarter of the mirror images are aimed at the sheet.
    """
    renderer = BoardSceneRenderer(rig, seed)
    sheet_count = mirror_count // 4
    led_points_mm = itertools.islice(itertools.cycle(rig.led_positions_mm), mirror_count - sheet_count)
    sheet_points_mm = [rig.surfaces[0].point_mm(0.25, 0.3)] * sheet_count
    images_by_directory = {
        "lens": (renderer.render_sheet_image() for _ in range(lens_count)),
        "mirror": map(renderer.render_mirror_image, [*led_points_mm, *sheet_points_mm]),
    }
    for name, images in images_by_directory.items():
        (output_directory / name).mkdir()
        for index, image in enumerate(images):
            cv2.imwrite(str(output_directory / name / f"{index}.pgm"), image)
