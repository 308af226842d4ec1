"""Times as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from extract.errors import InputError
from milhead.labels.listing import place
from milhead.labels.tables import Row, Table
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


def rows_of_numbers(table: Table) -> Iterator[Row]:
    """The table's rows, none of which a decimal comma has cut into too many cells."""
    width = table.width
    for row, cells in table.rows():
        if any(cells[width:]):
            raise table.error(
                row,
                "more cells than headings. Write decimals with a point, or put quotes round "
                "cells that hold the separator",
            )
        yield row, cells


def refuse_doubtful_comma(table: Table, row: int, cell: str) -> None:
    if table.separator == "," and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise table.error(
            row, f"the comma in {quoted(cell)} may mark thousands or decimals. Use a point"
        )
