"""Decision thresholds from validation scores."""

from dataclasses import dataclass

import numpy as np

MIN_EXAMPLES = 3
"""With fewer positives or negatives than this, a tag is too rare for a threshold of its own."""

_LOGITS = np.linspace(-20, 20, 801)
_BLUR_LOGITS = 0.3


@dataclass(frozen=True)
class Thresholds:
    logits: np.ndarray
    """[tags]"""
    is_shared: np.ndarray
    """Where a tag is too rare, and takes the threshold that is best for all tags together."""


def choose_thresholds(logits: np.ndarray, targets: np.ndarray) -> Thresholds:
    """From the videos' logits and tags, both [videos, tags]."""
    columns = list(zip(logits.T, targets.T, strict=True))
    return separate([z[y] for z, y in columns], [z[~y] for z, y in columns])


def separate(positives: list[np.ndarray], negatives: list[np.ndarray]) -> Thresholds:
    """For each tag, the threshold with the best F1 on its positive and negative logits.

    Scores are blurred a little first. Among thresholds that are equally good on a few videos,
    this picks the one with the widest margin. With no positive at all, or no negative, there is
    nothing to separate, and the threshold is a score of 0.5.
    """
    hits, false_alarms = _counts_above(positives), _counts_above(negatives)
    positive_counts = np.array([len(logits) for logits in positives])
    is_shared = np.minimum(positive_counts, [len(logits) for logits in negatives]) < MIN_EXAMPLES

    def best(hits: np.ndarray, false_alarms: np.ndarray, count: np.ndarray) -> np.ndarray:
        f1 = 2 * hits / np.maximum(hits + false_alarms + count[..., None], 1e-12)
        is_best = f1 >= f1.max(-1, keepdims=True) - 1e-4
        # A wide gap between the two kinds gives a run of perfect thresholds: take its middle.
        is_past_middle = 2 * is_best.cumsum(-1) >= is_best.sum(-1, keepdims=True)
        return _LOGITS[is_past_middle.argmax(-1)]

    shared = best(hits.sum(0), false_alarms.sum(0), np.array(positive_counts.sum()))
    if not (positive_counts.any() and any(map(len, negatives))):
        shared = np.zeros(())
    own = best(hits, false_alarms, positive_counts)
    return Thresholds(np.where(is_shared, shared, own), is_shared)


def logit_of(log_p: np.ndarray) -> np.ndarray:
    log_p = np.minimum(log_p, -1e-9, dtype=np.float64)
    return log_p - np.log(-np.expm1(log_p))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits, dtype=np.float64))


def _counts_above(logits_of_tags: list[np.ndarray]) -> np.ndarray:
    """[tags, thresholds], each logit counting smoothly from 0 to 1 as it passes a threshold."""
    step = _LOGITS[1] - _LOGITS[0]
    histograms = [
        np.bincount(
            np.rint((logits.clip(_LOGITS[0], _LOGITS[-1]) - _LOGITS[0]) / step).astype(np.int64),
            minlength=len(_LOGITS),
        )
        for logits in logits_of_tags
    ]
    return np.array(histograms, float) @ sigmoid((_LOGITS[:, None] - _LOGITS) / _BLUR_LOGITS)
