"""Measures the CPU time of a preview: the copy on the loop's thread, and the JPEG encoding on the encoder's thread."""

import argparse
import time

import cv2
import numpy as np

from benchmarks.common.options import add_count_option
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.daemon.handlers.preview import copy_eye, copy_scene, encode_jpeg
from gazed.eyes.features import EyeRegion

FRAME_SIZES_PX = [(1280, 800), (1920, 1080), (3840, 2160)]
FRAME_COUNT = 24  # used in rotation, so that no frame is in the CPU cache
FIELD_OF_VIEW_MM = 330  # frame width at the subject's distance


def measure_preview_ms(width_px, height_px, repeat_count):
    """Return the median copy time and the median encoding time."""
    noise_image = np.random.default_rng(0).integers(90, 110, (height_px, width_px), np.uint8)
    regions = [
        EyeRegion(width_px * width_fraction, height_px / 2, width_px / FIELD_OF_VIEW_MM)
        for width_fraction in (0.4, 0.6)
    ]
    durations_s = []
    for frame in [noise_image.copy() for _ in range(FRAME_COUNT)] * repeat_count:
        start_s = time.process_time()
        images = [copy_scene(frame), *(copy_eye(frame, region) for region in regions)]
        copy_end_s = time.process_time()
        for image in images:
            encode_jpeg(image.jpeg)
        durations_s.append((copy_end_s - start_s, time.process_time() - copy_end_s))
    return 1000 * np.median(durations_s, axis=0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_count_option(parser, "--repeats", 10, "the number of passes over the frames")


def run(options: argparse.Namespace) -> None:
    cv2.setNumThreads(1)
    print_table_header("Frame", "Copying, ms", "Encoding, ms")
    for width_px, height_px in FRAME_SIZES_PX:
        copy_time_ms, encoding_time_ms = measure_preview_ms(width_px, height_px, options.repeats)
        print_table_row(f"{width_px}x{height_px}", f"{copy_time_ms:.2f}", f"{encoding_time_ms:.2f}")
