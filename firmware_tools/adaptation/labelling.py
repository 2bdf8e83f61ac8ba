"""Run an eye feature extractor on stored crops, and store its results as proposed labels."""

from collections.abc import Iterable, Iterator

from firmware_tools.adaptation.dataset import EyeCrop, EyeLabel
from gazed.camera.frame import Frame
from gazed.eyes.extractor import EyeFeatureExtractor
from gazed.eyes.features import EyeFeatures


def extract_crop_features(
    extractor: EyeFeatureExtractor, crops: Iterable[EyeCrop]
) -> Iterator[tuple[EyeCrop, EyeFeatures]]:
    """Yield each crop with its features. The extractor receives the crops as frames that are one second apart."""
    for index, crop in enumerate(crops):
        frame = Frame(crop.read_image(), float(index), index)
        yield crop, extractor.extract_features(frame, [crop.record.region]).features[0]


def propose_labels(extractor: EyeFeatureExtractor, extractor_name: str, crops: Iterable[EyeCrop]) -> None:
    """Label `crops` with `extractor`. A label that a person has reviewed, even concurrently, is preserved."""
    for crop, features in extract_crop_features(extractor, crops):
        if crop.reload_record().labelled_by != "person":
            crop.update_record(label=EyeLabel.from_features(features), labelled_by="model", model=extractor_name)
