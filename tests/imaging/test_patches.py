import numpy as np
import pytest

from gazed.imaging.patches import Patch


@pytest.mark.parametrize("seed", range(30))
def test_patch_preserves_blob_position_under_scaling_and_rotation(seed):
    rng = np.random.default_rng(seed)
    side_px = np.exp(rng.uniform(3, 6))
    x, y = rng.uniform(290, 310, 2)
    rows, columns = np.ogrid[:600, :600]
    image = np.rint(250 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (side_px / 9) ** 2)).astype(np.uint8)
    patch = Patch(*((x, y) + side_px * rng.uniform(-0.1, 0.1, 2)), side_px, 48, rng.uniform(-180, 180))
    patch_image = patch.extract_image(image).astype(float)
    rows, columns = np.mgrid[:48, :48]
    centroid_px = np.average(columns, weights=patch_image), np.average(rows, weights=patch_image)
    assert patch.transform_to_image(*centroid_px) == pytest.approx((x, y), abs=0.03 * max(patch.scale, 1))
    assert patch.compute_affine_matrix() @ (*centroid_px, 1) == pytest.approx(patch.transform_to_image(*centroid_px))


@pytest.mark.parametrize("centre_px", [(-500, 10), (10, -500), (900, 900), (0, 0)])
@pytest.mark.parametrize("side_px", [10, 150, 5000])
def test_patch_replicates_border_outside_image(centre_px, side_px):
    patch_image = Patch(*centre_px, side_px, 32).extract_image(np.full((40, 60), 77, np.uint8))
    np.testing.assert_array_equal(patch_image, np.full((32, 32), 77))
