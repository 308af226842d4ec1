"""The vectors by which items are scored, in searching and in evaluating alike.

The mean of an untrimmed video would dilute a short event. So an item is cut into windows of a few
seconds and scored by its best. A retriever that learned from whole videos or tubes takes such items
whole, and cuts only videos that are much longer than any of its own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from extract.store.cache import FeatureBlock
from retrieve.items import Items
from retrieve.retriever import Retriever

WINDOW_SECONDS = 3.0


@dataclass(frozen=True, eq=False)
class Embedded:
    """Item i has the vectors `offsets[i]:offsets[i + 1]`: at least one, in order of time."""

    vectors: Tensor
    """float32 [vectors, retriever.dim], on the CPU."""
    offsets: NDArray[np.int64]
    """[items + 1]"""
    spans_seconds: NDArray[np.float64]
    """[vectors, 2]: each one's start and end. An item's spans cover it without a gap."""

    def scores(self, texts: Tensor) -> Tensor:
        """[sentences, items], from `embed_texts`: each item's greatest dot product."""
        products = self.vectors.to(texts.device) @ texts.T
        if len(products) >= len(self.offsets):
            offsets = torch.from_numpy(self.offsets).to(texts.device)
            products = torch.segment_reduce(products, "max", offsets=offsets)
        return products.T


def embed_items(retriever: Retriever, items: Items) -> Embedded:
    """InputError if the items' features are not of the kind that the retriever reads."""
    parts = list(embed_in_parts(retriever, items))
    return Embedded(
        torch.cat([torch.empty(0, retriever.dim), *(part.vectors for part in parts)]),
        np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]).cumsum(),
        np.concatenate([np.empty((0, 2)), *(part.spans_seconds for part in parts)]),
    )


def ranking_window_seconds(retriever: Retriever, items: Items) -> float:
    """The length of the windows by which these items are scored. Infinite for whole items."""
    if retriever.kind == "videos":
        return max(retriever.training.longest_seconds or math.inf, WINDOW_SECONDS)
    return math.inf if retriever.kind == items.kind == "tubes" else WINDOW_SECONDS


def embed_in_parts(
    retriever: Retriever, items: Items, window_seconds: float | None = None
) -> Iterator[Embedded]:
    """All items in order, a few at a time, by default in the windows that rank them."""
    columns, spans, done = retriever.columns_in(items), item_spans_seconds(items), 0
    window_seconds = window_seconds or ranking_window_seconds(retriever, items)
    for block in items.read_in_parts():
        own_spans = spans[done : (done := done + len(block.offsets) - 1)]
        windows = _window_offsets(block, own_spans, window_seconds)
        if retriever.kind == "stills" and len(windows) <= len(block.features):
            vectors = _embed_as_pictures(retriever, block.features, windows, columns)
        else:
            vectors = retriever.embed_rows(block.features, windows, columns)
        offsets = windows.searchsorted(block.offsets)
        times, cuts = block.times_seconds, windows[1:-1]
        middles = (times[cuts - 1] + times[cuts]) / 2
        window_spans = np.stack([np.append(0, middles), np.append(middles, 0)], axis=1)
        window_spans[offsets[:-1], 0], window_spans[offsets[1:] - 1, 1] = own_spans.T
        yield Embedded(vectors.cpu(), offsets, window_spans)


def item_spans_seconds(items: Items) -> NDArray[np.float64]:
    """[items, 2]: the start and end of each whole video or tube."""
    if items.tubes is not None:
        return np.stack([items.tubes.start_seconds, items.tubes.end_seconds], axis=1)
    return np.stack([np.zeros(len(items)), items.cache.durations_seconds[items.videos]], axis=1)


def _window_offsets(
    block: FeatureBlock, spans_seconds: np.ndarray, window_seconds: float
) -> NDArray[np.int64]:
    """[windows + 1] rows. An item's windows are equally long, and one without a row is left out."""
    if math.isinf(window_seconds):
        return block.offsets
    starts, ends = np.repeat(spans_seconds, np.diff(block.offsets), axis=0).T
    lengths = np.maximum(ends - starts, window_seconds)
    counts = np.round(lengths / window_seconds)
    numbers = np.floor((block.times_seconds - starts) / lengths * counts).clip(0, counts - 1)
    return np.union1d(block.offsets, np.flatnonzero(np.diff(numbers)) + 1)


def _embed_as_pictures(
    retriever: Retriever, features: np.ndarray, windows: np.ndarray, columns: Sequence[slice]
) -> Tensor:
    """A window's mean stands in for one picture, since no aggregation was trained on more."""
    (block,) = columns
    rows = normalize(torch.from_numpy(features)[:, block].float())
    means = torch.segment_reduce(rows, "mean", offsets=torch.from_numpy(windows))
    return retriever.embed_rows(means.numpy(), np.arange(len(windows)), [slice(None)])
