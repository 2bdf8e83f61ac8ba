"""Rasterize triangle meshes into a downscaled camera image, with a depth buffer and Gouraud shading."""

import math

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import add_vectors, dot, get_row, multiply_matrix_vector, normalize_vector, subtract_vectors
from gazed.rig import Camera
from gazed.simulator.eye.shading import SPECULAR_EXPONENT, ShaderLighting, compute_irradiance
from gazed.simulator.eye.view import RenderWindow, SceneLighting
from gazed.simulator.head_mesh import TriangleMesh
from gazed.simulator.textures import sample_texture

DISTORTION_TABLE_CELLS = 96  # per axis; evaluating the lens distortion for every vertex would be too slow
NEAR_PLANE_MM = 30.0
MIN_EYE_WEIGHT = 0.1  # pixels with a lower blend weight are not ray-traced
BACK_FACE_COSINE = 0.5  # a vertex is culled if the cosine between its normal and the camera ray exceeds this
BARYCENTRIC_TOLERANCE = 1e-4  # prevents gaps between adjacent triangles
X_COLUMN, Y_COLUMN, DEPTH_COLUMN, BRIGHTNESS_COLUMN, EYE_WEIGHT_COLUMN = range(5)  # of a shaded vertex


class MeshRasterizer:
    """Frame buffers in which one pixel covers `downscale_factor` camera pixels along each axis."""

    def __init__(self, camera: Camera, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor
        self.camera = msgspec.structs.replace(
            camera,
            size_px=tuple(math.ceil(length_px / downscale_factor) for length_px in camera.size_px),
            focal_px=tuple(length_px / downscale_factor for length_px in camera.focal_px),
            principal_px=tuple(max((value + 0.5) / downscale_factor - 0.5, 0) for value in camera.principal_px),
        )
        self.brightness, self._eye_weights, self._depth_mm = np.zeros((3, *self.camera.size_px[::-1]), np.float32)
        self._actor_indices = np.zeros(self.brightness.shape, np.uint8)
        self._ray_to_table, self._distortion_table = _build_distortion_table(self.camera)

    def clear_buffers(self, background_albedo: FloatArray, irradiance: float) -> None:
        np.multiply(background_albedo, irradiance, out=self.brightness)
        self._eye_weights[:] = 0
        self._depth_mm[:] = np.inf

    def draw_mesh(
        self,
        mesh: TriangleMesh,
        rotation: FloatArray,
        origin_mm: FloatArray,
        lighting: SceneLighting,
        specular_coefficient: float,
        actor_index: int,
    ) -> None:
        """Draw `mesh`, whose pose in the rig frame is `rotation` and `origin_mm`."""
        camera_position_mm = tuple((self.camera.position_mm - origin_mm) @ rotation)
        led_positions_mm = (lighting.leds_mm - origin_mm) @ rotation
        # The offset keeps the direction defined when all LEDs are off.
        weighted_direction = (
            lighting.led_intensities / np.linalg.norm(led_positions_mm, axis=1)
        ) @ led_positions_mm + (0, 0, -1e-9)
        shader_lighting = ShaderLighting(
            led_intensity=float(np.sum(lighting.led_intensities)),
            led_direction=tuple(weighted_direction / np.linalg.norm(weighted_direction)),
            sun_intensity=lighting.sun_intensity,
            sun_direction=tuple(lighting.sun_direction @ rotation),
            ambient=lighting.ambient,
            retinal_reflection=0.0,
        )
        ray_to_table = self._ray_to_table @ rotation
        vertices = _shade_vertices(
            mesh, camera_position_mm, ray_to_table, self._distortion_table, shader_lighting, specular_coefficient
        )
        buffers = self.brightness, self._eye_weights, self._depth_mm, self._actor_indices
        _rasterize_triangles(*buffers, actor_index, vertices, mesh.triangles)

    def blur_image(self) -> None:
        cv2.GaussianBlur(self.brightness, (3, 3), 0.6, dst=self.brightness)

    def find_eye_window(self, actor_index: int, side: str) -> tuple[RenderWindow, FloatArray] | None:
        """Return the full-resolution window to ray-trace for an eye and its blend weights, or None if the eye is not
        visible.
        """
        mask = self._eye_weights > MIN_EYE_WEIGHT if side == "right" else self._eye_weights < -MIN_EYE_WEIGHT
        mask &= self._actor_indices == actor_index
        left_px, top_px, width, height = cv2.boundingRect(mask.view(np.uint8))
        if not width:
            return None
        window_slices = np.s_[top_px : top_px + height, left_px : left_px + width]
        window = RenderWindow(*(self.downscale_factor * length_px for length_px in (left_px, top_px, width, height)))
        return window, np.asarray(
            cv2.resize(np.abs(self._eye_weights[window_slices]) * mask[window_slices], window[2:]), np.float32
        )


def _build_distortion_table(camera: Camera) -> tuple[FloatArray, FloatArray]:
    """Return the matrix that maps a ray to homogeneous table coordinates, and the lookup table of pixel x and y."""
    width, height = camera.size_px
    grid_points_px = np.stack(np.meshgrid(np.linspace(-8, width + 8, 9), np.linspace(-8, height + 8, 9)), -1)
    undistorted_points = camera.undistort_points(grid_points_px)
    min_point = undistorted_points.min(0)
    cell_size = np.ptp(undistorted_points, axis=0) / DISTORTION_TABLE_CELLS
    table_to_ray = camera.axes.T @ np.array(
        [[cell_size[0], 0, min_point[0]], [0, cell_size[1], min_point[1]], [0, 0, 1]]
    )
    rows, columns = np.indices((DISTORTION_TABLE_CELLS + 1, DISTORTION_TABLE_CELLS + 1))
    rays = np.column_stack([columns.ravel(), rows.ravel(), np.ones(rows.size)]) @ table_to_ray.T
    table = camera.project_points(camera.position_mm + rays).T.reshape(2, *rows.shape)
    return np.linalg.inv(table_to_ray), np.ascontiguousarray(table, np.float32)


@jit_compile
def _shade_vertices(
    mesh: TriangleMesh,
    camera_position_mm: Vector,
    ray_to_table: FloatArray,
    distortion_table: FloatArray,
    lighting: ShaderLighting,
    specular_coefficient: float,
) -> FloatArray:
    """Project and shade each vertex of `mesh`. A culled vertex has a depth of 0."""
    vertices = np.empty((len(mesh.vertices_mm), 5), np.float32)
    half_vector = normalize_vector(add_vectors(lighting.led_direction, normalize_vector(camera_position_mm)))
    for index in range(len(vertices)):
        ray = subtract_vectors(get_row(mesh.vertices_mm, index), camera_position_mm)
        normal = get_row(mesh.normals, index)
        x, y, depth_mm = multiply_matrix_vector(ray_to_table, ray)
        highlight = (
            specular_coefficient * lighting.led_intensity * max(dot(normal, half_vector), 0.0) ** SPECULAR_EXPONENT
        )
        irradiance = compute_irradiance(lighting, normal, 1.0)
        vertices[index, X_COLUMN] = sample_texture(distortion_table, 0, x / depth_mm, y / depth_mm)
        vertices[index, Y_COLUMN] = sample_texture(distortion_table, 1, x / depth_mm, y / depth_mm)
        vertices[index, DEPTH_COLUMN] = depth_mm if dot(normal, normalize_vector(ray)) < BACK_FACE_COSINE else 0.0
        vertices[index, BRIGHTNESS_COLUMN] = mesh.albedos[index] * (irradiance + highlight)
        vertices[index, EYE_WEIGHT_COLUMN] = mesh.eye_weights[index]
    return vertices


@jit_compile
def _rasterize_triangles(
    brightness_map: FloatArray,
    eye_weights: FloatArray,
    depth_mm: FloatArray,
    actor_indices: NDArray[np.uint8],
    actor_index: int,
    vertices: FloatArray,
    triangles: NDArray[np.int32],
) -> None:
    height, width = brightness_map.shape
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = get_row(vertices, a), get_row(vertices, b), get_row(vertices, c)
        if min(az, bz, cz) < NEAR_PLANE_MM:
            continue
        inverse_determinant = 1 / ((bx - ax) * (cy - ay) - (cx - ax) * (by - ay))
        left_px, right_px = max(math.ceil(min(ax, bx, cx)), 0), min(math.floor(max(ax, bx, cx)), width - 1)
        top_px, bottom_px = max(math.ceil(min(ay, by, cy)), 0), min(math.floor(max(ay, by, cy)), height - 1)
        for y in range(top_px, bottom_px + 1):
            for x in range(left_px, right_px + 1):
                weight_b = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) * inverse_determinant
                weight_c = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) * inverse_determinant
                weight_a = 1 - weight_b - weight_c
                z = weight_a * az + weight_b * bz + weight_c * cz
                if (
                    (weight_a > -BARYCENTRIC_TOLERANCE)
                    & (weight_b > -BARYCENTRIC_TOLERANCE)
                    & (weight_c > -BARYCENTRIC_TOLERANCE)
                    & (z < depth_mm[y, x])
                ):
                    depth_mm[y, x] = z
                    actor_indices[y, x] = actor_index
                    brightness_map[y, x] = (
                        weight_a * vertices[a, BRIGHTNESS_COLUMN]
                        + weight_b * vertices[b, BRIGHTNESS_COLUMN]
                        + weight_c * vertices[c, BRIGHTNESS_COLUMN]
                    )
                    eye_weights[y, x] = (
                        weight_a * vertices[a, EYE_WEIGHT_COLUMN]
                        + weight_b * vertices[b, EYE_WEIGHT_COLUMN]
                        + weight_c * vertices[c, EYE_WEIGHT_COLUMN]
                    )
