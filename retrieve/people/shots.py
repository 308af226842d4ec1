"""Finding hard cuts among sampled frames.

A cut changes the picture in a way that no shift explains (so it is no pan), for good (so it is no
flash), and by much more than the frames around it change (so it is no splash or shake).
"""

from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_SIDE = 16
SIGNATURE_SHAPE = (_SIDE, _SIDE, 3)
_SAMPLES = 6
"""A cell of the thumbnail is the mean of this many pixels each way."""
_MOST_SHIFT = 3
_CHUNK_FRAMES = 1024
_NEIGHBOURS = 3
_NOISE_LEVELS = 10
_LEAST_CHANGE = 0.35
_LEAST_CONTRAST = 1.4
_SHARE_OF_ADJACENT = 0.7


def frame_signatures(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """uint8 frames [n, size, size, 3] to thumbnails [n, 16, 16, 3]."""
    count = _SIDE * _SAMPLES
    places = (2 * np.arange(count) + 1) * pixels.shape[1] // (2 * count)
    samples = pixels[:, places[:, None], places]
    cells = samples.reshape(len(pixels), _SIDE, _SAMPLES, _SIDE, _SAMPLES, 3)
    return cells.mean((2, 4)).round().astype(np.uint8)


def find_cuts(signatures: NDArray[np.uint8]) -> NDArray[np.intp]:
    """The positions of the frames that begin a new shot, rising, without 0."""
    if len(signatures) < 2:
        return np.empty(0, np.intp)
    frames = np.arange(1, len(signatures))
    steps = _change(signatures, frames - 1, frames)
    needed = np.maximum(_LEAST_CONTRAST * _usual_change(steps), _LEAST_CHANGE)
    beside = np.pad(steps, 1)
    stands_out = (steps > needed) & (
        steps > _SHARE_OF_ADJACENT * np.maximum(beside[:-2], beside[2:])
    )
    frames, needed = frames[stands_out], needed[stands_out]
    for back, on in ((2, 0), (1, 1), (3, 0), (1, 2)):
        before, after = np.maximum(frames - back, 0), np.minimum(frames + on, len(signatures) - 1)
        lasts = _change(signatures, before, after) > needed
        frames, needed = frames[lasts], needed[lasts]
    return frames


def _usual_change(steps: NDArray[np.float32]) -> NDArray[np.float32]:
    """The second largest of the steps around each, since the largest may be another cut."""
    windows = sliding_window_view(np.pad(steps, _NEIGHBOURS), 2 * _NEIGHBOURS + 1)
    return np.sort(np.delete(windows, _NEIGHBOURS, axis=1), axis=1)[:, -2]


def _change(
    signatures: NDArray[np.uint8], earlier: NDArray[np.intp], later: NDArray[np.intp]
) -> NDArray[np.float32]:
    """The mean difference between pairs of frames, at the shift that makes it least."""
    least = np.full(len(earlier), np.inf, np.float32)
    shifts = range(-_MOST_SHIFT, _MOST_SHIFT + 1)
    for first in range(0, len(earlier), _CHUNK_FRAMES):
        chunk = slice(first, first + _CHUNK_FRAMES)
        a, b = (_standardised(signatures[frames[chunk]]) for frames in (earlier, later))
        for down, right in product(shifts, shifts):
            moved = a[:, _shared(down), _shared(right)] - b[:, _shared(-down), _shared(-right)]
            least[chunk] = np.minimum(least[chunk], np.abs(moved).mean((1, 2, 3)))
    return least


def _standardised(signatures: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Without brightness and contrast, which a camera's exposure changes at a stroke."""
    levels = signatures.astype(np.float32)
    levels -= levels.mean((1, 2, 3), keepdims=True)
    return levels / (levels.std((1, 2, 3), keepdims=True) + _NOISE_LEVELS)


def _shared(shift: int) -> slice:
    return slice(max(shift, 0), _SIDE + min(shift, 0))
