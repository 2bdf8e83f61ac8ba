import sys
from importlib.util import find_spec

import pytest

from benchmarks.__main__ import BENCHMARKS_BY_GROUP, main
from tests.support.benchmark_process import run_benchmark

BENCHMARK_NAMES = [name for benchmarks in BENCHMARKS_BY_GROUP.values() for name in benchmarks]


def test_entry_point_without_name_lists_every_benchmark():
    process = run_benchmark()
    assert process.returncode == 0, process.stderr
    assert set(BENCHMARK_NAMES) <= set(process.stdout.split())


@pytest.mark.parametrize("name", BENCHMARK_NAMES)
def test_benchmark_imports_and_prints_help(name, monkeypatch, capsys):
    if name == "frame-time" and not find_spec("onnx"):
        pytest.skip("requires the onnx package")
    monkeypatch.setattr(sys, "argv", ["benchmarks", name, "--help"])
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert exit_info.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: python -m benchmarks {name}")
