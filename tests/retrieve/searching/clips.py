"""Planted items, and the ranking that a search of them must give."""

import numpy as np
import pytest

from extract.store.cache import open_cache
from retrieve.items import open_items
from retrieve.searching.embedding import embed_items
from tests.retrieve.planted import KINDS, rows_of

QUERY = "a man in red runs"


def clip(*parts, seed=0):
    """Rows a second apart, from such parts as ("red", "runs", 3)."""
    rng = np.random.default_rng(seed)
    return np.vstack([rows_of(*part, rng) for part in parts])


def one_of_each(frames=1):
    return {f"{'_'.join(kind)}.mp4": clip((*kind, frames)) for kind in KINDS}


def assert_as_without_index(hits, retriever, features):
    """`hits` are all the videos for `QUERY`."""
    items = open_items(open_cache(features))
    scores = embed_items(retriever, items).scores(retriever.embed_texts([QUERY]))[0].tolist()
    expected = {items.cache.names[at]: s for at, s in zip(items.videos, scores, strict=True)}
    assert {hit.video: hit.score for hit in hits} == pytest.approx(expected, abs=5e-4)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
