"""`IlluminationController` in simulated time, with a camera model that applies its settings with a delay."""

import itertools
from collections import deque
from typing import NamedTuple

import numpy as np
import pytest
from msgspec.structs import replace

from gazed.camera.frame import Frame
from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG
from gazed.eyes.features import EyeFeatures, EyeRegion, Glint, Pupil
from gazed.head.pose import Head
from gazed.illumination.controller import IlluminationController
from gazed.illumination.settings import LedSettings, SetExposure, SetLeds
from gazed.rig import Led, load_rig

RIG = load_rig(KIOSK_RIG)
PUPIL = Pupil(30, 30, 8, 8, 0, 0.05)
NOMINAL_EXPOSURE_S = 0.002  # gives a brightness of 100 at full power and NOMINAL_DISTANCE_MM
NOMINAL_DISTANCE_MM = 600.0


class ControlHistory(NamedTuple):
    """The history of a simulated control loop. Each field has one element per tick."""

    brightness: np.ndarray
    total_exposure: np.ndarray
    mean_power: np.ndarray
    is_face_detected: np.ndarray


class SceneModel:
    """Implements the frame source, LED driver and exposure control. A face is detected only if it is well exposed."""

    rate_hz = 60.0
    dimmable = True
    fault = None
    exposure_range_s = (0.0001, 0.004)
    gain_range = (1.0, 8.0)

    def __init__(self, rig=RIG, delay_frames=6, exposure_step_s=1e-6, gain_exponent=1.0):
        self._rig = rig
        self._exposure_step_s = exposure_step_s
        self._gain_exponent = gain_exponent
        self._pending_exposures_s = deque([NOMINAL_EXPOSURE_S] * delay_frames)
        self._time_s = 0.0
        self.exposure_s = NOMINAL_EXPOSURE_S
        self.gain = 1.0
        self.powers = [0.0] * len(rig.leds)
        self.distance_mm = NOMINAL_DISTANCE_MM
        self.ambient = 0.05
        self.is_subject_present = True
        self.is_streaming = True
        self.has_glints = True
        self.get_led_efficiency = lambda: 1.0
        self.glare_led_indices = set()
        self.controller = IlluminationController(rig, LedSettings(), self, self, self)

    def set_exposure(self, exposure_s, gain):
        self.exposure_s = max(round(exposure_s / self._exposure_step_s), 1) * self._exposure_step_s
        self.gain = gain

    def set_powers(self, powers, timing):
        self.powers = list(powers)

    def run_for(self, duration_s):
        rows = [self._run_tick() for _ in range(round(duration_s * self.rate_hz))]
        return ControlHistory(*np.array(rows).T)

    def _run_tick(self):
        self._time_s += 1 / self.rate_hz
        self._pending_exposures_s.append(self.exposure_s * self.gain**self._gain_exponent)
        led_irradiance = self._mean_power * self.get_led_efficiency() * (NOMINAL_DISTANCE_MM / self.distance_mm) ** 2
        irradiance = led_irradiance * self.is_subject_present + self.ambient
        brightness = min(100 * irradiance * self._pending_exposures_s.popleft() / NOMINAL_EXPOSURE_S, 255)
        image = np.full((60, 120), brightness, np.uint8)
        has_glare = any(self.powers[index] for index in self.glare_led_indices)
        image[26:34, 26:34] = image[26:34, 86:94] = 255 if has_glare else brightness

        is_face_detected = self.is_subject_present and self.is_streaming and 8 < brightness < 250
        x_mm, y_mm, z_mm = self._rig.camera.position_mm
        head = Head((x_mm, y_mm, z_mm + self.distance_mm), 0, 0, 0, EyeRegion(90, 30, 1), EyeRegion(30, 30, 1), 1)
        glints = (Glint(30, 30, 0.1),) if led_irradiance and self.has_glints else ()
        eye = EyeFeatures() if has_glare else EyeFeatures("open", 9, PUPIL, glints)
        frame = Frame(image, self._time_s, 0) if self.is_streaming else None
        self.controller.update_illumination(self._time_s, frame, head if is_face_detected else None, [eye, eye])
        return brightness, max(self.powers) * self.exposure_s * self.gain, self._mean_power, is_face_detected

    @property
    def _mean_power(self):
        return sum(self.powers) / len(self.powers)


