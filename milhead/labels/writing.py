"""The one CSV writer, whose cells a spreadsheet never runs as formulas."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from extract.errors import InputError
from milhead.output_paths import partial_beside

# Where the list separator is a semicolon, a spreadsheet also starts a cell after each one.
_CELL_START = r"(?:^|(?<=;))"
_FORMULA_AHEAD = r"(?=[ ']{0,20}[=+\-@\t\r])"
_NEEDS_GUARD = re.compile(_CELL_START + _FORMULA_AHEAD)
_GUARD = re.compile(f"{_CELL_START}'{_FORMULA_AHEAD}")


def unguarded(cell: str) -> str:
    """The text that `write_table` was given for this cell."""
    return _GUARD.sub("", cell)


def write_table(path: Path | str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a UTF-8 CSV, whole or not at all. Text starting with = + - or @ gets an apostrophe."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            _write(path, chain([header], rows))
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial_beside(target) as partial:
            _write(partial, chain([header], rows))
            with suppress(FileNotFoundError):
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Close it if it is open, or name another file"
        ) from error


def _write(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(
            [_NEEDS_GUARD.sub("'", cell) if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )
