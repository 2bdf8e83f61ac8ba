"""Event clips: the ring buffer, the storage quota, and `ClipRecorder` end to end."""

import json
import time
from contextlib import closing, contextmanager

import av
import numpy as np
import pytest

from gazed.bridge.clips import buffer as buffer_module
from gazed.bridge.clips import store as store_module
from gazed.bridge.clips.buffer import ClipBuffer, JpegFrame
from gazed.bridge.clips.recorder import ClipRecorder
from gazed.bridge.clips.store import ClipStore
from gazed.daemon.handlers.preview import Picture, Preview, encode_jpeg
from gazed.daemon.transport.rpc import NoParams, RpcMethod
from gazed.errors import GazedError
from gazed.protocol.events import Alert
from tests.support.daemon_process import wait_until
from tests.support.fake_daemon import FakeDaemon, run_in_thread
from tests.support.small_disk import fill_disk, mount_small_disk

LABEL = "20270108T140000Z_sleep"


def cut_clips(alert_times_s, duration_s):
    """Feed frames at 1 Hz for `duration_s`, with alerts at `alert_times_s`.

    Return the first frame's `time_s`, the last frame's `time_s` and the alert count of each clip.
    """
    buffer = ClipBuffer(before_s=5, after_s=3)
    clips = []
    for time_s in range(duration_s):
        buffer.add_frame(JpegFrame(time_s, bytes(100)))
        if time_s in alert_times_s:
            alert = Alert(time_s=time_s, start_s=time_s, duration_s=0, phase="start", rule="sleep", zone=None)
            buffer.add_alert(alert, 0)
        clips += buffer.pop_finished_clips(time_s)
    return [(clip.frames[0].time_s, clip.frames[-1].time_s, len(clip.alerts)) for clip in clips]


def test_buffer_merges_overlapping_alerts():
    assert cut_clips({10, 12, 30}, 40) == [(5, 15, 2), (25, 33, 1)]


def test_buffer_splits_continuous_alerts_at_maximum_duration():
    assert cut_clips(range(10, 70, 2), 80) == [(5, 65, 27), (59, 71, 3)]


def test_buffer_drops_oldest_frames_above_size_limit(monkeypatch):
    monkeypatch.setattr(buffer_module, "MAX_BUFFER_BYTES", 300)
    assert cut_clips({10}, 20)[0][0] == 8


def test_store_deletes_oldest_clip_and_no_other_file(tmp_path):
    (tmp_path / "other.mp4").write_bytes(bytes(5000))
    for _ in range(3):
        ClipStore(tmp_path, quota_bytes=2500).save_clip(LABEL, b"{}", bytes(1000))
    with pytest.raises(GazedError, match="exceeds --quota-mb"):
        ClipStore(tmp_path, quota_bytes=2500).save_clip(LABEL, b"{}", bytes(3000))
    expected = [f"clip-0000000{index}_{LABEL}.{suffix}" for index in (2, 3) for suffix in ("json", "mp4")]
    assert sorted(path.name for path in tmp_path.iterdir()) == [*expected, "other.mp4"]


def test_store_on_full_disk_keeps_existing_clips(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "KEEP_FREE_BYTES", 100_000)
    with mount_small_disk(tmp_path / "disk", 1) as directory:
        store = ClipStore(directory, 10**6)
        path = store.save_clip(LABEL, b"{}", bytes(1000))
        fill_disk(directory)
        with pytest.raises(GazedError, match="the disk is full"):
            store.save_clip(LABEL, b"{}", bytes(1000))
        assert path.exists()


@contextmanager
def run_recorder(directory, frames_allowed):
    """Yield the `FakeDaemon`, and the list of the timestamps of the previews that it has served."""
    jpeg = encode_jpeg(np.full((75, 101), 128, np.uint8))
    preview_times_s = []

    def get_preview(_):
        preview_times_s.append(time.monotonic())
        return Preview(preview_times_s[-1], (101, 75), Picture(jpeg, 0, 0, 1), {})

    with closing(FakeDaemon(directory, [RpcMethod("preview", NoParams, get_preview)])) as daemon:
        daemon.status = daemon.status | {"frames_allowed": frames_allowed}
        store = ClipStore(directory / "clips", 10**6)
        with run_in_thread(ClipRecorder(daemon.open_client(), store, ["sleep"], before_s=1, after_s=1)):
            yield daemon, preview_times_s


def test_recorder_saves_video_around_alert(short_tmp_path):
    with run_recorder(short_tmp_path, frames_allowed=True) as (daemon, preview_times_s):
        wait_until(lambda: len(preview_times_s) >= 3)
        daemon.publish_alert("degraded")
        daemon.publish_alert("sleep")
        [json_path] = wait_until(lambda: list(short_tmp_path.glob("clips/clip-*.json")))
    metadata = json.loads(json_path.read_text())
    [alert] = metadata["alerts"]
    assert metadata["video_start_s"] < alert["time_s"] < metadata["video_end_s"]
    with av.open(json_path.with_suffix(".mp4")) as container:
        frames = list(container.decode(video=0))
    assert len(frames) == metadata["frame_count"]
    assert frames[-1].time == pytest.approx(metadata["video_end_s"] - metadata["video_start_s"], abs=0.001)
    assert frames[0].to_ndarray(format="gray")[30:90, :90].mean() == pytest.approx(128, abs=3)


def test_recorder_requests_no_frame_unless_daemon_allows_frames(short_tmp_path, caplog):
    with run_recorder(short_tmp_path, frames_allowed=False) as (daemon, preview_times_s):
        wait_until(lambda: "set allow_frames = true" in caplog.text)
        daemon.publish_alert("sleep")
        time.sleep(0.3)
    assert preview_times_s == []
    assert list(short_tmp_path.glob("clips/*")) == []
