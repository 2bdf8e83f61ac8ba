"""Run all checks in dependency order. A failure skips only the checks that depend on it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from gazed.analysis.diagnostics.buffer_timing import check_buffer_reads
from gazed.analysis.diagnostics.check_result import CheckResult
from gazed.analysis.diagnostics.hardware import check_camera, check_eye_safety, check_leds, check_permissions
from gazed.analysis.diagnostics.image_quality import check_orientation, check_tracking, collect_tracking_statistics
from gazed.camera.v4l2.camera import V4l2Camera
from gazed.daemon.config import Config, load_config
from gazed.daemon.devices import check_devices, open_devices
from gazed.daemon.preflight import check_screen_shapes, load_models
from gazed.errors import GazedError
from gazed.pipeline.tracker import Tracker
from gazed.rig import Rig


def run_checks(config_path: Path, duration_s: float) -> Iterator[CheckResult]:
    """Yield each result as soon as it is known. Frames are captured for `duration_s`."""
    try:
        config = load_config(config_path)
        rig = config.load_rig()
        check_screen_shapes(rig, config.rig)
        check_devices(config, rig)
    except GazedError as error:
        remediation = (
            "" if config_path.exists() else "; specify the configuration file with --config, or install the service"
        )
        yield CheckResult("config", "FAIL", f"{error}{remediation}")
        return
    yield CheckResult("config", "ok", f"{config_path} and {config.rig}")
    if config.source == "camera":
        yield from check_permissions(config)
        yield from check_eye_safety(config.leds)

    models_result = _check_models(config, rig)
    yield models_result
    tracker = None
    if models_result.status == "ok":
        tracker = Tracker(rig, config.tracker_settings)
        tracker.warm_up()

    with closing(open_devices(config, rig)) as devices:
        statistics = collect_tracking_statistics(devices, tracker, duration_s)
        if isinstance(devices.source, V4l2Camera):
            yield from check_camera(devices.source, config.camera, statistics.frame_count)
            yield check_leds(devices.illumination, config.leds)
            yield from check_buffer_reads(devices.source)
        else:
            yield CheckResult("camera", "skip", f"the source is {config.source}")
        if statistics.frame_count and tracker:
            yield from check_orientation(statistics, tracker)
            yield from check_tracking(statistics, devices, len(rig.leds), config.leds.brightness)
        else:
            yield CheckResult("image", "skip", "the face, focus, glints and speed checks require frames and the models")


def _check_models(config: Config, rig: Rig) -> CheckResult:
    try:
        load_models(config, rig)
    except GazedError as error:
        return CheckResult("models", "FAIL", str(error))
    return CheckResult("models", "ok", "the configured models are valid")
