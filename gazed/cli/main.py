"""The `gazed` entry point. It imports only the selected command, to minimize the startup time."""

import argparse
import importlib
import os
import sys

from gazed import __version__
from gazed.errors import GazedError

COMMANDS = {
    "demo": "run the daemon on a simulated subject",
    "run": "run the daemon",
    "watch": "print the stream",
    "ctl": "call the control socket",
    "console": "serve the web console for rig setup and calibration",
    "bridge": "connect gazed to another protocol, such as CAN, MQTT or WebSocket",
    "alarm": "sound a buzzer or a loudspeaker on a driver alert",
    "clips": "save a short video around each driver alert",
    "analyze": "turn a video or other file into samples, events, alerts and a report; needs no rig",
    "track": "track a video, image directory, recording or feature table into a CSV file",
    "calibrate": "fit a subject's eye model from a file and its targets",
    "validate": "report accuracy, precision and data loss",
    "export": "write a recording as CSV, BIDS or MP4",
    "report": "write a recording's heat map, scan path, glances and events as HTML",
    "inspect": "extract features from still images of eyes or faces",
    "bench": "measure the cost of each stage, and the sustainable frame rate",
    "doctor": "check the camera, LEDs, models and speed of this rig",
    "models": "download the face models, and compile the tracker",
}


def dispatch_command(program_name: str, package_name: str, commands: dict[str, str]) -> int:
    """Run the module of `package_name` that the first argument names.

    Each module defines `add_arguments(parser)` and `run(options)`.
    """
    # BLAS threading is slower than one thread on small matrices. This must be set before NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = argparse.ArgumentParser(program_name)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    try:
        for name, summary in commands.items():
            subparser = subparsers.add_parser(name, help=summary, description=summary)
            if sys.argv[1:2] == [name]:
                module = importlib.import_module(f"{package_name}.{name.replace('-', '_')}")
                module.add_arguments(subparser)
                subparser.set_defaults(run=module.run)
        options = parser.parse_args(sys.argv[1:] or ["--help"])
        return options.run(options) or 0
    except GazedError as error:
        print(f"{program_name}: {error}", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # otherwise the flush at exit raises again
        return 0
    except OSError as error:
        error_detail = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"{program_name}: {error_detail}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def main() -> int:
    return dispatch_command("gazed", "gazed.cli", COMMANDS)
