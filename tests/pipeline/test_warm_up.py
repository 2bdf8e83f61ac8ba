"""After `Pipeline.warm_up`, no tick or command may trigger JIT compilation or an import."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gazed.eyes.extractor import EyeSettings
from gazed.head.tracker import HeadSettings
from gazed.pipeline.tracker import TrackerSettings
from gazed.rig import Camera, Led, Rig, Surface
from tests.support.scenes import SEATED_POSTURE, make_rotated_posture, make_simulator

# Integers, as in a handwritten rig. They would select other compiled specializations unless they are converted.
CAMERA = Camera((960, 720), (2300, 2300), (480, 360), (0, -160, 15), (0, 10, 600), (-0.1, 0, 0, 0))
SCREEN = Surface("screen", (-240, 130, 0), (240, 130, 0), (-240, -130, 0), (1920, 1080))
LEDS_MM = [(-170, -160), (170, -160), (0, -300), (0, 140), (-330, -20), (330, -20), (-220, 140), (220, 140)]
REPOSITORY_ROOT = Path(__file__).parents[2]


def render_images(rig):
    """Return pairs of a screen fraction and an image of its fixation, and a list of edge-case images."""
    simulator = make_simulator(rig, SEATED_POSTURE)
    fixation_images = []
    for screen_fraction in [(0.5, 0.5), (0.2, 0.3), (0.8, 0.7)]:
        simulator.look_at(SCREEN.point_mm(*screen_fraction))
        fixation_images.append((screen_fraction, simulator.render(0).pixels))
    normal_image = fixation_images[0][1]
    occluded_image = normal_image.copy()
    occluded_image[240:330] = 40
    simulator.glint_gain = 0.0
    return fixation_images, [
        simulator.render(0).pixels,
        normal_image // 4,
        np.roll(normal_image, 370, 1),
        make_simulator(rig, make_rotated_posture(35)).render(0).pixels,
        np.full_like(normal_image, 0),
        np.full_like(normal_image, 255),
        occluded_image,
    ]


@pytest.mark.parametrize(
    ("extractor", "head_tracker", "led_count"), [("network", "mesh", 8), ("rule", "moments", 2), ("graph", "mesh", 1)]
)
def test_pipeline_compiles_and_imports_nothing_after_warm_up(extractor, head_tracker, led_count):
    rig = Rig(CAMERA, tuple(Led((x, y, 15)) for x, y in LEDS_MM[:led_count]), (SCREEN,))
    settings = TrackerSettings(HeadSettings(head_tracker), EyeSettings(extractor))
    command = [sys.executable, "-m", "tests.support.warm_up_probe"]
    probe_input = pickle.dumps((rig, settings, *render_images(rig)))
    report = json.loads(subprocess.check_output(command, input=probe_input, cwd=REPOSITORY_ROOT))
    assert report["loaded_late"] == []
    assert report["calibrated"]
    assert {"glints", "appearance", "none"} <= set(report["sources"])
