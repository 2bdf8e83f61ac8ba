"""The rig file: the geometry of the camera, the LEDs and the surfaces.

The rig frame is right-handed and in millimetres. From the subject's viewpoint, x points right, y points up and z points
towards the subject.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import cv2
import numpy as np
from msgspec import Meta

from gazed.errors import GazedError
from gazed.fileio.config_loader import StrictStruct, load_toml
from gazed.messages import BoundedVector
from gazed.numeric.arrays import FloatArray

MAX_LEDS = 8
MAX_SURFACES = 64
MIN_LED_SPACING_MM = 1.0
MAX_CORNER_SKEW_DEG = 10.0
MAX_FOV_DEG = 160.0
MAX_PIXEL_ASPECT_RATIO = 2.5  # a sensor that is binned along one axis has 2
MAX_LED_DISTANCE_MM = 5000.0
MIN_HEAD_BOX_SIZE_MM = 10.0
# By `distortion_model`. Without a model, the number of coefficients selects one of OpenCV's pinhole models.
COEFFICIENT_COUNTS = {
    None: (4, 5, 8, 12, 14),
    "plumb_bob": (4, 5),
    "rational_polynomial": (8, 12, 14),
    "equidistant": (4,),
}

SideLength = Annotated[int, Meta(ge=16, le=16_384)]
FocalLength = Annotated[float, Meta(ge=50, le=100_000)]
DistortionCoefficient = Annotated[float, Meta(ge=-1000, le=1000)]
DistortionModel = Literal["plumb_bob", "rational_polynomial", "equidistant"]  # ROS's names; the last is the fisheye


class Camera(StrictStruct, frozen=True, dict=True):
    """The intrinsics and the pose of the camera."""

    size_px: tuple[SideLength, SideLength]  # image width and height
    focal_px: tuple[FocalLength, FocalLength]  # focal length along x and y
    principal_px: tuple[float, float]  # principal point
    position_mm: BoundedVector  # centre of projection
    aim_mm: BoundedVector  # any point on the optical axis
    distortion: tuple[DistortionCoefficient, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)  # OpenCV's 4, 5, 8, 12 or 14 coefficients
    roll_deg: Annotated[float, Meta(ge=-360, le=360)] = 0.0  # rotates the image's x axis towards y; at 0, up is +y
    mirrored: bool = False  # true if the subject's right is on the image's right
    # The ROS name of the lens model; `equidistant` is a fisheye. By default, the coefficient count selects it.
    distortion_model: DistortionModel | None = None

    def __post_init__(self) -> None:
        coefficient_counts = COEFFICIENT_COUNTS[self.distortion_model]
        is_default = self.distortion == (0.0,) * 5  # valid for every model
        if len(self.distortion) not in coefficient_counts and not is_default:
            expected = " or ".join(
                filter(None, (", ".join(map(str, coefficient_counts[:-1])), str(coefficient_counts[-1])))
            )
            model_text = f" for distortion_model {self.distortion_model}" if self.distortion_model else ""
            raise ValueError(f"distortion must have {expected} coefficients{model_text}, in OpenCV's order")
        if not all(0 <= value <= size_px for value, size_px in zip(self.principal_px, self.size_px, strict=True)):
            raise ValueError("principal_px is outside the image; it is usually near half of size_px")
        if math.dist(self.aim_mm[::2], self.position_mm[::2]) < 1:
            raise ValueError("aim_mm must differ from position_mm by at least 1 mm in x or z")

    @property
    def is_fisheye(self) -> bool:
        return self.distortion_model == "equidistant"

    @property
    def has_distortion(self) -> bool:
        """Whether the projection differs from a pinhole projection.

        A fisheye projection differs even if its coefficients are zero.
        """
        return self.is_fisheye or any(self.distortion)

    @cached_property
    def axes(self) -> FloatArray:
        """The image's x axis, its y axis and the optical axis, as rows in the rig frame. Left-handed if mirrored."""
        forward_axis = np.subtract(self.aim_mm, self.position_mm, dtype=float)
        forward_axis /= np.linalg.norm(forward_axis)
        right_axis = np.cross(forward_axis, (0.0, 1.0, 0.0))
        right_axis /= np.linalg.norm(right_axis)
        down_axis = np.cross(forward_axis, right_axis)
        cosine, sine = math.cos(math.radians(self.roll_deg)), math.sin(math.radians(self.roll_deg))
        right_axis, down_axis = cosine * right_axis + sine * down_axis, cosine * down_axis - sine * right_axis
        return np.array([-right_axis if self.mirrored else right_axis, down_axis, forward_axis])

    @cached_property
    def matrix(self) -> FloatArray:
        """The 3x3 intrinsic matrix."""
        (fx, fy), (cx, cy) = self.focal_px, self.principal_px
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)

    def project_points(self, points_mm: FloatArray) -> FloatArray:
        """Project rig-frame points of shape (n, 3) to pixel coordinates of shape (n, 2)."""
        camera_points_mm = (np.asarray(points_mm, float) - self.position_mm) @ self.axes.T
        zero_vector = np.zeros(3)
        coefficients = np.array(self.distortion, float)
        if self.is_fisheye:
            points_px, _ = cv2.fisheye.projectPoints(
                camera_points_mm[None], zero_vector, zero_vector, self.matrix, coefficients[:4]
            )
        else:
            points_px, _ = cv2.projectPoints(camera_points_mm, zero_vector, zero_vector, self.matrix, coefficients)
        return np.asarray(points_px, float).reshape(-1, 2)

    def undistort_points(self, points_px: FloatArray) -> FloatArray:
        """Convert pixel coordinates of shape (n, 2) to undistorted, normalized image coordinates."""
        termination_criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-5)
        distorted_points_px = np.ascontiguousarray(points_px, float).reshape(-1, 1, 2)
        coefficients = np.array(self.distortion, float)
        if self.is_fisheye:
            normalized_points = cv2.fisheye.undistortPoints(
                distorted_points_px, self.matrix, coefficients[:4], criteria=termination_criteria
            )
        else:
            normalized_points = cv2.undistortPoints(
                distorted_points_px, self.matrix, coefficients, criteria=termination_criteria
            )
        return np.asarray(normalized_points, float).reshape(-1, 2)

    def unproject_points(self, points_px: FloatArray) -> FloatArray:
        """Convert pixel coordinates of shape (n, 2) to unit rays of shape (n, 3) in the rig frame."""
        rays = self.undistort_points(points_px) @ self.axes[:2] + self.axes[2]
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)


