"""Reads the tubes of a people cache. The format is described in docs/cache.md."""

from dataclasses import dataclass, fields, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from extract.store import layout
from extract.store.cache import FeatureBlock, FeatureCache, Indices
from extract.store.rows import block_rows
from extract.store.tables import Table, expand_spans
from retrieve.people.tables import SIDES
from retrieve.tubes import Tube


@dataclass(frozen=True, eq=False)
class StoredTubes:
    """Some tubes of a cache, as one array for each fact. Boxes and features are read on demand."""

    cache: FeatureCache
    blocks: dict[str, slice]
    """The columns of each named part of a feature row."""
    videos: NDArray[np.int64]
    """Positions in `cache.names`."""
    numbers: NDArray[np.int64]
    """Within the video, where 0 is the best."""
    scores: NDArray[np.float64]
    start_seconds: NDArray[np.float64]
    end_seconds: NDArray[np.float64]
    row_counts: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.videos)

    def select(self, indices: Indices) -> "StoredTubes":
        """These tubes, in the order asked. A mask serves too."""
        chosen = _as_indices(indices)
        columns = {field.name: getattr(self, field.name)[chosen] for field in fields(self)[2:]}
        return replace(self, **columns)

    def best(self, keep: int) -> NDArray[np.int64]:
        """The positions, rising, of the paper's N_c best tubes. Of equals, the earlier is kept."""
        if keep < 1:
            raise InputError(f"The number of tubes to keep is {keep}. Give 1 or more.")
        return np.sort(np.argsort(-self.scores, kind="stable")[:keep])

    def tube(self, index: int) -> Tube:
        """One tube, with its boxes."""
        times, boxes, offsets = _read_boxes(self.cache, int(self.videos[index]))
        own = slice(*offsets[self.numbers[index] :][:2])
        span = float(self.start_seconds[index]), float(self.end_seconds[index])
        return Tube(times[own].copy(), boxes[own].copy(), *span, float(self.scores[index]))

    def read(self, indices: Indices) -> FeatureBlock:
        """Each of these tubes' rows in time order, back to back."""
        asked = self.select(indices)
        offsets = np.append(0, np.cumsum(asked.row_counts))
        features = np.empty((offsets[-1], self.cache.feature_dim), layout.FEATURE_TYPE)
        times = np.empty(offsets[-1], layout.TIME_TYPE)
        # A video is read and checked whole, so a few are taken at a time.
        videos, places = np.unique(asked.videos, return_inverse=True)
        lots = np.cumsum(self.cache.frame_counts[videos]) // block_rows(self.cache.feature_dim)
        edges = [*np.unique(lots, return_index=True)[1].tolist(), len(videos)]
        by_video = np.argsort(places, kind="stable")
        cuts = pairwise(places[by_video].searchsorted(edges))
        for (first, end), (start, stop) in zip(pairwise(edges), cuts, strict=True):
            tubes = by_video[start:stop]
            all_rows, first_tubes = _rows_by_tube(self.cache, videos[first:end])
            sources = all_rows.take(first_tubes[places[tubes] - first] + asked.numbers[tubes]).rows
            targets = expand_spans(offsets[tubes], asked.row_counts[tubes])
            block = self.cache.read(videos[first:end])
            features[targets], times[targets] = (
                block.features[sources],
                block.times_seconds[sources],
            )
        return FeatureBlock(features, times, offsets)

    def shown_size_pixels(self, video: int) -> tuple[int, int]:
        """The width and height of any video of the cache, after rotation and pixel aspect."""
        sizes = self.cache.tables([video], ["pictures"])["pictures"].rows.tolist()
        if len(sizes) != 1 or min(sizes[0]) < 1:
            raise _invalid(self.cache, video, "picture size")
        return sizes[0]


def holds_people(cache: FeatureCache) -> bool:
    """Whether `find-people` made it, so that its rows are the seconds of tubes."""
    return cache.people is not None


def read_tubes(
    cache: FeatureCache, keep: int | None = None, videos: Indices | None = None
) -> StoredTubes:
    """The tubes of these videos (by default all), or the `keep` best of them, in order of video."""
    if cache.people is None:
        raise InputError(
            f"{cache.path} holds the features of frames, not of people. "
            "Make a people cache with `milhead find-people --videos DIR`."
        )
    chosen = np.arange(len(cache.names))
    if videos is not None:
        chosen = np.unique(chosen[_as_indices(videos)])
    table = cache.tables(chosen, ["tubes"])["tubes"]
    owners, rows = np.repeat(chosen, table.counts), table.rows
    is_sound = np.isfinite([rows["score"], rows["start_seconds"], rows["end_seconds"]]).all(0)
    is_sound &= (rows["start_seconds"] <= rows["end_seconds"]) & (rows["box_count"] > 0)
    is_sound &= rows["row_count"] > 0
    totals = np.bincount(owners, rows["row_count"], len(cache.names))[chosen]
    for video in [*owners[~is_sound][:1], *chosen[totals != cache.frame_counts[chosen]][:1]]:
        raise _invalid(cache, video, "tubes")
    tubes = StoredTubes(
        cache,
        cache.people.columns,
        owners,
        expand_spans(np.zeros_like(table.counts), table.counts),
        *(rows[name].copy() for name in ("score", "start_seconds", "end_seconds", "row_count")),
    )
    return tubes if keep is None else tubes.select(tubes.best(keep))


def _as_indices(indices: Indices) -> np.ndarray:
    chosen = np.asarray(indices)
    return chosen if chosen.size else chosen.astype(np.int64)


def _rows_by_tube(cache: FeatureCache, videos: np.ndarray) -> tuple[Table, np.ndarray]:
    """For each tube its rows of `cache.read(videos)`, and each video's first tube."""
    tables = cache.tables(videos, ["tubes", "row_tubes"])
    tubes, counts = tables["tubes"], tables["row_tubes"].counts
    numbers, first_tubes = tables["row_tubes"].rows["tube"], np.cumsum(tubes.counts) - tubes.counts
    is_stray = (numbers < 0) | (numbers >= np.repeat(tubes.counts, counts))
    owners = np.repeat(first_tubes, counts) + numbers
    row_counts = np.bincount(owners[~is_stray], minlength=len(tubes.rows))
    for video in [
        *np.repeat(videos, counts)[is_stray][:1],
        *np.repeat(videos, tubes.counts)[row_counts != tubes.rows["row_count"]][:1],
    ]:
        raise _invalid(cache, video, "rows")
    return Table(np.argsort(owners, kind="stable"), row_counts), first_tubes


@lru_cache(maxsize=4)
def _read_boxes(cache: FeatureCache, video: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The times and boxes of all the video's tubes, and each tube's offset in them."""
    tables = cache.tables([video], ["tubes", "boxes"])
    rows, offsets = tables["boxes"].rows, np.cumsum([0, *tables["tubes"].rows["box_count"]])
    times, boxes = rows["time_seconds"], np.stack([rows[side] for side in SIDES], axis=1)
    is_finite = np.isfinite(times).all() and np.isfinite(boxes).all()
    falls = np.flatnonzero(np.diff(times) < 0) + 1
    if offsets[-1] != len(rows) or not is_finite or not np.isin(falls, offsets).all():
        raise _invalid(cache, video, "boxes")
    return times, boxes, offsets


def _invalid(cache: FeatureCache, video: int, what: str) -> InputError:
    shard = cache.catalogue.shards[cache.catalogue.records["shard"][video]]
    return InputError(
        f"{shard.path} is not a valid people shard: it misstates the {what} of "
        f'"{cache.names[video]}". Move it out of the folder, and run `milhead find-people` again.'
    )
