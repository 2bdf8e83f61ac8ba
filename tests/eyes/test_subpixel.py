import dataclasses
import math
import os
import subprocess
import sys

import numpy as np
import pytest

from gazed.eyes.features import Pupil
from gazed.eyes.subpixel import refine
from tests.support.eye_images import render_eye_image

# Pupils that are too small to fit or are outside the image, each with a glint.
DEGENERATE_FITS_SCRIPT = """
import numpy as np
from gazed.eyes.features import Pupil
from gazed.eyes.subpixel.refine import refine_features

image = np.full((40, 40), 60, np.uint8)
image[19:21, 2:4] = 255
for x, width_px in [(2.5, 1.0), (2.5, 3.0), (-2.0, 3.0), (-9.0, 8.0)]:
    with np.errstate(all="ignore"):
        refine_features(image, Pupil(x, 19.5, width_px, width_px, 0.0, 1.0), np.array([(2.5, 19.5, 0.5, 0.0)]), 2.0)
"""


@pytest.fixture(scope="module")
def rendered_eye():
    return render_eye_image(0, px_per_mm=2.0)


@pytest.mark.parametrize("seed", range(40))
def test_refine_features_returns_finite_values_for_random_initialization(rendered_eye, seed):
    rng = np.random.default_rng(seed)
    image, ground_truth, _ = rendered_eye
    image = rng.choice([image, 0 * image, rng.integers(0, 256, image.shape, np.uint8)])
    x, y = rng.uniform(-30, 120), rng.uniform(-30, 120)
    minor_axis_px = math.exp(rng.uniform(-1, 4))
    initial_pupil = Pupil(x, y, 1.5 * minor_axis_px, minor_axis_px, ground_truth.features.pupil.angle_deg, sigma_px=1.0)
    glints_px = rng.uniform((-30, -30, 0.2, 0), (120, 120, 3, 0), (seed % 4, 4))
    pupil, glints = refine.refine_features(image, initial_pupil, glints_px, 2.0)
    assert np.isfinite([value for feature in (pupil, *glints) for value in dataclasses.astuple(feature)]).all()


def test_degenerate_fit_never_converts_nan_to_integer():
    """Interpreted code raises an exception when it converts NaN to an integer.

    Code compiled for ARM returns 0, which raises an exception as a `range` step.
    """
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", DEGENERATE_FITS_SCRIPT], env=environment, check=True)


def test_read_only_image_does_not_compile_second_specialization():
    for image in np.zeros((16, 16), np.uint8), np.frombuffer(bytes(256), np.uint8).reshape(16, 16):
        refine.refine_features(image, Pupil(8.0, 8.0, 6.0, 6.0, 0.0, 1.0), np.empty((0, 4)), 2.0)
    assert len(refine._refine_in_crop.signatures) == 1
