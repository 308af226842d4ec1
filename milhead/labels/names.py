"""The parts of a video's name: folders, stem, suffix, and the id that a data set put into it."""

import difflib
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from extract.video.discovery import STILL_SUFFIXES, VIDEO_SUFFIXES
from milhead.labels.wording import quoted

# Only these end a stem: "take.2" and "Mr.Bean" are whole stems.
_SUFFIXES = frozenset(suffix.removeprefix(".") for suffix in VIDEO_SUFFIXES | STILL_SUFFIXES)
# A YouTube id alone, or as ActivityNet, Kinetics and yt-dlp put it into file names.
_YOUTUBE_ID = re.compile(r"(?:v_)?([\w-]{11})(_\d{6}_\d{6})?|.*\[([\w-]{11})\]", re.ASCII)
_ABSOLUTE = re.compile(r"/|~/|\.\./|[A-Za-z]+:/")


class Name(NamedTuple):
    folders: list[str]
    """Innermost first, in lower case."""
    stem: str
    suffix: str

    @classmethod
    def parse(cls, text: str) -> "Name":
        folder, _, file = normal_form(text).rpartition("/")
        parts = folder.casefold().split("/")[::-1] if folder else []
        stem, suffix = split_suffix(file)
        return cls([part for part in parts if part not in ("", ".")], stem.strip(), suffix)

    def shares_folders(self, other: "Name") -> bool:
        """Whether one's folders are the end of the other's."""
        return all(a == b for a, b in zip(self.folders, other.folders, strict=False))

    def contradicts(self, other: "Name") -> bool:
        return (
            self.stem != other.stem
            or not self.shares_folders(other)
            or bool(self.suffix and other.suffix and self.suffix != other.suffix)
        )


def normal_form(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def stem_of(name: str) -> str:
    return split_suffix(normal_form(name).rpartition("/")[2])[0].strip()


def split_suffix(name: str) -> tuple[str, str]:
    """The name without its media suffix, and that suffix in lower case, or ""."""
    stem, _, suffix = name.rpartition(".")
    suffix = suffix.lower()
    return (stem, suffix) if stem and suffix in _SUFFIXES else (name, "")


def clip_span(name: str) -> tuple[int, int] | None:
    """The seconds of its source video that a clip named `ID_000417_000427` was cut from."""
    found = _YOUTUBE_ID.fullmatch(stem_of(name))
    return (int(found[2][1:7]), int(found[2][8:])) if found and found[2] else None


def youtube_id(stem: str) -> str | None:
    found = _YOUTUBE_ID.fullmatch(stem)
    return found[1] or found[3] if found else None


def is_absolute(text: str) -> bool | None:
    """None for a name with no folder."""
    text = text.replace("\\", "/").removeprefix("./")
    return bool(_ABSOLUTE.match(text)) if "/" in text else None


def with_closest(name: str, *pools: Sequence[str]) -> str:
    """The name, and the most similar one in the first sorted pool that has any."""
    for pool in pools:
        # Comparing with every name of a large cache would take minutes.
        at = bisect_left(pool, name)
        by_stem = {
            stem_of(other).casefold(): other for other in pool[max(at - 1000, 0) : at + 1000]
        }
        if close := difflib.get_close_matches(stem_of(name).casefold()[:200], by_stem, 1, 0.7):
            return f"{quoted(name)} (the closest is {quoted(by_stem[close[0]])})"
    return quoted(name)
