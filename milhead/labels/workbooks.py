"""The cells of an xlsx workbook, as text."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from extract.errors import InputError
from milhead.labels.files import MAX_FILE_BYTES, LabelFile

MAX_SHEET_ROWS = 1_048_576  # The format's own limit.
MAX_CELLS = 50_000_000
MAX_EXPANSION = 200  # Real sheets shrink about 10 to 30 times.


def is_workbook(file: LabelFile) -> bool:
    return file.data.startswith(b"PK\x03\x04")


class Workbook:
    """openpyxl parses with defusedxml where that is installed, which refuses XML entities."""

    def __init__(self, file: LabelFile) -> None:
        self._file = file
        with _reading(file.path):
            with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
                # zipfile never unpacks more than these declared sizes.
                size = sum(member.file_size for member in archive.infolist())
            if size > min(MAX_FILE_BYTES, 10**7 + MAX_EXPANSION * len(file.data)):
                raise InputError(
                    f"{file.path} unpacks to {size // 10**6:,} MB, over the limit. Save it as CSV"
                )
            self._book = self._load(results=False)
            self.sheet_names: list[str] = [
                sheet.title for sheet in self._book.worksheets if sheet.sheet_state == "visible"
            ]

    def rows(self, sheet_name: str) -> Iterator[tuple[int, list[str]]]:
        """Each row with its number. A formula gives the result that was saved with it."""
        rows = self._cells(self._book, sheet_name)
        while True:
            with _reading(self._file.path):
                batch = list(islice(rows, 64))
            if not batch:
                return
            yield from batch

    def _cells(self, book: Any, sheet_name: str) -> Iterator[tuple[int, list[str]]]:
        path = self._file.path
        results = None  # A second pass in step with the first, begun at the first formula.
        cell_count = 0
        for number, cells in enumerate(_sheet_rows(book, sheet_name), 1):
            cell_count += len(cells)
            if number > MAX_SHEET_ROWS or cell_count > MAX_CELLS:
                raise InputError(
                    f"{path} has more than the limit of {MAX_SHEET_ROWS:,} rows or "
                    f"{MAX_CELLS:,} cells. Save it as CSV"
                )
            if results is None and any(cell.data_type == "f" for cell in cells):
                results = islice(
                    _sheet_rows(self._load(results=True), sheet_name), number - 1, None
                )
            shown = cells if results is None else next(results)
            for cell, result in zip(cells, shown, strict=True):
                if cell.data_type == "f" and result.value is None and result.data_type == "n":
                    raise InputError(
                        f"{path}, cell {cell.coordinate}: a formula with no saved result. "
                        "Open the file in a spreadsheet and save it, or store the cell as text"
                    )
            yield number, ["" if cell.value is None else _cell_text(cell) for cell in shown]

    def _load(self, results: bool) -> Any:
        import openpyxl

        return openpyxl.load_workbook(
            io.BytesIO(self._file.data), read_only=True, data_only=results, keep_links=False
        )


def _sheet_rows(book: Any, sheet_name: str) -> Iterator[tuple[Any, ...]]:
    sheet = book[sheet_name]
    sheet.reset_dimensions()  # Some programs declare a size that would cut rows off.
    return sheet.iter_rows()


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        shown = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        # A typed 1:15 is stored as hours and minutes. It is read as shown, as its CSV would be.
        has_seconds = seconds or "s" in cell.number_format.lower()
        return f"{shown}:{seconds:09.6f}" if has_seconds else shown
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
            yield
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise InputError(
            f"{path} is not a readable xlsx workbook ({type(error).__name__}). "
            "Save it again as xlsx or CSV"
        ) from error
