"""Random views of a frame. Both take and give uint8 RGB squares, [size, size, 3]."""

import math

import numpy as np
from PIL import Image

_LEAST_AREA = 0.25
_MOST_STRETCH = 4 / 3
_GREY_CHANCE = 0.2
_SATURATION, _HUE_RADIANS, _BRIGHTNESS_AND_CONTRAST = 0.5, 0.6, 0.4
_MID_GREY = 115
_TO_GREY = np.tile([0.299, 0.587, 0.114], (3, 1))
_ACROSS_GREY = np.cross(np.eye(3), np.ones(3) / math.sqrt(3))


def crop_and_mirror(
    pixels: np.ndarray, size_pixels: int, random: np.random.Generator
) -> np.ndarray:
    top, left = random.integers(len(pixels) - size_pixels + 1, size=2)
    view = pixels[top : top + size_pixels, left : left + size_pixels]
    return view[:, ::-1] if random.random() < 0.5 else view


def distort(pixels: np.ndarray, size_pixels: int, random: np.random.Generator) -> np.ndarray:
    """A crop of random area and shape, a mirror, and other colours."""
    area, stretch = random.uniform(_LEAST_AREA, 1), _MOST_STRETCH ** random.uniform(-1, 1)
    sides = len(pixels) * np.sqrt([area * stretch, area / stretch]).clip(max=1)
    corner = random.random(2) * (len(pixels) - sides)
    (left, top), (right, bottom) = corner, (corner + sides).clip(max=len(pixels))
    picture = Image.fromarray(pixels).resize(
        (size_pixels, size_pixels), Image.Resampling.BILINEAR, (left, top, right, bottom)
    )
    if random.random() < 0.5:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(picture.convert("RGB", _colour_matrix(random)))


def _colour_matrix(random: np.random.Generator) -> tuple[float, ...]:
    """Saturation, hue, brightness and contrast as one affine map: one pass over the pixels."""
    saturation = (random.random() > _GREY_CHANCE) * (1 + _SATURATION * random.uniform(-1, 1))
    angle = _HUE_RADIANS * random.uniform(-1, 1)
    brightness, contrast = 1 + _BRIGHTNESS_AND_CONTRAST * random.uniform(-1, 1, 2)
    turn = math.sin(angle) * _ACROSS_GREY + (1 - math.cos(angle)) * _ACROSS_GREY @ _ACROSS_GREY
    mixing = _TO_GREY + saturation * (np.eye(3) + turn) @ (np.eye(3) - _TO_GREY)
    shift = np.full(3, _MID_GREY * (1 - contrast))
    return tuple((brightness * np.column_stack([contrast * mixing, shift])).ravel().tolist())
