"""An MP4 of the input with the tracked face, the eye states, the gaze and the active alerts."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from gazed.eyes.features import EyeFeatures, EyeRegion
from gazed.imaging.overlay import BLUE, GREEN, RED, YELLOW, Colour, ImageOverlay
from gazed.imaging.video_writer import VideoWriter, open_video_file
from gazed.messages import Sample
from gazed.numeric.arrays import GreyImage
from gazed.pipeline.frame_result import FrameResult
from gazed.protocol.events import Alert, AttentionState, Event
from gazed.rig import Camera

MAX_SIDE_PX = 1280
MIN_SIDE_PX = 800
GAZE_RAY_LENGTH_MM = 150.0
FACE_BOX_MM = (-80, -120, 80, 70)  # left, bottom, right and top, from the midpoint of the eyes
EYE_CROP_WIDTH_MM = 42
EYE_INSET_PX = (144, 96)
BAR_HEIGHT_PX = 30
WHITE = (255, 255, 255)
EYE_STATE_COLOURS = {"open": GREEN, "closed": RED, "unknown": YELLOW}


class AnnotatedVideoWriter:
    """Encodes the frames of consecutive results.

    The status panel is above each frame, so it does not occlude the image.
    """

    def __init__(self, video: VideoWriter, camera: Camera) -> None:
        self._video = video
        self._camera = camera
        longest_side_px = max(camera.size_px)
        self._scale = min(max(longest_side_px, MIN_SIDE_PX), MAX_SIDE_PX) / longest_side_px
        width, height = (2 * math.ceil(side_px * self._scale / 2) for side_px in camera.size_px)  # 4:2:0 needs even
        self._image_size_px = width, height
        self._panel_height_px = EYE_INSET_PX[1] + BAR_HEIGHT_PX
        self._canvas_shape = self._panel_height_px + height, max(width, MIN_SIDE_PX), 3
        self._active_alerts: dict[str, None] = {}  # an ordered set of rules

    def write_result(self, result: FrameResult, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, AttentionState):
                self._active_alerts = dict.fromkeys(event.driver.alerts if event.driver else ())
            elif isinstance(event, Alert) and event.phase == "start":
                self._active_alerts[event.rule] = None
            elif isinstance(event, Alert):
                self._active_alerts.pop(event.rule, None)
        if result.frame is not None:
            self._video.write_frame(self._render_frame(result, result.frame.pixels[:, :]), result.time_s)

    def _render_frame(self, result: FrameResult, image: GreyImage) -> GreyImage:
        canvas = np.zeros(self._canvas_shape, np.uint8)
        resized_image = cv2.resize(image, self._image_size_px, interpolation=cv2.INTER_LINEAR)
        overlay = ImageOverlay(np.asarray(resized_image, np.uint8), min_side_px=0)
        if result.face:
            left_mm, bottom_mm, right_mm, top_mm = FACE_BOX_MM
            corners_mm = np.array(
                [(left_mm, top_mm, 0.0), (right_mm, top_mm, 0), (right_mm, bottom_mm, 0), (left_mm, bottom_mm, 0)]
            )
            corners_px = (result.face.transform_to_image(corners_mm)[:, :2] * self._scale).tolist()
            for index, corner_px in enumerate(corners_px):
                overlay.draw_line(corners_px[index - 1], corner_px, BLUE)
        self._draw_gaze_ray(overlay, result.sample)
        canvas[self._panel_height_px :, : self._image_size_px[0]] = overlay.image
        if head := result.head:
            eyes = sorted(zip((head.left, head.right), result.eyes, strict=True), key=lambda eye: eye[0].x)
            eye_states = (result.sample.left.state, result.sample.right.state)
            for column, (region, features) in enumerate(eyes):
                eye_state = eye_states[region is head.right]
                _draw_eye_inset(canvas, column * (EYE_INSET_PX[0] + 4), image, region, features, eye_state)
        self._draw_status(canvas, result.sample)
        return canvas

    def _draw_gaze_ray(self, overlay: ImageOverlay, sample: Sample) -> None:
        if not (sample.origin_mm and sample.filtered_direction):
            return
        distance_mm = math.dist(sample.origin_mm, self._camera.position_mm)
        length_mm = min(GAZE_RAY_LENGTH_MM, distance_mm / 3)  # the end must stay in front of the camera
        points_mm = sample.origin_mm + np.outer((0, length_mm), sample.filtered_direction)
        start_px, end_px = (self._camera.project_points(points_mm) * self._scale).tolist()
        colour = YELLOW if sample.source == "head" else GREEN
        overlay.draw_line(start_px, end_px, colour)
        overlay.draw_point(end_px[0], end_px[1], 4, colour)

    def _draw_status(self, canvas: GreyImage, sample: Sample) -> None:
        x = 2 * EYE_INSET_PX[0] + 20
        _draw_text(canvas, f"{sample.time_s:.2f} s   frame {sample.frame}", x, 24, WHITE)
        if sample.uncertainty_deg is None:
            gaze_text = "no gaze" if sample.head else "no face"
        else:
            gaze_text = f"gaze from {sample.source}, +/- {sample.uncertainty_deg:.1f} deg"
        _draw_text(canvas, gaze_text, x, 52, WHITE)
        if self._active_alerts:
            canvas[self._panel_height_px - 56 : self._panel_height_px - 8, x - 8 :] = RED
            alert_text = "ALERT: " + ", ".join(self._active_alerts)
            _draw_text(canvas, alert_text, x, self._panel_height_px - 25, WHITE)


@contextmanager
def open_annotated_video(path: Path, camera: Camera, rate_hz: float) -> Iterator[AnnotatedVideoWriter]:
    """Yield a writer. `path` is replaced atomically when the block succeeds."""
    with open_video_file(path, rate_hz) as video:
        yield AnnotatedVideoWriter(video, camera)


def _draw_eye_inset(
    canvas: GreyImage, x: int, image: GreyImage, region: EyeRegion, features: EyeFeatures, eye_state: str
) -> None:
    """Draw a magnified crop of one eye at column `x`, with its pupil, its glints and its state."""
    width, height = EYE_INSET_PX
    zoom_factor = width / (EYE_CROP_WIDTH_MM * region.px_per_mm)
    offset_x, offset_y = width / 2 - zoom_factor * region.x, height / 2 - zoom_factor * region.y
    crop = cv2.warpAffine(image, np.array([(zoom_factor, 0, offset_x), (0, zoom_factor, offset_y)]), EYE_INSET_PX)
    overlay = ImageOverlay(np.asarray(crop, np.uint8), min_side_px=0)
    if pupil := features.pupil:
        centre = zoom_factor * pupil.x + offset_x, zoom_factor * pupil.y + offset_y
        overlay.draw_ellipse(
            *centre, zoom_factor * pupil.major_px, zoom_factor * pupil.minor_px, pupil.angle_deg, GREEN
        )
    for glint in features.glints:
        overlay.draw_point(zoom_factor * glint.x + offset_x, zoom_factor * glint.y + offset_y, 1.5, RED)
    canvas[:height, x : x + width] = overlay.image
    _draw_text(canvas, eye_state, x + 4, height + BAR_HEIGHT_PX - 9, EYE_STATE_COLOURS[eye_state])


def _draw_text(canvas: GreyImage, text: str, x: int, baseline_y: int, colour: Colour) -> None:
    cv2.putText(canvas, text, (x, baseline_y), cv2.FONT_HERSHEY_SIMPLEX, 0.6, colour, 1, cv2.LINE_AA)
