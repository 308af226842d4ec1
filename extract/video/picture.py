"""From a decoded frame to the network's square input, looking as it does in a player."""

import struct

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

from extract.settings import Geometry
from extract.video.tonemapping import HDR_TRANSFERS, tone_map

_FILTERS = {"bilinear": Interpolation.BILINEAR, "bicubic": Interpolation.BICUBIC}
# FFmpeg converts these straight to planar RGB with the same result as to packed RGB.
_PLANAR_SOURCES = frozenset({"yuv420p", "yuvj420p", "yuv422p", "yuvj422p"})
# FFmpeg's numbers for the colour matrices that it converts. It refuses the rest, which in files
# are mostly wrong tags; players take them as unspecified, which means BT.601.
_KNOWN_MATRICES = frozenset({0, 1, 2, 4, 5, 6, 7, 9})
_UNSPECIFIED = 2
# Of a picture longer than this many squares, only the middle is resized before cropping.
_LONGEST_SQUARES = 8


class PictureConverter:
    """Converts the frames of one video, and keeps its scalers between them.

    Colour is converted at full size and the RGB planes are then resized, as other tools do.
    Doing both in one pass is no faster, and moves VGG's features to a cosine of 0.994.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._to_packed, self._to_planar, self._scaler = (VideoReformatter() for _ in range(3))
        self._orientation: tuple[bool, int, int] | None = None

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> NDArray[np.uint8]:
        """uint8 RGB [size, size, 3]. `pixel_aspect` is a stored pixel's width over its height."""
        if self._orientation is None:
            self._orientation = _read_orientation(frame)
        is_transposed, row_step, column_step = self._orientation
        size = self._geometry.size_pixels
        width, height = _resized_size(frame.width * pixel_aspect, frame.height, self._geometry)
        columns, width = _middle(frame.width, width, _LONGEST_SQUARES * min(width, height))
        rows, height = _middle(frame.height, height, _LONGEST_SQUARES * min(width, height))
        # The picture is turned last, when it is small, so the crop is placed as if it had been.
        x_step, y_step = (row_step, column_step) if is_transposed else (column_step, row_step)
        left, top = _crop_start(width, size, x_step), _crop_start(height, size, y_step)

        pixels = np.empty((size, size, 3), np.uint8)
        for channel, plane in enumerate(self._rgb_planes(frame)):
            if frame.interlaced_frame and frame.height < 2 * height:
                plane = _blend_fields(plane)  # Any stronger reduction blends them by itself.
            resized = self._resize(plane[rows, columns], width, height)
            square = resized[top : top + size, left : left + size]
            pixels[..., channel] = (square.T if is_transposed else square)[
                ::row_step, ::column_step
            ]
        if frame.color_trc in HDR_TRANSFERS:
            return tone_map(pixels / np.float32(255), frame.color_trc, frame.color_primaries)
        return pixels

    def shown_size_pixels(self, frame: av.VideoFrame, pixel_aspect: float) -> tuple[int, int]:
        """The width and height at which a player shows a frame that has been converted."""
        width = max(round(frame.width * pixel_aspect), 1)
        is_transposed = self._orientation and self._orientation[0]
        return (frame.height, width) if is_transposed else (width, frame.height)

    def _rgb_planes(self, frame: av.VideoFrame) -> list[NDArray[np.uint8]]:
        if frame.colorspace not in _KNOWN_MATRICES:
            frame.colorspace = _UNSPECIFIED
        if frame.format.name not in _PLANAR_SOURCES or (frame.width | frame.height) & 1:
            frame.chroma_location = 0  # Ignored, as it is in the direct conversion.
            frame = self._to_packed.reformat(
                frame, format="rgb24", interpolation=Interpolation.BICUBIC, threads=1
            )
        green, blue, red = self._to_planar.reformat(frame, format="gbrp", threads=1).planes
        return [_as_array(plane) for plane in (red, green, blue)]

    def _resize(self, plane: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
        """Antialiased: FFmpeg widens its filter with the reduction, as PIL does."""
        flags = _FILTERS[self._geometry.interpolation] | Interpolation.ACCURATE_RND
        source = av.VideoFrame.from_numpy_buffer(plane, "gray")
        resized = self._scaler.reformat(source, width, height, interpolation=flags, threads=1)
        return _as_array(resized.planes[0])


def _as_array(plane: VideoPlane) -> NDArray[np.uint8]:
    rows = np.frombuffer(memoryview(plane), np.uint8, plane.height * plane.line_size)
    return rows.reshape(plane.height, plane.line_size)[:, : plane.width]


def _blend_fields(plane: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Each row with half of each neighbour, which removes the comb of two interleaved moments."""
    padded = np.pad(plane, ((1, 1), (0, 0)), mode="reflect").astype(np.uint16)
    return ((padded[:-2] + 2 * padded[1:-1] + padded[2:] + 2) // 4).astype(np.uint8)


def _middle(stored_length: int, resized_length: int, longest: int) -> tuple[slice, int]:
    """The part of an axis to resize, and its length afterwards."""
    if resized_length <= longest:
        return slice(None), resized_length
    kept = max(round(stored_length * longest / resized_length), 1)
    start = (stored_length - kept) // 2
    return slice(start, start + kept), longest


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
