"""From the names in a label file to the videos of a cache. No match is better than a wrong one."""

import difflib
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from milhead.labels.wording import first_few, quoted

NO_MATCH = -1
# Only these end a stem: "take.2" and "Mr.Bean" are whole stems.
MEDIA_SUFFIXES = frozenset(
    "3g2 3gp asf avi divx dv f4v flv gif h264 h265 hevc m2ts m2v m4v mjpeg mkv mov mp4 mpeg mpg "  # noqa: SIM905
    "mts mxf ogv rm rmvb ts vob webm wmv y4m avif bmp jpeg jpg png tif tiff webp".split()
)
# A YouTube id alone, or as ActivityNet, Kinetics and yt-dlp put it into file names.
_YOUTUBE_ID = re.compile(r"(?:v_)?([\w-]{11})(_\d{6}_\d{6})?|.*\[([\w-]{11})\]", re.ASCII)
_ABSOLUTE = re.compile(r"/|~/|\.\./|[A-Za-z]+:/")
_FEW_CANDIDATES = 8


def split_suffix(name: str) -> tuple[str, str]:
    """The name without its media suffix, and that suffix in lower case, or ""."""
    stem, _, suffix = name.rpartition(".")
    suffix = suffix.lower()
    return (stem, suffix) if stem and suffix in MEDIA_SUFFIXES else (name, "")


def clip_span(name: str) -> tuple[int, int] | None:
    """The seconds of its source video that a clip named `ID_000417_000427` was cut from."""
    found = _YOUTUBE_ID.fullmatch(_stem(name))
    return (int(found[2][1:7]), int(found[2][8:])) if found and found[2] else None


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


def with_closest(name: str, *pools: Sequence[str]) -> str:
    """The name, and the most similar one in the first sorted pool that has any."""
    for pool in pools:
        # Comparing with every name of a large cache would take minutes.
        at = bisect_left(pool, name)
        by_stem = {_stem(other).casefold(): other for other in pool[max(at - 1000, 0) : at + 1000]}
        if close := difflib.get_close_matches(_stem(name).casefold()[:200], by_stem, 1, 0.7):
            return f"{quoted(name)} (the closest is {quoted(by_stem[close[0]])})"
    return quoted(name)


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _stem(name: str) -> str:
    return split_suffix(_normal(name).rpartition("/")[2])[0].strip()


class _Name(NamedTuple):
    folders: list[str]
    """Innermost first, in lower case."""
    stem: str
    suffix: str

    @classmethod
    def parse(cls, text: str) -> "_Name":
        folder, _, file = _normal(text).rpartition("/")
        parts = folder.casefold().split("/")[::-1] if folder else []
        stem, suffix = split_suffix(file)
        return cls([part for part in parts if part not in ("", ".")], stem.strip(), suffix)

    def shares_folders(self, other: "_Name") -> bool:
        """Whether one's folders are the end of the other's."""
        return all(a == b for a, b in zip(self.folders, other.folders, strict=False))

    def contradicts(self, other: "_Name") -> bool:
        return (
            self.stem != other.stem
            or not self.shares_folders(other)
            or bool(self.suffix and other.suffix and self.suffix != other.suffix)
        )


