"""From a decoded frame to the network's square input, looking as it does in a player."""

import struct

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from extract.settings import Geometry
from extract.tonemapping import HDR_TRANSFERS, tone_map

_RESAMPLING = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


class PictureConverter:
    """Converts the frames of one video, and keeps its scaler between them."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._scaler = VideoReformatter()
        self._orientation: tuple[bool, int, int] | None = None

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> NDArray[np.uint8]:
        """uint8 RGB [size, size, 3]. `pixel_aspect` is a stored pixel's width over its height."""
        if self._orientation is None:
            self._orientation = _read_orientation(frame)
        is_transposed, row_step, column_step = self._orientation
        size = self._geometry.size_pixels
        width, height = _resized_size(frame.width * pixel_aspect, frame.height, self._geometry)
        # The picture is turned last, when it is small, so the crop is placed as if it had been.
        x_step, y_step = (row_step, column_step) if is_transposed else (column_step, row_step)
        left, top = _crop_start(width, size, x_step), _crop_start(height, size, y_step)
        pixels = self._resize(frame, width, height, left, top)
        if frame.color_trc in HDR_TRANSFERS:
            pixels = tone_map(pixels / np.float32(255), frame.color_trc, frame.color_primaries)
        if is_transposed:
            pixels = pixels.transpose(1, 0, 2)
        return np.ascontiguousarray(pixels[::row_step, ::column_step])

    def _resize(
        self, frame: av.VideoFrame, width: int, height: int, left: int, top: int
    ) -> NDArray[np.uint8]:
        """The square at (left, top) of the frame resized to width x height."""
        size = self._geometry.size_pixels
        rgb = self._scaler.reformat(frame, format="rgb0", interpolation="BICUBIC", threads=1)
        plane = rgb.planes[0]
        image = Image.frombuffer(
            "RGBX", (rgb.width, rgb.height), plane, "raw", "RGBX", plane.line_size, 1
        )
        if frame.interlaced_frame and frame.height < 2 * height:
            image = image.reduce((1, 2))  # Blends the fields, as any stronger reduction does.
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + size) * image.width / width,
            (top + size) * image.height / height,
        )
        image = image.resize((size, size), _RESAMPLING[self._geometry.interpolation], box)
        return np.frombuffer(bytearray(image.tobytes("raw", "RGBX")), np.uint8).reshape(
            size, size, 4
        )[..., :3]


def _resized_size(width: float, height: float, geometry: Geometry) -> tuple[int, int]:
    """The whole picture's size before cropping, rounded as torchvision's Resize does."""
    if geometry.short_side_pixels is None:
        return geometry.size_pixels, geometry.size_pixels
    short = max(geometry.short_side_pixels, geometry.size_pixels)
    long = int(short * max(width, height) / min(width, height))
    return (short, long) if width <= height else (long, short)


def _crop_start(length: int, size: int, step: int) -> int:
    """Where torchvision's CenterCrop starts, along an axis that may be shown reversed."""
    start = round((length - size) / 2)
    return start if step > 0 else length - size - start


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Whether to transpose, and then the direction (1 or -1) of the rows and of the columns."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    is_transposed = abs(b) > abs(a)
    down, right = (b, c) if is_transposed else (d, a)
    return is_transposed, -1 if down < 0 else 1, -1 if right < 0 else 1
