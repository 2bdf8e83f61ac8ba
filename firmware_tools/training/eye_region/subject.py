"""Subject attributes, head and eye poses, and the eyelid curves that follow from both.

The head frame is that of a right eye, in millimetres from the eyeball's centre: x towards the nose, y downwards and
z forwards. A left eye is the mirror image of a right eye. The camera frame has the same axes for a frontal view.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from firmware_tools.training.eye_region.tensor_math import ParameterSampler, TensorVector, make_direction

EYE_SHAPES = ("creased", "hooded", "monolid")
EYEWEAR = ("none", "spectacles", "sunglasses")
MIN_OPEN_GAP_MM = 2.4  # the smallest opening that gaze and squinting alone produce


@dataclass(frozen=True)
class SubjectAttributes:
    melanin: Tensor  # 0 is the lightest skin and 1 the darkest
    age_years: Tensor
    eye_shape: Tensor  # index into EYE_SHAPES
    eyewear: Tensor  # index into EYEWEAR
    infrared: Tensor  # 1 under infrared illumination, 0 in visible light

    @property
    def ageing(self) -> Tensor:
        """The ageing factor: 0 for `age_years` up to 25, rising linearly to 1 at 85."""
        return ((self.age_years - 25) / 60).clamp(0, 1)

    def has_eye_shape(self, name: str) -> Tensor:
        return (self.eye_shape == EYE_SHAPES.index(name)).float()


@dataclass(frozen=True)
class EyePose:
    """The parameters that vary between the frames of a sequence."""

    head_yaw_deg: Tensor  # relative to the line to the camera, positive towards the nose
    head_pitch_deg: Tensor  # positive downwards, as seen by a camera above the head
    eye_yaw_deg: Tensor  # the visual axis in the head frame
    eye_pitch_deg: Tensor
    closure: Tensor  # 0 for eyelids that only follow the gaze, 1 for eyelids that touch
    squint: Tensor  # 0 to 1
    occlusion: Tensor  # 1 if a hand or an object is near the eye, else 0

    def compute_camera_axes(self) -> tuple[TensorVector, TensorVector, TensorVector]:
        """Return the image's x and y axes and the direction to the camera, in the head frame."""
        yaw, pitch = self.head_yaw_deg.deg2rad(), self.head_pitch_deg.deg2rad()
        return (
            (yaw.cos(), -yaw.sin() * pitch.sin(), yaw.sin() * pitch.cos()),
            (torch.zeros_like(yaw), pitch.cos(), pitch.sin()),
            (-yaw.sin(), -yaw.cos() * pitch.sin(), yaw.cos() * pitch.cos()),
        )

    def compute_visual_axis(self) -> TensorVector:
        return make_direction(self.eye_yaw_deg, self.eye_pitch_deg)


def sample_attributes(sampler: ParameterSampler) -> SubjectAttributes:
    shape, eyewear_variate = sampler.draw_uniform(), sampler.draw_uniform()
    return SubjectAttributes(
        melanin=sampler.draw_uniform(),
        age_years=sampler.draw_uniform(6, 85),
        eye_shape=(shape > 0.45).long() + (shape > 0.62).long(),
        eyewear=(eyewear_variate > 0.42).long() + (eyewear_variate > 0.96).long(),
        infrared=sampler.draw_flag(0.5),
    )


def sample_still_poses(sampler: ParameterSampler) -> EyePose:
    """Mix gaze that is independent of the camera, gaze near the camera, and glances downwards."""
    pose_scale = sampler.draw_uniform(0.45, 1.2)
    head_yaw = (pose_scale * sampler.draw_normal(0, 25)).clamp(-58, 58)
    head_pitch = (pose_scale * sampler.draw_normal(5, 21)).clamp(-42, 48)
    near_camera = sampler.draw_flag(0.35)
    eye_yaw = sampler.draw_normal(0, 17) - near_camera * head_yaw
    eye_pitch = sampler.draw_normal(1, 13) - near_camera * head_pitch
    eye_pitch = torch.lerp(eye_pitch, sampler.draw_uniform(15, 42), sampler.draw_flag(0.1))
    phase = sampler.draw_uniform()
    residual_gap = sampler.draw_flag(0.2) * sampler.draw_uniform(0, 0.12)
    closure = torch.where(phase > 0.78, 1 - residual_gap, (phase > 0.62) * sampler.draw_uniform())
    squint = sampler.draw_flag(0.25) * sampler.draw_uniform()
    return EyePose(
        head_yaw, head_pitch, eye_yaw.clamp(-45, 45), eye_pitch.clamp(-32, 45), closure, squint, sampler.draw_flag(0.09)
    )


