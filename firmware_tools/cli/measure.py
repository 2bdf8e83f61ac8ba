"""Calibrate the camera, the LEDs and a screen, and write the rig file."""

import argparse
import itertools
from pathlib import Path

import cv2

from firmware_tools.cli.options import parse_positive_float
from firmware_tools.install.system import CONFIG_PATH
from firmware_tools.rig_calibration.boards import SHEET_SQUARE_MM, make_boards
from firmware_tools.rig_calibration.calibrate import MAX_IMAGE_COUNT, RigCalibration
from firmware_tools.rig_calibration.lens_import import DISTORTION_MODELS
from gazed.cli.progress import show_progress
from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_atomically
from gazed.rig import load_rig

MAX_GLASS_THICKNESS_MM = 20.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="STEP")
    boards_parser = subparsers.add_parser("boards", help="write the two calibration boards as printable SVG files")
    boards_parser.add_argument("output_directory", metavar="DIRECTORY", type=Path)
    boards_parser.set_defaults(run_step=_write_boards)

    capture_parser = subparsers.add_parser(
        "capture", help="capture an image whenever a board is stationary in a new pose"
    )
    capture_parser.add_argument("output_directory", metavar="DIRECTORY", type=Path)
    capture_parser.add_argument("--config", metavar="FILE", type=Path, default=CONFIG_PATH, help="default: %(default)s")
    capture_parser.add_argument("--count", type=int, choices=range(1, MAX_IMAGE_COUNT + 1), metavar="N", default=24)
    capture_parser.set_defaults(run_step=_capture_images)

    rig = subparsers.add_parser("rig", help="fit the rig to the images, and write the rig file")
    rig.add_argument("--rig", metavar="FILE", type=Path, required=True, help="the initial rig, measured with a ruler")
    lens_option_group = rig.add_mutually_exclusive_group()
    lens_option_group.add_argument("--lens", metavar="DIRECTORY", type=Path, help="images of the sheet")
    lens_option_group.add_argument(
        "--lens-calibration", metavar="FILE", type=Path, help="a calibration file of OpenCV or ROS"
    )
    rig.add_argument("--distortion-model", choices=DISTORTION_MODELS, help="if that file does not state it")
    rig.add_argument("--mirror", metavar="DIRECTORY", type=Path, help="images of the mirror with the tag on it")
    rig.add_argument("--glass-mm", type=float, help="the mirror's thickness; 0 for a front-surface mirror")
    rig.add_argument("--surface", metavar="NAME", help="the surface that the sheet is on, if the rig has several")
    rig.add_argument(
        "--square-mm", type=parse_positive_float, default=SHEET_SQUARE_MM, help="the sheet's square size as printed"
    )
    rig.add_argument("-o", "--output", metavar="FILE", type=Path, required=True)
    rig.set_defaults(run_step=_calibrate_rig)


def run(options: argparse.Namespace) -> None:
    options.run_step(options)


def _write_boards(options: argparse.Namespace) -> None:
    directory = options.output_directory
    directory.mkdir(parents=True, exist_ok=True)
    for board in make_boards():
        with write_atomically(directory / f"{board.name}.svg") as temporary_path:
            temporary_path.write_text(board.render_svg())
    print(f"Print the two files in {directory} at 100% on a laser printer: ink-jet black is transparent to infrared.")


def _capture_images(options: argparse.Namespace) -> None:
    # These imports load the whole tracker, which the other steps do not need.
    from firmware_tools.rig_calibration.capture import capture_board_images
    from gazed.daemon.config import load_config
    from gazed.illumination.manual_control import open_manual_capture

    config = load_config(options.config)
    directory = options.output_directory
    directory.mkdir(parents=True, exist_ok=True)
    unused_paths = (
        path for image_number in itertools.count(1) if not (path := directory / f"{image_number:03}.png").exists()
    )
    with open_manual_capture(config.load_rig(), config.camera, config.leds) as session:
        images = itertools.islice(capture_board_images(session, make_boards()), options.count)
        for image in show_progress(images, "Hold the board still, then move it", options.count):
            with write_atomically(next(unused_paths)) as temporary_path:
                temporary_path.write_bytes(cv2.imencode(".png", image)[1].tobytes())


def _calibrate_rig(options: argparse.Namespace) -> None:
    if not (options.lens or options.lens_calibration or options.mirror):
        raise GazedError("at least one of --lens, --lens-calibration and --mirror is required")
    if options.mirror and (options.glass_mm is None or not 0 <= options.glass_mm <= MAX_GLASS_THICKNESS_MM):
        raise GazedError(f"--mirror requires --glass-mm, the mirror's thickness, from 0 to {MAX_GLASS_THICKNESS_MM:g}")
    calibration = RigCalibration(load_rig(options.rig), options.square_mm, show_progress)
    if options.lens_calibration:
        calibration.import_lens(options.lens_calibration, options.distortion_model)
    if options.lens:
        calibration.calibrate_lens(options.lens)
    if options.mirror:
        calibration.calibrate_with_mirror(options.mirror, options.glass_mm, options.surface)
    with write_atomically(options.output) as temporary_path:
        temporary_path.write_text(calibration.format_toml(), encoding="utf-8")
    print("\n".join(calibration.notes))
