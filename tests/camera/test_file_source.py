import itertools
import os
import time

import cv2
import numpy as np
import pytest

from gazed.camera.file_source import list_images, open_frames, read_grey_image
from gazed.camera.playback import FilePlaybackSource
from gazed.errors import DamagedInputError, GazedError
from tests.support.video_files import write_video

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 48, 64), np.uint8)
H264 = ("libx264", "yuv420p")
MJPEG = ("mjpeg", "yuvj420p")


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)
    return path


def read_times_s(path, rate_hz=None):
    return [frame.time_s for frame in open_frames(path, rate_hz)]


def write_images(directory, names, images=IMAGES):
    for name, image in zip(names, images, strict=False):
        cv2.imwrite(directory / name, image)


@pytest.fixture
def truncated_video(tmp_path):
    return truncate_file(write_video(tmp_path / "cut.mkv", IMAGES))


@pytest.mark.parametrize("pixel_format", ["gray", "bgr0"])
def test_open_frames_returns_exact_pixels_and_uniform_times_for_lossless_video(tmp_path, pixel_format):
    frames = open_frames(write_video(tmp_path / "a.mkv", IMAGES, pixel_format=pixel_format), size_px=(64, 48))
    assert (frames.rate_hz, frames.frame_count, frames.size_px) == (60, 40, (64, 48))
    assert np.array_equal([frame.pixels for frame in frames], IMAGES)
    assert [frame.time_s for frame in frames] == [index / 60 for index in range(40)]


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le"])
def test_open_frames_expands_limited_range_luma(tmp_path, pixel_format):
    images = np.zeros((2, 48, 64), np.uint8)
    images[:, :, 32:] = 255
    frame = next(iter(open_frames(write_video(tmp_path / "a.mkv", images, pixel_format=pixel_format))))
    assert frame.pixels[20, 8] <= 1 and frame.pixels[20, 56] >= 254


def test_open_frames_applies_display_rotation(tmp_path):
    path = write_video(tmp_path / "a.mov", IMAGES, "png", rotation_deg=90)
    assert np.array_equal(next(iter(open_frames(path, size_px=(48, 64)))).pixels, np.rot90(IMAGES[0]))


def test_open_frames_keeps_variable_timestamps_relative_to_first_frame(tmp_path):
    path = write_video(tmp_path / "a.mkv", IMAGES[:4], timestamps=[600, 601, 610, 611])
    assert read_times_s(path) == pytest.approx([0, 1 / 60, 10 / 60, 11 / 60], abs=0.001)
    assert read_times_s(path, 10) == pytest.approx([0, 0.1, 0.2, 0.3])


def test_open_frames_does_not_delay_later_frames_after_repeated_timestamp(tmp_path):
    timestamps = [0, 1, 2, 2, *range(3, 30), *range(100, 190, 10)]  # the mean rate is far below the local rate
    times_s = read_times_s(write_video(tmp_path / "a.mkv", IMAGES, timestamps=timestamps))
    assert times_s[2] < times_s[3] < times_s[4]
    assert times_s[4:] == pytest.approx([timestamp / 60 for timestamp in timestamps[4:]], abs=0.002)


def test_open_frames_times_avi_with_b_frames_uniformly(tmp_path):
    images = [np.roll(IMAGES[0], index, 1) for index in range(20)]
    assert read_times_s(write_video(tmp_path / "a.avi", images, *H264)) == [index / 60 for index in range(20)]


def test_open_frames_scales_later_resolution_to_that_of_first_frame(tmp_path):
    path = write_video(tmp_path / "a.ts", IMAGES[:5], *H264)
    path.write_bytes(path.read_bytes() + write_video(tmp_path / "b.ts", IMAGES[:5, :32, :32], *H264).read_bytes())
    assert [frame.pixels.shape for frame in open_frames(path).decode()] == [(48, 64)] * 10


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("content", [b"", cv2.imencode(".png", IMAGES[0, :40])[1].tobytes()], ids=["empty", "size"])
def test_open_frames_yields_images_before_a_damaged_one(tmp_path, dtype, content):
    write_images(tmp_path, ["0.png", "1.png"], IMAGES.astype(dtype))
    (tmp_path / "2.png").write_bytes(content)
    frames = []
    with pytest.raises(DamagedInputError, match=r"2\.png"):
        frames.extend(open_frames(tmp_path))
    assert len(frames) == 2


def test_open_frames_continues_time_across_clock_reset_in_concatenated_stream(tmp_path):
    path = write_video(tmp_path / "a.ts", IMAGES, *H264, rate_hz=20)
    path.write_bytes(path.read_bytes() * 2)
    assert read_times_s(path) == pytest.approx([index / 20 for index in range(80)])


def test_open_frames_uses_rate_declared_in_raw_h264_stream(tmp_path):
    assert read_times_s(write_video(tmp_path / "a.h264", IMAGES, *H264)) == [index / 60 for index in range(40)]


