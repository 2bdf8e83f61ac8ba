import sys
import zipfile
from pathlib import Path

import pytest

from firmware_tools.install.release import Release, build_wheel
from gazed.errors import GazedError
from gazed.head.models import FACE_MODELS, has_models, read_model


def test_build_wheel_rejects_package_name_and_other_package(tmp_path):
    other_wheel = tmp_path / "other-1.0-py3-none-any.whl"
    other_wheel.touch()
    for source, expected_message in [("gazed==1.0", "not found"), (str(other_wheel), "expected the gazed package")]:
        with pytest.raises(GazedError, match=expected_message):
            build_wheel(source, None, tmp_path)


def test_release_fetches_face_models_unless_tracker_is_moments(tmp_path):
    (tmp_path / "bin").symlink_to(Path(sys.executable).parent)
    wheelhouse_path = tmp_path / "wheels"
    wheelhouse_path.mkdir()
    with zipfile.ZipFile(wheelhouse_path / "mediapipe-0.10.18-py3-none-any.whl", "w") as archive:
        for model_file in FACE_MODELS:
            archive.writestr(model_file.path_in_wheel, read_model(model_file))
    config_path = tmp_path / "gazed.toml"
    model_directory = tmp_path / "share/gazed/models"

    config_path.write_text('head.tracker = "moments"')
    Release(tmp_path).fetch_face_models(config_path, wheelhouse_path)
    assert not any(model_directory.iterdir())
    config_path.write_text("format = 1")
    Release(tmp_path).fetch_face_models(config_path, wheelhouse_path)
    assert has_models(model_directory)
