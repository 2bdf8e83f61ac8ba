"""Loading an eye network while CPUs are offline, with a stub for an ONNX Runtime build that crashes in that case."""

import pytest

from gazed.errors import GazedError
from gazed.eyes import cnn_model
from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY, EyeNetwork

CRASH_STATEMENT = "import os, signal; os.kill(os.getpid(), signal.SIGKILL)"  # unlike abort(), this leaves no core dump


def load_network(directory, monkeypatch, online_cpus, runtime_source=None):
    """Load the coarse network on a machine with CPUs 0-5, of which `online_cpus` are online.

    Subprocesses import `runtime_source` as onnxruntime.
    """
    (directory / "present").write_text("0-5\n")
    (directory / "online").write_text(f"{online_cpus}\n")
    monkeypatch.setattr(cnn_model, "CPU_SYSFS_DIRECTORY", directory)
    if runtime_source:
        (directory / "onnxruntime.py").write_text(runtime_source)
        monkeypatch.setenv("PYTHONPATH", str(directory))
    return EyeNetwork(DEFAULT_WEIGHTS_DIRECTORY / "coarse.onnx")


@pytest.mark.parametrize(
    "runtime_source", [CRASH_STATEMENT, f"def InferenceSession(*_): {CRASH_STATEMENT}"], ids=["import", "session"]
)
def test_network_raises_error_if_runtime_crashes_with_offline_cpus(tmp_path, monkeypatch, runtime_source):
    with pytest.raises(GazedError, match=r"only CPUs 0-3 of 0-5 are online.*nvpmodel"):
        load_network(tmp_path, monkeypatch, "0-3", runtime_source)


@pytest.mark.parametrize(("online_cpus", "runtime_source"), [("0-3", None), ("0-5", CRASH_STATEMENT)])
def test_network_loads_if_runtime_works_or_all_cpus_are_online(tmp_path, monkeypatch, online_cpus, runtime_source):
    assert load_network(tmp_path, monkeypatch, online_cpus, runtime_source).size_px > 0