class Led(StrictStruct, frozen=True):
    position_mm: BoundedVector  # centre of the emitter


class Surface(StrictStruct, frozen=True):
    """A planar rectangle, such as a screen, a mirror or a windscreen."""

    name: Annotated[str, Meta(min_length=1, max_length=64)]  # unique; also the name of its zone
    top_left_mm: BoundedVector  # as the subject sees it
    top_right_mm: BoundedVector  # the other end of the top edge
    bottom_left_mm: BoundedVector  # the other end of the left edge
    size_px: tuple[SideLength, SideLength] | None = None  # resolution, if the surface is a screen

    def __post_init__(self) -> None:
        top_edge_mm, left_edge_mm = self.edges_mm
        width_mm, height_mm = np.linalg.norm(top_edge_mm), np.linalg.norm(left_edge_mm)
        if min(width_mm, height_mm) < 1:
            raise ValueError("top_left_mm, top_right_mm and bottom_left_mm must be three different corners")
        if abs(top_edge_mm @ left_edge_mm) / (width_mm * height_mm) > math.sin(math.radians(MAX_CORNER_SKEW_DEG)):
            raise ValueError("top_right_mm and bottom_left_mm do not form a right angle at top_left_mm")

    @property
    def edges_mm(self) -> FloatArray:
        """The top edge from left to right and the left edge from top to bottom, as rows."""
        return np.array([self.top_right_mm, self.bottom_left_mm], float) - self.top_left_mm

    def point_mm(self, x_fraction: float, y_fraction: float) -> FloatArray:
        """Return the point at `x_fraction` of the width and `y_fraction` of the height, from the top left corner."""
        return self.top_left_mm + np.array([x_fraction, y_fraction]) @ self.edges_mm


