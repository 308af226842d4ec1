"""From the names in a label file to the videos of a cache. No match is better than a wrong one."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from milhead.labels.listing import split_named
from milhead.labels.names import (
    Name,
    clip_span,
    is_absolute,
    normal_form,
    split_suffix,
    stem_of,
    with_closest,
    youtube_id,
)
from milhead.labels.wording import counted, first_few, quoted

logger = logging.getLogger(__name__)

NO_MATCH = -1
_FEW_CANDIDATES = 4
_ALL_AGREE = 10**9


def match_names(
    names: Sequence[str], video_names: Sequence[str], roots: Sequence[Path], source: str
) -> NDArray[np.int64]:
    """For each name the index of its video, or NO_MATCH. An ambiguous name is an InputError."""
    return _Matcher(video_names, roots, source).match(names)


def require_a_match(
    names: Sequence[str], videos: NDArray[np.int64], video_names: Sequence[str], source: str
) -> None:
    if not names:
        raise InputError(f"{source} names no video. Add a row for each")
    if (videos == NO_MATCH).all():
        examples = first_few(
            list(dict.fromkeys(names)), lambda name: with_closest(name, video_names)
        )
        raise InputError(
            f"{source} names none of the cached videos. It has {examples}; the cache has "
            f"{first_few(video_names)}. Name videos by path or file name, or check --features"
        )


class _Fit(NamedTuple):
    """How well a name fits a video. Greater is better."""

    root_agreement: int
    """How many of the folders that the name has above the video's own are those of the root."""
    shared_folders: int
    same_depth: bool
    same_suffix: bool
    same_stem: bool


class _Index:
    """Videos by key. Most keys have one video, which is stored without a list to save memory."""

    def __init__(self, pairs: Iterator[tuple[str, int]]) -> None:
        self.videos: dict[str, int | list[int]] = {}
        for key, video in pairs:
            known = self.videos.setdefault(key, video)
            if isinstance(known, list):
                known.append(video)
            elif known != video:
                self.videos[key] = [known, video]

    def get(self, key: str) -> list[int]:
        found = self.videos.get(key, [])
        return found if isinstance(found, list) else [found]


