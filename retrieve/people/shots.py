"""Finding hard cuts among sampled frames."""

import numpy as np
from numpy.typing import NDArray

_SIDE = 16


def frame_signatures(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """uint8 frames [n, size, size, 3] to a small uint8 array for each, [n, ...]."""
    places = (2 * np.arange(4 * _SIDE) + 1) * pixels.shape[1] // (8 * _SIDE)
    samples = pixels[:, places[:, None], places].reshape(len(pixels), _SIDE, 4, _SIDE, 4, 3)
    return samples.mean((2, 4)).round().astype(np.uint8)


def find_cuts(signatures: NDArray[np.uint8]) -> NDArray[np.intp]:
    """The positions of the frames that begin a new shot, rising, without 0."""
    change = np.abs(np.diff(signatures.astype(np.int16), axis=0)).mean((1, 2, 3))
    return np.flatnonzero(change > 40) + 1