@pytest.mark.parametrize("delay_frames", [1, 4, 8])
@pytest.mark.parametrize(("distance_mm", "ambient"), [(250, 0.05), (600, 0.05), (1500, 0.02), (600, 8)])
def test_controller_converges_to_setpoint_after_scene_change(delay_frames, distance_mm, ambient):
    scene = SceneModel(delay_frames=delay_frames)
    scene.run_for(1)
    scene.distance_mm = distance_mm
    scene.ambient = ambient
    scene.run_for(1.5)
    history = scene.run_for(5)
    assert history.is_face_detected.all() and np.ptp(history.total_exposure) == 0
    assert history.brightness[0] == pytest.approx(100, rel=0.16)


@pytest.mark.parametrize(
    ("camera_parameters", "ambient", "distance_mm"),
    [({"delay_frames": 20}, 0.05, 400), ({"exposure_step_s": 1e-4}, 13, 600), ({"gain_exponent": 2.0}, 0.01, 1700)],
    ids=["long delay", "coarse exposure steps", "nonlinear gain"],
)
def test_controller_does_not_oscillate_with_non_ideal_camera(camera_parameters, ambient, distance_mm):
    scene = SceneModel(**camera_parameters)
    scene.run_for(1)
    scene.distance_mm = distance_mm
    scene.ambient = ambient
    scene.run_for(15)
    brightness = scene.run_for(20).brightness
    assert np.ptp(brightness) == 0 and 60 < brightness[0] < 165


def test_power_is_proportional_to_squared_distance():
    scene = SceneModel()
    for distance_mm in (800, 400):
        scene.distance_mm = distance_mm
        assert scene.run_for(3).mean_power[-1] == pytest.approx((distance_mm / 800) ** 2)


def test_controller_idles_at_low_duty_and_illuminates_arriving_subject():
    for absence_duration_s in np.arange(8, 14, 0.7):
        scene = SceneModel()
        scene.run_for(2)
        scene.is_subject_present = False
        scene.run_for(absence_duration_s)
        assert np.mean(scene.run_for(6).mean_power > 0) == pytest.approx(0.2, abs=0.02)
        assert scene.controller.get_status().state == "idle"
        scene.is_subject_present = True
        scene.run_for(1.6)
        assert scene.run_for(1).is_face_detected.all()


def test_exposure_search_finds_face_in_direct_sunlight():
    scene = SceneModel()
    scene.is_subject_present = False
    scene.ambient = 14
    scene.run_for(10)
    scene.is_subject_present = True
    scene.run_for(7)
    assert scene.run_for(1).is_face_detected.all()


def test_leds_are_off_without_frames_even_with_manual_power():
    scene = SceneModel()
    scene.controller.set_leds(SetLeds(1.0))
    assert scene.powers == [0, 0] and scene.run_for(1).mean_power.all()
    scene.is_streaming = False
    scene.run_for(0.6)
    scene.controller.set_leds(SetLeds(1.0))
    assert not scene.run_for(1).mean_power.any() and scene.controller.get_status().state == "off"


def test_manual_power_applies_until_auto_is_set():
    scene = SceneModel()
    scene.run_for(1)
    scene.controller.set_leds(SetLeds(0.25))
    assert scene.controller.set_leds(SetLeds(0.5, led=1)).powers == [0.25, 0.5]
    assert scene.run_for(3).brightness[-1] == pytest.approx(100, rel=0.16)
    scene.is_subject_present = False
    assert (scene.run_for(10).mean_power == 0.375).all()
    assert scene.controller.set_leds(SetLeds("auto")).mode == "auto"
    assert not scene.run_for(2).mean_power.all()


