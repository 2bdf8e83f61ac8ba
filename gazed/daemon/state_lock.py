"""Gives one daemon the exclusive use of a state directory."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from gazed.errors import GazedError
from gazed.fileio.atomic_write import make_private_directory


@contextlib.contextmanager
def lock_state_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`, or raise GazedError if another daemon holds the lock.

    The kernel releases the lock when its process ends. The directory itself is locked, which also works on a full or
    read-only disk. A directory that cannot be opened or locked is not an error here: the daemon tracks without it, and
    reports each failed write as a fault.
    """
    with contextlib.ExitStack() as stack:
        try:
            make_private_directory(directory)
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GazedError(f"{directory}: is in use by another gazed; stop it, or choose another state_dir") from None
        except (GazedError, OSError):
            pass
        yield
