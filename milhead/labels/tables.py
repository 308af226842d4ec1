"""Tables as people save them: CSV with any usual separator, or xlsx, with a header somewhere."""

import csv
import logging
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from extract.errors import InputError
from milhead.labels.files import LabelFile
from milhead.labels.wording import first_few, quoted
from milhead.labels.workbooks import Workbook, is_workbook
from milhead.labels.writing import unguarded

logger = logging.getLogger(__name__)

SEPARATORS = (",", ";", "\t", "|")
HEADER_WITHIN_ROWS = 50
MAX_COLUMNS = 25_000
MAX_CELLS = 500_000_000
_PADDING = " \t\r\n\xa0\u3000\u200b\ufeff"

Row = tuple[int, list[str]]
"""A row's number in the file, and its cells."""
Columns = Mapping[str, Sequence[str]]
"""For each role, the headings that mean it, best first, as `heading_key` spells them."""


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading).casefold())


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    header_row: int
    separator: str
    """Empty for a workbook."""
    all_rows: Callable[[], Iterable[Row]]

    @property
    def width(self) -> int:
        """The number of columns up to the last that has a heading."""
        return max(at for at, heading in enumerate(self.header) if heading) + 1

    def column(self, headings: Sequence[str]) -> int | None:
        """The column under the first of these headings that the table has."""
        keys = [heading_key(heading) for heading in self.header]
        for heading in headings:
            if keys.count(heading) > 1:
                raise self.error(
                    self.header_row, f"two columns are named {quoted(heading)}. Rename one"
                )
            if heading in keys:
                return keys.index(heading)
        return None

    def rows(self) -> Iterator[Row]:
        """The rows below the header that are not empty, each at least as wide as the header."""
        width = len(self.header)
        for number, cells in _tidied(self.all_rows()):
            if number * width > MAX_CELLS:
                raise self.error(
                    number, f"over the limit of {MAX_CELLS:,} cells. Use the columns video,tags"
                )
            if number > self.header_row and cells != self.header:  # Joined files repeat it.
                if len(cells) < width:
                    cells += [""] * (width - len(cells))
                yield number, cells

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, row {row}: {problem}")


def find_table(file: LabelFile, columns: Columns) -> Table | None:
    """The table under the row that names the most of `columns`, the first of them included."""
    tables = [table for top in table_tops(file) if (table := _under_header(top, columns))]
    if not tables:
        return None
    best = max(tables, key=lambda table: _header_rank(table.header, columns)[0])
    if len(tables) > 1 and is_workbook(file):
        logger.warning(
            "%s has several sheets with a header; reading only the first with the columns %s",
            file.path,
            first_few(best.header),
        )
    return best


def table_tops(file: LabelFile) -> list[Table]:
    """Each way to read the file as a table with no header: one a sheet, or one a separator."""
    if is_workbook(file):
        book = Workbook(file)
        return [Table(file.path, [], 0, "", partial(book.rows, name)) for name in book.sheet_names]
    return [Table(file.path, [], 0, mark, partial(_csv_rows, file, mark)) for mark in SEPARATORS]


def first_rows(top: Table) -> list[Row]:
    rows: list[Row] = []
    # Under the wrong separator, quotes make no sense. Under the right one, `rows` raises again.
    with suppress(_MalformedCsv):
        for row in islice(top.rows(), HEADER_WITHIN_ROWS):
            rows.append(row)
    return rows


def _under_header(top: Table, columns: Columns) -> Table | None:
    number, header = max(
        first_rows(top), key=lambda row: _header_rank(row[1], columns), default=(0, [])
    )
    if _header_rank(header, columns) == (0, 0):
        return None
    return Table(top.path, header, number, top.separator, top.all_rows)


def _header_rank(cells: list[str], columns: Columns) -> tuple[int, int]:
    keys = {heading_key(cell) for cell in cells}
    named = [not keys.isdisjoint(headings) for headings in columns.values()]
    width = len(cells) - cells.count("")
    return (sum(named), width) if named[0] and width > 1 else (0, 0)


def _tidied(rows: Iterable[Row]) -> Iterator[Row]:
    for number, cells in rows:
        cells = [(unguarded(cell) if "'" in cell else cell).strip(_PADDING) for cell in cells]
        if any(cells):
            yield number, cells


class _MalformedCsv(InputError):
    pass


def _csv_rows(file: LabelFile, separator: str) -> Iterator[Row]:
    reader = csv.reader(file.text(), delimiter=separator, skipinitialspace=True)
    quotes_checked = False
    last_line = 0
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise InputError(
                    f"{file.path}, row {last_line + 1}: over the limit of {MAX_COLUMNS:,} columns. "
                    "Use the columns video,tags"
                )
            if not quotes_checked and cells and reader.line_num > last_line + 1:
                # A cell of several lines is either meant, or an open quote is swallowing rows.
                strict = csv.reader(
                    file.text(), delimiter=separator, skipinitialspace=True, strict=True
                )
                deque(strict, maxlen=0)
                quotes_checked = True
            yield last_line + 1, cells
            last_line = reader.line_num
    except csv.Error as error:
        raise _MalformedCsv(
            f"{file.path}, from row {last_line + 1}: not valid CSV ({error}). "
            'Look for a quote (") that is not closed'
        ) from error
