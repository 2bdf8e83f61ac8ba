"""A face in image coordinates, and the interface of the face detectors.

Head coordinates are in millimetres from the midpoint of the eyes: x to the subject's right, y up and z backwards.
Image coordinates have a third axis, also in pixels, that points away from the camera.
"""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from gazed.numeric.arrays import FloatArray, Pixels

# Mean adult distance between the midpoints of each eye's corners; it sets the metric scale of every face.
# It is not the interpupillary distance of the eye model.
EYE_CENTRE_SPACING_MM = 62.0
EYE_CENTRES_MM = np.array([(-EYE_CENTRE_SPACING_MM / 2, 0, 0), (EYE_CENTRE_SPACING_MM / 2, 0, 0)])


def compute_pose_scale(pose: FloatArray) -> float:
    """Return the scale factor of a 3x4 affine matrix in the frontal plane of the face."""
    right_axis, up_axis, _, _ = pose.T.tolist()
    return math.sqrt(math.hypot(*right_axis) * math.hypot(*up_axis))


@dataclass(frozen=True, slots=True)
class Face:
    pose: FloatArray  # 3x4 affine matrix from head coordinates to image coordinates
    eyes_mm: FloatArray  # rows: the centres of the left and the right eye, in head coordinates
    landmarks_mm: FloatArray  # in head coordinates, from the last measurement; the set depends on the detector
    # 3x4 affine matrix from the head coordinates of the previous measurement, if tracking was continuous since then.
    from_previous_measurement: FloatArray | None = None
    measurement_index: int = 0  # assigned by HeadTracker; changes whenever the landmarks are measured again

    def transform_to_image(self, points_mm: FloatArray) -> FloatArray:
        return points_mm @ self.pose[:, :3].T + self.pose[:, 3]

    def transform_to_head(self, points_px: FloatArray) -> FloatArray:
        return (points_px - self.pose[:, 3]) @ np.linalg.inv(self.pose[:, :3]).T

    def register_to(self, tracked: "Face") -> "Face":
        """Return this measurement with `from_previous_measurement` set from the `tracked` face of the same frame."""
        relative_pose = tracked.pose.copy()
        # The two poses have independent depth origins, so the depth offset is 0.
        relative_pose[:, 3] = *(tracked.pose[:2, 3] - self.pose[:2, 3]), 0.0
        return replace(self, from_previous_measurement=np.linalg.solve(self.pose[:, :3], relative_pose))

    @property
    def eyes_px(self) -> FloatArray:
        return self.transform_to_image(self.eyes_mm)[:, :2]

    @property
    def landmarks_px(self) -> FloatArray:
        return self.transform_to_image(self.landmarks_mm)

    @property
    def px_per_mm(self) -> float:
        return compute_pose_scale(self.pose)

    @property
    def angle_deg(self) -> float:
        """The rotation, clockwise in the image, of a patch in which the face is upright."""
        (right_x, up_x), (right_y, up_y) = self.pose[:2, :2].tolist()
        handedness = math.copysign(1, right_x * up_y - right_y * up_x)
        return math.degrees(math.atan2(-handedness * right_y, -handedness * right_x))


class FaceFinder(Protocol):
    """A face detector. It must be stateless, or a restored `HeadTracker` will not reproduce its results."""

    def search(self, pixels: Pixels, x: float, y: float, side_px: float, angle_deg: float) -> list[Face]:
        """Detect the faces in the square with centre (x, y), side length `side_px` and rotation `angle_deg`.

        A face must be detected if its roll in the square is within 45 degrees and it spans 15% of `side_px`.
        """

    def measure(self, pixels: Pixels, guess: Face, doubted: bool) -> Face | None:
        """Measure the face near `guess`.

        If `doubted` is true, the tracking confidence is low and the face may be absent.
        """
