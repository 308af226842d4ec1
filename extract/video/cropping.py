"""The sizes and places of the network's input, the same for a video's frame and for a still."""

import numpy as np
from numpy.typing import NDArray

from extract.settings import Geometry

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the picture as shown."""
WHOLE_PICTURE: Box = (0.0, 0.0, 1.0, 1.0)

# Of a picture longer than this many squares, only the middle is resized before cropping.
_LONGEST_SQUARES = 8


def plan_resize(
    stored_width: int, stored_height: int, pixel_aspect: float, geometry: Geometry
) -> tuple[slice, slice, int, int]:
    """The rows and the columns to resize, and the width and height that they get."""
    width, height = _resized_size(stored_width * pixel_aspect, stored_height, geometry)
    columns, width = _middle(stored_width, width, _LONGEST_SQUARES * min(width, height))
    rows, height = _middle(stored_height, height, _LONGEST_SQUARES * min(width, height))
    return rows, columns, width, height


def cut_input(resized: NDArray[np.uint8], geometry: Geometry) -> NDArray[np.uint8]:
    """torchvision's CenterCrop, [size, size, 3], or its TenCrop, [10, size, size, 3]."""
    size = geometry.size_pixels
    bottom, right = resized.shape[0] - size, resized.shape[1] - size
    centre = round(bottom / 2), round(right / 2)
    if not geometry.ten_crops:
        return np.ascontiguousarray(resized[centre[0] :, centre[1] :][:size, :size])
    places = (0, 0), (0, right), (bottom, 0), (bottom, right), centre
    views = resized, resized[:, ::-1]
    return np.stack([view[y : y + size, x : x + size] for view in views for y, x in places])


def _middle(stored_length: int, resized_length: int, longest: int) -> tuple[slice, int]:
    """The part of an axis to resize, and its length afterwards."""
    if resized_length <= longest:
        return slice(0, stored_length), resized_length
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
