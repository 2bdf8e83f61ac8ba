"""A mounted file system of a few megabytes, which tests can fill or remount read-only."""

import subprocess
from contextlib import contextmanager, suppress

import pytest


@contextmanager
def mount_small_disk(directory, size_mb):
    directory.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size_mb}m", "tmpfs", directory]).returncode:
        pytest.skip("mounting a tmpfs requires root")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def remount_disk(directory, mode):
    subprocess.run(["mount", "-o", f"remount,{mode}", directory], check=True)


def fill_disk(directory, spare_bytes=0):
    """Fill the file system until only `spare_bytes` are free. Returns the path of the filler file."""
    filler_path = directory / "filler"
    with filler_path.open("ab", buffering=0) as file:
        with suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        file.truncate(file.tell() - spare_bytes)
    return filler_path
