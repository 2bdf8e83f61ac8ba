import re

from tests.support.benchmark_process import run_benchmark


def test_peak_memory_excludes_previous_command():
    process = run_benchmark("command-time", "--sizes", "small", "--only", "track features", "keys")
    assert process.returncode == 0, process.stderr
    track_mb, keys_mb = map(int, re.findall(r"(\d+) MB", process.stdout))
    assert 0 < keys_mb < track_mb / 2
