"""Helpers for the checks that run inside the guest. The checks poll for states and make no timing assertions."""

import subprocess
import threading
import time
from pathlib import Path

import cv2
import numpy as np
from linuxpy.video import device as v4l2

SHARED_DIRECTORY = Path("/share")
TIMEOUT_S = 90
NOISE_OFFSET_COUNT = 200
RATE_HZ = 5  # emulating one frame takes the host up to a second
LOOPBACK_DEVICE = "/dev/video20"
VIVID_DEVICE = "/dev/video10"
VIVID_MULTIPLANAR_DEVICE = "/dev/video11"
LED_PINS = (23, 24)
GPIO_SIM_DIRECTORY = Path("/sys/kernel/config/gpio-sim/leds")
LINE_TIME_S = 7.65e-6
NOMINAL_EXPOSURE_S = 0.002  # of the rendered images


def run_shell(script, user=None, check=True):
    command = ["runuser", "-u", user, "--", "sh", "-c", script] if user else ["sh", "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=4 * TIMEOUT_S, cwd="/tmp")
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


def wait_until(predicate, poll_interval_s=0.2):
    """Poll `predicate` until it returns a true value, and return that value."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (value := predicate()):
        assert time.monotonic() < deadline_s, f"{predicate.__qualname__} was still false after {TIMEOUT_S} s"
        time.sleep(poll_interval_s)
    return value


def read_pin_level(pin):
    device, chip_name = ((GPIO_SIM_DIRECTORY / name).read_text().strip() for name in ("dev_name", "bank0/chip_name"))
    return int(Path(f"/sys/devices/platform/{device}/{chip_name}/sim_gpio{pin}/value").read_text())


def read_duty_cycles():
    channel_directories = (Path(f"/sys/class/pwm/pwmchip0/pwm{index}") for index in range(len(LED_PINS)))
    return [
        int((channel_directory / "duty_cycle").read_text()) / max(int((channel_directory / "period").read_text()), 1)
        for channel_directory in channel_directories
    ]


def set_vivid_connected(is_connected):
    Path("/sys/bus/platform/drivers/vivid", "bind" if is_connected else "unbind").write_text("vivid.0")


class LoopbackSensor(threading.Thread):
    """Writes frames to the loopback node. Their brightness depends on the node's controls and on the LEDs' PWM."""

    def __init__(self, full_power_duty):
        super().__init__(daemon=True)
        self.scene = dict(np.load(SHARED_DIRECTORY / "scene.npz"))
        self.target_index = 0
        self.reflectance = 1.0
        self.is_paused = False
        self._full_power_duty = full_power_duty
        self._node = open(LOOPBACK_DEVICE, "r+b", buffering=0)  # noqa: SIM115, PTH123 (open until the guest powers off)
        v4l2.set_format(self._node, v4l2.BufferType.VIDEO_OUTPUT, 1280, 800, "GREY")

    def read_control(self, name):
        return v4l2.get_control(self._node, v4l2.ControlID[name])

    def run(self):
        rendered_state = image = None
        rng = np.random.default_rng(0)
        noise = rng.integers(0, 2, (800 + NOISE_OFFSET_COUNT, 1280), np.uint8)
        while True:
            time.sleep(1 / RATE_HZ)
            if self.is_paused:
                continue
            exposure_s = self.read_control("EXPOSURE") * LINE_TIME_S
            scale = self.reflectance * exposure_s / NOMINAL_EXPOSURE_S * self.read_control("ANALOGUE_GAIN") / 16
            has_pwm = Path("/sys/class/pwm/pwmchip0/pwm1").exists()
            led_power = sum(read_duty_cycles()) / len(LED_PINS) / self._full_power_duty if has_pwm else 1
            index = self.target_index
            if (index, scale, led_power) != rendered_state:
                rendered_state = (index, scale, led_power)
                image = cv2.addWeighted(
                    self.scene["leds_on"][index],
                    scale * led_power,
                    self.scene["leds_off"][index],
                    scale * (1 - led_power),
                    0,
                )
            # Without temporal noise, the daemon reports a frozen camera.
            first_row = rng.integers(NOISE_OFFSET_COUNT)
            self._node.write(cv2.add(image, noise[first_row : first_row + 800]).data)
