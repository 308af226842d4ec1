"""What every label format gives: entries that are not yet matched to a cache."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from extract.errors import InputError
from milhead.labels.tables import heading_key
from milhead.labels.wording import first_few, quoted

SPLITS = ("", "train", "val", "test")
SPLIT_SPELLINGS = {
    spelling + ending: split
    for split, spellings in {
        "train": ("train", "training"),
        "val": ("val", "valid", "validate", "validation", "dev"),
        "test": ("test", "testing"),
    }.items()
    for spelling in spellings
    for ending in ("", "set")
}


class Segment(NamedTuple):
    """A span of a video in which a tag is seen."""

    video: str
    tag: str
    start_seconds: float
    end_seconds: float


class Entry(NamedTuple):
    """What one row says about one video."""

    video: str
    tags: tuple[str, ...] | None
    """None where the labels are withheld."""
    split: str = ""
    group: str = ""
    row: int = 0
    """For messages; 0 where the format has no rows."""
    blank: bool = False
    """Nothing was written: the video has no tag, or nobody has looked at it."""
    spans: tuple[tuple[str, float, float], ...] = ()
    """Tag, start and end in seconds."""


@dataclass(frozen=True)
class Listing:
    source: str
    entries: Iterable[Entry]
    """Can be gone through once."""
    typed: bool = False
    """People wrote the tags, so blanks, placeholders and separators need a second look."""


@lru_cache(maxsize=1024)
def split_named(text: str) -> str | None:
    """The split that this is a usual spelling of."""
    return SPLIT_SPELLINGS.get(heading_key(text))


def parse_split(text: str, source: Path | str, row: int = 0) -> str:
    split = split_named(text) if text else ""
    if split is None:
        raise InputError(
            f"{place(source, row)}: unknown split {quoted(text)}. "
            "Write train, val or test, or leave it empty"
        )
    return split


def one_split_each(
    source: str, names: Sequence[str], videos: np.ndarray, given: np.ndarray, rows: np.ndarray
) -> tuple[str, ...]:
    """Each name's split. Row `rows[i]` puts `names[videos[i]]` into `SPLITS[given[i]]`."""
    chosen = np.zeros(len(names), np.int64)
    np.maximum.at(chosen, videos, given)
    clashes = np.flatnonzero((given > 0) & (given != chosen[videos]))
    if len(clashes):
        video = videos[clashes[0]]
        other = np.flatnonzero((videos == video) & (given == chosen[video]))[0]
        first, second = (
            SPLITS[given[at]] + (f" (row {rows[at]})" if rows[at] else "")
            for at in (clashes[0], other)
        )
        more = [names[at] for at in np.unique(videos[clashes]).tolist() if at != video]
        raise InputError(
            f"{source}: {quoted(names[video])} is in both {first} and {second}. "
            "Keep each video in one split" + (f". Also in two: {first_few(more)}" if more else "")
        )
    return tuple(SPLITS[split] for split in chosen.tolist())


def place(source: Path | str, row: int) -> str:
    return f"{source}, row {row}" if row else str(source)
