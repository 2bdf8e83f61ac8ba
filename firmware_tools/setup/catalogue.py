"""Properties of common camera modules and boards that their drivers do not report."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class CameraModule:
    pixel_pitch_mm: float
    binning_by_width: dict[int, int]  # of each mode; the modes are centred on the sensor
    focal_mm: float | None = None  # of the stock lens; None if the module is sold with various lenses
    has_global_shutter: bool = False
    blocks_infrared: bool = False
    focus_codes: tuple[float, float] | None = None  # `focus_absolute` at infinity, and its increase per dioptre

    def compute_focus_code(self, distance_mm: float) -> int | None:
        return round(self.focus_codes[0] + self.focus_codes[1] * 1000 / distance_mm) if self.focus_codes else None


_CAMERA_MODULE_3 = CameraModule(0.0014, {4608: 1, 2304: 2, 1536: 2}, 4.74, focus_codes=(445, 32))
_CAMERA_MODULE_3_WIDE = replace(_CAMERA_MODULE_3, focal_mm=2.75, focus_codes=None)
_OV9281 = CameraModule(0.003, {1280: 1, 640: 2}, has_global_shutter=True)

# By a substring of the camera's name; the first match applies. The lenses are those of Raspberry Pi's modules.
CAMERA_MODULES = {
    "imx708_wide_noir": _CAMERA_MODULE_3_WIDE,
    "imx708_wide": replace(_CAMERA_MODULE_3_WIDE, blocks_infrared=True),
    "imx708_noir": _CAMERA_MODULE_3,
    "imx708": replace(_CAMERA_MODULE_3, blocks_infrared=True),
    "imx219": CameraModule(0.00112, {3280: 1, 3264: 1, 1920: 1, 1640: 2, 1280: 2, 640: 2}, 3.04),
    "ov5647": CameraModule(0.0014, {2592: 1, 1920: 1, 1296: 2, 640: 4}, 3.6),
    "imx477": CameraModule(0.00155, {4056: 1, 2028: 2, 1332: 2}),
    "imx296": CameraModule(0.00345, {1456: 1}, has_global_shutter=True),
    "ov9281": _OV9281,
    "ov9282": _OV9281,
}


@dataclass(frozen=True)
class Board:
    wiring_example: str | None  # the example whose [leds] table is the documented wiring
    camera_hint: str  # what to check if no camera is found


_PI_CAMERA_HINT = "check the ribbon cable; a third-party module also needs its dtoverlay in /boot/firmware/config.txt"
_JETSON_CAMERA_HINT = "select the camera's overlay with /opt/nvidia/jetson-io/jetson-io.py, and reboot"
_PI_4 = Board("pi4-usb.toml", _PI_CAMERA_HINT)
_PI_5 = Board("pi5-kiosk.toml", _PI_CAMERA_HINT)

# By a substring of the device tree's model; the first match applies.
BOARDS = {
    "Raspberry Pi 5": _PI_5,
    "Raspberry Pi Compute Module 5": _PI_5,
    "Raspberry Pi 4": _PI_4,
    "Raspberry Pi Compute Module 4": _PI_4,
    "Orin Nano": Board("jetson-cabin.toml", _JETSON_CAMERA_HINT),
    "Jetson": Board(None, _JETSON_CAMERA_HINT),
    "": Board(None, "connect one, or specify --device"),
}


def find_camera_module(camera_name: str) -> CameraModule | None:
    """Return the module whose name occurs in `camera_name`, or None.

    The match is case-sensitive: drivers use lower case, and a USB product that names its sensor may scale the image.
    """
    return next((camera_module for name, camera_module in CAMERA_MODULES.items() if name in camera_name), None)


def find_board(board_model: str) -> Board:
    return next(board for name, board in BOARDS.items() if name in board_model)
