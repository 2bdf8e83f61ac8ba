"""Storage, proposal, splitting and evaluation of the labels of eye crops."""

import msgspec
import pytest

from firmware_tools.adaptation import fine_tuning
from firmware_tools.adaptation.dataset import EllipseLabel, EyeLabel, PersonDirectory, load_crops
from firmware_tools.adaptation.evaluation import ExtractorMetrics
from firmware_tools.adaptation.labelling import propose_labels
from gazed.errors import GazedError
from gazed.eyes.classic.extractor import ClassicEyeExtractor
from gazed.eyes.features import EyeFeatures, Glint, Pupil

COMPLETE_LABEL = EyeLabel("open", EllipseLabel(80, 80, 16, 16, 0), ((75, 93), (85, 93)))


@pytest.fixture
def crops(dataset_directory):
    propose_labels(ClassicEyeExtractor("rule"), "rule", load_crops(dataset_directory))
    return load_crops(dataset_directory)


def test_propose_labels_stores_features_as_model_labelled(crops):
    crop_record = crops[0].record
    assert (crop_record.labelled_by, crop_record.model) == ("model", "rule")
    assert (crop_record.label.pupil.x, crop_record.label.pupil.y) == pytest.approx((80, 80), abs=0.2)
    assert len(crop_record.label.glints) == 2


def test_propose_labels_preserves_concurrently_reviewed_label(dataset_directory):
    stale_crops = load_crops(dataset_directory)
    load_crops(dataset_directory)[0].update_record(label=EyeLabel("closed"), labelled_by="person")
    propose_labels(ClassicEyeExtractor("rule"), "rule", stale_crops)
    assert [crop.record.label.state for crop in load_crops(dataset_directory)[:2]] == ["closed", "open"]


@pytest.mark.parametrize(
    ("label", "author", "is_usable"),
    [
        (COMPLETE_LABEL, "model", True),
        (EyeLabel("unknown"), "model", False),
        (EyeLabel("unknown"), "person", True),
        (msgspec.structs.replace(COMPLETE_LABEL, glints=((75, 93),)), "model", False),
        (msgspec.structs.replace(COMPLETE_LABEL, discarded=True), "person", False),
    ],
)
def test_label_is_usable_only_if_complete_or_reviewed_and_not_discarded(dataset_directory, label, author, is_usable):
    crop_record = msgspec.structs.replace(load_crops(dataset_directory)[0].record, label=label, labelled_by=author)
    assert (crop_record.usable_label is not None) == is_usable


def test_add_crop_appends_files_with_private_permissions(dataset_directory):
    first_crop = load_crops(dataset_directory)[0]
    PersonDirectory(dataset_directory, "ANN").add_crop(first_crop.read_image(), first_crop.record)
    assert [crop.path.name for crop in load_crops(dataset_directory) if crop.person == "ann"][-1] == "00003.json"
    assert all(path.stat().st_mode & 0o077 == 0 for path in [dataset_directory, *dataset_directory.rglob("*")])


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", "_tuned", "a b", "x" * 65, "ann\n"])
def test_person_directory_rejects_invalid_name(tmp_path, name):
    with pytest.raises(GazedError, match="--person"):
        PersonDirectory(tmp_path, name)


@pytest.mark.parametrize("text", ["", "{", '{"format": 2}', "[" * 100_000])
def test_load_crops_reports_path_of_corrupt_record(dataset_directory, text):
    (dataset_directory / "bo/00002.json").write_text(text)
    with pytest.raises(GazedError, match="bo/00002"):
        load_crops(dataset_directory)


def test_split_by_person_holds_out_all_crops_of_a_person_and_validates_names(crops):
    training_crops, held_out_names = fine_tuning.split_by_person(crops, None)
    assert len(held_out_names) == 1 and len(training_crops) == 4
    assert held_out_names[0] not in {crop.person for crop in training_crops}
    assert fine_tuning.split_by_person(crops, ["ANN", "zoë"])[1] == ["Zoë", "ann"]
    for names, expected_message in ((["cy"], "choose from"), (["ann", "bo", "Zoë"], "training set is empty")):
        with pytest.raises(GazedError, match=expected_message):
            fine_tuning.split_by_person(crops, names)
    with pytest.raises(GazedError, match="only one person"):
        fine_tuning.split_by_person(crops[:2], None)


def test_load_labelled_eye_computes_opening_from_eyelid_points(crops):
    crops[0].update_record(
        label=msgspec.structs.replace(COMPLETE_LABEL, lids=((80, 60), (80, 96))), labelled_by="person"
    )
    assert [fine_tuning.load_labelled_eye(crop).opening_mm for crop in crops[:2]] == [9.0, None]


def test_metrics_count_each_error_type():
    metrics = ExtractorMetrics()
    pupil = Pupil(80.3, 80.4, 16, 16, 0, 0.1)
    metrics.add_result(COMPLETE_LABEL, EyeFeatures("open", 9, pupil, (Glint(75, 93, 0.1), Glint(85, 93, 0.1))), 1.0)
    assert (metrics.failed_eye_count, metrics.pupil_errors_px) == (0, [pytest.approx(0.5)])
    metrics.add_result(COMPLETE_LABEL, EyeFeatures("open", 9, None, (Glint(75, 93, 0.1), Glint(90, 93, 0.1))), 1.0)
    metrics.add_result(EyeLabel("closed"), EyeFeatures("open", 9, pupil), 1.0)
    error_counts = (
        metrics.state_error_count,
        metrics.missed_pupil_count,
        metrics.false_pupil_count,
        metrics.missed_glint_count,
        metrics.false_glint_count,
    )
    assert (metrics.eye_count, metrics.failed_eye_count, error_counts) == (3, 2, (1, 1, 1, 1, 1))
