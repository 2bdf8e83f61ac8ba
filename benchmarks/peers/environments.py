"""Creates virtual environments for the peers, whose dependencies conflict with gazed's, and runs scripts in them."""

import os
import subprocess
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

from gazed.errors import GazedError

RUNNER_DIRECTORY = Path(__file__).with_name("runners")
PEER_REQUIREMENTS = {
    "mediapipe": "mediapipe==0.10.18",  # requires Python 3.12 or older
    "remodnav": "remodnav==1.1.2",
    "pymovements": "pymovements==0.28.0",
    "bids-validator": "bids-validator-deno==3.0.2",
    "cheshm": "cheshm==2.5.0",
}


def get_peer_python(peer_name: str, environment_directory: Path | None = None) -> Path:
    """Return the interpreter of `environment_directory`, or of a cached environment that is created on first use."""
    if environment_directory:
        python_path = environment_directory / "bin/python"
        if not python_path.exists():
            raise GazedError(f"{environment_directory}: is not a virtual environment, because it has no bin/python")
        return python_path
    requirement = PEER_REQUIREMENTS[peer_name]
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    environment_directory = cache_directory / "gazed/peers" / requirement.replace("==", "-")
    python_path = environment_directory / "bin/python"
    completion_marker = environment_directory / "complete"
    if not completion_marker.exists() or not python_path.exists():
        print(f"Installing {requirement} in {environment_directory}", file=sys.stderr)
        venv.create(environment_directory, clear=True, symlinks=True, with_pip=True)
        if subprocess.run([python_path, "-m", "pip", "install", "--quiet", requirement]).returncode:
            raise GazedError(f"cannot install {requirement} with {sys.executable}; pass an environment that has it")
        completion_marker.touch()
    return python_path


def capture_output(
    command: Sequence[str | Path], input_text: str = "", extra_variables: dict[str, str] | None = None
) -> str:
    """Run `command` with `extra_variables` added to its environment, and return its standard output."""
    environment_variables = os.environ | (extra_variables or {})
    process = subprocess.run(command, input=input_text, capture_output=True, text=True, env=environment_variables)
    if process.returncode:
        raise GazedError(f"{command[0]} exited with status {process.returncode}:\n{process.stderr.strip()}")
    return process.stdout
