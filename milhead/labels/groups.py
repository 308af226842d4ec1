"""Which videos are related: by a group column, by folder, or by being copies."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from extract.errors import InputError
from milhead.labels.wording import quoted


def copies(fingerprints: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Each video whose content an earlier one has, as (the first, this one)."""
    # Sorting hashes first keeps a dict of a million fingerprints out of memory.
    hashes = np.fromiter(map(hash, fingerprints), np.int64, len(fingerprints))
    ordered = np.sort(hashes)
    repeated = np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]) & (hashes != hash(""))
    first_with: dict[str, int] = {}
    for video in np.flatnonzero(repeated).tolist():
        if (first := first_with.setdefault(fingerprints[video], video)) != video:
            yield first, video


def refuse_copies_across_splits(
    pairs: Sequence[tuple[int, int]], videos: Sequence[str], splits: Sequence[str], source: str
) -> None:
    across = [(a, b) for a, b in pairs if (splits[a] or "train") != (splits[b] or "train")]
    if across:
        a, b = across[0]
        raise InputError(
            f"{source}: {quoted(videos[a])} ({splits[a] or 'train'}) and {quoted(videos[b])} "
            f"({splits[b] or 'train'}) have the same content"
            + (f", and so have {len(across) - 1:,} more pairs" if len(across) > 1 else "")
            + ". Scores would flatter the model: put copies into one split, or label only one"
        )


def joined_groups(video_count: int, links: Iterable[tuple[int, str]]) -> tuple[str, ...]:
    """Each video's group, from (video, group) links. A video in two groups joins them."""
    parents: dict[str, str] = {}

    def root(group: str) -> str:
        while (parent := parents.get(group, group)) != group:
            parents[group] = group = parents.get(parent, parent)
        return group

    joined = [""] * video_count
    for video, group in links:
        if not joined[video]:
            joined[video] = group
        elif group and (first := root(joined[video])) != (second := root(group)):
            parents[max(first, second)] = min(first, second)
    return tuple(map(root, joined) if parents else joined)
