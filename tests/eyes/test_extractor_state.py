import pytest

from gazed.camera.frame import Frame
from gazed.eyes.extractor import EyeSettings, create_extractor
from gazed.eyes.extractor_state import ExtractorState
from gazed.numeric.serialization import decode_state, encode_state
from tests.support.eye_images import render_eye_image

# Slow pursuit (cache hits), a blink (the artefact filter), a saccade, and occlusion (the rate-limited coarse search).
EYE_SEQUENCE = [
    *({"target_mm": (2.0 * index, 0, 0)} for index in range(4)),
    *({"target_mm": (6, 0, 0), "openness": openness} for openness in (0.3, 0, 0.3, 1)),
    {"target_mm": (300, 0, 0)},
    *[{"occlusion": "glare"}] * 3,
    *[{}] * 2,
]

pytestmark = pytest.mark.parametrize("extractor_name", ["network", "rule", "graph"])


@pytest.fixture(scope="module")
def inputs():
    """The arguments of `extract_features` for each frame of `EYE_SEQUENCE`."""
    rendered_eyes = [render_eye_image(6, **options) for options in EYE_SEQUENCE]
    return [(Frame(image, index / 60, index), [region]) for index, (image, _, region) in enumerate(rendered_eyes)]


@pytest.fixture
def extractor(extractor_name):
    return create_extractor(EyeSettings(extractor=extractor_name))


def encode_results(extractor, inputs):
    """Return the features and detections of `extractor` for each of `inputs`, losslessly encoded.

    The encoding allows exact comparison.
    """
    return [encode_state(extractor.extract_features(*arguments)) for arguments in inputs]


def test_restored_snapshot_gives_identical_results_from_every_frame(extractor_name, extractor, inputs):
    snapshots, expected = [], []
    for arguments in inputs:
        snapshots.append(extractor.snapshot_state())
        expected += encode_results(extractor, [arguments])
    restored_extractor = create_extractor(EyeSettings(extractor=extractor_name))
    assert encode_results(restored_extractor, inputs) == expected  # taking snapshots has no effect on the results
    for index, snapshot in enumerate(snapshots):
        restored_extractor.restore_state(decode_state(encode_state(snapshot), ExtractorState))
        assert encode_results(restored_extractor, inputs[index:]) == expected[index:]


def test_restore_state_does_not_share_mutable_state_with_snapshot(extractor, inputs):
    encode_results(extractor, inputs[:2])
    snapshot = extractor.snapshot_state()
    expected = encode_state(snapshot)
    extractor.restore_state(snapshot)
    encode_results(extractor, inputs[2:])
    assert encode_state(snapshot) == expected


def test_reset_gives_results_of_new_extractor(extractor, inputs):
    expected = encode_results(extractor, inputs)
    extractor.reset()
    assert extractor.snapshot_state() == ExtractorState()
    assert encode_results(extractor, inputs) == expected


def test_warm_up_and_still_extraction_do_not_change_state(extractor, inputs):
    encode_results(extractor, inputs[:2])
    expected = encode_state(extractor.snapshot_state())
    extractor.warm_up()
    extractor.extract_still_features(inputs[-1][0].pixels)
    assert encode_state(extractor.snapshot_state()) == expected
