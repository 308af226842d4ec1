"""Times as people and spreadsheets write them."""

import re
import unicodedata
from pathlib import Path

from extract.errors import InputError
from milhead.labels.listing import place
from milhead.labels.wording import quoted

_TIME = re.compile(
    r"(?:(?:(\d{1,4}):)?(\d{1,6}):)?\+?((?:\d{1,12}(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d{1,2})?)"
    r"\s*(?:s|secs?|seconds?)?",
    re.IGNORECASE | re.ASCII,
)


def parse_seconds(text: str, path: Path, row: int) -> float:
    """Seconds from `75.5`, `75,5`, `75.5 s`, `1:15.5` or `0:01:15,500`."""
    if found := _TIME.fullmatch(unicodedata.normalize("NFKC", text)):
        hours, minutes = int(found[1] or 0), int(found[2] or 0)
        seconds = float(found[3].replace(",", "."))
        if (not found[2] or seconds < 60) and (not found[1] or minutes < 60):
            return 3600 * hours + 60 * minutes + seconds
    raise InputError(
        f"{place(path, row)}: {quoted(text)} is not a time. Write seconds (75.5) or m:ss (1:15.5)"
    )
