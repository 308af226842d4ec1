"""Which videos are related: by a group column, by folder, or by being copies."""

import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from extract.errors import InputError
from milhead.labels.labelset import Labels
from milhead.labels.wording import counted, first_few, quoted

logger = logging.getLogger(__name__)

_STRAY_SHARE = 0.02  # Of the held-out videos.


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


def warn_of_disagreeing_copies(labels: Labels, pairs: Sequence[tuple[int, int]]) -> None:
    """Each is a negative for the other's tags, which is not what two class folders mean to say."""
    if differing := [(a, b) for a, b in pairs if (labels.targets[a] != labels.targets[b]).any()]:
        logger.warning(
            "%s: %s and %s have the same content but other tags (%s in all). To give a video "
            "several tags, list it once in a label file, with all of them",
            labels.source,
            *(quoted(labels.videos[at]) for at in differing[0]),
            counted(len(differing), "such pair"),
        )


def without_leaks(labels: Labels, pairs: Sequence[tuple[int, int]]) -> Labels:
    """Labels in which no content lies in two splits. `pairs` are the `copies` among its videos."""
    strays = leaking_copies(labels, pairs)
    return labels.select(np.delete(np.arange(len(labels.videos)), strays)) if strays else labels


def leaking_copies(labels: Labels, pairs: Sequence[tuple[int, int]]) -> list[int]:
    """The videos to leave out, with a warning, so that no content lies in two splits.

    Published splits hold a few such copies (UCF101's does), and only the most held-out one of each
    is kept. More than a few mean that the split itself is wrong, and it is refused.
    """
    videos, splits = labels.videos, [split or "train" for split in labels.splits] if pairs else []
    across = [(a, b) for a, b in pairs if splits[a] != splits[b]]
    if not across:
        return []
    a, b = across[0]
    finding = (
        f"{labels.source}: {quoted(videos[a])} ({splits[a]}) and {quoted(videos[b])} ({splits[b]}) "
        "have the same content"
        + f", and so have {counted(len(across) - 1, 'more pair')}"
        * (len(across) > 1)
    )
    if len(across) > _STRAY_SHARE * (len(splits) - splits.count("train")):
        raise InputError(f"{finding}. Scores would flatter the model: keep each video in one split")
    rank = {"train": 0, "val": 1, "test": 2}
    highest: dict[int, int] = {}
    for first, copy in pairs:
        highest[first] = max(highest.get(first, rank[splits[first]]), rank[splits[copy]])
    strays = sorted({at for pair in pairs for at in pair if rank[splits[at]] < highest[pair[0]]})
    names = [videos[at] for at in strays]
    logger.warning("%s. Left out, so that scores stay honest: %s", finding, first_few(names))
    return strays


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
