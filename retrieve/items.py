"""What can be retrieved from a cache: its videos, its stills, or its tubes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from extract.store.cache import FeatureBlock, FeatureCache, Indices
from extract.store.rows import block_rows
from retrieve.people.stored import StoredTubes, holds_people, read_tubes

Kind = Literal["stills", "videos", "tubes"]
_MOST_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Items:
    """Some of a cache's items. Each has at least one row of features."""

    cache: FeatureCache
    videos: NDArray[np.int64]
    """For each item, a position in `cache.names`."""
    tubes: StoredTubes | None
    """One for each item, or None where items are whole videos or stills."""

    def __len__(self) -> int:
        return len(self.videos)

    @property
    def kind(self) -> Kind:
        if self.tubes is not None:
            return "tubes"
        return "stills" if entry_noun(self.cache) == "still" else "videos"

    @property
    def blocks(self) -> dict[str, slice]:
        """The columns of each named part of a row."""
        whole_row = {"frame": slice(0, self.cache.feature_dim)}
        return whole_row if self.tubes is None else self.tubes.blocks

    @property
    def row_counts(self) -> NDArray[np.int64]:
        return self.cache.frame_counts[self.videos] if self.tubes is None else self.tubes.row_counts

    def select(self, indices: Indices) -> "Items":
        chosen = np.asarray(indices, np.int64)
        tubes = None if self.tubes is None else self.tubes.select(chosen)
        return replace(self, videos=self.videos[chosen], tubes=tubes)

    def best(self, keep_tubes: int | None) -> NDArray[np.int64]:
        """The positions of the paper's N_c best tubes or, for None, of all items."""
        if keep_tubes is None:
            return np.arange(len(self))
        if self.tubes is None:
            raise InputError(
                f"--keep-tubes is {keep_tubes}, but {self.cache.path} holds no tubes. "
                "Leave it out, or give --features a cache that `milhead find-people` made"
            )
        return self.tubes.best(keep_tubes)

    def read(self, indices: Indices) -> FeatureBlock:
        if self.tubes is None:
            return self.cache.read(self.videos[np.asarray(indices, np.int64)])
        return self.tubes.read(indices)

    def read_in_parts(self) -> Iterator[FeatureBlock]:
        """All items in order, a few at a time, so that memory does not grow with their number."""
        by_size = np.cumsum(self.row_counts) // block_rows(self.cache.feature_dim)
        parts = by_size + np.arange(len(self)) // _MOST_AT_ONCE
        starts = np.flatnonzero(np.diff(parts, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(self)]):
            yield self.read(np.arange(start, stop))


def entry_noun(cache: FeatureCache) -> Literal["still", "video"]:
    """What the names of a cache stand for."""
    is_single = cache.frame_counts.max(initial=0) == 1
    return "still" if is_single and not holds_people(cache) else "video"


def open_items(cache: FeatureCache, videos: Indices | None = None) -> Items:
    """The items of these videos (by default all), in order of video."""
    if holds_people(cache):
        tubes = read_tubes(cache, videos=videos)
        return Items(cache, tubes.videos, tubes)
    chosen = np.arange(len(cache.names)) if videos is None else np.unique(videos).astype(np.int64)
    return Items(cache, chosen[cache.frame_counts[chosen] > 0], None)
