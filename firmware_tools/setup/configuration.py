"""Ask the setup's questions, and write the validated configuration and rig file."""

import itertools
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

from firmware_tools.setup.camera import CameraSelection, select_camera
from firmware_tools.setup.catalogue import Board
from firmware_tools.setup.geometry import measure_rig
from firmware_tools.setup.questions import AXES_EXPLANATION, Questionnaire, make_choice_parser, make_number_parser
from firmware_tools.toml_writer import format_toml
from gazed.daemon.config import load_config
from gazed.daemon.devices import check_devices
from gazed.daemon.preflight import check_screen_shapes
from gazed.errors import GazedError
from gazed.examples import EXAMPLES_DIRECTORY
from gazed.fileio.atomic_write import write_atomically
from gazed.fileio.config_loader import read_toml

CONFIG_FILE_NAME = "gazed.toml"
RIG_FILE_NAME = "rig.toml"
# The example whose [camera] table has the rate and the exposure range of each level.
LEVEL_EXAMPLES = {"camera": "camera-only.toml", "illuminators": "illuminators.toml", "strobed": "pi5-kiosk.toml"}
SAFETY_KEYS = ("wavelength_nm", "intensity_mw_sr", "emitter_mm", "nearest_eye_mm")
REPLACED_KEYS = ("source", "scene", "loop", "fps", "camera", "leds")
DEFAULT_DRIVER_PROFILE = "standard"

TomlTable = dict[str, Any]


def generate_files(questionnaire: Questionnaire, board: Board, directory: Path) -> dict[str, str]:
    """Return the validated file contents by file name.

    Other tables of the configuration in `directory` are retained.
    """
    config_path = directory / CONFIG_FILE_NAME
    config = read_toml(config_path) if config_path.exists() else {"format": 1}
    use_case = questionnaire.get_answer("use", make_choice_parser(("kiosk", "cabin")))
    hardware_level = questionnaire.get_answer("level", make_choice_parser(list(LEVEL_EXAMPLES)))
    example_camera = read_toml(EXAMPLES_DIRECTORY / LEVEL_EXAMPLES[hardware_level])["camera"]
    camera = select_camera(questionnaire, board, example_camera["rate_hz"])
    if hardware_level != "camera" and camera.module and camera.module.blocks_infrared:
        print("Warning: this module has an infrared filter, so it cannot see infrared LEDs. Use its NoIR version.")
    driver_side = (
        questionnaire.get_answer("driver-side", make_choice_parser(("left", "right"))) if use_case == "cabin" else None
    )
    print(AXES_EXPLANATION)
    rig = measure_rig(questionnaire, camera.intrinsics, driver_side, has_leds=hardware_level != "camera")

    config = {key: value for key, value in config.items() if key not in REPLACED_KEYS} | {"rig": RIG_FILE_NAME}
    config["camera"] = _make_camera_table(camera, example_camera["exposure_range_s"], rig["camera"])
    if hardware_level == "strobed":
        _add_led_driver(config, questionnaire, board, camera)
    _set_driver_monitoring(config, driver_side)
    questionnaire.reject_unused_options()

    header = f"Written by: gazed-tools setup {questionnaire.format_options()}"
    file_contents = {RIG_FILE_NAME: format_toml(rig, header), CONFIG_FILE_NAME: format_toml(config, header)}
    _validate_texts(file_contents)
    return file_contents


def write_files(file_contents: dict[str, str], directory: Path) -> None:
    """Write `file_contents`, keyed by file name, to `directory`.

    An existing file with different content is first copied to a numbered backup.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for name, file_content in file_contents.items():
        path = directory / name
        backup_note = ""
        if path.exists() and path.read_bytes() != file_content.encode():
            backup_paths = (path.with_name(f"{name}.~{backup_number}~") for backup_number in itertools.count(1))
            backup_path = next(candidate for candidate in backup_paths if not candidate.exists())
            shutil.copy(path, backup_path)
            backup_note = f"; its previous content is in {backup_path}"
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(file_content, encoding="utf-8")
        print(f"Wrote {path}{backup_note}")


def _make_camera_table(camera: CameraSelection, exposure_range_s: list[float], rig_camera: TomlTable) -> TomlTable:
    table = {"device": str(camera.info.device), "rate_hz": camera.rate_hz, "exposure_range_s": exposure_range_s}
    distance_mm = math.dist(rig_camera["position_mm"], rig_camera["aim_mm"])
    if camera.info.has_lens_motor and camera.module and (focus_code := camera.module.compute_focus_code(distance_mm)):
        table["controls"] = {"focus_absolute": focus_code}
    return table


def _add_led_driver(config: TomlTable, questionnaire: Questionnaire, board: Board, camera: CameraSelection) -> None:
    """Copy the LED wiring into `config`, and complete its eye-safety values, which have no defaults."""

    def parse_wiring(text: str) -> TomlTable:
        example_path = EXAMPLES_DIRECTORY / text
        wiring_config = read_toml(example_path if example_path.exists() and not Path(text).exists() else Path(text))
        leds = wiring_config.get("leds")
        if not isinstance(leds, dict) or "driver" not in leds or not isinstance(leds.get("safety", {}), dict):
            raise ValueError(f"{text} has no valid [leds] table with a driver")
        return wiring_config

    wiring = questionnaire.get_answer("wiring", parse_wiring, board.wiring_example)
    leds = config["leds"] = wiring["leds"]
    if isinstance(wiring.get("camera"), dict) and "exposure_range_s" in wiring["camera"]:
        config["camera"]["exposure_range_s"] = wiring["camera"]["exposure_range_s"]
    if leds.get("strobe") == "timed" and not (camera.module and camera.module.has_global_shutter):
        print('A timed strobe requires a global-shutter CSI sensor, so leds.strobe is "continuous".')
        leds["strobe"] = "continuous"
    safety_table = leds.setdefault("safety", {})
    for key in SAFETY_KEYS:
        name = key.replace("_", "-")
        if key not in safety_table or questionnaire.is_given(name):
            safety_table[key] = questionnaire.get_answer(name, make_number_parser(0.1, 1_000_000))


def _set_driver_monitoring(config: TomlTable, driver_side: str | None) -> None:
    """Enable driver monitoring in `config` for a driver on `driver_side`, or disable it if `driver_side` is None."""
    attention = config.setdefault("attention", {})
    driver = attention.setdefault("driver", {}) if isinstance(attention, dict) else None
    if not isinstance(driver, dict):
        return  # validation reports it
    if driver_side:
        driver.update(profile=driver.get("profile", DEFAULT_DRIVER_PROFILE), side=driver_side)
    else:
        driver.pop("profile", None)


def _validate_texts(file_contents: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for name, file_content in file_contents.items():
            Path(directory, name).write_text(file_content, encoding="utf-8")
        try:
            config = load_config(Path(directory, CONFIG_FILE_NAME))
            rig = config.load_rig()
            check_screen_shapes(rig, config.rig)
            check_devices(config, rig)
        except GazedError as error:
            raise GazedError(f"nothing was written: {str(error).replace(f'{directory}/', '')}") from error
