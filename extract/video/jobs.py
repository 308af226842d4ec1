"""What the decoder pool is asked, and what it answers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from extract.settings import Geometry, Sampling
from extract.video.cropping import Box


@dataclass(frozen=True)
class DecodeJob:
    """The sampled frames of one video."""

    path: Path
    sampling: Sampling
    geometry: Geometry
    after_seconds: float | None = None
    """Only the sampled frames later than this, to resume inside a long video."""
    times_seconds: tuple[float, ...] | None = None
    """In place of the sampling: the frame on screen at each of these rising times."""
    boxes: tuple[Box, ...] | None = None
    """For each of those times, which may then repeat: the part of the picture to take."""


@dataclass(frozen=True)
class Frames:
    """The next few frames of a job."""

    job_index: int
    times_seconds: NDArray[np.float64]
    pixels: NDArray[np.uint8]
    """RGB [frames, size, size, 3], or with ten crops [frames, 10, size, size, 3]."""
    planned_count: int
    """How many frames the whole job should give. A damaged video may give fewer."""
    damage: str | None = None
    """The damage met so far, which a job that resumes after these frames will not meet."""
    shown_size_pixels: tuple[int, int] = (0, 0)
    """The width and height of all these frames, after rotation and pixel aspect."""


@dataclass(frozen=True)
class Finished:
    """A job has given all its frames."""

    job_index: int
    duration_seconds: float
    damage: str | None
    """Why the video is partial, if it is."""


@dataclass(frozen=True)
class Failed:
    """A job is given up, perhaps after some of its frames."""

    job_index: int
    reason: str


Event = Frames | Finished | Failed