def test_set_leds_rejects_invalid_index_and_fractional_power_without_dimming():
    scene = SceneModel()
    with pytest.raises(GazedError, match="the rig has 2 LEDs"):
        scene.controller.set_leds(SetLeds(1.0, led=2))
    scene.dimmable = False
    with pytest.raises(GazedError, match="not dimmable"):
        scene.controller.set_leds(SetLeds(0.5))


def test_power_and_gain_compensate_for_manual_exposure():
    scene = SceneModel()
    scene.controller.set_exposure(SetExposure(exposure_s=0.0005))
    assert scene.run_for(3).brightness[-1] == pytest.approx(100, rel=0.16)
    with pytest.raises(GazedError, match="gain: must be from 1 to 8"):
        scene.controller.set_exposure(SetExposure("auto", gain=9))
    status = scene.controller.get_status()
    assert (status.exposure_mode, status.exposure_s, status.gain_mode) == ("manual", pytest.approx(0.0005), "auto")


def test_controller_selects_led_pair_without_glare():
    scene = SceneModel(replace(RIG, leds=(*RIG.leds, Led((-170, 160, 15)), Led((170, 160, 15)))))
    scene.run_for(2)
    assert all(scene.powers)
    scene.glare_led_indices = {0, 2}
    scene.run_for(6)
    for _ in range(10):
        scene.run_for(0.5)
        assert [led_power > 0 for led_power in scene.powers] == [False, True, False, True]


@pytest.mark.parametrize(
    ("expected_health", "get_led_efficiency", "ambient", "has_glints"),
    [
        ("ok", lambda: 1.0, 0.05, True),
        ("ok", lambda: 1.0, 0.05, False),
        ("missing", lambda: 0.0, 0.5, True),
        ("black", lambda: 0.0, 0.0, True),
        ("out_of_step", np.random.default_rng(0).random, 0.2, True),
    ],
)
def test_controller_reports_and_clears_illumination_faults(expected_health, get_led_efficiency, ambient, has_glints):
    scene = SceneModel()
    scene.get_led_efficiency = get_led_efficiency
    scene.ambient = ambient
    scene.has_glints = has_glints
    scene.run_for(15)
    assert scene.controller.get_status().light == expected_health
    assert (scene.controller.fault is None) == (expected_health == "ok")
    scene.get_led_efficiency = lambda: 1.0
    scene.has_glints = True
    scene.run_for(10)
    assert scene.controller.fault is None


def test_led_subset_does_not_alternate_between_frames_under_persistent_glare():
    scene = SceneModel(replace(RIG, leds=(*RIG.leds, Led((-170, 160, 15)))))
    scene.glare_led_indices = {0, 1, 2}
    led_subsets = []
    for _ in range(300):
        scene.run_for(1 / scene.rate_hz)
        if any(scene.powers):  # a fault detection probe turns all LEDs off
            led_subsets.append([led_power > 0 for led_power in scene.powers])
    change_indices = np.flatnonzero(np.diff(led_subsets, axis=0).any(axis=1))
    assert len(change_indices) >= 3 and min(np.diff(change_indices)) / scene.rate_hz > 0.3


@pytest.mark.parametrize("flicker_pattern", [(1.0, 0.6), (1.0, 1.0, 0.6)])
def test_controller_reports_flicker_and_keeps_exposure_constant(flicker_pattern):
    scene = SceneModel()
    scene.run_for(5)
    efficiencies = itertools.cycle(flicker_pattern)
    scene.get_led_efficiency = lambda: next(efficiencies)
    scene.run_for(8)
    assert np.ptp(scene.run_for(4).total_exposure) == 0
    assert scene.controller.get_status().light == "out_of_step"


def test_turning_leds_off_in_daylight_does_not_overexpose_face():
    scene = SceneModel()
    scene.ambient = 0.6
    scene.run_for(2)
    scene.controller.set_leds(SetLeds(0.0))
    history = scene.run_for(2)
    assert history.is_face_detected.all() and not history.mean_power.any() and history.brightness.max() < 170
