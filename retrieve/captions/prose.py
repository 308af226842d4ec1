"""CSV rows whose cells are sentences, typed by people who do not think of quoting them.

The csv module drops the quotes of `"Stop" says the sign`, and the space that tells a sentence's
comma from a separator. So rows are first cut into pieces that are exactly as written.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from extract.errors import InputError
from milhead.labels.files import LabelFile
from milhead.labels.listing import split_named
from milhead.labels.names import split_suffix
from milhead.labels.tables import Row, Table
from milhead.labels.wording import quoted

_QUOTED = r' *+"(?:[^"]++|"")*+" *+'
_is_quoted = re.compile(_QUOTED).fullmatch
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class ProseRows:
    """A table's rows. A caption that separators have cut up is put together again, or refused."""

    table: Table
    file: LabelFile
    captions: Sequence[int]
    split: int | None
    rejoined: list[int] = field(default_factory=list)
    """The numbers of the rows that have been put together so far."""

    def __iter__(self) -> Iterator[Row]:
        table = self.table
        return (replace(table, all_rows=self._rows) if table.separator else table).rows()

    def _rows(self) -> Iterator[Row]:
        table, separator = self.table, self.table.separator
        mark = re.escape(separator)
        piece = rf"(?:{_QUOTED}(?![^{mark}\r\n])|[^{mark}\r\n]*+)"
        pieces_of = re.compile(rf"{mark}({piece})").findall
        records = re.compile(rf"({piece}(?:{mark}{piece})*+)(?:\r\n?|\n|\Z)")
        width, spaced = table.width, separator + " "
        # The next column, unless it is the split, would take the end of a caption unnoticed.
        is_followed = any(at + 1 not in (width, self.split) for at in self.captions)
        number = 1
        for found in records.finditer(self.file.text().read()):
            record = found[1]
            has_quotes = '"' in record
            if number > table.header_row:
                cells = pieces_of(separator + record) if has_quotes else record.split(separator)
                if len(cells) > width or (is_followed and spaced in record):
                    cells = self._mended(number, cells)
                if has_quotes:
                    cells = [_unquoted(table, number, cell) for cell in cells]
                yield number, cells
            number += 1 + (len(_LINE_END.findall(record)) if has_quotes else 0)

    def _mended(self, number: int, pieces: list[str]) -> list[str]:
        width = self.table.width
        filled = len(pieces)
        while filled and not pieces[filled - 1].strip():
            filled -= 1
        by_spaces = self._joined_at_spaces(pieces)
        if filled <= width and len(by_spaces) == len(pieces):
            return pieces
        # Each extra cell is explained by a separator with a space after it.
        fits = len(by_spaces) == len(self.table.header) and not "".join(by_spaces[width:]).strip()
        is_explained = fits and len(by_spaces) < len(pieces)
        cells = by_spaces if is_explained else self._joined_to_the_end(pieces[:filled])
        if cells is None:
            raise self._doubt(number, pieces[:filled])
        self.rejoined.append(number)
        return cells

    def _joined_at_spaces(self, pieces: list[str]) -> list[str]:
        """In `a.mp4,a dog, running,anna`, only the sentence's comma has a space after it."""
        if self.table.separator == "\t" or all(piece[:1] in " " for piece in pieces[1:]):
            return pieces
        cells: list[list[str]] = []
        for piece in pieces:
            if (
                len(cells) - 1 in self.captions
                and piece.startswith(" ")
                and piece.strip()
                and cells[-1][0].strip()
                and not _is_quoted(cells[-1][0])
                and not (len(cells) == self.split and split_named(piece))
            ):
                cells[-1].append(piece)
            else:
                cells.append([piece])
        return [self.table.separator.join(parts) for parts in cells]

    def _joined_to_the_end(self, pieces: list[str]) -> list[str] | None:
        """Where no column but the split follows the caption, all between them is the caption."""
        at, width = self.captions[0], self.table.width
        has_split = self.split == at + 1
        if width != at + 1 + has_split or _is_quoted(pieces[at]):
            return None
        if len(pieces) <= width or (split_named(pieces[-1]) is not None) != has_split:
            return None
        end = len(pieces) - has_split
        return [*pieces[:at], self.table.separator.join(pieces[at:end]), *pieces[end:]]

    def _doubt(self, number: int, pieces: list[str]) -> InputError:
        row = self.table.separator.join(pieces)
        return self.table.error(
            number,
            f"cannot tell where the caption ends in {quoted(row)}. Put quotes round each caption "
            f"that holds {quoted(self.table.separator)}, start no cell with a space, and give "
            "every column a heading",
        )


def _unquoted(table: Table, number: int, piece: str) -> str:
    if '"' not in piece or not _is_quoted(piece):
        return piece
    lines = _LINE_END.split(piece.strip()[1:-1].replace('""', '"'))
    for line in lines[1:]:
        if table.separator in line and split_suffix(line.partition(table.separator)[0])[1]:
            raise table.error(
                number, f'a quote (") is not closed, and swallows {quoted(line)}. Close it'
            )
    return "\n".join(lines)
