import numpy as np
import pytest

from gazed.errors import GazedError
from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY, EyeNetwork
from gazed.eyes.extractor import EyeSettings, create_extractor


@pytest.mark.parametrize("filename", ["coarse.onnx", "fine.onnx"])
@pytest.mark.parametrize("seed", range(10))
def test_network_rejects_file_with_one_flipped_bit(tmp_path, filename, seed):
    model_bytes = bytearray((DEFAULT_WEIGHTS_DIRECTORY / filename).read_bytes())
    rng = np.random.default_rng(seed)
    model_bytes[rng.integers(len(model_bytes))] ^= 1 << rng.integers(8)
    (tmp_path / filename).write_bytes(model_bytes)
    with pytest.raises(GazedError, match=filename):
        EyeNetwork(tmp_path / filename)


def test_bundled_weights_total_less_than_10_mb():
    package_directory = DEFAULT_WEIGHTS_DIRECTORY.parents[1]
    paths = [path for extension in ("onnx", "npz") for path in package_directory.rglob(f"*.{extension}")]
    assert 0 < sum(path.stat().st_size for path in paths) < 10e6


def test_create_extractor_reports_path_of_missing_or_truncated_weights(tmp_path):
    with pytest.raises(GazedError, match=r"coarse\.onnx: No such file"):
        create_extractor(EyeSettings(weights=str(tmp_path)))
    (tmp_path / "coarse.onnx").write_bytes((DEFAULT_WEIGHTS_DIRECTORY / "coarse.onnx").read_bytes()[:5000])
    with pytest.raises(GazedError, match=r"coarse\.onnx: not a readable ONNX model"):
        create_extractor(EyeSettings(weights=str(tmp_path)))


def test_create_extractor_lists_available_providers_for_unknown_provider():
    with pytest.raises(GazedError, match="no InvalidExecutionProvider; use one of"):
        create_extractor(EyeSettings(providers=("InvalidExecutionProvider",)))
