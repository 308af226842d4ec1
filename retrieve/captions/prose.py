"""CSV rows whose cells are sentences, typed by people who do not think of quoting them.

The csv module drops the quotes of `"Stop" says the sign`, and the space that tells a sentence's
comma from a separator. So rows are first cut into pieces that are exactly as written.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from extract.errors import InputError
from milhead.labels.files import LabelFile
from milhead.labels.listing import split_named
from milhead.labels.names import split_suffix
from milhead.labels.tables import Row, Table
from milhead.labels.wording import quoted

_QUOTED = r' *+"(?:[^"]++|"")*+" *+'
_is_quoted = re.compile(_QUOTED).fullmatch
_LINE_END = re.compile(r"\r\n?|\n")


def with_whole_captions(
    table: Table, file: LabelFile, captions: Sequence[int], split: int | None
) -> Table:
    """The table, with the cells of the `captions` columns as their writer meant them."""
    if not table.separator:
        return table
    return replace(table, all_rows=partial(_rows, file, _Mender(table, captions, split)))


def _rows(file: LabelFile, mender: "_Mender") -> Iterator[Row]:
    table = mender.table
    mark = re.escape(table.separator)
    piece = rf"(?:{_QUOTED}(?![^{mark}\r\n])|[^{mark}\r\n]*+)"
    pieces_of = re.compile(rf"{mark}({piece})").findall
    records = re.compile(rf"({piece}(?:{mark}{piece})*+)(?:\r\n?|\n|\Z)")
    width, spaced = table.width, table.separator + " "
    is_followed = any(at + 1 not in (width, mender.split) for at in mender.captions)
    number = 1
    for found in records.finditer(file.text().read()):
        record = found[1]
        has_quotes = '"' in record
        cells = pieces_of(table.separator + record) if has_quotes else record.split(table.separator)
        if number > table.header_row:
            if len(cells) > width or (is_followed and spaced in record):
                cells = mender.mended(number, cells)
            yield (
                number,
                [_unquoted(table, number, cell) for cell in cells] if has_quotes else cells,
            )
        number += 1 + (len(_LINE_END.findall(record)) if has_quotes else 0)


def _unquoted(table: Table, number: int, piece: str) -> str:
    if not _is_quoted(piece):
        return piece
    lines = _LINE_END.split(piece.strip()[1:-1].replace('""', '"'))
    for line in lines[1:]:
        if table.separator in line and split_suffix(line.partition(table.separator)[0])[1]:
            raise table.error(
                number, f'a quote (") is not closed, and swallows {quoted(line)}. Close it'
            )
    return "\n".join(lines)


@dataclass(frozen=True)
class _Mender:
    """Puts a caption that unquoted separators have cut up back together, or refuses the row."""

    table: Table
    captions: Sequence[int]
    split: int | None

    def mended(self, number: int, pieces: list[str]) -> list[str]:
        width = self.table.width
        filled = len(pieces)
        while filled and not pieces[filled - 1].strip():
            filled -= 1
        by_spaces = self._joined_at_spaces(pieces)
        if filled <= width and len(by_spaces) == len(pieces):
            return pieces
        # Each extra cell is explained by a separator with a space after it.
        fits = len(by_spaces) == len(self.table.header) and not "".join(by_spaces[width:]).strip()
        if fits and len(by_spaces) < len(pieces):
            return by_spaces
        if whole := self._joined_to_the_end(pieces[:filled]):
            return whole
        raise self._doubt(number, pieces[:filled])

    def _joined_at_spaces(self, pieces: list[str]) -> list[str]:
        """In `a.mp4,a dog, running,anna`, only the sentence's comma has a space after it."""
        if all(piece[:1] in " " for piece in pieces[1:]) and self.captions[0]:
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
        ends_in_split = split_named(pieces[-1]) is not None
        if ends_in_split != has_split:
            return None
        end = len(pieces) - has_split
        return [*pieces[:at], self.table.separator.join(pieces[at:end]), *pieces[end:]]

    def _doubt(self, number: int, pieces: list[str]) -> InputError:
        row = self.table.separator.join(pieces)
        return self.table.error(
            number,
            f"cannot tell where the caption ends in {quoted(row)}. Put quotes round each caption "
            f"that holds {quoted(self.table.separator)}, and give every column a heading",
        )
