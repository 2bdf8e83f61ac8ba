from contextlib import closing

import pytest

from gazed.bridge import stream
from tests.support.fake_daemon import FakeDaemon


@pytest.fixture
def fake_daemon(short_tmp_path):
    with closing(FakeDaemon(short_tmp_path)) as daemon:
        yield daemon


@pytest.fixture
def short_stream_timeout(monkeypatch):
    monkeypatch.setattr(stream, "STREAM_TIMEOUT_S", 0.4)


@pytest.fixture
def read_error(run_in_process, capfd):
    """A function that runs a `gazed` command that must fail, and returns the last line of its stderr."""

    def run_failing_command(*arguments):
        try:
            result = run_in_process("gazed", *arguments)
        except SystemExit as exit_request:  # from argparse
            assert exit_request.code == 2
            return capfd.readouterr().err.splitlines()[-1]
        assert result.returncode == 1
        return result.stderr.splitlines()[-1]

    return run_failing_command
