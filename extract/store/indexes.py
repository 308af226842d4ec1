"""Reads the indexes of a folder's shards, while writers add some and compaction removes others."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from extract.errors import InputError
from extract.store.folder import shard_paths
from extract.store.shards import DamagedShardError, ShardIndex, read_index

OnDamage = Callable[[DamagedShardError], None]


def read_indexes(paths: Iterable[Path], on_damage: OnDamage | None = None) -> Iterator[ShardIndex]:
    """The indexes of those that are still there. Damage is an error unless `on_damage` takes it."""
    for path in paths:
        try:
            yield read_index(path)
        except FileNotFoundError as error:
            if path.is_symlink():
                raise InputError(f"{path} is a link to a shard that is not there.") from error
        except DamagedShardError as error:
            if on_damage is None:
                raise
            on_damage(error)


def read_folder(
    folder: Path, on_damage: OnDamage | None = None, skipped: Iterable[Path] = ()
) -> Iterator[ShardIndex]:
    """Indexes that together hold every video that was in the folder at the start.

    Compaction publishes a shard before it removes those that it replaces. So where one has gone,
    a new listing shows its successor.
    """
    seen = set(skipped)
    has_missed = True
    while has_missed:
        # A listing takes time, and can miss both a shard that goes and the one that comes.
        listed = dict.fromkeys(shard_paths(folder) + shard_paths(folder))
        unread = [path for path in listed if path not in seen]
        seen.update(unread)
        read_count = 0
        for index in read_indexes(unread, on_damage):
            read_count += 1
            yield index
        has_missed = read_count < len(unread)
