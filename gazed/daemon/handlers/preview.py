"""The `preview` method: a downsampled image of the next frame, full-resolution eye crops, and their features.

Pixels are copied only while a call is pending.
"""

import math
import queue
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2
import msgspec

from gazed.camera.frame import Frame
from gazed.daemon.transport.rpc import NoParams, RpcCoroutine
from gazed.errors import GazedError
from gazed.eyes.features import EyeFeatures, EyeRegion
from gazed.imaging.patches import crop_window
from gazed.messages import EyeSample
from gazed.numeric.arrays import GreyImage, Pixels
from gazed.pipeline.frame_result import FrameResult

FRAME_TIMEOUT_S = 1.5  # how long a call waits for a frame; the slowest source delivers one per second
MIN_PREVIEW_INTERVAL_S = 0.06  # concurrent calls share one preview
# Larger images are subsampled to these sizes, so the cost does not grow with the resolution.
MAX_SCENE_SIDE_PX = 640
MAX_EYE_SIDE_PX = 256
EYE_CROP_RADIUS_MM = 18.0
JPEG_QUALITY = 88


class Picture(msgspec.Struct):
    """An image whose pixel (x, y) is the frame's pixel (left_px + stride * x, top_px + stride * y)."""

    jpeg: Any  # a base64-encoded JPEG
    left_px: int
    top_px: int
    stride: int


class EyePreview(msgspec.Struct):
    picture: Picture
    region: EyeRegion
    features: EyeFeatures
    sample: EyeSample


class Preview(msgspec.Struct):
    time_s: float
    size_px: tuple[int, ...]
    scene: Picture
    eyes: dict[str, EyePreview]  # left and right; empty if no face is tracked


class PreviewHandler:
    """Handles `preview`. The loop's thread only copies pixels; a dedicated thread encodes them, so a running fit does
    not delay a preview. Before encoding, each `Picture.jpeg` holds the raw pixel array.
    """

    def __init__(self) -> None:
        self._encoder_executor = ThreadPoolExecutor(1, "preview")
        self._preview_future: Future[Preview] | None = None
        self._capture_queue: queue.SimpleQueue[Preview] | None = None  # set while the encoder waits for a frame
        self._last_request_s = -math.inf
        self._last_capture_s = -math.inf

    def get_next_preview(self, _: NoParams) -> RpcCoroutine[Preview]:
        if self._preview_future is None or self._preview_future.done():
            self._last_request_s = time.monotonic()
            self._capture_queue = queue.SimpleQueue()
            self._preview_future = self._encoder_executor.submit(_encode_next_preview, self._capture_queue)
        return (yield self._preview_future)

    def has_recent_request(self) -> bool:
        return time.monotonic() - self._last_request_s < FRAME_TIMEOUT_S

    def capture_if_requested(self, frame: Frame | None, result: FrameResult) -> None:
        """Copy a preview from `frame` if a request is pending.

        Call this method in every tick, while `frame.pixels` is valid.
        """
        if self._preview_future and self._preview_future.done():
            self._preview_future = None  # do not retain an image of the subject after it has been delivered
        if self._capture_queue and frame and frame.time_s - self._last_capture_s >= MIN_PREVIEW_INTERVAL_S:
            if self.has_recent_request():
                self._capture_queue.put(_capture_preview(frame, result))
            self._capture_queue = None
            self._last_capture_s = frame.time_s

    def close(self) -> None:
        self._encoder_executor.shutdown()


def copy_scene(pixels: Pixels) -> Picture:
    stride = math.ceil(max(pixels.shape) / MAX_SCENE_SIDE_PX)
    return Picture(pixels[::stride, ::stride].copy(), 0, 0, stride)


def copy_eye(pixels: Pixels, region: EyeRegion) -> Picture:
    radius_px = EYE_CROP_RADIUS_MM * region.px_per_mm
    stride = math.ceil(2 * radius_px / MAX_EYE_SIDE_PX)
    crop, left_px, top_px = crop_window(pixels, region.x, region.y, radius_px, stride)
    return Picture(crop.copy(), left_px, top_px, stride)


def encode_jpeg(pixels: GreyImage) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def _capture_preview(frame: Frame, result: FrameResult) -> Preview:
    eyes = {}
    if head := result.head:
        left_features, right_features = result.eyes
        eyes["left"] = EyePreview(copy_eye(frame.pixels, head.left), head.left, left_features, result.sample.left)
        eyes["right"] = EyePreview(copy_eye(frame.pixels, head.right), head.right, right_features, result.sample.right)
    return Preview(frame.time_s, frame.pixels.shape[::-1], copy_scene(frame.pixels), eyes)


def _encode_next_preview(capture_queue: queue.SimpleQueue[Preview]) -> Preview:
    try:
        preview = capture_queue.get(timeout=FRAME_TIMEOUT_S)
    except queue.Empty:
        raise GazedError(f"no frames arrived from the camera within {FRAME_TIMEOUT_S:g} s") from None
    for preview_image in (preview.scene, *(eye.picture for eye in preview.eyes.values())):
        preview_image.jpeg = encode_jpeg(preview_image.jpeg)
    return preview
