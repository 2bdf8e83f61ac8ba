"""Draws faces and eye features on an `ImageOverlay`."""

import numpy as np

from gazed.eyes.features import EyeFeatures
from gazed.head.face import Face
from gazed.imaging.overlay import BLUE, GREEN, RED, YELLOW, ImageOverlay

FORWARD_AXIS_MM = np.array([(0, 0, -15.0), (0, 0, -115.0)])  # endpoints, in head coordinates


def draw_face(overlay: ImageOverlay, face: Face) -> None:
    """Draw the landmarks and the forward axis of the head."""
    for x, y, _ in face.landmarks_px:
        overlay.draw_point(x, y, 1, BLUE)
    start_px, end_px = ((x, y) for x, y, _ in face.transform_to_image(FORWARD_AXIS_MM))
    overlay.draw_line(start_px, end_px, YELLOW)


def draw_eye_features(overlay: ImageOverlay, features: EyeFeatures) -> None:
    """Draw the pupil's ellipse and centre, and the glints."""
    if pupil := features.pupil:
        overlay.draw_ellipse(pupil.x, pupil.y, pupil.major_px, pupil.minor_px, pupil.angle_deg, GREEN)
        overlay.draw_point(pupil.x, pupil.y, 1.5, GREEN)
    for glint in features.glints:
        overlay.draw_point(glint.x, glint.y, 2, RED)
