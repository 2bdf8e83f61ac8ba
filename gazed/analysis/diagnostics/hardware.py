"""Check the device permissions, the eye-safety budget, the camera and the LEDs."""

import grp
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from gazed.analysis.diagnostics.check_result import CheckResult, make_check_result
from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.camera import V4l2Camera
from gazed.daemon.config import Config
from gazed.illumination.controller import IlluminationController
from gazed.illumination.eye_safety import compute_stuck_on_budget_ratio
from gazed.illumination.settings import LedSettings

KERNEL_MODULES_DIRECTORY = Path("/sys/module")
MIN_RATE_FRACTION = 0.9  # of camera.rate_hz
MAX_CORRUPT_FRAME_FRACTION = 0.02
MIN_REPORTED_DARK_FRACTION = 0.2  # more dark frames indicate an illuminator that is on in alternate frames


def check_permissions(config: Config) -> Iterator[CheckResult]:
    """Check the group permissions of the device nodes explicitly: the service requires them, but root does not."""
    group_by_path = {Path(config.camera.device): "video"}
    if any(output.pin is not None for output in config.leds.outputs):
        group_by_path |= dict.fromkeys(sorted(Path("/dev").glob("gpiochip[0-9]*")), "gpio")
    for path, group_name in group_by_path.items():
        if not path.exists():
            continue
        if not os.access(path, os.R_OK | os.W_OK):
            yield CheckResult(
                "permissions", "FAIL", f"{path}: permission denied; use sudo, or join the group {group_name}"
            )
            continue
        file_status = path.stat()
        has_group = file_status.st_gid in [
            group_record.gr_gid for group_record in grp.getgrall() if group_record.gr_name == group_name
        ]
        is_writable = bool(file_status.st_mode & stat.S_IWOTH or (has_group and file_status.st_mode & stat.S_IWGRP))
        observation = f"{path} is {'' if is_writable else 'not '}writable by the group {group_name}"
        remediation = "`sudo gazed-tools install` adds the udev rules"
        yield make_check_result("permissions", is_writable, observation, remediation, "warn")


def check_eye_safety(leds: LedSettings) -> Iterator[CheckResult]:
    if leds.driver == "none" or leds.safety is None:
        yield CheckResult("safety", "skip", "gazed drives no LEDs, so it cannot limit their output")
        return
    duty_cycle = leds.compute_full_power_duty()
    budget_ratio = duty_cycle * compute_stuck_on_budget_ratio(leds.safety, len(leds.outputs))
    observation = f"if stuck on at power 1 (duty cycle {duty_cycle:.0%}), the LEDs use {budget_ratio:.0%} of the budget"
    yield CheckResult("safety", "ok", observation)
    if any(output.pin is not None for output in leds.outputs):
        for parameter_path in KERNEL_MODULES_DIRECTORY.glob("pinctrl_*/parameters/persist_gpio_outputs"):
            is_released = parameter_path.read_text().strip() == "N"
            observation = f"the pins of a killed process {'are released' if is_released else 'keep their level'}"
            yield make_check_result(
                "safety", is_released, observation, "add dtparam=strict_gpiod to config.txt", "warn"
            )


def check_camera(camera: V4l2Camera, settings: CameraSettings, frame_count: int) -> Iterator[CheckResult]:
    """Check the statistics of a camera that has delivered `frame_count` frames."""
    if not (stream := camera.stream) or not frame_count:
        yield CheckResult("camera", "FAIL", camera.fault or "no frames were received")
        return
    corrupt_count = camera.corrupt_frame_count
    has_passed = corrupt_count <= MAX_CORRUPT_FRAME_FRACTION * frame_count
    observation = f"{stream.name}, {corrupt_count} of {frame_count + corrupt_count} frames corrupt"
    yield make_check_result("camera", has_passed, observation, "check the cable and the power supply", "warn")

    width_px, height_px = stream.format.size_px
    observation = f"{stream.format.fourcc} {width_px}x{height_px}, stride {stream.format.stride_bytes} bytes"
    remediation = "JPEG blurs glints and takes CPU time to decode; try a lower camera.rate_hz"
    yield make_check_result("format", "J" not in stream.format.fourcc, observation, remediation, "warn")

    observation = f"{camera.clock.rate_hz:.1f} Hz measured, {settings.rate_hz:g} Hz requested"
    if camera.dark_frame_fraction > MIN_REPORTED_DARK_FRACTION:
        observation += f"; {camera.dark_frame_fraction:.0%} of the frames are dark and dropped"
    has_passed = camera.clock.rate_hz >= MIN_RATE_FRACTION * settings.rate_hz
    yield make_check_result("rate", has_passed, observation, "`v4l2-ctl --list-formats-ext` lists the rates", "warn")

    clock_offset_s = camera.clock.offset_s
    observation = (
        f"timestamps lag CLOCK_MONOTONIC by {clock_offset_s:.3f} s"
        if clock_offset_s
        else "timestamps use CLOCK_MONOTONIC"
    )
    remediation = "gazed corrects the offset, but a timed strobe must be calibrated with `gazed-tools strobe`"
    yield make_check_result("clock", not clock_offset_s, observation, remediation, "warn")

    min_exposure_s, max_exposure_s = camera.exposure_range_s
    observation = (
        f"{min_exposure_s * 1000:.2f} to {max_exposure_s * 1000:.2f} ms, gain up to {camera.gain_range[1]:.1f}"
    )
    remediation = "the exposure is not adjustable; check whether `v4l2-ctl -l` lists an exposure control"
    yield make_check_result("exposure", min_exposure_s < max_exposure_s, observation, remediation, "warn")


def check_leds(illumination_controller: IlluminationController, settings: LedSettings) -> CheckResult:
    if settings.driver == "none":
        return CheckResult("gpio", "skip", 'leds.driver is "none"')
    if illumination_controller.fault:
        return CheckResult("gpio", "FAIL", illumination_controller.fault)
    verification_status = "verified" if illumination_controller.get_status().light == "ok" else "not verified"
    observation = f"{len(settings.outputs)} LEDs, driver {settings.driver}, strobe {settings.strobe}"
    return CheckResult("gpio", "ok", f"{observation}; illumination {verification_status} in the image")