class HeadBox(StrictStruct, frozen=True):
    """A subject is tracked while the midpoint of their eyes is inside this axis-aligned box."""

    min_mm: BoundedVector  # the corner with the lowest x, y and z
    max_mm: BoundedVector  # the opposite corner

    def __post_init__(self) -> None:
        if not all(min_mm < max_mm for min_mm, max_mm in zip(self.min_mm, self.max_mm, strict=True)):
            raise ValueError("each component of min_mm must be less than that of max_mm")

    @property
    def corners_mm(self) -> FloatArray:
        return np.array(list(itertools.product(*zip(self.min_mm, self.max_mm, strict=True))), float)


class Rig(StrictStruct, frozen=True):
    camera: Camera
    leds: Annotated[tuple[Led, ...], Meta(max_length=MAX_LEDS)] = ()  # their order numbers the glints from 0
    surfaces: Annotated[tuple[Surface, ...], Meta(max_length=MAX_SURFACES)] = ()
    head_box: HeadBox | None = None
    gravity: BoundedVector | None = None  # the downward direction; without it, counter-roll is not modelled
    format: Literal[1] = 1  # the version of the file format

    def __post_init__(self) -> None:
        for (first_index, first_led), (second_index, second_led) in itertools.combinations(enumerate(self.leds), 2):
            if math.dist(first_led.position_mm, second_led.position_mm) < MIN_LED_SPACING_MM:
                raise ValueError(
                    f"leds[{second_index}].position_mm: less than {MIN_LED_SPACING_MM:g} mm from leds[{first_index}]"
                )
        names = [surface.name for surface in self.surfaces]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise ValueError(f"surfaces[{index}].name: duplicate name {name!r}")
        if self.gravity is not None and math.hypot(*self.gravity) < 1e-6:
            raise ValueError("gravity: has zero length; for an upright rig, use [0, -1, 0]")

    @property
    def led_positions_mm(self) -> FloatArray:
        return np.array([led.position_mm for led in self.leds], float).reshape(-1, 3)


def load_rig(path: Path) -> Rig:
    rig = load_toml(path, Rig)
    if message := next(_find_implausible_values(rig), None):
        raise GazedError(f"{path}: {message}")
    return rig


def _find_implausible_values(rig: Rig) -> Iterator[str]:
    """Yield a message for each value that is numerically valid but indicates a typing or unit error."""
    camera = rig.camera
    size_px = np.array(camera.size_px)
    if max(camera.focal_px) > MAX_PIXEL_ASPECT_RATIO * min(camera.focal_px):
        yield f"camera.focal_px: the ratio of the two values exceeds {MAX_PIXEL_ASPECT_RATIO:g}; they are usually equal"
    if max(size_px / camera.focal_px) > 2 * math.tan(math.radians(MAX_FOV_DEG / 2)):
        yield f"camera.focal_px: implies a field of view over {MAX_FOV_DEG:g} degrees; the unit is pixels"
    # The image corners are not tested, because a valid polynomial model may be non-monotonic there.
    inner_points_px = camera.principal_px + size_px / 6 * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
    if not np.allclose(
        camera.project_points(camera.position_mm + camera.unproject_points(inner_points_px)), inner_points_px, atol=1
    ):
        yield "camera.distortion: is not invertible near the image centre; check the coefficients and their order"
    for index, led in enumerate(rig.leds):
        if math.dist(led.position_mm, camera.position_mm) > MAX_LED_DISTANCE_MM:
            yield f"leds[{index}].position_mm: over {MAX_LED_DISTANCE_MM:g} mm from the camera"
    if head_box := rig.head_box:
        if min(np.subtract(head_box.max_mm, head_box.min_mm)) < MIN_HEAD_BOX_SIZE_MM:
            yield f"head_box: a side is shorter than {MIN_HEAD_BOX_SIZE_MM:g} mm; the unit is millimetres"
        if max((head_box.corners_mm - camera.position_mm) @ camera.axes[2]) <= 0:
            yield "head_box: is behind the camera; check it and camera.aim_mm (+z points at the subject)"
