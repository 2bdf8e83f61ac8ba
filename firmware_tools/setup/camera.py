"""Select a camera and its mode, and derive its intrinsics."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firmware_tools.rig_calibration.lens_import import DISTORTION_MODELS, read_lens_calibration
from firmware_tools.setup.catalogue import Board, CameraModule, find_camera_module
from firmware_tools.setup.questions import Questionnaire, make_choice_parser, make_number_parser, parse_size_px
from gazed.analysis.approximate_camera import MIN_FOV_DEG, make_approximate_rig
from gazed.camera.v4l2.camera import format_device_error
from gazed.camera.v4l2.discovery import CameraInfo, CameraMode, list_camera_paths, probe_camera
from gazed.camera.v4l2.negotiation import format_size
from gazed.errors import GazedError
from gazed.rig import MAX_FOV_DEG

MIN_DEFAULT_MODE_RATE_HZ = 29.5
MAX_DEFAULT_PIXEL_COUNT = 2_200_000
MAX_DEFAULT_JPEG_PIXEL_COUNT = 1280 * 800  # every pixel of a compressed frame is decoded
FALLBACK_RATE_HZ = 30  # if the driver reports no maximum
MAX_RATE_HZ = 500
MONOCHROME_FOURCC_PREFIXES = ("GREY", "Y1")


@dataclass(frozen=True)
class CameraSelection:
    info: CameraInfo
    module: CameraModule | None
    rate_hz: float
    intrinsics: dict[str, Any]  # keys of the rig's camera table


def select_camera(questionnaire: Questionnaire, board: Board, preferred_rate_hz: int) -> CameraSelection:
    camera_info = _select_device(questionnaire, board)
    camera_module = find_camera_module(camera_info.name)
    calibration = _read_calibration(questionnaire, camera_info)
    modes_by_size = {mode.size_px: mode for mode in camera_info.modes}
    if calibration and "size_px" in calibration:
        modes_by_size = {calibration["size_px"]: modes_by_size[calibration["size_px"]]}

    def parse_mode(text: str) -> CameraMode:
        if (size_px := parse_size_px(text)) not in modes_by_size:
            raise ValueError(
                f"expected one of {', '.join(map(format_size, modes_by_size))}, got {format_size(size_px)}"
            )
        return modes_by_size[size_px]

    default_size = format_size(select_default_mode(list(modes_by_size.values())).size_px)
    mode = questionnaire.get_answer("mode", parse_mode, default_size, prompt=len(modes_by_size) > 1)
    max_rate_hz = round(mode.max_rate_hz)
    default_rate = str(min(preferred_rate_hz, max_rate_hz or FALLBACK_RATE_HZ))
    parse_rate = make_number_parser(1, max_rate_hz or MAX_RATE_HZ)
    rate_hz = questionnaire.get_answer("rate-hz", parse_rate, default_rate, prompt=False)
    intrinsics = calibration or _compute_nominal_intrinsics(questionnaire, camera_module, mode.size_px)
    return CameraSelection(camera_info, camera_module, rate_hz, {"size_px": mode.size_px} | intrinsics)


def select_default_mode(modes: list[CameraMode]) -> CameraMode:
    """Return the largest suitable mode in `modes`, or the fastest mode if none is suitable.

    A mode is suitable if its `max_rate_hz` is unknown or at least `MIN_DEFAULT_MODE_RATE_HZ`, and it has at most
    `MAX_DEFAULT_PIXEL_COUNT` pixels (`MAX_DEFAULT_JPEG_PIXEL_COUNT` if compressed), which a low-power board can
    process.
    """
    suitable_modes = [
        mode
        for mode in modes
        if not 0 < mode.max_rate_hz < MIN_DEFAULT_MODE_RATE_HZ
        and math.prod(mode.size_px) <= (MAX_DEFAULT_JPEG_PIXEL_COUNT if mode.is_compressed else MAX_DEFAULT_PIXEL_COUNT)
    ]
    if not suitable_modes:
        return max(modes, key=lambda mode: mode.max_rate_hz)
    return max(suitable_modes, key=lambda mode: math.prod(mode.size_px))


def _select_device(questionnaire: Questionnaire, board: Board) -> CameraInfo:
    if questionnaire.is_given("device"):
        return questionnaire.get_answer("device", lambda text: _probe_and_print(Path(text).absolute()))
    cameras_by_path = {}
    for path in list_camera_paths():
        try:
            cameras_by_path[str(path)] = _probe_and_print(path)
        except GazedError as error:
            print(f"Skipped {error}")
    if not cameras_by_path:
        raise GazedError(f"no usable camera found; {board.camera_hint}")
    # The infrared interface of a webcam that has two is the monochrome one.
    default_path = max(
        cameras_by_path, key=lambda path: cameras_by_path[path].modes[0].fourcc.startswith(MONOCHROME_FOURCC_PREFIXES)
    )
    return cameras_by_path[
        questionnaire.get_answer(
            "device", make_choice_parser(list(cameras_by_path)), default_path, len(cameras_by_path) > 1
        )
    ]


def _probe_and_print(path: Path) -> CameraInfo:
    try:
        camera_info = probe_camera(path)
    except (OSError, GazedError) as error:
        raise GazedError(f"{path}: {format_device_error(error)}") from error
    print(f"Camera {path}: {camera_info.name}")
    for mode in camera_info.modes:
        rate_text = f", up to {mode.max_rate_hz:.0f} Hz" if mode.max_rate_hz else ""
        print(f"  {format_size(mode.size_px)} {mode.fourcc}{rate_text}")
    return camera_info


def _read_calibration(questionnaire: Questionnaire, camera_info: CameraInfo) -> dict[str, Any] | None:
    distortion_model = None
    if questionnaire.is_given("distortion-model") and questionnaire.is_given("lens-calibration"):
        distortion_model = questionnaire.get_answer("distortion-model", make_choice_parser(DISTORTION_MODELS))

    def parse_calibration(text: str) -> dict[str, Any] | None:
        if text == "none":
            return None
        intrinsics = read_lens_calibration(Path(text), distortion_model)
        if "size_px" in intrinsics and intrinsics["size_px"] not in [mode.size_px for mode in camera_info.modes]:
            raise ValueError(f"{text} is for {format_size(intrinsics['size_px'])}, which is not a mode of this camera")
        return intrinsics

    return questionnaire.get_answer("lens-calibration", parse_calibration, "none")


def _compute_nominal_intrinsics(
    questionnaire: Questionnaire, camera_module: CameraModule | None, size_px: tuple[int, int]
) -> dict[str, Any]:
    """Compute the intrinsics from the focal length or from the field of view.

    The focal length is used if `camera_module` defines the pixel pitch at `size_px` and the "fov-deg" option is not
    given.
    """
    if camera_module and size_px[0] in camera_module.binning_by_width and not questionnaire.is_given("fov-deg"):
        default_answer = f"{camera_module.focal_mm:g}" if camera_module.focal_mm else None
        focal_length_mm = questionnaire.get_answer("focal-mm", make_number_parser(1, 100), default_answer)
        sensor_width_mm = size_px[0] * camera_module.binning_by_width[size_px[0]] * camera_module.pixel_pitch_mm
        fov_deg = math.degrees(2 * math.atan(sensor_width_mm / 2 / focal_length_mm))
    else:
        fov_deg = questionnaire.get_answer("fov-deg", make_number_parser(MIN_FOV_DEG, MAX_FOV_DEG))
    camera = make_approximate_rig(size_px, fov_deg).camera
    return {"focal_px": [round(focal_px, 1) for focal_px in camera.focal_px], "principal_px": camera.principal_px}
