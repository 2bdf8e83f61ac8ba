"""The methods that control the devices (LEDs, exposure, the simulated subject), and the simulator's ground truth."""

from typing import TYPE_CHECKING, Any, cast

import msgspec

from gazed.daemon.devices import DeviceManager
from gazed.daemon.recorder import Recorder
from gazed.fileio.config_loader import StrictStruct
from gazed.illumination.settings import SetExposure, SetLeds
from gazed.messages import BoundedVector

if TYPE_CHECKING:
    from gazed.simulator.live import LiveSimulator


class LookAt(StrictStruct, frozen=True):
    point_mm: BoundedVector | None = None  # if null, the simulated subject follows its own scan path


class IlluminationHandler:
    def __init__(self, devices: DeviceManager, recorder: Recorder) -> None:
        self._devices = devices
        self._recorder = recorder

    def set_leds(self, params: SetLeds) -> object:
        status = self._devices.illumination.set_leds(params)
        self._recorder.write_call("leds.set", params)
        return status

    def set_exposure(self, params: SetExposure) -> object:
        status = self._devices.illumination.set_exposure(params)
        self._recorder.write_call("exposure.set", params)
        return status


class SimulatorHandler:
    """Handles the simulator's control method and ground truth. The daemon's source must be a `LiveSimulator`."""

    def __init__(self, devices: DeviceManager) -> None:
        self._devices = devices

    @property
    def _simulator(self) -> "LiveSimulator":
        return cast("LiveSimulator", self._devices.source)

    def set_gaze_target(self, params: LookAt) -> LookAt:
        self._simulator.look_at(params.point_mm)
        return params

    def get_ground_truth(self, time_s: float) -> dict[str, Any] | None:
        """Return the `ground_truth` message for the frame at `time_s`, or None if no subject is present."""
        ground_truth = self._simulator.get_ground_truth(time_s)
        return msgspec.structs.asdict(ground_truth) if ground_truth else None
