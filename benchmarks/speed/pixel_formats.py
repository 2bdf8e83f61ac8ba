"""Measures the CPU time per camera frame for each pixel format, at a low and a high resolution.

The time covers decoding, dark frame detection, the tracker and illumination control. The buffers are in memory.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from benchmarks.common.options import add_count_option, add_duration_option
from benchmarks.common.simulation import resize_camera
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.camera.dark_frame_filter import DarkFrameDetector
from gazed.camera.frame import Frame
from gazed.camera.v4l2.pixel_formats import PIXEL_LAYOUTS, RawPixels, decode_jpeg
from gazed.examples import KIOSK_RIG
from gazed.illumination.controller import IlluminationController
from gazed.illumination.settings import LedSettings
from gazed.numeric.arrays import GreyImage, Pixels
from gazed.pipeline.tracker import Tracker
from gazed.rig import Rig, load_rig
from gazed.simulator.live import LiveSimulator
from gazed.simulator.scene import Simulator

JPEG_FOURCC = "MJPG"
FOURCCS = ("GREY", "Y10P", "Y16", "YUYV", "pRAA", JPEG_FOURCC)
FRAME_SIZES_PX = ((640, 400), (3840, 2160))
RATE_HZ = 60
BUFFER_COUNT = 5

BufferDecoder = Callable[[], Pixels | None]


def make_buffer_decoder(image: GreyImage, fourcc: str) -> BufferDecoder:
    """Encode `image` as `fourcc`, and return a function that accesses its pixels as the camera stream does."""
    height_px, width_px = image.shape
    if fourcc == JPEG_FOURCC:
        _, jpeg_buffer = cv2.imencode(".jpg", image)
        return lambda: decode_jpeg(jpeg_buffer, (width_px, height_px))
    pixel_layout = PIXEL_LAYOUTS[fourcc]
    if pixel_layout.pixels_per_group:  # each group ends with one byte of low-order bits
        buffer = np.pad(image.reshape(height_px, -1, pixel_layout.pixels_per_group), ((0, 0), (0, 0), (0, 1)))
    else:
        buffer = image.repeat(pixel_layout.bytes_per_pixel, axis=1)
    pixels = RawPixels(buffer.ravel(), pixel_layout, (width_px, height_px), pixel_layout.compute_row_bytes(width_px))
    return lambda: pixels


def measure_frame_ms(
    rig: Rig, decoders: Sequence[BufferDecoder], warm_up_s: float, frame_count: int
) -> tuple[float, float]:
    """Return the total CPU time per frame, and the CPU time per frame of the illumination control alone."""
    tracker = Tracker(rig)
    dark_frame_detector = DarkFrameDetector()
    device = LiveSimulator(Simulator(rig, actors=[]))
    controller = IlluminationController(rig, LedSettings(), device, driver=device, exposure=device)
    for index in range(-math.ceil(warm_up_s * RATE_HZ), frame_count):
        if index <= 0:  # the warm-up frames have negative indices and are not counted
            start_s = time.thread_time()
            illumination_time_s = 0.0
        pixels = decoders[index % BUFFER_COUNT]()
        assert pixels is not None, f"frame {index} could not be decoded"
        is_dark = dark_frame_detector.is_dark_frame(pixels, index / RATE_HZ)
        assert not is_dark, f"frame {index} was classified as dark"
        frame = Frame(pixels, index / RATE_HZ, index)
        result = tracker.process_frame(frame)
        tracker.update_models(result)
        illumination_start_s = time.thread_time()
        controller.update_illumination(frame.time_s, frame, result.head, result.eyes)
        illumination_time_s += time.thread_time() - illumination_start_s
    assert result.sample.direction, "the last frame has no gaze"
    return 1000 * (time.thread_time() - start_s) / frame_count, 1000 * illumination_time_s / frame_count


def render_images(rig: Rig) -> list[GreyImage]:
    simulator = Simulator(rig)
    return [simulator.render(index / RATE_HZ).pixels[:, :] for index in range(BUFFER_COUNT)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_count_option(parser, "--frames", 120, "the number of timed frames")
    add_duration_option(parser, "--warm-up-seconds", 4, "untimed, for face detection and exposure convergence")
    add_count_option(parser, "--repeats", 3, "report the minimum of N measurements; MJPG is measured once")


def run(options: argparse.Namespace) -> None:
    rigs = [resize_camera(load_rig(KIOSK_RIG), size_px) for size_px in FRAME_SIZES_PX]
    images_by_rig = [render_images(rig) for rig in rigs]
    size_columns = [f"{width}x{height}, ms" for width, height in FRAME_SIZES_PX]
    print_table_header("Format", *size_columns, "Ratio", "Of which illumination control, ms")
    for fourcc in FOURCCS:
        decoders_by_rig = [[make_buffer_decoder(image, fourcc) for image in images] for images in images_by_rig]
        times_ms = [
            [
                measure_frame_ms(rig, decoders, options.warm_up_seconds, options.frames)
                for rig, decoders in zip(rigs, decoders_by_rig, strict=True)
            ]
            for _ in range(1 if fourcc == JPEG_FOURCC else options.repeats)
        ]
        (small_frame_time_ms, small_illumination_ms), (large_frame_time_ms, large_illumination_ms) = np.min(
            times_ms, axis=0
        )
        illumination_cell = f"{small_illumination_ms:.3f}, {large_illumination_ms:.3f}"
        print_table_row(
            fourcc,
            f"{small_frame_time_ms:.2f}",
            f"{large_frame_time_ms:.2f}",
            f"{large_frame_time_ms / small_frame_time_ms:.2f}",
            illumination_cell,
        )
