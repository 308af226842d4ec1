"""The items that match one sentence best: a pass over all in 16 bits, then the best again in 32."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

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
        first, final = _stretch(_products(index.vectors[own], text), median)
        spans = index.spans_seconds[own]
        yield Match(item, float(scores[places[at]]), float(spans[first, 0]), float(spans[final, 1]))


def _products(vectors: np.ndarray, text: Tensor) -> np.ndarray:
    return (torch.from_numpy(vectors).float() @ text).numpy()


def _stretch(scores: np.ndarray, median: float) -> tuple[int, int]:
    """The first and last window of the run around the best one."""
    best = int(scores.argmax())
    gaps = np.flatnonzero(scores < scores[best] - STRETCH_SHARE * max(scores[best] - median, 0))
    return gaps[gaps < best].max(initial=-1) + 1, gaps[gaps > best].min(initial=len(scores)) - 1
