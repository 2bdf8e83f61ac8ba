"""The steps of `gazed-tools adapt`, run through the command line."""

import random

import cv2
import numpy as np
import pytest

from firmware_tools.adaptation import fine_tuning
from firmware_tools.adaptation.collection import sample_disabled_leds
from firmware_tools.adaptation.dataset import EyeLabel, load_crops
from gazed.examples import KIOSK_RIG
from gazed.eyes.cnn_model import CHECKSUM_KEY, DEFAULT_WEIGHTS_DIRECTORY
from gazed.fileio.atomic_write import write_json
from gazed.rig import load_rig
from gazed.simulator.scene import Simulator


@pytest.mark.parametrize("led_count", range(1, 9))
def test_sample_disabled_leds_switches_leds_off_in_6_of_20_shots(led_count):
    disabled_leds_by_shot = sample_disabled_leds(20, led_count, random.Random(led_count))
    assert sum(map(bool, disabled_leds_by_shot)) == 6
    assert all(set(disabled_leds) <= set(range(led_count)) for disabled_leds in disabled_leds_by_shot)


def test_collected_crop_has_no_glint_of_disabled_led(run_adapt, tmp_path):
    result = run_adapt("collect", tmp_path, "--person", "ann", "--source", "simulator", "--shots", 6, "--interval", 0.1)
    assert result.returncode == 0, result.stderr
    assert run_adapt("propose", tmp_path).returncode == 0
    crop_records = [crop.record for crop in load_crops(tmp_path)]
    assert len(crop_records) == 12
    assert sum(not all(crop_record.leds_lit) for crop_record in crop_records) >= 4
    assert all(len(crop_record.label.glints) <= sum(crop_record.leds_lit) for crop_record in crop_records)
    assert any(len(crop_record.label.glints) == 2 for crop_record in crop_records)


def test_collect_samples_file_by_frame_timestamps_and_rejects_file_without_face(run_adapt, tmp_path):
    pixels = Simulator(load_rig(KIOSK_RIG)).render(0.0).pixels
    frames_directory = tmp_path / "frames"
    frames_directory.mkdir()
    for index in range(5):
        cv2.imwrite(frames_directory / f"{index}.pgm", pixels)
    source_arguments = "--source", frames_directory, "--rig", KIOSK_RIG, "--fps", 1
    assert run_adapt("collect", tmp_path / "eyes", "--person", "ann", *source_arguments).returncode == 0
    crops = load_crops(tmp_path / "eyes")
    assert [crop.record.leds_lit for crop in crops] == [None] * 6
    assert max(crops[0].read_image().shape) < 250  # only the eye region is stored

    for path in frames_directory.iterdir():
        cv2.imwrite(path, pixels * 0)
    assert "no face detected" in run_adapt("collect", tmp_path / "eyes", "--person", "bo", *source_arguments).stderr
    assert not (tmp_path / "eyes/bo").exists()


def test_step_reports_its_missing_prerequisite_step(run_adapt, dataset_directory):
    assert "adapt collect" in run_adapt("propose", dataset_directory / "nothing").stderr
    assert "adapt propose" in run_adapt("train", dataset_directory).stderr
    assert "adapt train" in run_adapt("export", dataset_directory, "-o", dataset_directory / "weights").stderr


def test_train_and_export_write_fine_tuned_weights(run_adapt, dataset_directory, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnx")
    torch.set_num_threads(1)  # OpenMP threads busy-wait, which is slow if other tests run in parallel
    for crop in load_crops(dataset_directory):
        crop.update_record(label=EyeLabel("unknown"), labelled_by="person")
    result = run_adapt("train", dataset_directory, "--minutes", 0.02, "--hold-out", "bo")
    assert result.returncode == 0, result.stderr
    result = run_adapt("export", dataset_directory, "-o", tmp_path / "weights", "--even-if-worse")
    assert "2 eyes of bo" in result.stdout
    assert sorted(path.name for path in (tmp_path / "weights").iterdir()) == ["coarse.onnx", "fine.onnx"]
    assert (tmp_path / "weights/fine.onnx").read_bytes() != (DEFAULT_WEIGHTS_DIRECTORY / "fine.onnx").read_bytes()


def test_export_rejects_weights_that_are_worse_than_default(run_adapt, dataset_directory, tmp_path):
    onnx = pytest.importorskip("onnx")
    run_adapt("propose", dataset_directory, "--extractor", "network")
    for crop in load_crops(dataset_directory):
        crop.update_record(labelled_by="person")
    tuned_directory = dataset_directory / fine_tuning.TUNED_DIRECTORY_NAME
    fine_tuning.copy_weights(DEFAULT_WEIGHTS_DIRECTORY, tuned_directory)
    write_json(tuned_directory / fine_tuning.MANIFEST_FILE_NAME, fine_tuning.TrainingManifest(("ann",)))
    assert run_adapt("export", dataset_directory, "-o", tmp_path / "same").returncode == 0

    corrupted_model = onnx.load(tuned_directory / "fine.onnx")
    for tensor in corrupted_model.graph.initializer:
        if tensor.name.startswith("glint_map"):
            tensor.raw_data = np.full(tensor.dims, -1, np.float32).tobytes()
    next(
        metadata_property
        for metadata_property in corrupted_model.metadata_props
        if metadata_property.key == CHECKSUM_KEY
    ).value = ""
    onnx.save(corrupted_model, tuned_directory / "fine.onnx")
    result = run_adapt("export", dataset_directory, "-o", tmp_path / "worse")
    assert "are worse" in result.stderr
    assert not (tmp_path / "worse").exists()
