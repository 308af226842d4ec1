"""Random views of a frame. Both take and give uint8 RGB squares, [size, size, 3]."""

import numpy as np
from PIL import Image

_LEAST_AREA = 0.25
_MOST_STRETCH = 4 / 3


def crop_and_mirror(
    pixels: np.ndarray, size_pixels: int, random: np.random.Generator
) -> np.ndarray:
    top, left = random.integers(len(pixels) - size_pixels + 1, size=2)
    view = pixels[top : top + size_pixels, left : left + size_pixels]
    return view[:, ::-1] if random.random() < 0.5 else view


def zoom_and_mirror(
    pixels: np.ndarray, size_pixels: int, random: np.random.Generator
) -> np.ndarray:
    """A crop of random area and shape, and a mirror. Changing the colours too does harm."""
    area, stretch = random.uniform(_LEAST_AREA, 1), _MOST_STRETCH ** random.uniform(-1, 1)
    sides = len(pixels) * np.sqrt([area * stretch, area / stretch]).clip(max=1)
    corner = random.random(2) * (len(pixels) - sides)
    (left, top), (right, bottom) = corner, (corner + sides).clip(max=len(pixels))
    picture = Image.fromarray(pixels).resize(
        (size_pixels, size_pixels), Image.Resampling.BILINEAR, (left, top, right, bottom)
    )
    if random.random() < 0.5:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(picture)
