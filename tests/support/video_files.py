"""Write small video files with PyAV."""

from fractions import Fraction

import av
import numpy as np

AUDIO_RATE_HZ = 8000


def write_video(
    path,
    images,
    codec="ffv1",
    pixel_format="gray",
    rate_hz=60,
    *,
    timestamps=None,
    audio_duration_s=0.0,
    rotation_deg=0,
    **container_arguments,
):
    """Encode greyscale `images` of 8 or 16 bits. `timestamps` are in frame periods."""
    with av.open(path, "w", **container_arguments) as container:
        height, width = images[0].shape
        stream = container.add_stream(codec, rate_hz, width=width, height=height, pix_fmt=pixel_format)
        if rotation_deg:
            stream.set_display_rotation(rotation_deg)
        if audio_duration_s:
            _mux_silence(container, audio_duration_s)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "gray" if image.dtype == np.uint8 else "gray16le")
            frame.pts = index if timestamps is None else timestamps[index]
            frame.time_base = Fraction(1, rate_hz)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def _mux_silence(container, duration_s):
    stream = container.add_stream("pcm_s16le", AUDIO_RATE_HZ, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, round(duration_s * AUDIO_RATE_HZ)), np.int16), "s16", "mono")
    frame.sample_rate = AUDIO_RATE_HZ
    frame.pts = 0
    container.mux(stream.encode(frame))