class _Matcher:
    def __init__(self, video_names: Sequence[str], roots: Sequence[Path], source: str) -> None:
        self.video_names = video_names
        self.source = source
        spellings = {spelling for root in roots for spelling in (root.absolute(), root.resolve())}
        self.roots = sorted(
            (normal_form(str(root)).rstrip("/") + "/" for root in spellings), key=len
        )
        self.root_folders = [Name.parse(root).folders for root in self.roots]
        self.by_folder: dict[tuple[_Index, int, int], _Index] = {}

    def match(self, names: Sequence[str]) -> NDArray[np.int64]:
        videos = self._exact(names)
        agreements = np.where(videos >= 0, _ALL_AGREE, 0)
        for at in map(int, np.flatnonzero(videos < 0)):
            videos[at], agreements[at] = self._loose(names[at])
        if ((videos >= 0) & (agreements < _ALL_AGREE)).any():
            # Where `train/cat/0.mp4` agrees with the root, `other/cat/1.mp4` is not under it.
            kinds = np.array([is_absolute(name) for name in names], object)
            for is_kind in (kinds == kind for kind in (False, True)):
                videos[is_kind & (agreements < agreements[is_kind].max(initial=0))] = NO_MATCH
        self._settle_rivals(names, videos)
        if len(moved := np.flatnonzero((videos >= 0) & (agreements < _ALL_AGREE))):
            logger.info(
                "%s: ignoring the leading folders of %s, such as %s for the cached %s",
                self.source,
                counted(len(moved), "path"),
                quoted(names[moved[0]]),
                quoted(self.video_names[videos[moved[0]]]),
            )
        return videos

    def _exact(self, names: Sequence[str]) -> NDArray[np.int64]:
        index = {name: at for at, name in enumerate(self.video_names)}

        def find(name: str) -> int:
            if (at := index.get(name)) is not None:
                return at
            name = name.replace("\\", "/").removeprefix("./")
            for root in self.roots:
                if name.startswith(root) and (at := index.get(name[len(root) :])) is not None:
                    return at
            return index.get(name, NO_MATCH)

        return np.fromiter(map(find, names), np.int64, len(names))

    @cached_property
    def by_stem(self) -> _Index:
        return _Index((stem_of(name).casefold(), at) for at, name in enumerate(self.video_names))

    @cached_property
    def by_id(self) -> _Index:
        def pairs() -> Iterator[tuple[str, int]]:
            for at, name in enumerate(self.video_names):
                stem = stem_of(name)
                if video_id := youtube_id(stem):
                    yield video_id, at
                if stem.isdigit():  # Spreadsheets drop leading zeros.
                    yield stem.lstrip("0") or "0", at
                elif "." in stem and not split_suffix(name)[1]:  # A suffix that we do not know.
                    yield stem.rpartition(".")[0], at

        return _Index(pairs())

    @cached_property
    def folders(self) -> set[str]:
        """The folders that hold cached videos, with "" for the root."""
        distinct = {name.rpartition("/")[0] for name in self.video_names}
        return {normal_form(folder).casefold() for folder in distinct}

    def _is_other_path(self, name: Name, video: Name) -> bool:
        """Whether the name is a whole path into another cached folder, not the end of this one."""
        is_shorter = len(name.folders) < len(video.folders)
        return is_shorter and "/".join(reversed(name.folders)) in self.folders

    def _with_id(self, name: Name) -> list[int]:
        span = clip_span(name.stem)
        # Any eleven letters look like an id, but `v_my_holidays.mp4` is not `my_holidays.mp4`.
        if name.suffix and not span:
            return []
        key = youtube_id(name.stem) or name.stem.removesuffix(".0")  # As pandas writes numbers.
        return [
            at
            for at in self._look_up(self.by_id, key, name)
            if not span or clip_span(self.video_names[at]) in (None, span)
        ]

    def _loose(self, text: str) -> tuple[int, int]:
        """The video that fits best, and that fit's root agreement."""
        only = self.by_stem.videos.get(stem_of(text).casefold())
        if isinstance(only, int):  # The usual case, worth settling before anything is parsed.
            folder = text.replace("\\", "/").rpartition("/")[0]
            if not folder or folder == self.video_names[only].rpartition("/")[0]:
                return only, _ALL_AGREE
        name = Name.parse(text)
        candidates = self._look_up(self.by_stem, name.stem.casefold(), name) or self._with_id(name)
        fits = [(fit, at) for at in candidates if (fit := self._fit(name, at))]
        if not fits:
            return NO_MATCH, 0
        best, video = max(fits)
        if len(tied := [self.video_names[at] for fit, at in fits if fit == best]) > 1:
            raise InputError(
                f"{self.source}: {quoted(text)} could be {first_few(tied, limit=5)}. "
                "Name it by its whole path, as listed here"
            )
        return video, best.root_agreement

    def _look_up(self, index: _Index, key: str, name: Name) -> list[int]:
        """Narrowed by folder, which keeps matching linear where each has its own `video.mp4`."""
        candidates = index.get(key)
        shallower: list[int] = []
        for depth, folder in enumerate(name.folders):
            if len(candidates) <= _FEW_CANDIDATES:
                break
            node = index, candidates[0], depth
            if node not in self.by_folder:
                self.by_folder[node] = _Index(
                    ("".join(Name.parse(self.video_names[at]).folders[depth : depth + 1]), at)
                    for at in candidates
                )
            shallower += self.by_folder[node].get("")
            candidates = self.by_folder[node].get(folder)
        return shallower + candidates if shallower else candidates

    def _fit(self, name: Name, at: int) -> _Fit | None:
        video = Name.parse(self.video_names[at])
        if not name.shares_folders(video) or (name.folders and self._is_other_path(name, video)):
            return None
        above = name.folders[len(video.folders) :]
        agreement = max(_agreement(above, root) for root in self.root_folders or [[]])
        if agreement < 0:
            return None
        return _Fit(
            agreement,
            min(len(name.folders), len(video.folders)),
            bool(name.folders) and len(name.folders) >= len(video.folders),
            name.suffix == video.suffix,
            name.stem == video.stem,
        )

    def _settle_rivals(self, names: Sequence[str], videos: NDArray[np.int64]) -> None:
        """`a/0.mp4` and `a/0.mkv` are two videos, even if the cache has only one of them."""
        order = np.argsort(videos, kind="stable")
        repeats = np.flatnonzero((np.diff(videos[order]) == 0) & (videos[order[1:]] >= 0))
        spellings: defaultdict[int, set[str]] = defaultdict(set)
        for first, second in zip(order[repeats].tolist(), order[repeats + 1].tolist(), strict=True):
            if names[first] != names[second]:
                spellings[int(videos[first])].update((names[first], names[second]))
        losers = {text for at, texts in spellings.items() for text in self._losers(at, texts)}
        if losers:
            videos[[at for at, text in enumerate(names) if text in losers]] = NO_MATCH

    def _losers(self, video: int, texts: set[str]) -> list[str]:
        parsed = {text: Name.parse(text) for text in sorted(texts)}
        fits = {text: self._fit(name, video) or () for text, name in parsed.items()}
        best = max(fits.values())
        winners = [text for text, fit in fits.items() if fit == best]
        for first, second in pairwise(winners):
            if parsed[first].contradicts(parsed[second]):
                raise InputError(
                    f"{self.source}: both {quoted(first)} and {quoted(second)} could be the cached "
                    f"{quoted(self.video_names[video])}. Name it exactly so on its own row"
                )
        winner = parsed[winners[0]]
        return [
            text
            for text, name in parsed.items()
            if name.contradicts(winner) or (name.suffix and self._is_other_path(name, winner))
        ]


def _agreement(folders: list[str], root: list[str]) -> int:
    """Negative if the folders are plainly another place. Both lists are innermost first."""
    if folders == root[: len(folders)]:
        return _ALL_AGREE
    if root and len(folders) > len(root) and folders[-len(root) :] == root:
        return -1  # Another folder under the root.
    for depth, pair in enumerate(zip(folders, root, strict=False)):
        if pair[0] != pair[1]:
            return -1 if len(set(map(split_named, pair)) - {None}) == 2 else depth
    return len(root)
