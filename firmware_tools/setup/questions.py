"""The questions of the setup. Each is also a command-line option."""

import argparse
import math
import re
import shlex
from collections.abc import Callable, Sequence
from typing import TypeVar

from firmware_tools.rig_calibration.lens_import import DISTORTION_MODELS
from gazed.errors import GazedError
from gazed.fileio.config_loader import quote_text
from gazed.numeric.angles import Vector

Answer = TypeVar("Answer")

# By option name.
QUESTIONS = {
    "use": "The use: kiosk (gaze on a screen) or cabin (driver monitoring)",
    "level": "The illumination: camera (none), illuminators (ready-made ones) or strobed (LEDs that gazed drives)",
    "device": "The camera's path",
    "lens-calibration": "A lens calibration file of OpenCV or ROS, or none",
    "distortion-model": f"The calibration's model, if its file does not state it: {', '.join(DISTORTION_MODELS)}",
    "mode": "The image's WIDTH x HEIGHT in pixels",
    "rate-hz": "The frame rate in Hz",
    "focal-mm": "The lens's focal length in mm",
    "fov-deg": "The horizontal field of view in this mode, in degrees",
    "screen-mm": "The screen's WIDTH x HEIGHT in mm, without its bezel",
    "screen-px": "The screen's WIDTH x HEIGHT in pixels",
    "camera-mm": "The lens's X Y Z from the screen's centre, such as 0 -160 15",
    "driver-side": "The side of the vehicle on which the driver sits: left or right",
    "eyes-mm": "The X Y Z of the eyes when they are in the image's centre, from the screen's centre in a kiosk "
    "and from the lens in a cabin, such as 0 30 600",
    "leds-mm": "Each light's X Y Z from the lens, such as -170 0 0 170 0 0",
    "wiring": "An example or another configuration file whose [leds] table describes the wiring",
    "wavelength-nm": "The LEDs' wavelength in nm, from their datasheet",
    "intensity-mw-sr": "One LED's maximum on-axis intensity in mW/sr, at your circuit's current",
    "emitter-mm": "The diameter of one LED's emitting area in mm",
    "nearest-eye-mm": "The shortest distance in mm at which an eye can be from the LEDs",
}
AXES_EXPLANATION = "Positions are in mm. As the subject sees it, X is right, Y is up and Z points at them."


def add_question_arguments(parser: argparse.ArgumentParser) -> None:
    argument_group = parser.add_argument_group("answers", f"Those that are omitted are asked for. {AXES_EXPLANATION}")
    for name, question_text in QUESTIONS.items():
        argument_group.add_argument(
            f"--{name}", dest=name, nargs="+", metavar="VALUE", help=question_text[0].lower() + question_text[1:]
        )


class Questionnaire:
    """Takes each answer from `options`, else from the terminal if `is_interactive`, else from its default."""

    def __init__(self, options: argparse.Namespace, is_interactive: bool) -> None:
        self._given = {name: " ".join(tokens) for name in QUESTIONS if (tokens := getattr(options, name))}
        self._is_interactive = is_interactive
        self._answers: dict[str, str] = {}

    def is_given(self, name: str) -> bool:
        return name in self._given

    def get_answer(
        self, name: str, parse_answer: Callable[[str], Answer], default: str | None = None, prompt: bool = True
    ) -> Answer:
        """Return the parsed answer to question `name`. `parse_answer` raises ValueError for invalid text.

        If `prompt` is false, the question is never displayed.
        """
        should_prompt = prompt and self._is_interactive and name not in self._given
        while True:
            answer_text = _read_line(name, default) if should_prompt else self._given.get(name, default)
            if answer_text is None:
                raise GazedError(f"--{name} is required. {QUESTIONS[name]}")
            try:
                answer = parse_answer(answer_text)
            except (ValueError, GazedError) as error:
                if not should_prompt:
                    raise GazedError(f"--{name}: {error}") from error
                print(error)
            else:
                self._answers[name] = answer_text
                return answer

    def reject_unused_options(self) -> None:
        if unused_names := [name for name in self._given if name not in self._answers]:
            raise GazedError(f"--{unused_names[0]} does not apply to this camera, use and level; remove it")

    def format_options(self) -> str:
        """Return the command-line options that reproduce all answers."""
        return shlex.join(
            token for name, answer_text in self._answers.items() for token in (f"--{name}", *answer_text.split(" "))
        )


def make_choice_parser(choices: Sequence[str]) -> Callable[[str], str]:
    def parse_choice(text: str) -> str:
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}, got {quote_text(text)}")
        return text

    return parse_choice


def make_number_parser(minimum: float, maximum: float) -> Callable[[str], float]:
    return lambda text: _parse_numbers(text, 1, minimum, maximum)[0]


def parse_size_mm(text: str) -> tuple[float, float]:
    width, height = _parse_numbers(text, 2, 40, 10_000)  # the minimum rejects most sizes in centimetres or inches
    return width, height


def parse_size_px(text: str) -> tuple[int, int]:
    width, height = _parse_numbers(text, 2, 16, 16_384)
    return round(width), round(height)


def parse_point_mm(text: str) -> Vector:
    x, y, z = _parse_numbers(text, 3, -5000, 5000)
    return x, y, z


def parse_points_mm(text: str) -> list[Vector]:
    tokens = _split_words(text)
    if not tokens or len(tokens) % 3:
        raise ValueError(f"expected three numbers for each position, got {quote_text(text)}")
    return [parse_point_mm(" ".join(tokens[index : index + 3])) for index in range(0, len(tokens), 3)]


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\s,x×]+", text.lower())


def _parse_numbers(text: str, expected_count: int, minimum: float, maximum: float) -> list[float]:
    try:
        numbers = [float(token) for token in _split_words(text)]
    except ValueError:
        numbers = [math.nan]
    if len(numbers) != expected_count or not all(minimum <= number <= maximum for number in numbers):
        expected = "a number" if expected_count == 1 else f"{expected_count} numbers"
        raise ValueError(f"expected {expected} from {minimum:.10g} to {maximum:.10g}, got {quote_text(text)}")
    return numbers


def _read_line(name: str, default_answer: str | None) -> str:
    try:
        return (
            input(f"{QUESTIONS[name]}{f' [{default_answer}]' if default_answer else ''}: ").strip()
            or default_answer
            or ""
        )
    except EOFError:
        raise GazedError(f"the input ended before the answer to --{name}") from None
