"""Users' own label tables: a tags column, a row a video and tag, or a 0/1 column a tag."""

import logging
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

from milhead.labels.files import LabelFile
from milhead.labels.listing import Entry, Listing, parse_split, split_named
from milhead.labels.names import split_suffix
from milhead.labels.tables import Table, first_rows, heading_key, table_tops
from milhead.labels.tags import split_tags
from milhead.labels.wording import first_few, quoted

logger = logging.getLogger(__name__)

COLUMNS = {
    "video": (
        *("video", "videos", "videopath", "filepath", "path", "relativepath", "videofile"),
        *("videofilename", "filename", "file", "videoname", "clippath", "clipname", "clip"),
        *("videoid", "youtubeid", "ytid", "clipid", "vidéo", "vídeo", "name", "id"),
    ),
    "tags": (
        *("tags", "tag", "labels", "label", "classes", "class", "classname", "labelname"),
        *("categories", "category", "keywords", "actions", "action", "activity"),
    ),
    "split": ("split", "subset", "partition"),
    "group": ("group", "groupid"),
}
FLAG_WORDS = {
    **dict.fromkeys(("true", "yes", "y", "x", "✓", "✔"), True),
    **dict.fromkeys(("false", "no", "n"), False),
}
SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class _Layout:
    video: int
    tags: list[int]
    """Columns that hold names of tags. With none, every other 0/1 column is a tag."""
    split: int | None
    group: int | None


def read_sheet(table: Table) -> Listing:
    layout = _layout(table)
    if not layout.tags:
        return Listing(str(table.path), _flagged_entries(table, layout), typed=True)
    if table.column(["scores"]) is not None and (status := table.column(["status"])) is not None:
        return Listing(str(table.path), _named_entries(table, layout, status))
    return Listing(str(table.path), _named_entries(table, layout, None), typed=True)


def headerless_table(file: LabelFile) -> Table | None:
    """Rows of `clip.mp4,cat` or `clip.mp4,cat,train` with nothing above them."""
    for top in table_tops(file):
        rows = [cells for _, cells in first_rows(top)]
        if not all(split_suffix(cells[0])[1] for cells in rows):
            continue
        width = max(map(len, rows), default=0)
        if width == 2 or (width == 3 and any(split_named(cells[-1]) for cells in rows)):
            return replace(top, header=["video", "tags", "split"][:width])
    return None


