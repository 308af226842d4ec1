"""What every caption format gives: subjects and texts that are not yet matched to a cache."""

from dataclasses import dataclass, field
from typing import NamedTuple

from milhead.labels.tags import SPREADSHEET_ERRORS, is_placeholder
from retrieve.tubes import Track

_LONGEST_PLACEHOLDER = 12


class Mention(NamedTuple):
    """A subject as a file names it. Several mentions may turn out to be one subject."""

    video: str
    split: str = ""
    group: str = ""
    person: str = ""
    row: int = 0
    """For messages; 0 where the format has no rows."""
    track: Track | None = None
    clip_seconds: tuple[float, float] | None = None


@dataclass
class Listing:
    source: str
    mentions: list[Mention] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    mention_of: list[int] = field(default_factory=list)
    """For each text."""
    empty_count: int = 0

    def add_text(self, mention: int, text: str) -> None:
        text = text.replace("\xa0", " ").replace("\0", "").strip()
        if is_empty(text):
            self.empty_count += 1
        else:
            self.texts.append(text)
            self.mention_of.append(mention)


def is_empty(text: str) -> bool:
    """No word, or a stand-in for nothing such as `N/A`."""
    if not any(map(str.isalnum, text)):
        return True
    is_short = len(text) <= _LONGEST_PLACEHOLDER
    return is_short and (is_placeholder((text,)) or text in SPREADSHEET_ERRORS)


def person_key(person: str) -> str:
    """Equal for `Anna` and `anna`, and for `1`, `01` and `1.0`."""
    key = " ".join(person.casefold().split())
    number = key.removesuffix(".0")
    return number.lstrip("0") or "0" if number.isdigit() else key
