"""A person's boxes through time: as found (a tube), and as labelled (a track).

A box is x1, y1, x2, y2, in fractions of the width and height of the picture as shown.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tube:
    """A candidate. Between its times the box moves evenly, and beyond them it stands still."""

    times_seconds: NDArray[np.float64]
    """[boxes], rising."""
    boxes: NDArray[np.float32]
    """[boxes, 4]"""
    start_seconds: float
    end_seconds: float
    """The tube has a box from its start up to, but not at, its end."""
    score: float

    def boxes_at(self, times_seconds: NDArray[np.float64]) -> NDArray[np.float32]:
        """[times, 4], with NaN outside the tube's span."""
        sides = [np.interp(times_seconds, self.times_seconds, side) for side in self.boxes.T]
        boxes = np.stack(sides, axis=1).astype(np.float32)
        boxes[(times_seconds < self.start_seconds) | (times_seconds >= self.end_seconds)] = np.nan
        return boxes


@dataclass(frozen=True)
class Track:
    """A true tube, at every labelled time of its clip."""

    times_seconds: NDArray[np.float64]
    """[times], rising, counted from the start of the video."""
    boxes: NDArray[np.float32]
    """[times, 4], with NaN where the person is absent."""
