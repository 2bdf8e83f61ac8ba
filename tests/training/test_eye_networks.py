"""The synthetic training data of the eye networks, and their conversion between ONNX and PyTorch."""

from pathlib import Path

import numpy as np
import pytest

from firmware_tools.training.eyes.labels import FIELD_INDICES
from firmware_tools.training.eyes.scenes import generate_batch
from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY, EyeNetwork

RELEASED_WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "fixtures/eye-networks-1"
STATE_COLUMNS = slice(FIELD_INDICES["open_probability"], FIELD_INDICES["unknown_probability"] + 1)


@pytest.fixture(scope="module")
def batch():
    return generate_batch(7, subject_count=12)


def test_generate_batch_is_deterministic_for_a_seed():
    (first_patches, first_labels), (second_patches, second_labels) = (generate_batch(3, 1)["fine"] for _ in range(2))
    np.testing.assert_array_equal(first_patches, second_patches)
    np.testing.assert_array_equal(first_labels, second_labels)


@pytest.mark.parametrize("role", ["coarse", "fine"])
def test_synthetic_labels_match_outputs_of_default_network(batch, role):
    patches, labels = batch[role]
    network_outputs = np.array(EyeNetwork(DEFAULT_WEIGHTS_DIRECTORY / f"{role}.onnx").run_inference(patches)[0])
    pupil_errors_px = np.hypot(*(network_outputs[:, :2] - labels[:, :2]).T)
    assert np.median(pupil_errors_px[labels[:, FIELD_INDICES["pupil_visible_probability"]] > 0]) < 1.2
    assert np.mean(network_outputs[:, STATE_COLUMNS].argmax(1) == labels[:, STATE_COLUMNS].argmax(1)) > 0.85


@pytest.mark.parametrize("role", ["coarse", "fine"])
@pytest.mark.parametrize(
    "directory", [DEFAULT_WEIGHTS_DIRECTORY, RELEASED_WEIGHTS_DIRECTORY], ids=["default", "format_1"]
)
def test_onnx_round_trip_preserves_network_outputs(batch, tmp_path, directory, role):
    pytest.importorskip("torch")
    from firmware_tools.training.eyes.model import load_network, save_network

    paths = directory / f"{role}.onnx", tmp_path / "exported.onnx"
    save_network(load_network(paths[0]), paths[1])
    expected, actual = (EyeNetwork(path).run_inference(batch[role][0])[0] for path in paths)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_loss_of_loaded_network_decreases_during_training(batch):
    torch = pytest.importorskip("torch")
    from firmware_tools.training.eyes.losses import compute_loss
    from firmware_tools.training.eyes.model import load_network

    torch.set_num_threads(1)  # OpenMP threads busy-wait, which is slow if other tests run in parallel
    patches, labels = map(torch.tensor, batch["fine"])
    network = load_network(DEFAULT_WEIGHTS_DIRECTORY / "fine.onnx")
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    losses = []
    for _ in range(8):
        optimizer.zero_grad()
        loss = compute_loss(network, patches, labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
