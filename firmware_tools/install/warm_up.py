"""Validate a configuration file and compile the code that it uses, without opening a device or a socket.

The installer, possibly that of an earlier release, runs `python -m firmware_tools.install.warm_up CONFIG`.
"""

import sys
from pathlib import Path

from gazed.daemon.config import load_config
from gazed.daemon.devices import check_devices
from gazed.errors import GazedError
from gazed.pipeline.pipeline import Pipeline


def warm_up_pipeline(config_path: Path) -> None:
    config = load_config(config_path)
    rig = config.load_rig()
    check_devices(config, rig)
    Pipeline(rig, config.tracker_settings, config.attention).warm_up()


if __name__ == "__main__":
    try:
        warm_up_pipeline(Path(sys.argv[1]))
    except GazedError as error:
        sys.exit(str(error))
