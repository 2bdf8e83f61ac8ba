import functools

import cv2
import numpy as np
import pytest

from firmware_tools.adaptation.dataset import CropRecord, PersonDirectory


@pytest.fixture
def dataset_directory(tmp_path):
    """Three people with two unlabelled synthetic crops each. The pupil is at (80, 80), above two glints."""
    image = np.full((160, 160), 140, np.uint8)
    cv2.ellipse(image, (80, 80), (54, 22), 0, 0, 360, 180, cv2.FILLED)
    cv2.circle(image, (80, 80), 22, 90, cv2.FILLED)
    cv2.circle(image, (80, 80), 8, 15, cv2.FILLED)
    image[92:95, 74:77] = image[92:95, 84:87] = 255
    for person in ("ann", "bo", "Zoë"):
        person_directory = PersonDirectory(tmp_path / "eyes", person)
        for eye_name in ("left", "right"):
            crop_record = CropRecord(
                eye=eye_name, centre_px=(80, 80), px_per_mm=4.0, angle_deg=0.0, leds_lit=(True, True)
            )
            person_directory.add_crop(cv2.GaussianBlur(image, (0, 0), 0.7), crop_record)
    return tmp_path / "eyes"


@pytest.fixture
def run_adapt(run_in_process):
    """A function that runs `gazed-tools adapt` in this process."""
    return functools.partial(run_in_process, "gazed-tools", "adapt")
