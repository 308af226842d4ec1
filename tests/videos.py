"""Small videos with the frame number drawn into the picture, so a test can say which it got."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

NUMBER_BITS = 12


def draw_frame(number, size=(96, 64), seed=0):
    """The number as black and white bars in the top half, and drifting colour blocks below."""
    width, height = size
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), dtype=np.uint8)
    rows = np.arange(height) * 4 // height
    columns = (np.arange(width) + number) % width * 6 // width
    pixels = blocks[rows][:, columns]
    bits = number >> (np.arange(width) * NUMBER_BITS // width) & 1
    pixels[: height // 2] = 255 * bits[:, None]
    return np.ascontiguousarray(pixels)


def frame_number(pixels):
    """The number in a rendered frame, at any size, as long as it is not cropped."""
    height, width = pixels.shape[:2]
    centres = ((np.arange(NUMBER_BITS) + 0.5) * width / NUMBER_BITS).astype(int)
    bits = np.asarray(pixels)[height // 4, centres].mean(axis=-1) > 127
    return int(bits @ (1 << np.arange(NUMBER_BITS)))


def render_video(
    path,
    *,
    frame_count=50,
    frames_per_second=25,
    size=(96, 64),
    keyframe_interval=12,
    seed=0,
    codec="libx264",
    codec_options=None,
    container_options=None,
    times_seconds=None,
    first_number=0,
):
    """Write a video whose container follows the suffix. `times_seconds` gives uneven frames."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rate = Fraction(frames_per_second).limit_denominator(1001)
    time_base = 1 / rate if times_seconds is None else Fraction(1, 1000)
    stamps = range(frame_count) if times_seconds is None else [t * 1000 for t in times_seconds]
    options = {"g": str(keyframe_interval)}
    if codec == "libx264":
        options |= {"preset": "veryfast", "sc_threshold": "0", "bf": "3", "b_strategy": "0"}
    with av.open(f"file:{path}", "w", options=container_options or {}) as container:
        stream = container.add_stream(codec, rate=rate, options=options | (codec_options or {}))
        encoder = stream.codec_context
        encoder.width, encoder.height = size
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = time_base
        encoder.thread_count = 1
        for number, stamp in enumerate(stamps, first_number):
            frame = av.VideoFrame.from_ndarray(draw_frame(number, size, seed), format="rgb24")
            frame.pts, frame.time_base = round(stamp), time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
