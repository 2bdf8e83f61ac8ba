"""Runs one peer of `eye-features`, and prints its predictions and its CPU time per image as JSON.

usage: eye_detectors.py PuRe | ElSe | iris MODEL
Standard input is a JSON list of image paths.
"""

import importlib
import json
import math
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypedDict, TypeVar

import cv2
import numpy as np

REPEAT_COUNT = 3
UPSCALING_FACTOR = 2  # PuRe and ElSe have their highest detection rate at this scale
IRIS_INPUT_SIZE_PX = 64
IRIS_MARGIN_FRACTION = 0.2  # of the crop, on each side; the model expects the eye to span under half of its input
EYE_CORNER_LANDMARKS = (0, 8)
EYELID_MIDPOINT_LANDMARKS = (4, 12)

Result = TypeVar("Result")


class EyePrediction(TypedDict, total=False):
    """A method's result for one image. Every method sets `pupil`, and the other keys only if it estimates them."""

    pupil: Sequence[float] | None
    glints: list[Sequence[float]]
    state: str
    eye_aspect_ratio: float


def time_detector(detector: Callable[[np.ndarray], Result], images: list[np.ndarray]) -> tuple[list[Result], float]:
    """Return the results of `detector`, and its minimum CPU time in ms per image in `REPEAT_COUNT` passes, summed over
    all threads.
    """
    cv2.setNumThreads(1)
    detector(images[0])
    min_cpu_s = math.inf
    for _ in range(REPEAT_COUNT):
        start_s = time.process_time()
        detections = [detector(image) for image in images]
        min_cpu_s = min(min_cpu_s, time.process_time() - start_s)
    return detections, 1000 * min_cpu_s / len(images)


def run_cheshm(detector_name: str, images: list[np.ndarray]) -> tuple[list[EyePrediction], float]:
    detect_pupil = importlib.import_module(f"cheshm.pupil_detectors.{detector_name}").detect_pupil
    upscaled_images = [
        cv2.resize(image, None, fx=UPSCALING_FACTOR, fy=UPSCALING_FACTOR, interpolation=cv2.INTER_CUBIC)
        for image in images
    ]
    detections, cpu_time_ms = time_detector(detect_pupil, upscaled_images)
    predictions: list[EyePrediction] = []
    for result in detections:
        centre_px = result and (result["ellipse"][0] if "ellipse" in result else result["center"])
        pupil_centre_px = (
            [(coordinate_px + 0.5) / UPSCALING_FACTOR - 0.5 for coordinate_px in centre_px] if centre_px else None
        )
        predictions.append({"pupil": pupil_centre_px})
    return predictions, cpu_time_ms


def run_iris_model(model_path: str, images: list[np.ndarray]) -> tuple[list[EyePrediction], float]:
    """Run MediaPipe's iris model directly on LiteRT, because MediaPipe's graph requires a complete face."""
    from ai_edge_litert.interpreter import Interpreter  # not installed in cheshm's environment

    interpreter = Interpreter(model_path, num_threads=1)
    interpreter.allocate_tensors()
    input_index = interpreter.get_input_details()[0]["index"]
    contour_index, iris_index = (output["index"] for output in interpreter.get_output_details())

    def detect_iris(image: np.ndarray) -> EyePrediction:
        height_px, width_px = image.shape
        scale = max(height_px, width_px) * (1 + 2 * IRIS_MARGIN_FRACTION) / IRIS_INPUT_SIZE_PX
        origin_px = (np.array([width_px, height_px]) - 1 - scale * (IRIS_INPUT_SIZE_PX - 1)) / 2
        patch = cv2.warpAffine(
            cv2.GaussianBlur(image, (0, 0), scale / 3),
            np.column_stack([scale * np.eye(2), origin_px]),
            (IRIS_INPUT_SIZE_PX, IRIS_INPUT_SIZE_PX),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        patch = cv2.normalize(patch, np.empty(0), 0, 1, cv2.NORM_MINMAX, cv2.CV_32F)
        interpreter.set_tensor(input_index, cv2.cvtColor(patch, cv2.COLOR_GRAY2RGB)[None])
        interpreter.invoke()
        contour = interpreter.get_tensor(contour_index).reshape(-1, 3)[:, :2]
        eye_height = math.dist(*(contour[index] for index in EYELID_MIDPOINT_LANDMARKS))
        eye_width = math.dist(*(contour[index] for index in EYE_CORNER_LANDMARKS))
        pupil_centre_px = origin_px + scale * (interpreter.get_tensor(iris_index)[0, :2] - 0.5)
        return {"pupil": pupil_centre_px.tolist(), "eye_aspect_ratio": eye_height / eye_width}

    return time_detector(detect_iris, images)


def read_image(path: str) -> np.ndarray:
    image = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
    if image is None:
        sys.exit(f"{path}: cannot decode the image")
    return image


def main() -> None:
    method_name = sys.argv[1]
    images = [read_image(path) for path in json.load(sys.stdin)]
    print(json.dumps(run_iris_model(sys.argv[2], images) if method_name == "iris" else run_cheshm(method_name, images)))


if __name__ == "__main__":
    main()
