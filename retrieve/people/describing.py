"""The second pass over a video: which rows its tubes get, and which pictures those need."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from extract.pipeline import Rows
from extract.video.cropping import WHOLE_PICTURE
from extract.video.jobs import DecodeJob
from retrieve.people.tables import build_tables
from retrieve.tubes import Tube


def row_times(tube: Tube) -> NDArray[np.float64]:
    """The whole seconds within a tube, which tubes share. Without any, its middle detection's."""
    times = tube.times_seconds
    seconds = np.arange(math.ceil(times[0]), math.floor(times[-1]) + 1, dtype=np.float64)
    seconds = seconds[(tube.start_seconds <= seconds) & (seconds < tube.end_seconds)]
    return seconds if len(seconds) else times[[(len(times) - 1) // 2]]


class RowPlan:
    """One video's rows, in order of time and then of tube.

    The decoder is asked, at each time, for the whole frame and then for each row's box.
    """

    def __init__(self, tubes: Sequence[Tube], shown_size_pixels: tuple[int, int]) -> None:
        self._tubes, self._shown_size_pixels = tubes, shown_size_pixels
        own_times = [row_times(tube) for tube in tubes]
        own_boxes = [tube.boxes_at(times) for tube, times in zip(tubes, own_times, strict=True)]
        times = np.concatenate([[], *own_times])
        order = np.argsort(times, kind="stable")
        self._times = times[order]
        self._row_tubes = np.repeat(np.arange(len(tubes)), [*map(len, own_times)])[order]
        self._boxes = np.concatenate([np.empty((0, 4)), *own_boxes])[order]
        self._latest_frame: tuple[float, np.ndarray] | None = None
        self.tube_count = len(tubes)
        """Once the tables are made, without the tubes that lost all their frames to damage."""

    @property
    def row_count(self) -> int:
        return len(self._times)

    @property
    def digest(self) -> str:
        """Rows from an earlier run fit this plan only if it is the very same."""
        return hashlib.sha256(self._times.tobytes() + self._boxes.tobytes()).hexdigest()

    def narrow(self, job: DecodeJob) -> DecodeJob:
        """The job, asking for this plan's pictures."""
        frame_times, firsts = np.unique(self._times, return_index=True)
        times = np.insert(self._times, firsts, frame_times)
        boxes = np.insert(self._boxes, firsts, WHOLE_PICTURE, axis=0)
        return replace(job, times_seconds=(*times.tolist(),), boxes=(*map(tuple, boxes.tolist()),))

    def join(self, pictures: Rows) -> Rows:
        """From the features of the job's next pictures, the rows that they complete."""
        times, features = pictures.times_seconds, pictures.features
        latest_seconds, latest = self._latest_frame or (-1.0, features[:1])
        is_frame = np.diff(times, prepend=latest_seconds) > 0
        frames = np.concatenate([latest, features[is_frame]])
        self._latest_frame = times[-1], frames[-1:]
        rows = np.hstack([features, frames[np.cumsum(is_frame)]])
        return replace(pictures, times_seconds=times[~is_frame], features=rows[~is_frame])

    def tables(self, stored_times_seconds: np.ndarray) -> dict[str, np.ndarray]:
        """The video's tables. A frame that is lost to damage takes all its rows with it."""
        row_tubes = self._row_tubes[np.isin(self._times, stored_times_seconds)]
        tables = build_tables(self._tubes, row_tubes, self._shown_size_pixels)
        self.tube_count = len(tables["tubes"])
        return tables
