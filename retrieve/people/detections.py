"""The people seen in one frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

LEAST_SCORE = 0.1
"""A detector reports nobody that it is less sure of."""


@dataclass(frozen=True)
class Detections:
    boxes: NDArray[np.float32]
    """[people, 4]: x1, y1, x2, y2, in fractions of the picture."""
    scores: NDArray[np.float32]
    """[people], from 0 to 1."""
