"""Cached features as normalised bags on a device: all at once if they fit, or block by block."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from extract.store.cache import FeatureBlock, FeatureCache
from milhead.bags import Bags
from milhead.normalising import Normaliser

_SHUFFLE_RUN_BYTES = 2**20  # Neighbours on disk are read together, up to this size.
_SAMPLE_FRAMES = 20_000


@dataclass(frozen=True)
class Block:
    """Some videos, ready for a head."""

    positions: Tensor
    """Each video's place in the list that was asked for: [videos]."""
    features: Tensor
    """Normalised, 16-bit: [rows, dim]."""
    times_seconds: np.ndarray
    bags: Bags

    @classmethod
    def prepare(
        cls, positions: np.ndarray, raw: FeatureBlock, normaliser: Normaliser, dtype: torch.dtype
    ) -> "Block":
        """Takes over the memory of `raw.features`."""
        device = normaliser.centre.device
        return cls(
            torch.as_tensor(positions, device=device),
            normaliser.overwrite(torch.from_numpy(raw.features).to(device), dtype),
            raw.times_seconds,
            Bags(torch.as_tensor(np.diff(raw.offsets), device=device)),
        )

    def parts(self, max_rows: int) -> Iterator["Block"]:
        """Views of whole videos, with about `max_rows` rows each."""
        lengths = self.bags.lengths.cpu().numpy()
        first_row = 0
        for videos in runs_within(lengths, max_rows):
            rows = slice(first_row, first_row + int(lengths[videos].sum()))
            first_row = rows.stop
            yield Block(
                self.positions[videos],
                self.features[rows],
                self.times_seconds[rows],
                Bags(self.bags.lengths[videos]),
            )


class BlockReader:
    """Reads some of a cache's videos again and again, within a memory budget."""

    def __init__(
        self,
        cache: FeatureCache,
        indices: np.ndarray,
        normaliser: Normaliser,
        dtype: torch.dtype,
        budget_bytes: int,
    ) -> None:
        self.cache, self.indices, self.normaliser, self.dtype = cache, indices, normaliser, dtype
        self.budget_bytes = budget_bytes
        self.sizes_bytes = feature_bytes(cache, indices)
        self.fits = int(self.sizes_bytes.sum()) <= budget_bytes

    def blocks(self, shuffle: np.random.Generator | None = None) -> Iterator[Block]:
        """Every video once. With `shuffle`, each block is a random draw from the whole cache."""
        if self.fits:
            yield self._whole
            return
        order = np.arange(len(self.indices))
        if shuffle is not None:
            runs = runs_within(self.sizes_bytes, min(_SHUFFLE_RUN_BYTES, self.budget_bytes // 1024))
            order = np.concatenate([order[runs[at]] for at in shuffle.permutation(len(runs))])
        # One block is in use, one is being read, and the caller may still hold the one before.
        parts = [order[run] for run in runs_within(self.sizes_bytes[order], self.budget_bytes // 3)]
        with ThreadPoolExecutor(1) as reader:
            upcoming = reader.submit(self.cache.read, self.indices[parts[0]])
            for at, part in enumerate(parts, start=1):
                raw = upcoming.result()
                if at < len(parts):
                    upcoming = reader.submit(self.cache.read, self.indices[parts[at]])
                yield Block.prepare(part, raw, self.normaliser, self.dtype)

    @cached_property
    def _whole(self) -> Block:
        raw = self.cache.read(self.indices)
        return Block.prepare(np.arange(len(self.indices)), raw, self.normaliser, self.dtype)


def sample_frames(cache: FeatureCache, indices: np.ndarray, budget_bytes: int) -> Tensor:
    """The frames of enough of these videos, drawn at random, to estimate a mean from."""
    drawn = np.random.default_rng(0).permutation(indices)
    max_rows = min(_SAMPLE_FRAMES, budget_bytes // (2 * cache.feature_dim))
    first = runs_within(cache.frame_counts[drawn], max_rows)[0]
    return torch.from_numpy(cache.read(np.sort(drawn[first])).features)


def feature_bytes(cache: FeatureCache, indices: np.ndarray) -> np.ndarray:
    """The memory that each video takes in a block: features, times and bookkeeping."""
    return cache.frame_counts[indices] * (2 * cache.feature_dim + 24)


def runs_within(sizes: Sequence[int] | np.ndarray, limit: int) -> list[slice]:
    """Cut a list into runs of about equal total size: at most `limit`, plus one item."""
    ends = np.cumsum(sizes)
    if not len(ends) or ends[-1] <= limit:
        return [slice(0, len(ends))]
    run_count = -(-int(ends[-1]) // max(limit, 1))
    run_of_item = ((ends - sizes) * (run_count / ends[-1])).astype(np.int64)
    cuts = [0, *(np.flatnonzero(np.diff(run_of_item)) + 1).tolist(), len(ends)]
    return list(map(slice, cuts, cuts[1:]))
