"""Generated pictures that stand in for video frames when a network is calibrated.

They are heaps of shaded leaves of every size, which have the edges and the scale statistics of
photographs. Only integers are used, so they are the same on every machine.
"""

import math

import numpy as np

_LEAF_COUNTS = (150, 400, 1500)
_OVERSAMPLING = 2


def calibration_picture(index: int, size_pixels: int) -> np.ndarray:
    """uint8 [size, size, 3]. Clutter and saturation vary with the index."""
    side = size_pixels * _OVERSAMPLING
    canvas = np.full((side, side, 3), 128, np.int32)
    draws = np.random.PCG64(index).random_raw((_LEAF_COUNTS[index % 3], 10)) >> np.uint64(48)
    for number, draw in enumerate(draws.tolist()):
        # Later leaves are smaller, and a few of any age are large.
        spread = 200 + (1500 * draw[0] ** 3 >> 48)
        radius = side // (1 + number // 6)
        if number >= 12:
            radius = max(2, side * spread // math.isqrt(4_000_000 * number))
        centre_x, centre_y = draw[1] % side, draw[2] % side
        left, right = max(0, centre_x - radius), min(side, centre_x + radius + 1)
        top, bottom = max(0, centre_y - radius), min(side, centre_y + radius + 1)
        x = np.arange(left - centre_x, right - centre_x, dtype=np.int32)[None, :, None]
        y = np.arange(top - centre_y, bottom - centre_y, dtype=np.int32)[:, None, None]
        across_x, across_y = draw[3] % 33 - 16, draw[4] % 33 - 16
        inside = x * x + y * y <= radius * radius
        inside &= abs(across_x * x + across_y * y) <= radius * (1 + draw[5] % 16)
        colour = [draw[6] % 256 + (tint % 256 - 128) * (index % 4 + 1) // 5 for tint in draw[7:]]
        shade = (across_y * x - across_x * y) * 3 // radius
        np.copyto(canvas[top:bottom, left:right], np.array(colour, np.int32) + shade, where=inside)
    blocks = canvas.clip(0, 255).reshape(size_pixels, _OVERSAMPLING, size_pixels, _OVERSAMPLING, 3)
    return (blocks.sum((1, 3)) // _OVERSAMPLING**2).astype(np.uint8)