@pytest.mark.parametrize("name", ["a.mjpeg", "no-suffix"])
def test_open_frames_requires_fps_for_raw_stream_without_rate(tmp_path, name):
    path = write_video(tmp_path / name, IMAGES, *MJPEG, format="mjpeg")
    with pytest.raises(GazedError, match="specify it with --fps"):
        open_frames(path)
    assert read_times_s(path, 60) == [index / 60 for index in range(40)]


def test_open_frames_reads_stream_copy_that_starts_between_keyframes(tmp_path):
    """Negative timestamps produce the edit list that `ffmpeg -ss ... -c copy` writes."""
    path = write_video(tmp_path / "a.mp4", IMAGES, *H264, timestamps=range(-25, 15))
    assert read_times_s(path) == [index / 60 for index in range(15)]


def test_open_frames_reads_video_whose_audio_is_longer(tmp_path):
    assert len(read_times_s(write_video(tmp_path / "a.mkv", IMAGES, audio_duration_s=1.5))) == 40


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9.mkv"), "tcp:a.mkv", "100%d.mkv"], ids=ascii)
def test_open_frames_treats_any_file_name_as_a_path(tmp_path, monkeypatch, name):
    write_video(tmp_path / "a.mkv", IMAGES).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(read_times_s((tmp_path / name).relative_to(tmp_path))) == 40


def test_open_frames_ignores_tags_that_are_not_utf8(tmp_path):
    path = write_video(tmp_path / "a.avi", IMAGES)
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(read_times_s(path)) == 40


def scale_to_bit_depth(bit_depth):
    """Return the same images at 8 bits and at `bit_depth` bits.

    The first is divided by 16, so its maximum implies a lower bit depth.
    """
    images = IMAGES[:5].copy()
    images[0] //= 16
    return images, images.astype(np.uint16) << (bit_depth - 8)


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
@pytest.mark.parametrize("suffix", [".png", ".tiff", ".pgm", ".mkv"])
def test_open_frames_scales_16_bit_samples_by_their_actual_bit_depth(tmp_path, suffix, bit_depth):
    expected, stored_image = scale_to_bit_depth(bit_depth)
    if suffix == ".mkv":
        path = write_video(tmp_path / "a.mkv", stored_image, pixel_format="gray16le")
    else:
        path = tmp_path
        write_images(tmp_path, [f"{index}{suffix}" for index in range(5)], stored_image)
        assert np.array_equal(read_grey_image(tmp_path / f"1{suffix}"), expected[1])
    assert np.array_equal([frame.pixels for frame in open_frames(path)], expected)


def test_read_grey_image_rejects_floating_point_samples(tmp_path):
    cv2.imwrite(tmp_path / "a.tiff", IMAGES[0].astype(np.float32))
    with pytest.raises(GazedError, match="has float32 samples"):
        read_grey_image(tmp_path / "a.tiff")


@pytest.mark.parametrize(
    ("name", "encoding", "options"),
    [("a.mkv", (), {}), ("a.avi", MJPEG, {}), ("a.mp4", H264, {"movflags": "faststart"})],
)
def test_open_frames_yields_frames_then_raises_for_truncated_video(tmp_path, capfd, name, encoding, options):
    path = truncate_file(write_video(tmp_path / name, IMAGES, *encoding, options=options))
    frames = []
    with pytest.raises(DamagedInputError, match=rf"{name}: truncated: it ends after \d+ frames, at .* of 0.67 s"):
        frames.extend(open_frames(path))
    assert len(frames) > 10
    assert capfd.readouterr().err == ""


def test_open_frames_yields_later_frames_then_raises_for_undecodable_packet(tmp_path):
    path = write_video(tmp_path / "a.avi", IMAGES, "png")
    file_parts = path.read_bytes().split(b"IHDR")
    path.write_bytes(b"IHDR".join(file_parts[:11]) + b"lost" + b"IHDR".join(file_parts[11:]))
    frames = []
    with pytest.raises(DamagedInputError, match="1 packets cannot be decoded"):
        frames.extend(open_frames(path))
    assert [frame.time_s for frame in frames] == pytest.approx([index / 60 for index in range(40) if index != 10])


@pytest.mark.parametrize("content", [b"", b"frame,time_s\n", bytes(range(256)) * 9])
def test_open_frames_rejects_file_that_is_not_a_video(tmp_path, content, capfd):
    (tmp_path / "a.mkv").write_bytes(content)
    with pytest.raises(GazedError, match="not a video"):
        open_frames(tmp_path / "a.mkv")
    assert capfd.readouterr().err == ""


def read_frames_and_error(path, thread_count):
    frames = []
    with pytest.raises(GazedError) as error_info:
        frames.extend(open_frames(path, thread_count=thread_count))
    return [(frame.index, frame.time_s, frame.pixels.tobytes()) for frame in frames], str(error_info.value)


def test_open_frames_result_is_independent_of_thread_count(truncated_video, tmp_path):
    write_images(tmp_path, [f"{index}.png" for index in range(40)])
    (tmp_path / "30.png").write_text("corrupt")
    for path in (truncated_video, tmp_path):
        frames, message = read_frames_and_error(path, thread_count=1)
        assert len(frames) > 10
        assert read_frames_and_error(path, thread_count=4) == (frames, message)