class _Fit(NamedTuple):
    """How well a name fits a video. Greater is better."""

    is_explained: bool
    """The video's own folders and its root's account for all the folders in the name."""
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
        self.roots = sorted((_normal(str(root)).rstrip("/") + "/" for root in spellings), key=len)
        self.root_folders = [_Name.parse(root).folders for root in self.roots]
        self.by_folder: dict[tuple[int, int], _Index] = {}

    def match(self, names: Sequence[str]) -> NDArray[np.int64]:
        videos = self._exact(names)
        # Where some paths lead to their videos from the root, one that needs other leading
        # folders, as `test/cat/0.mp4` does for the root `train`, names another video.
        anchored = {_is_absolute(names[at]) for at in np.flatnonzero(videos >= 0).tolist()} - {None}
        unexplained = []
        for at in np.flatnonzero(videos < 0).tolist():
            videos[at], is_explained = self._loose(names[at])
            if not is_explained:
                unexplained.append(at)
            elif videos[at] >= 0:
                anchored.add(_is_absolute(names[at]))
        videos[[at for at in unexplained if _is_absolute(names[at]) in anchored]] = NO_MATCH
        self._settle_rivals(names, videos)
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
        return _Index((_stem(name).casefold(), at) for at, name in enumerate(self.video_names))

    @cached_property
    def by_id(self) -> _Index:
        def pairs() -> Iterator[tuple[str, int]]:
            for at, name in enumerate(self.video_names):
                stem = _stem(name)
                if found := _YOUTUBE_ID.fullmatch(stem):
                    yield found[1] or found[3], at
                elif stem.isdigit():  # Spreadsheets drop leading zeros.
                    yield stem.lstrip("0") or "0", at
                elif "." in stem and not split_suffix(name)[1]:  # A suffix that we do not know.
                    yield stem.rpartition(".")[0], at

        return _Index(pairs())

    def _with_id(self, name: _Name) -> list[int]:
        if not (found := _YOUTUBE_ID.fullmatch(name.stem)):
            return [] if name.suffix else self.by_id.get(name.stem)
        videos = self.by_id.get(found[1] or found[3])
        if span := clip_span(name.stem):
            return [at for at in videos if clip_span(self.video_names[at]) in (None, span)]
        # Any eleven letters look like an id, but `v_my_holidays.mp4` is not `my_holidays.mp4`.
        return [] if name.suffix else videos

    def _loose(self, text: str) -> tuple[int, bool]:
        """The video that fits best, and whether it explains all the folders in the name."""
        name = _Name.parse(text)
        candidates = self.by_stem.get(name.stem.casefold())
        if candidates and name.folders:
            candidates = self._narrowed(candidates, name)
        candidates = candidates or self._with_id(name)
        if len(candidates) == 1 and not name.folders:
            return candidates[0], True
        fits = [(fit, at) for at in candidates if (fit := self._fit(name, at))]
        if not fits:
            return NO_MATCH, True
        best, video = max(fits)
        if len(tied := [self.video_names[at] for fit, at in fits if fit == best]) > 1:
            raise InputError(
                f"{self.source}: {quoted(text)} could be {first_few(tied, limit=5)}. "
                "Name it by its whole path, as listed here"
            )
        return video, best.is_explained

    def _narrowed(self, candidates: list[int], name: _Name) -> list[int]:
        """Keeps matching linear where every folder has its own `video.mp4`."""
        shallower: list[int] = []
        for depth, folder in enumerate(name.folders):
            if len(candidates) <= _FEW_CANDIDATES:
                break
            key = candidates[0], depth
            if key not in self.by_folder:
                self.by_folder[key] = _Index(
                    ("".join(_Name.parse(self.video_names[at]).folders[depth : depth + 1]), at)
                    for at in candidates
                )
            shallower += self.by_folder[key].get("")
            candidates = self.by_folder[key].get(folder)
        return shallower + candidates if shallower else candidates

    def _fit(self, name: _Name, at: int) -> _Fit | None:
        video = _Name.parse(self.video_names[at])
        if not name.shares_folders(video):
            return None
        above = name.folders[len(video.folders) :]
        is_explained = not above or any(root[: len(above)] == above for root in self.root_folders)
        if not is_explained and any(
            root and above[-len(root) :] == root for root in self.root_folders
        ):
            return None  # It lies under the root, in a folder that the video is not in.
        return _Fit(
            is_explained,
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
        parsed = {text: _Name.parse(text) for text in sorted(texts)}
        fits = {text: self._fit(name, video) or () for text, name in parsed.items()}
        best = max(fits.values())
        winners = [text for text, fit in fits.items() if fit == best]
        for first, second in pairwise(winners):
            if parsed[first].contradicts(parsed[second]):
                raise InputError(
                    f"{self.source}: both {quoted(first)} and {quoted(second)} could be the cached "
                    f"{quoted(self.video_names[video])}. Name it exactly so on its own row"
                )
        return [text for text, name in parsed.items() if name.contradicts(parsed[winners[0]])]


def _is_absolute(text: str) -> bool | None:
    """None for a name with no folder."""
    text = text.replace("\\", "/").removeprefix("./")
    return bool(_ABSOLUTE.match(text)) if "/" in text else None
