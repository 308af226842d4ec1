"""One head's scores for some videos, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from milhead.scoring import Scores


@dataclass(frozen=True)
class Predictions:
    """Video i's frames are rows `offsets[i]:offsets[i + 1]`."""

    log_p: np.ndarray
    """[videos, tags]"""
    frame_logits: np.ndarray
    """[rows, tags]"""
    times_seconds: np.ndarray
    offsets: np.ndarray
    durations_seconds: np.ndarray

    @classmethod
    def of(cls, scores: Scores, durations_seconds: np.ndarray, head: int = 0) -> "Predictions":
        """One head's part of `scores`. `durations_seconds` is indexed by the videos' positions."""
        return cls(
            scores.log_p[:, head].cpu().numpy(),
            scores.frame_logits[:, head].cpu().numpy(),
            scores.times_seconds,
            np.append(0, scores.bags.lengths.cpu().numpy().cumsum()),
            durations_seconds[scores.positions.cpu().numpy()],
        )

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        return cls(
            np.concatenate([part.log_p for part in parts]),
            np.concatenate([part.frame_logits for part in parts]),
            np.concatenate([part.times_seconds for part in parts]),
            np.append(0, np.concatenate([np.diff(part.offsets) for part in parts]).cumsum()),
            np.concatenate([part.durations_seconds for part in parts]),
        )

    def pairs(self, videos: np.ndarray, tags: np.ndarray) -> "Predictions":
        """Predictions with a single tag, whose i-th video is tag `tags[i]` of video `videos[i]`."""
        lengths = np.diff(self.offsets)[videos]
        offsets = np.append(0, lengths.cumsum())
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[videos] - offsets[:-1], lengths)
        return Predictions(
            self.log_p[videos, tags, None],
            self.frame_logits[rows, np.repeat(tags, lengths), None],
            self.times_seconds[rows],
            offsets,
            self.durations_seconds[videos],
        )

    @property
    def scores(self) -> np.ndarray:
        """p, from 0 to 1: [videos, tags]."""
        return np.exp(self.log_p, dtype=np.float64)

    @cached_property
    def video_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.log_p)), np.diff(self.offsets))

    @cached_property
    def peak_logits(self) -> np.ndarray:
        """Each video's best frame logit: [videos, tags]."""
        return np.maximum.reduceat(self.frame_logits, self.offsets[:-1])

    @property
    def peak_times_seconds(self) -> np.ndarray:
        """When each video's best frame is: [videos, tags]."""
        is_peak = self.frame_logits == self.peak_logits[self.video_of_row]
        times = np.where(is_peak, self.times_seconds[:, None], np.inf)
        return np.minimum.reduceat(times, self.offsets[:-1])

    @cached_property
    def frame_spans_seconds(self) -> tuple[np.ndarray, np.ndarray]:
        """The time that each frame stands for: halfway to its neighbours, or to the very end."""
        times, lasts = self.times_seconds, self.offsets[1:] - 1
        middles = (times[:-1] + times[1:]) / 2
        starts, ends = np.append(0.0, middles), np.append(middles, 0.0)
        starts[self.offsets[:-1]] = 0
        ends[lasts] = np.maximum(self.durations_seconds, times[lasts])
        return starts, ends