class EyelidCurves:
    """The margins of both eyelids and the crease, as functions of x in the head frame."""

    def __init__(self, sampler: ParameterSampler, subject: SubjectAttributes, pose: EyePose) -> None:
        draw_uniform = sampler.draw_uniform
        is_monolid, is_hooded = subject.has_eye_shape("monolid"), subject.has_eye_shape("hooded")
        size_scale = 1 - 0.012 * (16 - subject.age_years).clamp_min(0)
        self.outer_x_mm = -size_scale * draw_uniform(12.0, 15.3)
        self.inner_x_mm = size_scale * (draw_uniform(12.0, 15.5) - is_monolid * draw_uniform(0, 2.5))
        self._inner_y_mm = draw_uniform(2.0, 4.4)
        self._outer_y_mm = (
            self._inner_y_mm - draw_uniform(-0.2, 2.6) - is_monolid * draw_uniform(0, 1.2) + 0.8 * subject.ageing
        )
        upper_lid_offset_mm = (
            draw_uniform(2.6, 5.4)
            - is_monolid * draw_uniform(0.2, 1.5)
            - is_hooded * draw_uniform(0.2, 1.2)
            - 0.7 * subject.ageing
        )
        lower_lid_offset_mm = draw_uniform(4.4, 6.4) - is_monolid * draw_uniform(0, 0.7)
        upper_y = (
            -upper_lid_offset_mm + pose.eye_pitch_deg * draw_uniform(0.11, 0.19) + pose.squint * draw_uniform(0.3, 1.8)
        )
        lower_y = (
            lower_lid_offset_mm + pose.eye_pitch_deg * draw_uniform(0.035, 0.08) - pose.squint * draw_uniform(1.5, 3.8)
        )
        upper_y = torch.minimum(upper_y, lower_y - MIN_OPEN_GAP_MM)
        closed_y = torch.lerp(lower_y, draw_uniform(3.0, 6.0) - 2.5 * pose.squint, draw_uniform(0.5, 1.0))
        self._upper_y_mm = torch.lerp(upper_y, closed_y, pose.closure)
        self._lower_y_mm = torch.lerp(lower_y, closed_y, pose.closure)
        self.opening_mm = self._lower_y_mm - self._upper_y_mm
        self.descent = ((self._upper_y_mm + upper_lid_offset_mm) / 8).clamp(-0.3, 1.2)  # about 1 for a closed eye
        lower_skew, lower_power = draw_uniform(-0.45, 0.1), draw_uniform(0.8, 1.35)
        upper_skew = (
            draw_uniform(-0.1, 0.35) + is_monolid * draw_uniform(0, 0.2) + pose.eye_yaw_deg * draw_uniform(0.002, 0.008)
        )
        self._lower_shape = lower_skew, lower_power
        self._upper_shape = (
            torch.lerp(upper_skew, lower_skew, pose.closure),
            torch.lerp(draw_uniform(0.7, 1.2), lower_power, pose.closure),
        )
        crease_height_mm = draw_uniform(1.8, 6.0) * (1 - draw_uniform(0.5, 1.0) * torch.maximum(is_monolid, is_hooded))
        self._crease_y_mm = -upper_lid_offset_mm - crease_height_mm + self.descent * draw_uniform(0.8, 3.0)
        self._crease_slope = draw_uniform(-0.05, 0.08) - is_hooded * draw_uniform(0, 0.12)

    @property
    def centre_mm(self) -> tuple[Tensor, Tensor]:
        """The midpoint of the two eye corners."""
        return (self.inner_x_mm + self.outer_x_mm) / 2, (self._inner_y_mm + self._outer_y_mm) / 2

    def normalize_x(self, x_mm: Tensor) -> Tensor:
        """Return `x_mm` normalized so that the outer eye corner is -1 and the inner corner is 1."""
        return (x_mm - self.centre_mm[0]) * (2 / (self.inner_x_mm - self.outer_x_mm))

    def compute_margins(self, x_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Return the y coordinates of the upper and lower eyelid margins at `x_mm`.

        They are equal beyond the eye corners.
        """
        normalized_x = self.normalize_x(x_mm).clamp(-1, 1)
        centre_y = self.centre_mm[1]
        baseline = torch.addcmul(centre_y, normalized_x, (self._inner_y_mm - self._outer_y_mm) / 2)
        arch_profile = 1 - normalized_x.square()

        def compute_margin(y_mm: Tensor, skew: Tensor, power: Tensor) -> Tensor:
            return baseline + (y_mm - centre_y) * arch_profile.pow(power) * (1 + skew * normalized_x)

        upper_margin = compute_margin(self._upper_y_mm, *self._upper_shape)
        return upper_margin, compute_margin(self._lower_y_mm, *self._lower_shape)

    def compute_crease(self, x_mm: Tensor) -> Tensor:
        arch_profile = (self.normalize_x(x_mm) / 1.15).square().clamp_max(1.4)
        return torch.lerp(self._crease_y_mm, self.centre_mm[1] - 1, arch_profile) + self._crease_slope * x_mm
