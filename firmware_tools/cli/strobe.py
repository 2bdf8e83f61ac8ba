"""Check the timing of the LEDs against the exposure."""

import argparse
from pathlib import Path

from firmware_tools.install.strobe import check_strobe
from firmware_tools.install.system import CONFIG_PATH
from gazed.cli.progress import show_progress
from gazed.daemon.config import load_config
from gazed.errors import GazedError
from gazed.illumination.manual_control import open_manual_capture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Stop the service, and put a sheet of white paper at the subject's head position."
    parser.add_argument("--config", metavar="FILE", type=Path, default=CONFIG_PATH, help="default: %(default)s")


def run(options: argparse.Namespace) -> int:
    config = load_config(options.config)
    if config.source != "camera" or config.leds.driver == "none":
        raise GazedError(f'{options.config}: the strobe check requires source = "camera" and a leds.driver')
    with open_manual_capture(config.load_rig(), config.camera, config.leds) as session:
        report = check_strobe(
            session, config.leds, config.camera.stamp_delay_s, lambda steps: show_progress(steps, "Sweeping")
        )
    print(f"light    {report.led_brightness:.1f} grey levels\nflicker  {report.flicker:.1%}")
    if (lead_time_s := report.pulse_lead_s) is not None:
        print(f"timing   the pulse is {abs(lead_time_s) * 1000:.2f} ms {'early' if lead_time_s > 0 else 'late'}")
    print("\n".join(f"FAIL     {fault}" for fault in report.faults) or "The LEDs are synchronized with the exposure.")
    return 1 if report.faults else 0
