"""Run `gazed-tools` in a subprocess."""

import subprocess
import sys

from tests.support.daemon_process import TIMEOUT_S

GAZED_TOOLS_COMMAND = [sys.executable, "-c", "import sys, firmware_tools.cli.main as tools; sys.exit(tools.main())"]


def run_gazed_tools(*arguments):
    return subprocess.run(
        [*GAZED_TOOLS_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=TIMEOUT_S
    )
