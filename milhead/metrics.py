"""Average precision of videos, frames and segments."""

import numpy as np

SEGMENT_IOUS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


def average_precision(targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """AP of each row of `scores` [..., items], NaN where a row has no positive.

    It equals scikit-learn's, ties included, but takes all tags at once and imports nothing.
    """
    targets = np.broadcast_to(targets, scores.shape)
    result = np.full(scores.shape[:-1], np.nan)
    for row in np.ndindex(result.shape):
        positives = np.sort(scores[row][targets[row]])
        if len(positives):
            ranks = scores.shape[-1] - np.searchsorted(np.sort(scores[row]), positives)
            hits = len(positives) - np.searchsorted(positives, positives)
            result[row] = np.mean(hits / ranks)
    return result


def mean_defined(values: np.ndarray) -> float | None:
    """The mean of the values that are not NaN, or None without any."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None


def top1_accuracy(targets: np.ndarray, scores: np.ndarray) -> float | None:
    """The share of tagged videos whose best-scored tag is one of theirs. Both [videos, tags].

    None for a single tag, which cannot but be the best.
    """
    if targets.shape[1] < 2:
        return None
    is_right = targets[np.arange(len(targets)), scores.argmax(1)]
    return mean_defined(np.where(targets.any(1), is_right, np.nan))


def segment_average_precision(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    """One tag's AP at each of `SEGMENT_IOUS`, as ActivityNet defines it.

    `truth` has rows of (video, start, end), and `found` of (video, start, end, score). Best score
    first, each found segment takes the free true segment that it overlaps most, if by enough.
    Precision is interpolated: it counts as the best at any higher recall.
    """
    if not len(truth):
        return np.full(len(SEGMENT_IOUS), np.nan)
    found = found[np.argsort(-found[:, 3], kind="stable")]
    truth = truth[np.argsort(truth[:, 0], kind="stable")]
    firsts = np.searchsorted(truth[:, 0], found[:, 0], side="left")
    stops = np.searchsorted(truth[:, 0], found[:, 0], side="right")
    levels, needed = np.arange(len(SEGMENT_IOUS)), np.array(SEGMENT_IOUS)
    is_free = np.ones((len(levels), len(truth)), bool)
    is_hit = np.zeros((len(levels), len(found)), bool)
    for at in np.flatnonzero(stops > firsts):
        span, (_, start, end, _) = slice(firsts[at], stops[at]), found[at]
        starts, ends = truth[span, 1], truth[span, 2]
        overlaps = (np.minimum(ends, end) - np.maximum(starts, start)).clip(0)
        ious = overlaps / np.maximum(ends - starts + end - start - overlaps, 1e-12)
        open_ious = ious * is_free[:, span]
        is_hit[:, at] = hits = open_ious.max(1) >= needed
        is_free[levels[hits], firsts[at] + open_ious.argmax(1)[hits]] = False
    precisions = is_hit.cumsum(1) / np.arange(1, len(found) + 1)
    interpolated = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
    return (interpolated * is_hit).sum(1) / len(truth)
