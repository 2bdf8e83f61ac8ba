"""Single-threaded inference of a MediaPipe face model in LiteRT."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

from gazed.numeric.arrays import FloatArray, GreyImage

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # LiteRT deprecates Python 3.10, which JetPack 6 requires
    from ai_edge_litert.interpreter import Interpreter

TARGET_PEAK_LEVEL = 220
MAX_GAIN = 8.0  # a higher gain would amplify the noise of a dark image into spurious texture
STDERR_FD = 2


class LiteRtModel:
    """A model whose input is a square RGB image with values from `input_min` to 1."""

    def __init__(self, model: bytes, input_min: float) -> None:
        with _suppress_stderr():
            self._interpreter = Interpreter(model_content=model, num_threads=1)
            self._interpreter.allocate_tensors()
        (input_details,) = self._interpreter.get_input_details()
        self.size_px = int(input_details["shape"][1])
        self._get_input_tensor = self._interpreter.tensor(input_details["index"])
        self._output_indices = [output["index"] for output in self._interpreter.get_output_details()]
        self._input_min = input_min

    def run_inference(self, image: GreyImage) -> list[FloatArray]:
        """Return the output tensors. The models were trained in daylight, so the intensity is normalized first."""
        thumbnail = cv2.resize(image[::2, ::2], (12, 12), interpolation=cv2.INTER_AREA)  # averages out the glints
        gain = min(TARGET_PEAK_LEVEL / max(cv2.minMaxLoc(thumbnail)[1], 1), MAX_GAIN)
        input_values = cv2.convertScaleAbs(image, alpha=gain).astype("float32")
        input_values *= (1 - self._input_min) / 255
        input_values += self._input_min
        cv2.cvtColor(input_values, cv2.COLOR_GRAY2RGB, dst=self._get_input_tensor()[0])
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._output_indices]


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Redirect the stderr descriptor to the null device. LiteRT's C++ code logs its delegate unconditionally."""
    saved_fd = os.dup(STDERR_FD)
    with open(os.devnull, "wb") as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), STDERR_FD)
    try:
        yield
    finally:
        os.dup2(saved_fd, STDERR_FD)
        os.close(saved_fd)
