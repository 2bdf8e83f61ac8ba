"""The eye region generator and trainer."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from firmware_tools.training.eye_region import dataset, renderer, sequences, subject, trainer  # noqa: E402
from firmware_tools.training.eye_region.tensor_math import ParameterSampler  # noqa: E402
from gazed.errors import GazedError  # noqa: E402
from gazed.eyes.region_network import WEIGHTS_FILE_NAME, RegionNetwork  # noqa: E402

CPU = torch.device("cpu")


@pytest.fixture(autouse=True, scope="module")
def single_thread():
    torch.set_num_threads(1)


def render_frames(**values_by_field):
    """Render two frames of one subject. Each keyword gives both values of a field of `EyePose`; the others are 0."""
    pose_values = {name: values_by_field.get(name, (0, 0)) for name in subject.EyePose.__dataclass_fields__}
    pose = subject.EyePose(
        **{name: torch.tensor(frame_values).float()[:, None, None] for name, frame_values in pose_values.items()}
    )
    regions = renderer.render_regions(ParameterSampler(3, 1, CPU, frame_count=2), pose)
    return regions.radiance, dict(zip(renderer.LABEL_NAMES, regions.labels.T.tolist(), strict=True))


def test_equal_poses_of_one_subject_render_identically():
    radiance, _ = render_frames()
    assert torch.allclose(radiance[0], radiance[1], atol=1e-4)


def test_gaze_label_combines_head_and_eye_rotation():
    _, labels = render_frames(head_yaw_deg=(20, 20), eye_yaw_deg=(0, -15))
    assert labels["gaze_x_deg"] == pytest.approx([20, 5], abs=1e-3)
    assert labels["pupil_x_mm"][0] - labels["pupil_x_mm"][1] == pytest.approx(2.6, abs=0.5)


def test_downward_gaze_leaves_gap_and_closure_does_not():
    _, labels = render_frames(eye_pitch_deg=(45, 0), closure=(0, 1))
    assert labels["opening_mm"][0] >= subject.MIN_OPEN_GAP_MM - 1e-4
    assert labels["opening_mm"][1] == 0


def test_only_drowsy_driver_has_long_closures():
    max_closure_durations_s = [
        np.diff(sequences.make_drive_script(1, 60, 30, is_drowsy).closures_s).max() for is_drowsy in (False, True)
    ]
    assert max_closure_durations_s[0] < 0.3 and max_closure_durations_s[1] > 1.2


def test_resumed_batches_equal_uninterrupted_batches():
    render_pool = dataset.RenderPool(0, 2, 1, CPU)
    batches = render_pool.iterate_batches(16, 0)
    expected = [next(batches) for _ in range(4)][-1]
    assert all(map(torch.equal, next(render_pool.iterate_batches(16, 3)), expected))


def test_training_command_exports_model_and_resumes_from_checkpoint(run_in_process, tmp_path):
    result = run_in_process(
        "gazed-tools", "train-region", "-o", tmp_path, "--steps", 2, "--batch-size", 16, "--renders", 4
    )
    assert result.returncode == 0, result.stderr
    model = trainer.train_region_network(trainer.RegionTrainingConfig(0, 2, 16, 4), tmp_path)
    patches = torch.randint(0, 255, (3, 48, 64), dtype=torch.uint8)
    actual = RegionNetwork(tmp_path / WEIGHTS_FILE_NAME).run_inference(patches.numpy(), np.ones((3, 3), np.float32))
    assert np.array(actual) == pytest.approx(model(patches, torch.ones(3, 3)).detach().numpy(), rel=1e-2, abs=1e-2)
    with pytest.raises(GazedError, match="another directory"):
        trainer.train_region_network(trainer.RegionTrainingConfig(1, 2, 16, 4), tmp_path)
