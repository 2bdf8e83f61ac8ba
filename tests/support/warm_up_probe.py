"""Runs a warmed-up pipeline through all of the daemon's code paths, and prints the functions compiled and modules
imported during that run. It reads a pickled rig, settings and images from stdin. It needs its own process, in which no
other code has been loaded.
"""

import gc
import itertools
import json
import pickle
import sys

import numpy as np
from numba.extending import is_jitted

from gazed.attention.settings import AttentionSettings, DriverSettings
from gazed.camera.frame import Frame
from gazed.camera.v4l2.pixel_formats import PIXEL_LAYOUTS, RawPixels
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol import commands
from gazed.protocol.zone_model import LearnedZone, ZoneModel

AREA = commands.Area("all", 0, 0, 1, 1, dwell_s=1)
ZONE_MODEL = ZoneModel(
    width_deg=10,
    zones=tuple(LearnedZone(name, (0, 0, -1), 20, ((0, 0, -57, 0, 0, -14),), ((1, 1),), (0, 0)) for name in "ab"),
)


def make_read_only(image):
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.shape)


def make_raw_converter(fourcc, encode_rows):
    def convert_image(image):
        rows = encode_rows(image)
        return RawPixels(make_read_only(rows).ravel(), PIXEL_LAYOUTS[fourcc], image.shape[::-1], rows.shape[1])

    return convert_image


# Each memory layout could select another compiled specialization.
IMAGE_CONVERTERS = [
    make_read_only,
    np.asfortranarray,
    lambda image: np.repeat(image, 2, 1)[:, ::2],
    make_raw_converter("GREY", np.asarray),
    make_raw_converter("RGGB", np.asarray),
    make_raw_converter("Y16", lambda image: np.repeat(image, 2, 1)),
    make_raw_converter("Y10P", lambda image: np.insert(image, range(4, image.shape[1] + 1, 4), 0, 1)),
]


class WarmUpProbe:
    def __init__(self, rig, settings):
        self.pipeline = Pipeline(rig, settings, AttentionSettings(driver=DriverSettings(profile="standard")))
        self.pipeline.warm_up()
        self.time_s = 0
        self.sources = set()
        self._converters = itertools.cycle(IMAGE_CONVERTERS)

    def run_scenario(self, fixation_images, unusual_images):
        """Return whether the calibration was accepted.

        `fixation_images` are pairs of a screen fraction and an image.
        """
        apply_command = self.pipeline.apply_command
        centre_fraction, normal_image = fixation_images[0]
        self._process_image(normal_image, 2, period_s=1)
        apply_command(commands.SetAreas((AREA,)))
        self._process_image(normal_image, 10, period_s=np.float64(1 / 30))
        apply_command(commands.Hint(fraction=centre_fraction))
        apply_command(commands.SetGravity((0, -1, 0)))
        apply_command(commands.StartCalibration())
        for screen_fraction, image in fixation_images:
            apply_command(commands.ShowTarget(fraction=screen_fraction))
            self._process_image(image, 7)
        report = apply_command(apply_command(commands.FinishCalibration(pin=True)).run())
        apply_command(commands.UseZones(ZONE_MODEL))
        for image, period_s in zip(unusual_images, itertools.cycle([1 / 15, 1 / 240, 1 / 60])):
            self._process_image(normal_image, 2, period_s)
            self._process_image(image, 3, period_s)
        for period_s in (0.0, 5.0, -100.0):
            self._process_image(normal_image, 2, period_s)
        self._complete_tick(self.pipeline.process_idle_tick(self.time_s + 0.1))
        for command in (*self.pipeline.get_resume_commands(), commands.Forget()):
            apply_command(command)
            self._process_image(normal_image, 2)
        return report.accepted

    def _process_image(self, image, frame_count, period_s=1 / 30):
        convert_image = next(self._converters)
        for index in range(frame_count):
            self.time_s += period_s
            self._complete_tick(self.pipeline.process_frame(Frame(convert_image(image), self.time_s, index)))

    def _complete_tick(self, result):
        self.pipeline.update_models(result)
        self.pipeline.detect_events(result)
        sample = result.sample
        self.sources.add(sample.source)
        json.dumps([sample.direction, sample.filtered_direction, sample.uncertainty_deg], allow_nan=False)


def list_loaded_code():
    """Return the names of all imported modules and compiled specializations."""
    specializations = (
        f"{function.__module__}.{function.__name__} {index}"
        for function in filter(is_jitted, gc.get_objects())
        for index in range(len(function.signatures))
    )
    return {*sys.modules, *specializations}


def main():
    rig, settings, fixation_images, unusual_images = pickle.load(sys.stdin.buffer)
    probe = WarmUpProbe(rig, settings)
    loaded_before = list_loaded_code()
    is_calibrated = probe.run_scenario(fixation_images, unusual_images)
    loaded_late = sorted(list_loaded_code() - loaded_before)
    print(json.dumps({"loaded_late": loaded_late, "calibrated": is_calibrated, "sources": list(probe.sources)}))


if __name__ == "__main__":
    main()
