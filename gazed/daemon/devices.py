"""Opens the frame source and its illumination controller. The modules of a source are imported only if it is used."""

from dataclasses import dataclass
from pathlib import Path

from gazed.camera.file_source import open_frames
from gazed.camera.frame import FrameSource
from gazed.camera.playback import FilePlaybackSource
from gazed.daemon.config import Config
from gazed.errors import GazedError
from gazed.illumination.controller import IlluminationController
from gazed.recording.playback import RecordingSource
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import check_frame_size
from gazed.rig import Rig


@dataclass(frozen=True)
class CaptureDevices:
    source: FrameSource
    illumination: IlluminationController

    def close(self) -> None:
        """Turn the LEDs off, then close the source."""
        try:
            self.illumination.close()
        finally:
            self.source.close()


class DeviceManager:
    """Owns the daemon's `CaptureDevices`.

    A reload may replace them, so callers must not store references to `source` or `illumination`.
    """

    def __init__(self, config: Config, rig: Rig) -> None:
        self._config = config
        self._rig = rig
        self._devices = open_devices(config, rig)

    @property
    def source(self) -> FrameSource:
        return self._devices.source

    @property
    def illumination(self) -> IlluminationController:
        return self._devices.illumination

    def reconfigure(self, config: Config, rig: Rig) -> None:
        """Reopen the devices if their settings have changed.

        On failure, restore the previous settings and re-raise the exception.
        """
        if (rig, config.camera, config.leds) != (self._rig, self._config.camera, self._config.leds):
            self._devices.close()  # a device cannot be opened twice
            try:
                self._devices = open_devices(config, rig)
            except (GazedError, OSError):
                self._reopen_or_exit()
                raise
        self._config = config
        self._rig = rig

    def close(self) -> None:
        self._devices.close()

    def _reopen_or_exit(self) -> None:
        try:
            self._devices = open_devices(self._config, self._rig)
        except (GazedError, OSError) as error:
            raise SystemExit(f"gazed: cannot open the devices with the new or the old settings: {error}") from error


def check_devices(config: Config, rig: Rig) -> None:
    """Run the checks of `open_devices` that do not require access to a device."""
    if config.source == "camera":
        from gazed.illumination.hardware import validate_hardware_settings

        validate_hardware_settings(rig, config.camera, config.leds)
    elif config.is_replay:
        check_frame_size(RecordingReader(Path(config.source)), rig)
    elif config.source != "simulator":
        open_frames(Path(config.source), config.fps, rig.camera.size_px)


def open_devices(config: Config, rig: Rig, seed: int = 0) -> CaptureDevices:
    """Open `config.source`. Physical LEDs are driven only if the source is a camera.

    `seed` selects the simulated subject.
    """
    if config.source == "camera":
        from gazed.illumination.hardware import open_hardware

        return CaptureDevices(*open_hardware(rig, config.camera, config.leds))
    if config.source == "simulator":
        return _open_simulator(config, rig, seed)
    source: FrameSource
    if config.is_replay:
        source = RecordingSource(RecordingReader(Path(config.source)), config.loop)
    else:
        source = FilePlaybackSource(open_frames(Path(config.source), config.fps, rig.camera.size_px), config.loop)
    return CaptureDevices(source, IlluminationController(rig, config.leds, source))


def _open_simulator(config: Config, rig: Rig, seed: int) -> CaptureDevices:
    from gazed.simulator.cabin import CabinSimulator
    from gazed.simulator.live import LiveSimulator
    from gazed.simulator.scene import Simulator

    scene_simulator = CabinSimulator(rig, seed) if config.scene == "cabin" else Simulator(rig, seed)
    simulator = LiveSimulator(scene_simulator, config.camera.rate_hz)
    illumination_controller = IlluminationController(rig, config.leds, simulator, driver=simulator, exposure=simulator)
    return CaptureDevices(simulator, illumination_controller)
