import cv2
import numpy as np
import pytest

from gazed.camera.v4l2.pixel_formats import PIXEL_LAYOUTS, RawPixels, decode_jpeg
from gazed.imaging.patches import Patch

WIDTH, HEIGHT = 64, 40
PADDING_BYTES = 24
IMAGE = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH), np.uint8)


def encode_image(image, fourcc, shift_bits=None):
    """Encode `image` in the kernel's documented layout for `fourcc`, with random data in the low bits, chroma and
    padding.
    """
    noise_image = np.random.default_rng(1).integers(0, 256, image.shape, np.uint8)
    if fourcc in ("Y10P", "pRAA", "Y12P"):
        group_size = 2 if fourcc == "Y12P" else 4
        rows = np.dstack([image.reshape(HEIGHT, -1, group_size), noise_image[:, ::group_size]])
    elif fourcc in ("YUYV", "UYVY"):
        rows = np.dstack([image, noise_image] if fourcc == "YUYV" else [noise_image, image])
    elif fourcc in ("GREY", "RGGB"):
        rows = image
    else:
        shift_bits = shift_bits or {"Y10": 2, "RG10": 2, "Y12": 4, "Y16": 8}[fourcc]
        rows = (image.astype("<u2") << shift_bits | noise_image >> (8 - shift_bits)).view(np.uint8)
    rows = np.hstack([rows.reshape(HEIGHT, -1), noise_image[:, :PADDING_BYTES]])
    return RawPixels(rows.ravel(), PIXEL_LAYOUTS[fourcc], (WIDTH, HEIGHT), rows.shape[1])


def generate_regions(region_count):
    """Yield `region_count` random pairs of slices, which may be empty or out of bounds, and then the whole image."""
    rng = np.random.default_rng(2)
    for _ in range(region_count):
        yield tuple(slice(*rng.integers(0, side_px + 9, 2), rng.integers(1, 10)) for side_px in (HEIGHT, WIDTH))
    yield slice(None), slice(None)


@pytest.mark.parametrize("fourcc", ["GREY", "Y10", "Y10P", "Y12", "Y12P", "Y16", "YUYV", "UYVY"])
def test_raw_pixels_slices_equal_source_image_slices(fourcc):
    pixels = encode_image(IMAGE, fourcc)
    for region in generate_regions(100):
        assert pixels[region].dtype == np.uint8
        np.testing.assert_array_equal(pixels[region], IMAGE[region])
    patch = Patch(30, 20, 25, 10, 20)
    np.testing.assert_array_equal(patch.extract_image(pixels), patch.extract_image(IMAGE))


@pytest.mark.parametrize("fourcc", ["RGGB", "RG10", "pRAA"])
def test_demosaicing_removes_bayer_pattern_and_preserves_centroid(fourcc):
    channel_gains = np.tile([[1.1, 1.0], [1.0, 0.9]], (HEIGHT // 2, WIDTH // 2))
    uniform_pixels = encode_image((channel_gains * 100).round().astype(np.uint8), fourcc)
    for region in generate_regions(100):
        np.testing.assert_array_equal(uniform_pixels[region], np.full_like(IMAGE, 100)[region])
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    glint = 200 * np.exp(-((x - 30.3) ** 2 + (y - 20.6) ** 2) / 8) * channel_gains
    moments = cv2.moments(encode_image(glint.round().astype(np.uint8), fourcc)[11:31, 21:41])
    centroid_px = (21 + moments["m10"] / moments["m00"], 11 + moments["m01"] / moments["m00"])
    assert centroid_px == pytest.approx((30.3, 20.6), abs=0.02)


@pytest.mark.parametrize(("shift_bits", "word_bits"), [(2, 10), (8, 16)])
def test_raw_pixels_detect_bit_alignment(shift_bits, word_bits):
    pixels = encode_image(IMAGE, "Y10", shift_bits)
    assert pixels.is_msb_aligned() == (word_bits == 16)
    pixels.word_bits = word_bits
    np.testing.assert_array_equal(pixels[:, :], IMAGE)


def test_raw_pixels_slice_is_unchanged_when_buffer_is_overwritten():
    buffer = IMAGE.copy().ravel()
    image = RawPixels(buffer, PIXEL_LAYOUTS["GREY"], (WIDTH, HEIGHT), WIDTH)[:, :]
    buffer[:] = 0
    np.testing.assert_array_equal(image, IMAGE)


def test_decode_jpeg_returns_none_for_truncated_data_or_wrong_size():
    jpeg_buffer = cv2.imencode(".jpg", IMAGE, [cv2.IMWRITE_JPEG_QUALITY, 100])[1]
    assert np.abs(decode_jpeg(jpeg_buffer, (WIDTH, HEIGHT)).astype(int) - IMAGE).max() <= 2
    assert decode_jpeg(jpeg_buffer, (WIDTH, HEIGHT + 8)) is None
    for length_bytes in (0, 100, len(jpeg_buffer) * 2 // 3):
        assert decode_jpeg(jpeg_buffer[:length_bytes], (WIDTH, HEIGHT)) is None
