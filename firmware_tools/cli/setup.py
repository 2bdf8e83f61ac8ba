"""Configure the service for the connected camera, test it, and start it."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from firmware_tools.install import system
from firmware_tools.install.installer import pause_service, restart_service
from firmware_tools.install.release import Release, get_current_release
from firmware_tools.setup.catalogue import find_board
from firmware_tools.setup.configuration import generate_files, write_files
from firmware_tools.setup.questions import Questionnaire, add_question_arguments
from gazed.analysis.diagnostics.system_info import read_board_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if a check of the doctor fails. The service is started in either case."
    parser.add_argument("--yes", action="store_true", help="ask nothing: use the defaults, and fail if there is none")
    parser.add_argument("--no-doctor", action="store_true", help="skip the checks, which need a person at the camera")
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIRECTORY",
        type=Path,
        help="only write the two files there; needs no service or root",
    )
    add_question_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if options.output:
        _configure(options, options.output)
        return 0
    system.require_root_and_systemd()
    release = get_current_release()
    os.umask(0o022)
    with pause_service():
        _configure(options, system.CONFIG_DIRECTORY)
        has_passed = options.no_doctor or _run_doctor(release)
        restart_service()
    print("The service is running. To see the gaze and to calibrate: sudo gazed-tools enable console")
    if not has_passed:
        print("A check failed. After the fix that it names, repeat the command at the top of the configuration file.")
    return int(not has_passed)


def _configure(options: argparse.Namespace, directory: Path) -> None:
    board_model = read_board_model()
    print(f"Board: {board_model or 'unknown'}")
    questionnaire = Questionnaire(options, is_interactive=not options.yes and sys.stdin.isatty())
    write_files(generate_files(questionnaire, find_board(board_model), directory), directory)
    print(f"For identical devices: sudo gazed-tools setup --yes {questionnaire.format_options()}")


def _run_doctor(release: Release) -> bool:
    """Run `gazed doctor` as the service's user, to test that user's permissions and read the service's Numba cache."""
    print("Sit in front of the camera and look at it.", flush=True)
    command = (release.directory / "bin/gazed", "doctor", "--config", system.CONFIG_PATH)
    with release.make_service_environment() as environment:
        result = subprocess.run(command, env=environment, **system.get_user_options(system.SERVICE_USER))
    return not result.returncode
