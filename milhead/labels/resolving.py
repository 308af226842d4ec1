"""From a label file or folder names to `Labels`: the rules that all formats share."""

import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from milhead.labels.folders import folder_entries
from milhead.labels.formats import EXAMPLE_CSV, read_listing
from milhead.labels.groups import copies, joined_groups, warn_of_disagreeing_copies, without_leaks
from milhead.labels.labelset import Labels
from milhead.labels.listing import SPLITS, Entry, Listing, one_split_each
from milhead.labels.matching import match_names, require_a_match
from milhead.labels.tags import choose_spellings, is_placeholder, other_separator
from milhead.labels.wording import quoted
from milhead.options import LabelOptions

MAX_VIDEOS_TIMES_TAGS = 4_000_000_000
_WITHHELD, _BLANK = 0, 1

Indices = NDArray[np.int64]


def resolve_labels(
    video_names: Sequence[str],
    path: Path | str | None,
    *,
    roots: Sequence[Path] = (),
    fingerprints: Sequence[str] | None = None,
    options: LabelOptions = LabelOptions(),
) -> Labels:
    """Label a cache's videos from a file, or from the folder of a published set.

    With no `path`, from `labels.csv` in the videos' `roots`, or else from folder names.
    Videos with equal `fingerprints` are copies, which may not lie in different splits.
    """
    if not video_names:
        raise InputError("there are no videos to label. Extract features first")
    paths = [Path(path)] if path is not None else _label_files_in(roots)
    if paths:
        rows = _Rows(_joined([read_listing(path) for path in paths]))
        videos = match_names(rows.names, video_names, roots, rows.source)
        require_a_match(rows.names, videos, video_names, rows.source)
    else:
        rows = _Rows(_folder_listing(video_names, roots, options))
        videos = np.arange(len(video_names))

    has_label = _labelled_rows(rows, videos, options)
    missing = tuple(dict.fromkeys(compress(rows.names, has_label & (videos < 0))))
    rows.names.clear()  # A million names are better gone before the targets are made.
    used = np.flatnonzero(has_label & (videos >= 0))
    is_kept = np.bincount(videos[used], minlength=len(video_names)) > 0
    positions = (np.cumsum(is_kept) - 1)[videos[used]]
    names = tuple(compress(video_names, is_kept))
    if not names:
        raise InputError(
            f"{rows.source} lists the cached videos, but gives none of them a label. "
            "Published test labels are withheld: extract training or validation videos"
        )
    tags, targets = _targets(rows, used, positions, len(names))
    splits = one_split_each(rows.source, names, positions, rows.split[used], rows.number[used])

    links: list[Iterable[tuple[int, str]]] = []
    if any(rows.groups):
        links.append(zip(map(int, positions), (rows.groups[row] for row in used), strict=True))
    if options.group_by == "folder":
        links.append((at, name.rpartition("/")[0] + "/") for at, name in enumerate(names))
    pairs = []
    if fingerprints is not None:
        pairs = list(copies(list(compress(fingerprints, is_kept))))
        together = [(a, b) for a, b in pairs if (splits[a] or "train") == (splits[b] or "train")]
        links.append((at, f"copies of {names[pair[0]]}") for pair in together for at in pair)

    labels = Labels(
        source=rows.source,
        tags=tags,
        videos=names,
        targets=targets,
        splits=splits,
        groups=joined_groups(len(names), chain(*links)),
        missing=missing,
        unlabelled=tuple(compress(video_names, ~is_kept)),
    )
    warn_of_disagreeing_copies(labels, pairs)
    return without_leaks(labels, pairs)


class _Rows:
    """A listing as columns, with each distinct set of tags stored once."""

    def __init__(self, listing: Listing) -> None:
        self.source = listing.source
        self.typed = listing.typed
        self.names: list[str] = []
        self.groups: list[str] = []
        tag_sets: dict[tuple[str, ...], int] = {}
        numbers = array("i")
        for video, tags, split, group, row, blank, _ in listing.entries:
            self.names.append(video)
            self.groups.append(sys.intern(group))
            if tags is None or blank:
                tag_set = _BLANK if blank else _WITHHELD
            else:
                tag_set = tag_sets.setdefault(tags, len(tag_sets) + 2)
            numbers.extend((tag_set, SPLITS.index(split), row))
        self.tag_sets: list[tuple[str, ...]] = [(), (), *tag_sets]
        self.tag_set, self.split, self.number = np.frombuffer(numbers, np.int32).reshape(-1, 3).T


def _label_files_in(roots: Sequence[Path]) -> list[Path]:
    try:
        return [root / "labels.csv" for root in roots if (root / "labels.csv").exists()]
    except OSError as error:
        raise InputError(
            f"cannot look for {error.filename}: {error.strerror}. Name the labels with --labels"
        ) from error


