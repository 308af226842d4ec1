"""Tags as people type them, and the one spelling that each tag gets."""

import logging
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from extract.errors import InputError
from milhead.labels.wording import first_few, quoted

logger = logging.getLogger(__name__)

MAX_TAGS = 20_000
MAX_TAG_LENGTH = 500
PLACEHOLDERS = frozenset({"-", "–", "—", "?", "n/a", "#n/a", "na", "nan", "null"})
SPREADSHEET_ERRORS = frozenset({"#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#ERROR!"})
_PRINTED_LIST = re.compile(r"""\[\s*(?:(?:'[^']*'|"[^"]*")\s*(?:,\s*)?)*+\]""")
_SEPARATOR = re.compile(r"[;\r\n]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffd]")


def tidy_tag(tag: str) -> str:
    return " ".join(unicodedata.normalize("NFC", tag).split())


def tag_key(tag: str) -> str:
    """Equal for tags that differ only in case, spacing, Unicode form or a final period."""
    return tidy_tag(unicodedata.normalize("NFKC", tag)).casefold().removesuffix(".")


@lru_cache(maxsize=65_536)
def split_tags(cell: str) -> tuple[str, ...]:
    """The tags in a cell: `cat;dog`, one a line, or `['cat', 'dog']` as pandas writes a list."""
    if _PRINTED_LIST.fullmatch(cell):
        parts = [text[1:-1] for text in re.findall(r"""'[^']*'|"[^"]*\"""", cell)]
    else:
        parts = _SEPARATOR.split(cell)
    # A million cells name the same few tags, which are then in memory once.
    return tuple([sys.intern(tag) for part in parts if (tag := part.strip())])


def is_placeholder(tags: tuple[str, ...]) -> bool:
    return len(tags) == 1 and tags[0].casefold() in PLACEHOLDERS


def other_separator(tag_sets: Iterable[tuple[str, ...]], source: str) -> str | None:
    """A comma or bar, if a file that never uses `;` plainly lists its tags with that."""
    tags: set[str] = set()
    for tag_set in tag_sets:
        if len(tag_set) > 1:
            return None
        tags.update(tag_set)
    keys = {tag_key(tag) for tag in tags}
    for mark in "|,":
        joined = sorted(tag for tag in tags if mark in tag)
        if any(tag_key(part) in keys for tag in joined for part in tag.split(mark)):
            logger.info(
                '%s: taking "%s" to separate tags, as in %s', source, mark, quoted(joined[0])
            )
            return mark
        if joined:
            logger.warning(
                '%s: taking each of %s as one tag. To give several, separate them with ";"',
                source,
                first_few(joined),
            )
    return None


def choose_spellings(counts: Mapping[str, int], source: str) -> dict[str, str]:
    """For each tag as written, the most frequent way to write it."""
    variants: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for written, count in counts.items():
        tag = tidy_tag(written)
        if not 0 < len(tag) <= MAX_TAG_LENGTH or _CONTROL.search(tag) or tag in SPREADSHEET_ERRORS:
            raise InputError(
                f"{source}: {quoted(written)} cannot be a tag. "
                f"Write 1 to {MAX_TAG_LENGTH} printable characters, and save the file as UTF-8"
            )
        variants[tag_key(tag)][tag] += count
    if len(variants) > MAX_TAGS:
        raise InputError(
            f"{source} gives {len(variants):,} different tags; the limit is {MAX_TAGS:,}. "
            "Check that the tags column holds tags, or drop the rarest"
        )
    chosen = {key: _commonest(ways) for key, ways in variants.items()}
    if merged := sorted(" = ".join(sorted(ways)) for ways in variants.values() if len(ways) > 1):
        logger.info("%s: taking these spellings for one tag: %s", source, first_few(merged))
    return {written: chosen[tag_key(written)] for written in counts}


def _commonest(ways: Counter[str]) -> str:
    """Ties go to the plainest, whatever the order of the rows."""
    return min(ways, key=lambda way: (-ways[way], len(way), not way.isascii(), way.swapcase(), way))
