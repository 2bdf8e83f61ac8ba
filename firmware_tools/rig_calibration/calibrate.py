"""Refinement of an approximate rig from directories of calibration images, and output of the result as a rig file."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from scipy.spatial.transform import Rotation

from firmware_tools.rig_calibration.boards import make_boards
from firmware_tools.rig_calibration.lens import fit_lens
from firmware_tools.rig_calibration.lens_import import read_lens_calibration
from firmware_tools.rig_calibration.mirror import MirrorFit, SheetPoseEstimate, fit_mirror_views
from firmware_tools.rig_calibration.mirror_detection import detect_mirror_view
from firmware_tools.toml_writer import format_toml
from gazed.camera.file_source import list_images, read_grey_image
from gazed.errors import GazedError
from gazed.fileio.config_loader import convert_to_struct
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.rig import Camera, Led, Rig, Surface

AIM_DISTANCE_MM = 1000.0  # from the camera to the fitted camera.aim_mm
MAX_IMAGE_COUNT = 100

ProgressWrapper = Callable[[list[Path], str], Iterable[Path]]  # takes the items and a label


@dataclass
class RigCalibration:
    """The state of a rig calibration. Each `calibrate_*` method replaces `rig` with a refined rig."""

    rig: Rig
    sheet_square_mm: float
    show_progress: ProgressWrapper = lambda paths, _: paths
    sigmas: dict[str, list[float]] = field(default_factory=dict)  # by dotted key of the rig file
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.rig.camera.mirrored:
            raise GazedError("camera.mirrored must be false for calibration; undo the flip with horizontal_flip")

    def import_lens(self, path: Path, distortion_model: str | None) -> None:
        """Replace the intrinsics with those of an OpenCV or ROS calibration file."""
        camera_fields = msgspec.to_builtins(self.rig.camera) | read_lens_calibration(path, distortion_model)
        if camera_fields["size_px"] != self.rig.camera.size_px:
            size_texts = ["{}x{}".format(*size_px) for size_px in (camera_fields["size_px"], self.rig.camera.size_px)]
            raise GazedError(f"{path}: the calibration is for {size_texts[0]}, but camera.size_px is {size_texts[1]}")
        self.rig = replace(self.rig, camera=convert_to_struct(camera_fields, Camera, str(path)))
        self.notes.append(f"Lens: imported from {json.dumps(path.name)}.")

    def calibrate_lens(self, directory: Path) -> None:
        if self.rig.camera.is_fisheye:
            raise GazedError("--lens fits only a pinhole model; import a fisheye's with --lens-calibration")
        sheet_board, _ = make_boards(self.sheet_square_mm)
        detections = [
            detection for image in self._read_images(directory) if (detection := sheet_board.detect_corners(image))
        ]
        lens_fit = fit_lens(detections, self.rig.camera)
        self.rig = replace(self.rig, camera=lens_fit.camera)
        self.sigmas |= {f"camera.{key}": sigmas for key, sigmas in lens_fit.sigmas.items()}
        self.notes.append(
            f"Lens: {lens_fit.image_count} images, RMS reprojection error {lens_fit.rms_error_px:.2f} px."
        )

    def calibrate_with_mirror(self, directory: Path, glass_thickness_mm: float, surface_name: str | None) -> None:
        """Fit the LED positions and, if the sheet is visible, the camera's pose relative to the fixed surface."""
        surfaces = [surface for surface in self.rig.surfaces if surface_name in (None, surface.name)]
        if surface_name and not surfaces:
            raise GazedError(f"--surface: the rig has no surface named {surface_name}")
        sheet_board, tag_board = make_boards(self.sheet_square_mm)
        views = [
            view
            for image in self._read_images(directory)
            if (view := detect_mirror_view(image, sheet_board, tag_board))
        ]
        camera = self.rig.camera
        initial_leds_mm = (self.rig.led_positions_mm - camera.position_mm) @ camera.axes.T
        mirror_fit = fit_mirror_views(views, camera, initial_leds_mm, glass_thickness_mm)
        self.notes.append(f"Mirror: {len(views)} images, RMS reprojection error {mirror_fit.rms_error_px:.2f} px.")
        if mirror_fit.sheet and len(surfaces) == 1:
            self._update_camera_pose(mirror_fit.sheet, surfaces[0])
        elif mirror_fit.sheet:
            raise GazedError("the sheet is visible in the mirror; use --surface to name the surface that it is on")
        elif surface_name:
            raise GazedError(
                f"the sheet on {surface_name} is visible in no image; illuminate it, and tilt the mirror towards it"
            )
        else:
            self.notes.append("The sheet was not visible in the mirror, so the camera's pose is unchanged.")
        self._update_leds(mirror_fit)

    def format_toml(self) -> str:
        """Return the rig file, with the notes and the standard deviations as comments."""
        header = "Measured by `gazed-tools measure`. Each +- is one standard deviation of the fit."
        comments = {key: "+- " + ", ".join(f"{sigma:.2g}" for sigma in sigmas) for key, sigmas in self.sigmas.items()}
        return format_toml(msgspec.to_builtins(self.rig), "\n".join([header, *self.notes]), comments)

    def _read_images(self, directory: Path) -> Iterator[GreyImage]:
        paths = list_images(directory)
        if len(paths) > MAX_IMAGE_COUNT:
            raise GazedError(f"{directory}: contains {len(paths)} images, above the limit of {MAX_IMAGE_COUNT}")
        width, height = self.rig.camera.size_px
        for path in self.show_progress(paths, f"Reading {directory.name}"):
            image = read_grey_image(path)
            if image.shape != (height, width):
                raise GazedError(
                    f"{path}: the image is {image.shape[1]}x{image.shape[0]}, but camera.size_px is {width}x{height}"
                )
            yield image

    def _update_camera_pose(self, sheet_pose: SheetPoseEstimate, surface: Surface) -> None:
        """Update the camera pose in `rig`, given that the top left corner and top edge of `sheet_pose` coincide with
        those of `surface`.
        """
        right_edge_mm, down_edge_mm = surface.edges_mm
        inward_normal = np.cross(right_edge_mm, down_edge_mm)
        sheet_axes = np.array([right_edge_mm, np.cross(inward_normal, right_edge_mm), inward_normal])
        sheet_axes /= np.linalg.norm(sheet_axes, axis=1, keepdims=True)
        sheet_rotation, sheet_origin_mm = np.split(sheet_pose.pose, 2)
        camera_axes = Rotation.from_rotvec(sheet_rotation).as_matrix() @ sheet_axes
        position_mm = surface.top_left_mm - sheet_origin_mm @ camera_axes
        aim_point_mm = position_mm + AIM_DISTANCE_MM * camera_axes[2]
        zero_roll_camera = replace(
            self.rig.camera, position_mm=_round_point(position_mm), aim_mm=_round_point(aim_point_mm), roll_deg=0.0
        )
        roll_deg = math.degrees(
            math.atan2(camera_axes[0] @ zero_roll_camera.axes[1], camera_axes[0] @ zero_roll_camera.axes[0])
        )
        self.rig = replace(self.rig, camera=replace(zero_roll_camera, roll_deg=round(roll_deg, 3)))

        rotation_sigma_rad = math.hypot(*sheet_pose.sigmas[:3])
        position_sigma_mm = math.hypot(*sheet_pose.sigmas[3:], rotation_sigma_rad * math.hypot(*sheet_origin_mm))
        self.sigmas["camera.position_mm"] = [position_sigma_mm]
        self.sigmas["camera.aim_mm"] = [math.hypot(position_sigma_mm, rotation_sigma_rad * AIM_DISTANCE_MM)]
        self.notes.append(
            f"The camera's pose is relative to the surface {json.dumps(surface.name)}. "
            "The standard deviations of the LEDs are relative to the camera."
        )

    def _update_leds(self, mirror_fit: MirrorFit) -> None:
        camera = self.rig.camera
        positions_mm = mirror_fit.led_positions_mm @ camera.axes + camera.position_mm
        self.rig = replace(self.rig, leds=tuple(Led(_round_point(position_mm)) for position_mm in positions_mm))
        # A relative error in the focal length scales the whole path to the mirror and back.
        focal_relative_sigma = self.sigmas.get("camera.focal_px", [0.0])[0] / camera.focal_px[0]
        covariances = mirror_fit.led_covariances + np.diag(
            [0, 0, (mirror_fit.mean_path_length_mm * focal_relative_sigma) ** 2]
        )
        for led, covariance in enumerate(camera.axes.T @ covariances @ camera.axes):
            self.sigmas[f"leds.{led}.position_mm"] = np.sqrt(covariance.diagonal()).tolist()


def _round_point(point_mm: FloatArray) -> Vector:
    x, y, z = np.round(point_mm, 2).tolist()
    return x, y, z
