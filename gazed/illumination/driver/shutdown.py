"""Turn the LEDs off after both the daemon and the driver process were killed.

The ExecStopPost command of systemd/gazed.service runs this module by name. It reads the driver configuration that the
daemon saved, because the configuration file may have been edited since the daemon loaded it.
"""

import os
import sys
from pathlib import Path

import msgspec

from gazed.errors import GazedError
from gazed.illumination.driver.gpio_pwm import open_pins, open_pwm
from gazed.illumination.driver.process import LedDriverConfig


def get_saved_config_path() -> Path | None:
    """Return the path of the saved `LedDriverConfig`, or None if the process does not run under systemd."""
    runtime_directory = os.environ.get("RUNTIME_DIRECTORY")
    return Path(runtime_directory, "leds.json") if runtime_directory else None


def main() -> int:
    path = get_saved_config_path()
    if path is None or not path.exists():
        return 0
    config = msgspec.json.decode(path.read_bytes(), type=LedDriverConfig)
    pwm_outputs = [open_pwm(pwm_channel, period_s) for pwm_channel, period_s in config.get_pwm_periods_s().items()]
    exit_status = 0
    for output in (open_pins(config.leds), *pwm_outputs):
        try:
            with output:
                pass  # opening and closing an output both drive it low
        except (GazedError, OSError) as error:
            print(f"gazed: cannot turn the LEDs off: {error}", file=sys.stderr)
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
