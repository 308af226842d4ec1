"""Finds damage in a cache before a run, and tidies up once its videos have been redone."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from extract.store.cache import FeatureCache
from extract.store.folder import suspect_flag, writing_to
from extract.store.layout import FEATURE_TYPE
from extract.store.shards import DamagedShardError

logger = logging.getLogger(__name__)

CHECKED_BYTES = 512 << 20
"""Reading all of a large cache would make a run with nothing to do take hours."""


def find_damaged(
    cache: FeatureCache, kept: Iterable[int], donors: Sequence[int], part_count: int
) -> set[int]:
    """The videos whose features fail their checksum.

    All donors are read. Of the kept videos, those in shards that a reader has flagged are read,
    and `CHECKED_BYTES` of the others, starting with the shards that changed last. The parts of
    a job array share that amount.
    """
    records, shards = cache.catalogue.records, cache.catalogue.shards
    videos = np.fromiter(kept, np.int64)
    changed_ns = np.zeros(len(shards), np.int64)
    for at in np.unique(records["shard"][videos]).tolist():
        with contextlib.suppress(FileNotFoundError):  # Compacted meanwhile.
            changed_ns[at] = shards[at].path.stat().st_ctime_ns
    videos = videos[np.argsort(-changed_ns[records["shard"][videos]], kind="stable")]
    sizes_bytes = cache.frame_counts[videos] * cache.feature_dim * FEATURE_TYPE.itemsize
    chosen = np.isin(records["shard"][videos], cache.suspect_shards())
    chosen |= np.cumsum(sizes_bytes) <= CHECKED_BYTES / part_count
    faults = cache.verify(np.union1d(videos[chosen], np.array(donors, dtype=np.int64)))
    for shard, count in Counter(records["shard"][list(faults)].tolist()).items():
        logger.warning(
            "%s is damaged: %d of its videos fail their checksum, and are redone.",
            shards[shard].path,
            count,
        )
    return set(faults)


def report_unreadable(damage: DamagedShardError) -> None:
    """Name a shard that the run leaves out."""
    logger.warning("%s is damaged: %s. Its videos are redone.", damage.path, damage.reason)


def set_aside(damaged_shards: Iterable[Path]) -> None:
    """Rename unreadable shards, after which readers take the cache again. Nothing is deleted."""
    for path in damaged_shards:
        with writing_to(path.parent), contextlib.suppress(FileNotFoundError):
            new_path = path.replace(path.with_name(path.name + ".damaged"))
            logger.warning(
                "The damaged shard is now %s, and may be deleted. If it held videos that were "
                "not part of this run (another --videos or --shard), extract those again.",
                new_path,
            )


def clear_flags(folder: Path) -> None:
    """Forget the readers' suspicions, once a whole run has looked into them."""
    for flag in folder.glob(suspect_flag(Path("milhead-*.h5")).name):
        with contextlib.suppress(OSError):
            flag.unlink()
