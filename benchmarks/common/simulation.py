"""Variations of the simulated camera."""

import msgspec

from gazed.rig import Rig
from gazed.simulator.scene import Simulator


def resize_camera(rig: Rig, size_px: tuple[int, int]) -> Rig:
    """Return `rig` with the resolution `size_px` and an unchanged horizontal field of view."""
    width_px, height_px = size_px
    focal_length_px = rig.camera.focal_px[0] * width_px / rig.camera.size_px[0]
    camera = msgspec.structs.replace(
        rig.camera,
        size_px=size_px,
        focal_px=(focal_length_px, focal_length_px),
        principal_px=(width_px / 2, height_px / 2),
    )
    return msgspec.structs.replace(rig, camera=camera)


def apply_sensor_gain(simulator: Simulator, gain: float) -> None:
    """Set `gain` and divide the exposure time by it, which preserves the brightness and increases the noise."""
    simulator.gain = gain
    simulator.exposure_s /= gain
