"""From frame scores to the moments in which a tag is seen, and how well they match the truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from milhead.labels import Segment
from milhead.metrics import average_precision, segment_average_precision
from milhead.predictions import Predictions
from milhead.thresholds import MIN_EXAMPLES, separate

_PEAK_MARGIN_LOGITS = 1.5
_EDGE_BELOW_PEAK_LOGITS = 1.0
_BRIDGED_GAP_SECONDS = 0.6  # Densely sampled scores flicker around a threshold.


@dataclass(frozen=True)
class MomentTable:
    """One tag's moments, in order of video and time. Each field has one entry a moment."""

    videos: np.ndarray
    starts_seconds: np.ndarray
    ends_seconds: np.ndarray
    logits: np.ndarray
    """The best frame's."""


def find_moments(
    predictions: Predictions, tag: int, threshold_logit: float | np.ndarray
) -> MomentTable:
    """Runs of frames that pass the threshold, or come close to their video's best frame.

    So every video has a moment, however weak, and a weak one has edges as good as a strong one.
    """
    logits, video_of_row = predictions.frame_logits[:, tag], predictions.video_of_row
    floors = np.minimum(threshold_logit, predictions.peak_logits[:, tag] - _PEAK_MARGIN_LOGITS)
    rows = np.flatnonzero(logits >= floors[video_of_row])
    starts, ends = predictions.frame_spans_seconds
    before, after = rows[:-1], rows[1:]
    is_break = (starts[after] - ends[before] > _BRIDGED_GAP_SECONDS) | (
        video_of_row[after] != video_of_row[before]
    )
    firsts, lasts = np.flatnonzero(np.append(True, is_break)), np.append(is_break, True)
    return MomentTable(
        video_of_row[rows[firsts]],
        starts[rows[firsts]],
        ends[rows[lasts]],
        np.maximum.reduceat(logits[rows], firsts),
    )


class Truth:
    """The true segments of some videos, whose tags are `targets` [videos, tags].

    A video that has a tag but no segment of it says nothing about where the tag is, and is left
    out for that tag.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        videos: Sequence[str],
        tags: Sequence[str],
        targets: np.ndarray,
    ) -> None:
        video_at = {name: at for at, name in enumerate(videos)}
        rows: dict[str, list[tuple[int, float, float]]] = {tag: [] for tag in tags}
        for segment in segments:
            if segment.video in video_at and segment.tag in rows:
                row = video_at[segment.video], segment.start_seconds, segment.end_seconds
                rows[segment.tag].append(row)
        self.segments = [np.array(rows[tag], float).reshape(-1, 3) for tag in tags]
        """For each tag, rows of (video, start, end)."""
        self.is_known = ~targets
        for tag, table in enumerate(self.segments):
            self.is_known[table[:, 0].astype(int), tag] = True

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    def frames(self, predictions: Predictions, tag: int) -> tuple[np.ndarray, np.ndarray]:
        """The logits of the frames whose truth is known, and whether each lies in a segment."""
        is_inside = np.zeros(len(predictions.times_seconds), bool)
        for video, start, end in self.segments[tag]:
            rows = slice(*predictions.offsets[int(video) : int(video) + 2])
            times = predictions.times_seconds[rows]
            is_inside[rows] |= (times >= start) & (times < end)
        is_known = self.is_known[predictions.video_of_row, tag]
        return predictions.frame_logits[is_known, tag], is_inside[is_known]

    def frame_aps(self, predictions: Predictions) -> np.ndarray:
        """[tags]"""
        frames = (self.frames(predictions, tag) for tag in range(len(self.segments)))
        return np.array([average_precision(is_inside, logits) for logits, is_inside in frames])

    def segment_aps(self, predictions: Predictions, threshold_logits: np.ndarray) -> np.ndarray:
        """[tags, IoUs]"""
        aps = []
        for tag, truth in enumerate(self.segments):
            found = find_moments(predictions, tag, threshold_logits[tag])
            table = np.stack([found.videos, found.starts_seconds, found.ends_seconds, found.logits])
            aps.append(segment_average_precision(truth, table.T[self.is_known[found.videos, tag]]))
        return np.array(aps)


def choose_moment_thresholds(
    predictions: Predictions, targets: np.ndarray, truth: Truth | None
) -> np.ndarray:
    """Each tag's frame threshold, as a logit, from validation videos.

    With enough true segments it is the best on their frames. Otherwise it lies a little under
    the level that tells the best frames of positive videos from the frames of negative ones.
    """
    tags = range(targets.shape[1])
    logits, is_positive = predictions.frame_logits, targets[predictions.video_of_row]
    peaks = [predictions.peak_logits[targets[:, tag], tag] for tag in tags]
    rest = [logits[~is_positive[:, tag], tag] for tag in tags]
    thresholds = separate(peaks, rest).logits - _EDGE_BELOW_PEAK_LOGITS
    if not truth:
        return thresholds
    frames = [truth.frames(predictions, tag) for tag in tags]
    measured = separate(
        [logits[is_inside] for logits, is_inside in frames],
        [logits[~is_inside] for logits, is_inside in frames],
    )
    has_enough = np.array([len(table) >= MIN_EXAMPLES for table in truth.segments])
    return np.where(has_enough, measured.logits, thresholds)
