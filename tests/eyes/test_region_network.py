"""Loading the eye region network, its input patch, and merging its estimate with an extractor's features."""

import numpy as np
import pytest
from pytest import approx

from gazed.errors import GazedError
from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY
from gazed.eyes.features import EyeFeatures, EyeRegion, Glint, Pupil
from gazed.eyes.region_network import (
    PATCH_PX_PER_MM,
    PATCH_SIZE_PX,
    WEIGHTS_FILE_NAME,
    RegionEstimate,
    RegionNetwork,
    RegionView,
    extract_region_patch,
    merge_features,
)

REGION = EyeRegion(100.0, 80.0, 2.0, angle_deg=20.0)
ESTIMATE = RegionEstimate(10, 5, 3, 4.0, -2.0, 0.3, 9.0, 1.0, 0.0, 0.01, 0.0, 4.0)


@pytest.mark.parametrize("flipped", [False, True])
def test_merged_pupil_appears_at_estimated_patch_position(flipped):
    view = RegionView(REGION, flipped)
    pupil = merge_features(EyeFeatures(), view, ESTIMATE, "open").pupil
    rows, columns = np.mgrid[:160, :200]
    image = (250 * np.exp(-((columns - pupil.x) ** 2 + (rows - pupil.y) ** 2) / 18)).astype(np.uint8)
    patch = extract_region_patch(image, view)
    centroid_px = (np.indices(PATCH_SIZE_PX) * patch).sum((1, 2)) / patch.sum()
    offset_mm = (centroid_px - (np.array(PATCH_SIZE_PX) - 1) / 2) / PATCH_PX_PER_MM
    assert offset_mm == approx((ESTIMATE.pupil_y_mm, ESTIMATE.pupil_x_mm), abs=0.05)


@pytest.mark.parametrize(("offset_px", "is_kept"), [(1.0, True), (12.0, False)])
def test_extractor_pupil_is_kept_only_near_network_pupil(offset_px, is_kept):
    view = RegionView(REGION, False)
    centre = merge_features(EyeFeatures(), view, ESTIMATE, "open").pupil
    features = EyeFeatures("open", 8.0, Pupil(centre.x + offset_px, centre.y, 8, 8, 0, 0.05), (Glint(1, 1, 0.1),))
    merged_features = merge_features(features, view, ESTIMATE, "open")
    assert (merged_features.pupil, merged_features.glints) == (
        (features.pupil, features.glints) if is_kept else (centre, ())
    )


def test_closed_eye_has_no_pupil():
    features = EyeFeatures("open", 8.0, Pupil(100, 80, 8, 8, 0, 0.05))
    assert merge_features(features, RegionView(REGION, False), ESTIMATE, "closed") == EyeFeatures("closed", 0.0)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_uniform_image_is_not_confidently_open_or_closed(level):
    (estimate,) = RegionNetwork().estimate_regions(np.full((160, 200), level, np.uint8), [RegionView(REGION, False)])
    assert estimate.hidden_probability > 0.5


def test_invalid_weights_raise_error_that_names_cause(tmp_path):
    model_bytes = bytearray((DEFAULT_WEIGHTS_DIRECTORY / WEIGHTS_FILE_NAME).read_bytes())
    model_bytes[len(model_bytes) // 2] ^= 1
    (tmp_path / "corrupt.onnx").write_bytes(model_bytes)
    messages = {
        tmp_path / "corrupt.onnx": "corrupt;",
        tmp_path / "missing.onnx": "train-region",
        DEFAULT_WEIGHTS_DIRECTORY / "fine.onnx": "format region-1",
    }
    for path, message in messages.items():
        with pytest.raises(GazedError, match=message):
            RegionNetwork(path)
