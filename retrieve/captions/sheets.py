"""Users' own caption tables: a row a caption, or a row a video with several caption columns."""

import logging
import re
from dataclasses import replace
from itertools import islice

from extract.errors import InputError
from milhead.labels import sheets
from milhead.labels.files import LabelFile
from milhead.labels.listing import parse_split, split_named
from milhead.labels.names import split_suffix
from milhead.labels.tables import Table, find_table, first_rows, heading_key, table_tops
from milhead.labels.wording import counted, first_few, quoted
from milhead.labels.workbooks import is_workbook
from retrieve.captions.listing import Listing, Mention, is_empty
from retrieve.captions.prose import ProseRows

logger = logging.getLogger(__name__)

EXAMPLE_CSV = 'video,caption,split\nclip1.mp4,"A dog runs, then sits.",train'
_STILLS = tuple(
    word + ending
    for word in ("image", "img", "picture", "photo")
    for ending in ("", "s", "path", "file", "filename", "name", "id")
)
_VAGUE = ("name", "id")
_CAPTION_WORDS = ("caption", "sentence", "description", "text", "comment")
VIDEO_HEADINGS = (*(key for key in sheets.COLUMNS["video"] if key not in _VAGUE), *_STILLS, *_VAGUE)
PERSON_HEADINGS = ("person", "personid", "personname", "track", "trackid", "tube", "tubeid")
_COLUMNS = {
    "video": VIDEO_HEADINGS,
    "caption": tuple(word + ending for word in _CAPTION_WORDS for ending in ("", "s", "1")),
    "split": sheets.COLUMNS["split"],
    "group": sheets.COLUMNS["group"],
    "person": PERSON_HEADINGS,
}
_NOT_A_CAPTION = re.compile(r"(ids?|idx|index|no|nr|num|number|count|length|len|lang|language)$")


def read_sheet(file: LabelFile) -> Listing:
    table = _table_of(file)
    video, captions = table.column(VIDEO_HEADINGS), _caption_columns(table)
    assert video is not None  # It is what made this row the header.
    person, group = table.column(PERSON_HEADINGS), table.column(_COLUMNS["group"])
    split = table.column(_COLUMNS["split"])
    if split is None:
        rows = ProseRows(table, file, captions, None)
        sample = [cells for _, cells in islice(rows, sheets.SAMPLE_ROWS)]
        split = sheets.split_column(table, sample, (video, person, *captions))

    listing = Listing(str(file.path))
    numbers: dict[tuple[str, str, str, str], int] = {}
    width = table.width
    rows = ProseRows(table, file, captions, split)
    for row, cells in rows:
        if len(cells) > width and any(cells[width:]):
            raise table.error(
                row,
                f"{quoted(next(filter(None, cells[width:])))} is beyond the last heading. "
                "Keep each caption in one cell, and give every column a heading",
            )
        if not (name := cells[video]):
            raise table.error(row, "no video is named. Name it on every row, or delete the row")
        key = (
            _without_number(name) if "#" in name else name,
            "" if split is None else parse_split(cells[split], table.path, row),
            "" if group is None else cells[group],
            "" if person is None else cells[person],
        )
        if (number := numbers.setdefault(key, len(numbers))) == len(listing.mentions):
            listing.mentions.append(Mention(*key, row))
        if len(captions) == 1:
            listing.add_text(number, cells[captions[0]])
        else:  # Not every video need have as many captions as there are columns.
            for text in [cells[at] for at in captions if not is_empty(cells[at])] or [""]:
                listing.add_text(number, text)
    if rows.rejoined:
        logger.warning(
            "%s: took an unquoted %s for a part of the caption in %s, first in row %d",
            *(file.path, quoted(table.separator), counted(len(rows.rejoined), "row")),
            rows.rejoined[0],
        )
    return listing


def _without_number(name: str) -> str:
    """Flickr's `name.jpg#0` is `name.jpg`."""
    file, _, number = name.rpartition("#")
    return file if number.isdigit() and split_suffix(file)[1] else name


def _table_of(file: LabelFile) -> Table:
    table = find_table(file, _COLUMNS)
    if table is not None and (captions := _caption_columns(table)):
        unread = [
            heading
            for at, heading in enumerate(table.header)
            if at not in captions and heading_key(heading) in _COLUMNS["caption"]
        ]
        if unread:
            read = first_few([table.header[at] for at in captions])
            logger.info("%s: the captions are in %s, not in %s", file.path, read, first_few(unread))
        return table
    if headerless := _headerless_table(file):
        return headerless
    if table is not None:
        raise table.error(
            table.header_row,
            f'no captions among the columns {first_few(table.header, limit=8)}. Name one "caption"',
        )
    start = "" if is_workbook(file) else file.text().readline(100).strip()
    raise InputError(
        f'{file.path}: no header row with a "video" and a "caption" column'
        + (f" (the file starts with {quoted(start)})" if start else "")
        + f". Write it like this:\n{EXAMPLE_CSV}"
    )


def _caption_columns(table: Table) -> list[int]:
    """Those of the best word: beside `caption`, a `comment` is a note."""
    keys = [heading_key(heading) for heading in table.header]
    patterns = [rf"{word}s?\d*|{word}[a-e]|\d+{word}" for word in _CAPTION_WORDS]
    for pattern in (*patterns, *(f".*{word}.*" for word in _CAPTION_WORDS[:3])):
        if columns := [
            at
            for at, key in enumerate(keys)
            if re.fullmatch(pattern, key) and not _NOT_A_CAPTION.search(key)
        ]:
            return columns
    return []


def _headerless_table(file: LabelFile) -> Table | None:
    """Rows of `clip.mp4,A dog runs` or `clip.mp4,A dog runs,train` with nothing above them."""
    for top in table_tops(file):
        rows = [cells for _, cells in first_rows(top)]
        if not rows or not all(split_suffix(_without_number(cells[0]))[1] for cells in rows):
            continue
        # A second column of numbers or single words is something else, such as tags.
        if 2 * sum(" " in "".join(cells[1:2]) for cells in rows) > len(rows):
            has_split = any(len(cells) > 2 and split_named(cells[-1]) for cells in rows)
            return replace(top, header=["video", "caption", "split"][: 2 + has_split])
    return None
