import os
import subprocess
import sys

import pytest

from tests.support.small_disk import fill_disk, mount_small_disk, remount_disk

CALLER_SOURCE = """
from example import callee
from gazed.numeric.jit import jit_compile

@jit_compile
def double_shifted(value):
    return 2 * callee.shift_value(value)
"""
CALLEE_SOURCE = """
from example.constants import SHIFT
from gazed.numeric.jit import jit_compile

@jit_compile
def shift_value(value):
    return value {} SHIFT
"""
CALLER_SCRIPT = """
from example.caller import double_shifted
print(double_shifted(1.0), sum(double_shifted.stats.cache_hits.values()))
"""
WARM_UP_SCRIPT = """
from numba.core import event
from gazed.examples import KIOSK_RIG
from gazed.pipeline.pipeline import Pipeline
from gazed.rig import load_rig

with event.install_recorder("numba:compile") as recorder:
    Pipeline(load_rig(KIOSK_RIG)).warm_up()
print(len(recorder.buffer))
"""


def run_caller(directory, operator="+", shift=3, cache_name="cache"):
    """Write the example package with `operator` and `shift` to `directory`, and call it in a subprocess.

    Return its result and its count of cache hits.
    """
    package_directory = directory / "example"
    package_directory.mkdir(exist_ok=True)
    (package_directory / "caller.py").write_text(CALLER_SOURCE)
    (package_directory / "callee.py").write_text(CALLEE_SOURCE.format(operator))
    (package_directory / "constants.py").write_text(f"SHIFT = {shift}")
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_DIR": str(directory / cache_name)}
    output = subprocess.check_output([sys.executable, "-c", CALLER_SCRIPT], text=True, env=environment, cwd=directory)
    result, hit_count = output.split()
    return float(result), int(hit_count)


def test_cache_is_used_until_callee_or_indirectly_imported_constant_changes(tmp_path):
    assert run_caller(tmp_path) == (8, 0)
    assert run_caller(tmp_path) == (8, 1)
    assert run_caller(tmp_path, "-", 3) == (-4, 0)
    assert run_caller(tmp_path, "-", 5) == (-8, 0)
    assert len(list(tmp_path.glob("cache/example.caller-*/*"))) == 1  # the outdated caches are deleted


@pytest.mark.parametrize(("suffix", "kept_fraction"), [("nbi", 0.0), ("nbc", 0.5)])
def test_truncated_cache_file_is_recompiled(tmp_path, suffix, kept_fraction):
    run_caller(tmp_path)
    for path in tmp_path.rglob(f"*.{suffix}"):
        cache_bytes = path.read_bytes()
        path.write_bytes(cache_bytes[: int(kept_fraction * len(cache_bytes))].rstrip(b"."))
    assert [run_caller(tmp_path) for _ in range(2)] == [(8, 0), (8, 1)]


def test_function_runs_if_cache_directory_cannot_be_created(tmp_path):
    (tmp_path / "file").touch()
    assert run_caller(tmp_path, cache_name="file/cache") == (8, 0)


def test_function_runs_if_cache_file_system_is_full_or_read_only(tmp_path):
    with mount_small_disk(tmp_path / "cache", size_mb=40) as directory:
        filler_path = fill_disk(directory)
        assert run_caller(tmp_path) == (8, 0)
        filler_path.unlink()
        run_caller(tmp_path)
        filler_path = fill_disk(directory)
        assert run_caller(tmp_path) == (8, 1)  # an existing cache is still loaded
        filler_path.unlink()
        remount_disk(directory, "ro")
        assert run_caller(tmp_path) == (8, 0)


def test_second_warm_up_compiles_nothing():
    subprocess.run([sys.executable, "-c", WARM_UP_SCRIPT], check=True)
    assert subprocess.check_output([sys.executable, "-c", WARM_UP_SCRIPT], text=True).strip() == "0"
