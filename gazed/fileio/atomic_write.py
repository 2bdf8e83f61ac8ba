"""Durable file operations: after a crash, a full disk or a power loss, a file has its old or its new content."""

import functools
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from gazed.errors import GazedError

# The name of a temporary file identifies its host and process, because several hosts may share a directory.
TEMPORARY_FILE_PREFIX = f".draft-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"


@contextmanager
def write_atomically(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty temporary file with the suffix of `path`, and rename it to `path` if the block succeeds.

    A new file gets `mode`, masked by the umask. An existing file keeps its mode, and a symbolic link keeps its target.
    """
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises if the parent lacks search permission)
        raise GazedError(f"{path}: is a directory; expected a file path")
    if os.access(path, os.F_OK) and not path.is_file():  # a device or a pipe cannot be replaced
        yield path
        return
    target_path = Path(os.path.realpath(path))
    _remove_stale_temporary_files(target_path.parent, os.getpid())
    temporary_path = target_path.with_name(f"{TEMPORARY_FILE_PREFIX}{os.getpid()}-{secrets.token_hex(4)}{path.suffix}")
    try:
        temporary_path.touch(mode, exist_ok=False)
    except OSError as error:
        raise GazedError(f"{path}: cannot write in {target_path.parent}: {error.strerror}") from error
    try:
        if target_path.exists():
            if not os.access(target_path, os.W_OK):
                raise GazedError(f"{path}: is write-protected; choose another path, or add write permission")
            temporary_path.chmod(target_path.stat().st_mode)
        yield temporary_path
        sync_path(temporary_path)
        temporary_path.replace(target_path)
        sync_path(target_path.parent)
    except OSError as error:
        if isinstance(error, BrokenPipeError) or error.filename not in (None, str(temporary_path), str(target_path)):
            raise  # the error concerns another file that the block used
        raise GazedError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_json(path: Path, value: object, mode: int = 0o666) -> None:
    with write_atomically(path, mode) as temporary_path:
        temporary_path.write_bytes(encode_indented_json(value))


def encode_indented_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def remove_file(path: Path) -> None:
    """Delete `path` if it exists, and sync its directory so that the deletion survives a power loss."""
    try:
        if os.path.lexists(path):
            path.unlink()
            sync_path(path.parent)
    except OSError as error:
        raise GazedError(f"{path}: cannot delete: {error.strerror}") from error


def make_private_directory(directory: Path) -> None:
    """Create `directory` and its missing parents with mode 0700, and sync each new entry."""
    try:
        for missing_directory in reversed([path for path in (directory, *directory.parents) if not path.is_dir()]):
            missing_directory.mkdir(0o700, exist_ok=True)
            sync_path(missing_directory.parent)
    except OSError as error:
        raise GazedError(f"{directory}: cannot create this directory: {error.strerror}") from error


def sync_path(path: Path) -> None:
    """Flush the content of a file, or the entries of a directory, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@functools.cache
def _remove_stale_temporary_files(directory: Path, own_pid: int) -> None:
    """Delete the temporary files of terminated processes.

    This runs once per `directory`, so a file with `own_pid` is from an earlier process with that PID.
    """
    with suppress(OSError):
        for path in list(directory.glob(f"{TEMPORARY_FILE_PREFIX}*")):
            pid_text = path.name.removeprefix(TEMPORARY_FILE_PREFIX).partition("-")[0]
            if pid_text.isdecimal() and (int(pid_text) == own_pid or not _is_process_running(int(pid_text))):
                path.unlink(missing_ok=True)


def _is_process_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    return True
