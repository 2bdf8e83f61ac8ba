"""`gazed export` to MP4."""

from pathlib import Path

import av
import numpy as np
import pytest

from gazed.imaging.video_writer import CAPTION_HEIGHT_PX
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import read_ticks

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("name", ["recording-1-frames.mcap", "recording-2-frames.mcap"])
def test_video_has_recorded_frames_and_timestamps(run_in_process, tmp_path, name):
    assert run_in_process("gazed", "export", FIXTURE_DIRECTORY / name, "-o", tmp_path / "drive.mp4").returncode == 0
    ticks = [tick for tick in read_ticks(RecordingReader(FIXTURE_DIRECTORY / name)) if tick.pixels is not None]
    with av.open(tmp_path / "drive.mp4") as container:
        frames = list(container.decode(video=0))
    expected_times_s = [tick.time_s - ticks[0].time_s for tick in ticks]
    assert [frame.time for frame in frames] == pytest.approx(expected_times_s, abs=0.001)
    image = frames[-1].to_ndarray(format="gray")[CAPTION_HEIGHT_PX:]
    assert np.abs(image.astype(int) - ticks[-1].pixels).mean() < 4


def test_recording_without_frames_is_rejected(run_in_process, tmp_path):
    result = run_in_process("gazed", "export", FIXTURE_DIRECTORY / "recording-2.mcap", "-o", tmp_path / "drive.mp4")
    assert "contains no frames" in result.stderr
    assert list(tmp_path.iterdir()) == []
