"""From a decoded frame to the network's square input, looking as it does in a player."""

import struct
from collections.abc import Sequence

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

from extract.settings import Geometry
from extract.video.cropping import WHOLE_PICTURE, Box, cut_input, plan_resize
from extract.video.tonemapping import HDR_TRANSFERS, tone_map

_FILTERS = {"bilinear": Interpolation.BILINEAR, "bicubic": Interpolation.BICUBIC}
# FFmpeg converts these straight to planar RGB with the same result as to packed RGB.
_PLANAR_SOURCES = frozenset({"yuv420p", "yuvj420p", "yuv422p", "yuvj422p"})
# FFmpeg's numbers for the colour matrices that it converts. It refuses the rest, which in files
# are mostly wrong tags; players take them as unspecified, which means BT.601.
_KNOWN_MATRICES = frozenset({0, 1, 2, 4, 5, 6, 7, 9})
_UNSPECIFIED = 2

_Orientation = tuple[bool, int, int]


class PictureConverter:
    """Converts the frames of one video, and keeps its scalers between them.

    Colour is converted at full size and the RGB planes are then resized, as other tools do.
    Doing both in one pass is no faster, and moves VGG's features to a cosine of 0.994.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._to_packed, self._to_planar, self._scaler = (VideoReformatter() for _ in range(3))
        self._orientation: _Orientation | None = None

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> NDArray[np.uint8]:
        """uint8 RGB, as `cut_input` gives. `pixel_aspect` is a stored pixel's width over height."""
        return self.regions(frame, pixel_aspect, [WHOLE_PICTURE])[0]

    def regions(
        self, frame: av.VideoFrame, pixel_aspect: float, boxes: Sequence[Box]
    ) -> list[NDArray[np.uint8]]:
        """Each box, cut from the frame at its full size and then treated as a picture."""
        if self._orientation is None:
            self._orientation = _read_orientation(frame)
        planes, inputs = self._rgb_planes(frame), {}
        for box in set(boxes):
            window = _stored_window(box, frame.width, frame.height, self._orientation)
            parts = [plane[window] for plane in planes]
            inputs[box] = self._input(frame, parts, pixel_aspect, self._orientation)
        return [inputs[box] for box in boxes]

    def _input(
        self,
        frame: av.VideoFrame,
        planes: list[NDArray[np.uint8]],
        pixel_aspect: float,
        orientation: _Orientation,
    ) -> NDArray[np.uint8]:
        is_transposed, row_step, column_step = orientation
        stored_height, stored_width = planes[0].shape
        rows, columns, width, height = plan_resize(
            stored_width, stored_height, pixel_aspect, self._geometry
        )
        resized = np.empty((width, height, 3) if is_transposed else (height, width, 3), np.uint8)
        for channel, plane in enumerate(planes):
            if frame.interlaced_frame and 1 < stored_height < 2 * height:
                plane = _blend_fields(plane)  # Any stronger reduction blends them by itself.
            # The picture is turned last, when it is small.
            small = self._resize(plane[rows, columns], width, height)
            resized[..., channel] = (small.T if is_transposed else small)[::row_step, ::column_step]
        pixels = cut_input(resized, self._geometry)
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


def _stored_window(
    box: Box, width: int, height: int, orientation: _Orientation
) -> tuple[slice, slice]:
    """The rows and columns of the stored picture that are shown in the box: at least one each."""
    is_transposed, row_step, column_step = orientation
    left, top, right, bottom = box
    down = (top, bottom) if row_step > 0 else (1 - bottom, 1 - top)
    across = (left, right) if column_step > 0 else (1 - right, 1 - left)

    def span(start: float, end: float, length: int) -> slice:
        first = min(max(round(start * length), 0), length - 1)
        return slice(first, max(round(end * length), first + 1))

    rows, columns = (across, down) if is_transposed else (down, across)
    return span(*rows, height), span(*columns, width)


def _read_orientation(frame: av.VideoFrame) -> _Orientation:
    """Whether to transpose, and then the direction (1 or -1) of the rows and of the columns."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    is_transposed = abs(b) > abs(a)
    down, right = (b, c) if is_transposed else (d, a)
    return is_transposed, -1 if down < 0 else 1, -1 if right < 0 else 1
