"""`gazed inspect eyes` and `gazed inspect faces`: write the features of still images to a CSV file."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import get_args

import cv2

from gazed.camera.file_source import list_images, read_grey_image
from gazed.camera.frame import Frame
from gazed.cli.progress import show_progress
from gazed.errors import GazedError
from gazed.eyes.closure_estimator import classify_eye
from gazed.eyes.extractor import ExtractorName, EyeFeatureExtractor, EyeSettings, create_extractor
from gazed.eyes.features import EyeFeatures
from gazed.eyes.region_network import MIN_EXTRACTOR_PX_PER_MM, RegionNetwork, RegionView, merge_features
from gazed.fileio.csv_table import write_table
from gazed.head.detectors import FaceDetectorName, create_face_detector, detect_head
from gazed.head.drawing import draw_eye_features, draw_face
from gazed.head.face import FaceFinder
from gazed.imaging.overlay import ImageOverlay
from gazed.numeric.arrays import GreyImage
from gazed.rig import MAX_LEDS

RowValues = dict[str, object]  # by column name
ImageInspector = Callable[[GreyImage, ImageOverlay | None], RowValues]

PUPIL_COLUMNS = ["pupil_x", "pupil_y", "pupil_major", "pupil_minor", "pupil_angle_deg", "pupil_sigma_px"]
GLINT_COLUMNS = [f"glint{index}_{field}" for index in range(MAX_LEDS) for field in ("x", "y", "sigma_px")]
HEAD_COLUMNS = ["head_yaw_deg", "head_pitch_deg", "head_roll_deg"]
EYE_COLUMNS = ["state", "opening_mm", *PUPIL_COLUMNS]
COLUMNS_BY_KIND = {
    "eyes": ["file", *EYE_COLUMNS, *GLINT_COLUMNS],
    "faces": ["file", *HEAD_COLUMNS, *(f"{side}_{column}" for side in ("left", "right") for column in EYE_COLUMNS)],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=COLUMNS_BY_KIND, help="whether each image shows one eye or a face")
    parser.add_argument("directory", type=Path, help="directory of input images")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.csv", help="CSV file, a row per image")
    parser.add_argument("--draw", type=Path, metavar="DIRECTORY", help="also write annotated images to this directory")
    parser.add_argument("--head-tracker", choices=get_args(FaceDetectorName), default="mesh", help="face detector")
    parser.add_argument("--extractor", choices=get_args(ExtractorName), default="network", help="eye feature extractor")
    parser.add_argument("--weights", metavar="DIRECTORY", help="eye networks to use instead of the bundled ones")


def run(options: argparse.Namespace) -> None:
    paths = list_images(options.directory)
    if options.output.resolve() in {path.resolve() for path in paths}:
        raise GazedError(f"{options.output}: --output is one of the input images; specify another file")
    if options.draw and options.draw.resolve() == options.directory.resolve():
        raise GazedError(f"{options.draw}: --draw is the input directory; specify another directory")
    cv2.setNumThreads(1)
    extractor = create_extractor(EyeSettings(extractor=options.extractor, weights=options.weights))
    inspector: ImageInspector = partial(_inspect_eye, extractor)
    if options.kind == "faces":
        is_default = options.extractor == "network" and not options.weights
        region_network = RegionNetwork() if is_default else None
        inspector = partial(_inspect_face, create_face_detector(options.head_tracker), extractor, region_network)
    columns = COLUMNS_BY_KIND[options.kind]
    rows = (
        [values_by_column.get(column) for column in columns]
        for values_by_column in _inspect_images(paths, inspector, options.draw)
    )
    write_table(options.output, columns, rows)


def _inspect_images(
    paths: list[Path], inspector: ImageInspector, overlay_directory: Path | None
) -> Iterator[RowValues]:
    if overlay_directory:
        overlay_directory.mkdir(parents=True, exist_ok=True)
    for path in show_progress(paths, "Inspecting"):
        name = path.name.encode(errors="replace").decode()  # a file name may not be valid UTF-8
        try:
            image = read_grey_image(path)
        except GazedError as error:
            print(f"gazed: {error}; writing an empty row", file=sys.stderr)
            yield {"file": name}
            continue
        overlay = ImageOverlay(image) if overlay_directory else None
        yield {"file": name} | inspector(image, overlay)
        if overlay_directory and overlay:
            overlay.save_png(overlay_directory / f"{path.name}.png")


def _inspect_eye(extractor: EyeFeatureExtractor, image: GreyImage, overlay: ImageOverlay | None) -> RowValues:
    features = extractor.extract_still_features(image)
    if overlay:
        draw_eye_features(overlay, features)
        overlay.draw_caption(features.state)
    glint_values = (value for glint in features.glints for value in (glint.x, glint.y, glint.sigma_px))
    return _format_eye_columns(features, "") | dict(zip(GLINT_COLUMNS, glint_values, strict=False))


def _inspect_face(
    detector: FaceFinder,
    extractor: EyeFeatureExtractor,
    region_network: RegionNetwork | None,
    image: GreyImage,
    overlay: ImageOverlay | None,
) -> RowValues:
    if not (head_detection := detect_head(detector, image)):
        return {}
    head, face = head_detection
    extractor.reset()  # the images are independent
    left_features, right_features = extractor.extract_features(Frame(image, 0.0, 0), (head.left, head.right)).features
    if region_network:
        left_features = _refine_small_eye(region_network, image, left_features, RegionView(head.left, flipped=True))
        right_features = _refine_small_eye(region_network, image, right_features, RegionView(head.right, flipped=False))
    angles_deg = head.yaw_deg, head.pitch_deg, head.roll_deg
    if overlay:
        draw_face(overlay, face)
        draw_eye_features(overlay, left_features)
        draw_eye_features(overlay, right_features)
        overlay.draw_caption("yaw {:.0f}, pitch {:.0f}, roll {:.0f}".format(*angles_deg))
    head_values = dict(zip(HEAD_COLUMNS, angles_deg, strict=True))
    return _format_eye_columns(left_features, "left_") | _format_eye_columns(right_features, "right_") | head_values


def _refine_small_eye(network: RegionNetwork, image: GreyImage, features: EyeFeatures, view: RegionView) -> EyeFeatures:
    """Below `MIN_EXTRACTOR_PX_PER_MM`, use the pupil from `network` if it classifies the eye as open."""
    if view.region.px_per_mm >= MIN_EXTRACTOR_PX_PER_MM:
        return features
    (estimate,) = network.estimate_regions(image, [view])
    merged_features = merge_features(features, view, estimate, classify_eye(estimate))
    return merged_features if merged_features.pupil else features


def _format_eye_columns(features: EyeFeatures, prefix: str) -> RowValues:
    column_values: list[object] = [features.state, features.opening_mm]
    if pupil := features.pupil:
        column_values += [pupil.x, pupil.y, pupil.major_px, pupil.minor_px, pupil.angle_deg, pupil.sigma_px]
    return {prefix + column: value for column, value in zip(EYE_COLUMNS, column_values, strict=False)}