@pytest.mark.parametrize(
    "names",
    [
        ["eye1.jpg", "Eye2.PNG", "eye10.png"],
        ["1700000000.033333.png", "1700000000.1.png", "1700000001.png"],
        ["t_9.95.png", "t_10.05.png", "t_10.1.png"],
        ["take3.1.png", "take3.2.png", "take3.10.png"],
    ],
    ids=["counter", "unix time", "relative time", "counter after a point"],
)
def test_list_images_sorts_numerically_and_skips_other_files(tmp_path, names):
    for name in (*names, "._eye1.jpg", "labels.csv"):
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == names


@pytest.mark.parametrize(
    ("stems", "expected_s"),
    [
        (["1700000000.95", "1700000001", "1700000001.1"], [0, 0.05, 0.15]),
        (["1700000000950", "1700000001000", "1700000001100"], [0, 0.05, 0.15]),
        (["1700000000950000000", "1700000001000000000", "1700000001100000000"], [0, 0.05, 0.15]),
        (["1000000000001", "1000000000002", "1000000000003"], [0, 1 / 60, 2 / 60]),
        (["1", "2", "4"], [0, 1 / 60, 2 / 60]),
    ],
    ids=["seconds", "milliseconds", "nanoseconds", "large counter", "counter"],
)
def test_open_frames_times_images_by_unix_time_names_unless_fps_is_given(tmp_path, stems, expected_s):
    write_images(tmp_path, [f"{file_stem}.png" for file_stem in stems])
    assert read_times_s(tmp_path) == pytest.approx(expected_s)
    assert read_times_s(tmp_path, 10) == pytest.approx([0, 0.1, 0.2])


def test_open_frames_names_both_sizes_if_frame_differs_from_rig(tmp_path):
    with pytest.raises(GazedError, match=r"is 64x48 pixels, but .* is 1280x800"):
        open_frames(write_video(tmp_path / "a.mkv", IMAGES), size_px=(1280, 800))
    write_images(tmp_path, ["1.png", "2.png"], [IMAGES[0], IMAGES[0, :40]])
    with pytest.raises(GazedError, match=r"2\.png: is 64x40"):
        list(open_frames(tmp_path, size_px=(64, 48)))


def play_frames(playback_source):
    while not playback_source.ended:
        if frame := playback_source.read_latest_frame(0.05):
            assert frame.time_s <= time.monotonic()
            yield frame


def test_looped_playback_has_increasing_times_and_never_exceeds_file_rate(tmp_path):
    playback_source = FilePlaybackSource(open_frames(write_video(tmp_path / "a.mkv", IMAGES, rate_hz=400)), loop=True)
    frames = list(itertools.takewhile(lambda frame: frame.index < 130, play_frames(playback_source)))
    playback_source.close()
    for previous_frame, next_frame in itertools.pairwise(frames):
        assert next_frame.time_s - previous_frame.time_s >= (next_frame.index - previous_frame.index) / 400 - 0.001 > 0
        assert np.array_equal(next_frame.pixels, IMAGES[next_frame.index % 40])


def test_playback_drops_stale_frames_for_slow_reader(tmp_path):
    playback_source = FilePlaybackSource(open_frames(write_video(tmp_path / "a.mkv", IMAGES)), loop=True)
    frames = play_frames(playback_source)
    first_frame = next(frames)
    time.sleep(0.5)
    assert next(frames).index > first_frame.index + 1
    playback_source.close()


def make_uniform_images(grey_levels):
    return np.array([np.full((48, 64), grey_level, np.uint8) for grey_level in grey_levels])


@pytest.mark.parametrize(
    ("levels", "expected_indices"),
    [
        ([200, 40] * 4, [0, 2, 4, 6]),
        ([200, 40, 40, 200, 200, 40, 200], [0, 3, 4, 6]),
        ([200, 200, 40, 40, 40, 40, 200], range(7)),
        ([200, 200, 40], range(3)),
    ],
    ids=["alternating", "parity change", "sustained darkness", "dark last frame"],
)
def test_open_frames_skips_only_alternating_dark_frames(tmp_path, levels, expected_indices):
    frames = open_frames(write_video(tmp_path / "a.mkv", make_uniform_images(levels)))
    assert [(frame.index, frame.time_s) for frame in frames] == [(index, index / 60) for index in expected_indices]


def test_playback_rate_excludes_dark_frames(tmp_path):
    path = write_video(tmp_path / "a.mkv", make_uniform_images([200, 40] * 30))
    playback_source = FilePlaybackSource(open_frames(path, 400), loop=False)
    frames = list(play_frames(playback_source))
    assert {frame.pixels[0, 0] for frame in frames} == {200} and frames[-1].index == 29
    assert playback_source.rate_hz == pytest.approx(200, rel=0.01)


def test_playback_ends_with_fault_for_truncated_video(truncated_video):
    playback_source = FilePlaybackSource(open_frames(truncated_video, 500), loop=True)
    assert list(play_frames(playback_source))
    assert "truncated" in playback_source.fault
