import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gazed.errors import GazedError
from gazed.fileio.atomic_write import make_private_directory, remove_file, write_atomically


@pytest.fixture
def existing_path(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    return tmp_path / "out.csv"


def test_write_atomically_preserves_mode_and_symlink_of_existing_file(existing_path):
    existing_path.chmod(0o640)
    link_path = existing_path.with_name("link.csv")
    link_path.symlink_to(existing_path)
    with write_atomically(link_path) as temporary_path:
        temporary_path.write_text("new")
        assert existing_path.read_text() == "old"
    assert (existing_path.read_text(), existing_path.stat().st_mode & 0o777, link_path.is_symlink()) == (
        "new",
        0o640,
        True,
    )


@pytest.mark.parametrize(
    ("failure", "expected_type"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "Full"), GazedError)],
)
def test_write_atomically_keeps_old_content_and_removes_temporary_file_on_error(existing_path, failure, expected_type):
    with pytest.raises(expected_type), write_atomically(existing_path) as temporary_path:
        temporary_path.write_text("half")
        raise failure
    assert [path.read_text() for path in existing_path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "cause"), [("", "is a directory"), ("missing/out.csv", "No such file")])
def test_write_atomically_names_cause_for_unwritable_path(tmp_path, name, cause):
    with pytest.raises(GazedError, match=cause), write_atomically(tmp_path / name):
        pass


def test_write_atomically_yields_device_path_unchanged():
    with write_atomically(Path("/dev/null")) as temporary_path:
        assert temporary_path == Path("/dev/null")


def test_file_operations_sync_content_before_rename_and_directory_after_it(tmp_path, monkeypatch):
    path = tmp_path / "a/b/out.csv"
    sync_log = []
    original_fsync = os.fsync

    def record_fsync(descriptor):
        synced_path = Path(f"/proc/self/fd/{descriptor}").resolve()
        sync_log.append(
            (
                synced_path.read_text() if synced_path.is_file() else str(synced_path.relative_to(tmp_path)),
                path.exists(),
            )
        )
        original_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    make_private_directory(path.parent)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("content")
    remove_file(path)
    assert sync_log == [(".", False), ("a", False), ("content", False), ("a/b", True), ("a/b", False)]
    assert {directory.stat().st_mode & 0o777 for directory in tmp_path.rglob("*")} == {0o700}


def test_temporary_file_inherits_private_mode(existing_path):
    existing_path.chmod(0o600)
    with write_atomically(existing_path) as temporary_path:
        assert temporary_path.stat().st_mode & 0o777 == 0o600


WRITER_SCRIPT = """
import pathlib, sys
from gazed.fileio.atomic_write import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as temporary_path:
    print(temporary_path.name, flush=True)
    input()
"""


def test_write_atomically_removes_temporary_files_of_terminated_processes_only(existing_path):
    def start_writer():
        return subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, existing_path], stdin=-1, stdout=-1, text=True)

    with start_writer() as running_writer, start_writer() as killed_writer:
        active_name, stale_name = (writer.stdout.readline().strip() for writer in (running_writer, killed_writer))
        killed_writer.kill()
        killed_writer.wait()
        assert {path.name for path in existing_path.parent.iterdir()} == {existing_path.name, active_name, stale_name}
        with write_atomically(existing_path):
            pass
        assert {path.name for path in existing_path.parent.iterdir()} == {existing_path.name, active_name}
        running_writer.communicate("\n")
    assert running_writer.returncode == 0
