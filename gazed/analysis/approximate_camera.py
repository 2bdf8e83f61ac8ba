"""Tracking without a rig file: a pinhole camera from the frame size and field of view, and its uncertainty."""

import math

from gazed.attention.settings import AttentionSettings
from gazed.camera.frame import Frame
from gazed.errors import GazedError
from gazed.fileio.config_loader import convert_to_struct
from gazed.numeric.angles import Vector, compute_direction
from gazed.pipeline.frame_result import FrameResult
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import TrackerSettings
from gazed.rig import MAX_FOV_DEG, Rig

DEFAULT_FOV_DEG = 70.0
MIN_FOV_DEG = 5.0
NOMINAL_DISTANCE_MM = 600.0

# Assumed standard deviations of the log focal length. The first spans common cameras, from 50 to 90 degrees. The
# second covers a nominal field of view, which is often the diagonal one and ignores distortion.
UNKNOWN_FOCAL_SIGMA = 0.35
NOMINAL_FOCAL_SIGMA = 0.15
PRINCIPAL_POINT_SIGMA = 0.02  # fraction of the image width


class ApproximateCameraPipeline(Pipeline):
    """A pipeline for a camera of unknown intrinsics.

    It adds the gaze error that they cause to each sample's `uncertainty_deg`. The rig frame is the camera frame: the
    origin is at the lens, and +z is the optical axis. There are no LEDs or surfaces.
    """

    def __init__(
        self,
        size_px: tuple[int, int],
        fov_deg: float | None,
        tracker_settings: TrackerSettings | None = None,
        attention_settings: AttentionSettings | None = None,
    ) -> None:
        self.fov_deg = DEFAULT_FOV_DEG if fov_deg is None else fov_deg
        self._focal_sigma = UNKNOWN_FOCAL_SIGMA if fov_deg is None else NOMINAL_FOCAL_SIGMA
        super().__init__(make_approximate_rig(size_px, self.fov_deg), tracker_settings, attention_settings)

    def process_frame(self, frame: Frame) -> FrameResult:
        result = super().process_frame(frame)
        sample = result.sample
        if sample.origin_mm and sample.uncertainty_deg is not None:
            sample.uncertainty_deg = math.hypot(sample.uncertainty_deg, self._estimate_error_deg(sample.origin_mm))
        return result

    def _estimate_error_deg(self, origin_mm: Vector) -> float:
        """Return the angular error of the camera ray through `origin_mm`.

        Gaze is measured relative to that ray, so it has the same error.
        """
        camera = self.rig.camera
        cosine = compute_direction(camera.position_mm, origin_mm)[2]
        # The ray's angle is atan(offset / focal), whose derivative by the log focal length is sin * cos.
        focal_error_rad = self._focal_sigma * cosine * math.sqrt(max(1 - cosine**2, 0.0))
        principal_point_error_rad = PRINCIPAL_POINT_SIGMA * camera.size_px[0] / camera.focal_px[0]
        return math.degrees(math.hypot(focal_error_rad, principal_point_error_rad))


def make_approximate_rig(size_px: tuple[int, int], fov_deg: float) -> Rig:
    """Return a rig of one distortion-free camera whose horizontal field of view is `fov_deg`."""
    if not MIN_FOV_DEG <= fov_deg <= MAX_FOV_DEG:
        raise GazedError(f"--fov-deg must be from {MIN_FOV_DEG:g} to {MAX_FOV_DEG:g}, got {fov_deg:g}")
    width, height = size_px
    focal_length_px = width / 2 / math.tan(math.radians(fov_deg / 2))
    camera = {
        "size_px": size_px,
        "focal_px": (focal_length_px, focal_length_px),
        "principal_px": ((width - 1) / 2, (height - 1) / 2),
        "position_mm": (0, 0, 0),
        "aim_mm": (0, 0, NOMINAL_DISTANCE_MM),
    }
    return convert_to_struct(
        {"camera": camera}, Rig, f"{width}x{height} pixels at a field of view of {fov_deg:g} degrees"
    )