@lru_cache(maxsize=1024)
def _flag(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return FLAG_WORDS.get(cell.casefold())


def _are_flags(cells: Iterable[str]) -> bool:
    return all(_flag(cell) is not None for cell in cells)


def _layout(table: Table) -> _Layout:
    sample = [cells for _, cells in islice(table.rows(), SAMPLE_ROWS)]
    keys = [heading_key(heading) for heading in table.header]
    values = [{cells[at].casefold() for cells in sample} - {""} for at in range(len(keys))]
    video = table.column(COLUMNS["video"])
    assert video is not None  # It is what made this row the header.

    tags = [at for at, key in enumerate(keys) if re.fullmatch(r"(tag|label)s?\d+", key)]
    if all(_are_flags(values[at]) for at in tags):
        tags = []
    for heading in COLUMNS["tags"]:
        named = [at for at, key in enumerate(keys) if key == heading]
        # "action" may be one of the tags, with a 0/1 column like the others.
        if named and not (heading.startswith("act") and _are_flags(values[named[0]])):
            tags = named + tags
            break

    split = split_column(table, sample, (video, *tags))
    return _Layout(video, tags, split, table.column(COLUMNS["group"]))


def split_column(table: Table, sample: list[list[str]], taken: Container[int | None]) -> int | None:
    """The column of splits, known by its heading or by its cells in some rows."""
    if (named := table.column(COLUMNS["split"])) is not None:
        return named
    # Missing it under another heading would train on the test videos.
    for at in range(len(table.header)):
        seen = {cells[at].casefold() for cells in sample} - {""}
        if at not in taken and 2 * sum(map(bool, map(split_named, seen))) > len(seen):
            return at
    return None


def _rows(table: Table, layout: _Layout) -> Iterator[tuple[int, list[str], str, str]]:
    """Each row's number, cells, split and group."""
    width = table.width
    for number, cells in table.rows():
        if len(cells) > width:
            cells = _fitted(table, layout, number, cells, width)
        if not cells[layout.video]:
            raise table.error(number, "no video is named. Name it on every row, or delete the row")
        split = "" if layout.split is None else parse_split(cells[layout.split], table.path, number)
        yield number, cells, split, "" if layout.group is None else cells[layout.group]


def _fitted(table: Table, layout: _Layout, number: int, cells: list[str], width: int) -> list[str]:
    """A row that is wider than the header, with unquoted `cat;dog` put back into one cell."""
    filled = max(at for at, cell in enumerate(cells) if cell) + 1
    if table.separator != ";" or not layout.tags:
        if filled > width:
            raise table.error(
                number,
                f"{quoted(cells[filled - 1])} is beyond the last heading. Separate tags with "
                '";", put quotes round a cell that holds the separator, or name the column',
            )
        return cells
    at = layout.tags[0]

    def joined(length: int) -> list[str]:
        end = at + 1 + max(length - width, 0)
        return [*cells[:at], ";".join(cells[at:end]), *cells[end:]]

    # Empty cells at the end are padding if the header has some too, or if the split says so.
    unpadded = joined(filled)
    if len(table.header) > width or (
        layout.split is not None and layout.split > at and split_named(unpadded[layout.split])
    ):
        return unpadded
    return joined(len(cells))


def _named_entries(table: Table, layout: _Layout, status: int | None) -> Iterator[Entry]:
    """`status` is that column of the `tag` command's CSV, where a failed video has no tags."""
    present = table.column(["present", "ispresent", "positive", "ispositive", "value"])
    if present is not None and not _are_flags(
        cells[present] for _, cells in islice(table.rows(), SAMPLE_ROWS)
    ):
        present = None
    video, (first, *others) = layout.video, layout.tags
    for number, cells, split, group in _rows(table, layout):
        tags = split_tags(cells[first])
        for at in others:
            tags += split_tags(cells[at])
        if status is not None and not tags and cells[status].lower().startswith(("fail", "error")):
            yield Entry(cells[video], None, split, group, number)
        elif present is not None and _flag(cells[present]) is False:
            yield Entry(cells[video], (), split, group, number)
        else:
            yield Entry(cells[video], tags, split, group, number, not tags)


def _flagged_entries(table: Table, layout: _Layout) -> Iterator[Entry]:
    columns = _flag_columns(table, layout)
    for number, cells, split, group in _rows(table, layout):
        tags = []
        for at in [at for at in columns if cells[at] != "0"]:
            if flag := _flag(cells[at]):
                tags.append(table.header[at])
            elif flag is None and cells[at]:
                raise table.error(
                    number, f"{quoted(cells[at])} under {quoted(table.header[at])}. Write 0 or 1"
                )
        blank = not any(cells[at] for at in columns)
        yield Entry(cells[layout.video], tuple(tags), split, group, number, blank)


def _flag_columns(table: Table, layout: _Layout) -> list[int]:
    """The columns that hold mostly 0 and 1. Notes and durations may stand beside them."""
    sample = [cells for _, cells in islice(table.rows(), SAMPLE_ROWS)]
    columns, ignored = [], []
    for at, heading in enumerate(table.header):
        if heading and at not in (layout.video, layout.split, layout.group):
            kinds = Counter(_flag(cells[at]) is not None for cells in sample if cells[at])
            is_number = heading_key(heading) in ("", "id", "index", "no", "unnamed0")
            if kinds[True] >= kinds[False] and not is_number:
                columns.append(at)
            else:
                ignored.append(heading)
    if not columns:
        raise table.error(
            table.header_row,
            f"no tags among the columns {first_few(table.header, limit=8)}. "
            'Name one column "tags", or give each tag a column of 0 and 1',
        )
    if ignored:
        logger.warning(
            "%s: not columns of 0 and 1, so not tags: %s", table.path, first_few(ignored)
        )
    return columns
