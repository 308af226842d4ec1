"""The items that match one sentence best: a pass over all in 16 bits, then the best again in 32."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from retrieve.searching.embedding import Embedded
from retrieve.searching.index import Index

# Rounding the sentence and the product to 16 bits moves a score below 2 by 1.5e-3 at most.
_SHORTLIST_MARGIN = 4e-3
_ITEMS_AT_ONCE = 1024
_SAMPLED_VECTORS = 10_000
STRETCH_SHARE = 0.4
"""How far a stretch's windows may fall from its best one towards the query's median score."""


@dataclass(frozen=True)
class Match:
    item: int
    score: float
    start_seconds: float
    end_seconds: float
    """Of the stretch of windows around the best."""
    median_score: float
    """Of the query, over the cache."""


def best_matches(index: Index, entries: np.ndarray, text: Tensor, top: int) -> Iterator[Match]:
    """`entries` has each item's entry, and `text` is float32 [dim]. Ties go by item."""
    rough = (torch.from_numpy(index.vectors) @ text.half()).float().numpy()
    is_single = len(rough) == len(index.keys)
    item_scores = (rough if is_single else np.maximum.reduceat(rough, index.offsets[:-1]))[entries]
    last = -min(top, len(entries))
    least = np.partition(item_scores, last)[last] - _SHORTLIST_MARGIN
    shortlist = np.flatnonzero(item_scores >= least)

    distinct, places = np.unique(entries[shortlist], return_inverse=True)
    scores = np.empty(len(distinct), np.float32)
    for start in range(0, len(distinct), _ITEMS_AT_ONCE):
        part = slice(start, start + _ITEMS_AT_ONCE)
        rows, counts = index.rows_of(distinct[part])
        exact = _products(index.vectors[rows], text)
        scores[part] = np.maximum.reduceat(exact, counts.cumsum() - counts)

    median = float(np.median(rough[:: -(-len(rough) // _SAMPLED_VECTORS)]))
    for at in np.argsort(-scores[places], kind="stable")[:top].tolist():
        item = int(shortlist[at])
        own = slice(*index.offsets[entries[item] :][:2])
        span = _stretch(_products(index.vectors[own], text), index.spans_seconds[own], median)
        yield Match(item, float(scores[places[at]]), *span, median)


def narrowed(
    matches: Iterable[Match], windows: Iterable[Embedded], text: Tensor
) -> Iterator[Match]:
    """Each match, cut down to the best stretch of its item's shorter `windows` within it."""
    of_items = (
        (part.vectors[start:stop], part.spans_seconds[start:stop])
        for part in windows
        for start, stop in pairwise(part.offsets.tolist())
    )
    for match, (vectors, spans) in zip(matches, of_items, strict=True):
        spans = spans.clip(match.start_seconds, match.end_seconds)
        if (is_inside := spans[:, 1] > spans[:, 0]).any():
            scores = (vectors @ text).numpy()[is_inside]
            start, end = _stretch(scores, spans[is_inside], match.median_score)
            match = replace(match, start_seconds=start, end_seconds=end)
        yield match


def _products(vectors: np.ndarray, text: Tensor) -> np.ndarray:
    return (torch.from_numpy(vectors).float() @ text).numpy()


def _stretch(scores: np.ndarray, spans_seconds: np.ndarray, median: float) -> tuple[float, float]:
    """The start and end of the run of windows around the best one."""
    best = int(scores.argmax())
    gaps = np.flatnonzero(scores < scores[best] - STRETCH_SHARE * max(scores[best] - median, 0))
    run = spans_seconds[
        gaps[gaps < best].max(initial=-1) + 1 : gaps[gaps > best].min(initial=len(scores))
    ]
    return float(run[0, 0]), float(run[-1, 1])
