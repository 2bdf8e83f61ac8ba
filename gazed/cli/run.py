"""Run the daemon."""

import argparse
import functools
import signal
from pathlib import Path

CONFIG_KEYS_BY_OPTION = {
    "rig": "rig",
    "source": "source",
    "scene": "scene",
    "loop": "loop",
    "fps": "fps",
    "state_dir": "state_dir",
    "head_tracker": "head.tracker",
    "publish": "publish.endpoint",
    "control": "control.endpoint",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", type=Path, help="the configuration file")
    parser.add_argument("--check", action="store_true", help="validate the files, models and sockets, then exit")
    argument_group = parser.add_argument_group("configuration overrides (also usable without --config)")
    argument_group.add_argument("--rig", metavar="FILE", help="the rig file")
    argument_group.add_argument(
        "--source", help="camera, a device such as /dev/video0, simulator, a video, an image directory or a recording"
    )
    argument_group.add_argument("--scene", choices=["kiosk", "cabin"], help="the simulator's scene (default: kiosk)")
    argument_group.add_argument("--loop", action="store_const", const=True, help="restart a file source at its end")
    argument_group.add_argument(
        "--fps", type=float, help="frame rate of a file source (default: the video's; 60 for images)"
    )
    argument_group.add_argument("--head-tracker", choices=["mesh", "moments"], help="the head tracker (default: mesh)")
    argument_group.add_argument(
        "--publish", metavar="ENDPOINT", help="the stream's endpoint: ipc://PATH or tcp://ADDRESS:PORT"
    )
    argument_group.add_argument("--control", metavar="ENDPOINT", help="the control socket's endpoint")
    argument_group.add_argument(
        "--state-dir", metavar="DIRECTORY", help="the directory for profiles, zones and recordings"
    )


def run(options: argparse.Namespace) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the slow imports finish and the daemon installs its handler
    from gazed.daemon.config import load_config
    from gazed.daemon.main import run_daemon
    from gazed.daemon.preflight import check_startup

    option_values = {key: getattr(options, option_name) for option_name, key in CONFIG_KEYS_BY_OPTION.items()}
    config_overrides = {key: value for key, value in option_values.items() if value is not None}
    read_config = functools.partial(load_config, options.config, config_overrides)
    if options.check:
        for endpoint in check_startup(read_config()):
            print(f"A daemon is running at {endpoint}; it can reload this configuration, but a second cannot start.")
        print("The configuration and the rig file are valid.")
    else:
        run_daemon(read_config)
