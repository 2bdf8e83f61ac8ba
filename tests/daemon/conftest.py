from contextlib import ExitStack

import pytest

from gazed.examples import KIOSK_RIG
from tests.support.daemon_harness import DaemonHarness


@pytest.fixture
def harness_factory(short_tmp_path):
    """Creates a DaemonHarness. All harnesses and daemon processes of a test share their endpoints and state."""
    with ExitStack() as stack:
        yield lambda config_path=None, **overrides: stack.enter_context(
            DaemonHarness(short_tmp_path, config_path, overrides)
        )


@pytest.fixture
def no_camera_config(short_tmp_path):
    """The path of a configuration file whose camera device does not exist."""
    path = short_tmp_path / "gazed.toml"
    path.write_text(f'rig = "{KIOSK_RIG}"\ncamera.device = "{short_tmp_path}/unplugged"\n')
    return path