def _joined(listings: list[Listing]) -> Listing:
    entries: Iterable[Entry] = chain.from_iterable(listing.entries for listing in listings)
    source = " and ".join(listing.source for listing in listings)
    return replace(listings[0], source=source, entries=entries)


def _folder_listing(
    video_names: Sequence[str], roots: Sequence[Path], options: LabelOptions
) -> Listing:
    entries = folder_entries(video_names)
    if not any(entry.tags for entry in entries):
        raise InputError(
            "no labels: the videos are not in one folder a tag, and there is no labels.csv"
            + (f" in {roots[0]}" if roots else "")
            + ". Write one like this there, or name any such file with --labels:\n"
            + EXAMPLE_CSV.format(*(quoted(video_names[at]) for at in (0, -1)))
        )
    if options.group_by == "folder":
        raise InputError(
            "--group-by folder cannot work with labels from folder names: a folder is a tag, so "
            "each tag would be either trained or tested, never both. Leave the option out, or "
            "give --labels a CSV with the columns video,tags,group"
        )
    return Listing("folder names", entries)


def _labelled_rows(rows: _Rows, videos: Indices, options: LabelOptions) -> NDArray[np.bool_]:
    """Which rows say something about their video. Settles what blank cells mean."""
    placeholders = [
        at for at, tags in enumerate(rows.tag_sets) if rows.typed and is_placeholder(tags)
    ]
    if placeholders and options.blank is None:
        row = np.flatnonzero(np.isin(rows.tag_set, placeholders))[0]
        cell = quoted(rows.tag_sets[rows.tag_set[row]][0])
        raise _doubt(rows, f"{quoted(rows.names[row])} has {cell} in place of tags")
    rows.tag_set[np.isin(rows.tag_set, placeholders)] = _BLANK

    is_blank, is_filled = rows.tag_set == _BLANK, rows.tag_set > _BLANK
    if options.blank is None and rows.typed and is_blank.any():
        filled = np.unique(videos[is_filled & (videos >= 0)])
        blank = np.setdiff1d(videos[is_blank & (videos >= 0)], filled)
        # A file that is mostly empty is unfinished, also where the cached part of it is not.
        for empty, full, noun in (
            (len(blank), len(filled), "videos"),
            (int(is_blank.sum()), int(is_filled.sum()), "rows"),
        ):
            if empty > full and len(blank):
                raise _doubt(rows, f"the tags of {empty:,} of {empty + full:,} {noun} are empty")
    return is_filled if options.blank == "unlabelled" else is_filled | is_blank


def _doubt(rows: _Rows, finding: str) -> InputError:
    return InputError(
        f"{rows.source}: {finding}. Pass --blank negative if such videos show none of the tags, "
        "or --blank unlabelled if nobody has looked at them"
    )


def _targets(
    rows: _Rows, used: Indices, positions: Indices, video_count: int
) -> tuple[tuple[str, ...], NDArray[np.bool_]]:
    """The tags that some cached video has, sorted, and which video has which."""
    present, set_of_row, uses = np.unique(
        rows.tag_set[used], return_inverse=True, return_counts=True
    )
    tag_sets = [rows.tag_sets[at] for at in present.tolist()]
    if rows.typed and (mark := other_separator(rows.tag_sets, rows.source)):
        tag_sets = [
            tuple(part for tag in tags for part in tag.split(mark) if part.strip())
            for tags in tag_sets
        ]
    counts: Counter[str] = Counter()
    for tag_set, count in zip(tag_sets, uses.tolist(), strict=True):
        for tag in tag_set:
            counts[tag] += count
    spellings = choose_spellings(counts, rows.source)
    tags = tuple(sorted(set(spellings.values())))
    if not tags:
        raise InputError(f"{rows.source} gives no tag to any of the cached videos. Add some")
    if video_count * len(tags) > MAX_VIDEOS_TIMES_TAGS:
        raise InputError(
            f"{rows.source}: {video_count:,} videos times {len(tags):,} tags is over the limit "
            f"of {MAX_VIDEOS_TIMES_TAGS:,}. Train on fewer tags at a time"
        )

    column_of = {tag: column for column, tag in enumerate(tags)}
    columns = np.array([column_of[spellings[tag]] for tags in tag_sets for tag in tags], np.int64)
    sizes = np.array([len(tag_set) for tag_set in tag_sets])
    starts = np.cumsum(sizes) - sizes
    targets = np.zeros((video_count, len(tags)), bool)
    for nth in range(sizes.max()):
        longer = sizes[set_of_row] > nth
        positions, set_of_row = positions[longer], set_of_row[longer]
        targets[positions, columns[starts[set_of_row] + nth]] = True
    return tags, targets
