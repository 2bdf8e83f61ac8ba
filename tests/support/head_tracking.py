"""Helpers that run the head tracker on a simulator and measure its error."""

import math

from gazed.head.tracker import HeadTracker
from gazed.numeric.rotation import compute_head_rotation

FRAME_RATE_HZ = 30


class CountingPixels:
    """Supports only slicing, like a raw camera frame, and counts the pixels that are read."""

    def __init__(self, pixels):
        self._pixels = pixels
        self.shape = pixels.shape
        self.read_count = 0

    def __getitem__(self, slices):
        self.read_count += self._pixels[slices].size
        return self._pixels[slices].copy()


def track_heads(simulator, duration_s, tracker=None, start_s=0.0):
    """Track `simulator` for `duration_s` from `start_s`, and return the `Head`, or None, of each frame."""
    tracker = tracker or HeadTracker(simulator.rig)
    frame_count = round(duration_s * FRAME_RATE_HZ)
    return [tracker.step(simulator.render(start_s + index / FRAME_RATE_HZ)) for index in range(frame_count)]


def get_angles_deg(pose):
    """Return the yaw, pitch and roll of `pose`, which is a `Head` or a `Posture`."""
    return pose.yaw_deg, pose.pitch_deg, pose.roll_deg


def compute_eye_error_mm(simulator, posture, head, eye_name):
    """Return the distance from the centre of the `eye_name` eye region of `head` to the ground truth."""
    person = simulator.actors[0].person
    eyelids = person.eyes[0].region.eyelids
    sign = 1 if eye_name == "right" else -1
    offset_mm = sign * (person.eye_spacing_mm / 2 + eyelids.middle_x_mm), eyelids.middle_y_mm, 0
    centre_mm = posture.position_mm + compute_head_rotation(*get_angles_deg(posture)) @ offset_mm
    (expected_position_px,) = simulator.rig.camera.project_points(centre_mm[None])
    region = getattr(head, eye_name)
    return math.dist(expected_position_px, (region.x, region.y)) / region.px_per_mm
