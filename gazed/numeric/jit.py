"""Numba compilation with one set of options, and an on-disk cache that is keyed by a hash of the source.

Numba invalidates a cached function only when its own file changes, so it would keep an outdated callee or constant
from another file. Each module therefore gets a cache directory that is named by the hash of its source and of all the
project modules that it imports, directly or indirectly.
"""

import functools
import hashlib
import logging
import os
import pickle
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

MIN_FREE_BYTES = 32 << 20  # more than the whole cache; Numba raises from the compiled call if it cannot write

_FAST_MATH_FLAGS = {"nsz", "arcp", "contract", "afn", "reassoc"}  # all except nnan and ninf: the code tests for NaN
_TOP_LEVEL_IMPORT = re.compile(r"^(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)

logger = logging.getLogger(__name__)


def jit_compile(function: Function) -> Function:
    """Compile `function` at its first call and cache the result. The compiled code releases the GIL."""
    cache_directory = _prepare_cache_directory(function.__module__)
    jit_decorator = numba.njit(cache=bool(cache_directory), nogil=True, fastmath=_FAST_MATH_FLAGS, error_model="numpy")
    config: Any = numba.config  # its attributes are created at import time, so they have no type stubs
    original_directory = config.CACHE_DIR
    config.CACHE_DIR = cache_directory or ""  # the setting behind NUMBA_CACHE_DIR, which the decorator reads
    try:
        return cast(Function, jit_decorator(function))
    finally:
        config.CACHE_DIR = original_directory


@functools.cache
def _prepare_cache_directory(module_name: str) -> str | None:
    """Return the module's cache directory after deleting outdated and corrupt caches, or None if it is unusable."""
    user_cache_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's raises without a home)
    cache_root = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(user_cache_directory, "gazed", "numba"))
    # The path distinguishes installations that share the root, so that they do not delete each other's caches.
    path_hash = hashlib.sha256(os.fsencode(sys.modules[module_name].__file__ or "")).hexdigest()[:8]
    directory = cache_root / f"{module_name}-{path_hash}" / _hash_module_sources(module_name)
    try:
        cache_root.mkdir(parents=True, exist_ok=True)
        for existing_directory in directory.parent.glob("*"):
            if existing_directory != directory or any(map(_is_truncated, directory.glob("*/*.nb[ic]"))):
                shutil.rmtree(existing_directory, ignore_errors=True)
        is_populated = any(directory.glob("*/*.nbi"))  # loading needs no free space
        if os.access(cache_root, os.W_OK) and (is_populated or shutil.disk_usage(cache_root).free >= MIN_FREE_BYTES):
            return str(directory)
        _warn_once(cache_root, f"it is read-only, or has less than {MIN_FREE_BYTES >> 20} MiB free")
    except OSError as error:
        _warn_once(cache_root, str(error.strerror))
    return None


@functools.cache
def _warn_once(root: Path, cause: str) -> None:
    logger.warning("cannot cache compiled code in %s: %s; every start compiles it again", root, cause)


def _is_truncated(path: Path) -> bool:
    """Return whether `path` lacks the final `pickle.STOP` opcode.

    Numba does not sync its cache files, so a power loss can truncate them.
    """
    try:
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() != pickle.STOP
    except OSError:  # empty or unreadable
        return True


def _hash_module_sources(module_name: str) -> str:
    package_names = {"gazed", module_name.partition(".")[0]}
    source_hashes: dict[str, bytes] = {}
    pending_names = [module_name]
    while pending_names:
        name = pending_names.pop()
        if name not in source_hashes and name in sys.modules and name.partition(".")[0] in package_names:
            source_hashes[name], imported_names = _scan_module(name)
            pending_names += imported_names
    return hashlib.sha256(b"".join(sorted(source_hashes.values()))).hexdigest()[:16]


@functools.cache
def _scan_module(module_name: str) -> tuple[bytes, list[str]]:
    """Return the hash of a loaded module's source, and the qualified names that it imports at the top level."""
    path = sys.modules[module_name].__file__
    source = Path(path).read_bytes() if path else b""
    imported_names = []
    for parent_module, members_text, name in _TOP_LEVEL_IMPORT.findall(source.decode()):
        imported_names += [
            parent_module or name,
            *(f"{parent_module}.{member_name}" for member_name in re.findall(r"\w+", members_text)),
        ]
    return hashlib.sha256(source).digest(), imported_names
