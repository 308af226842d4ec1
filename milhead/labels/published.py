"""The label files of UCF101, CCV, FCVID, Kinetics and Charades, as they are published.

Each reader takes one of a set's files and finds the others beside it.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from extract.errors import InputError
from milhead.labels.files import LabelFile
from milhead.labels.listing import Entry, Listing, parse_split, place, split_named
from milhead.labels.tables import Table, find_table
from milhead.labels.times import parse_seconds
from milhead.labels.wording import quoted

logger = logging.getLogger(__name__)

KINETICS_COLUMNS = ("youtubeid", "timestart", "timeend")
CHARADES_COLUMNS = ("id", "actions")
_SPLIT_IN_NAME = re.compile(r"(?<![a-z])(train(ing)?|val(id|idate|idation)?|test(ing)?)(?![a-z])")


def read_ucf101(file: LabelFile) -> Listing:
    """Lines of `Class/v_Class_g08_c01.avi 1`. Split 1, unless a list of another is named."""
    number = found[0] if (found := re.search(r"\d\d", file.path.name)) else "01"
    lists = {
        split: file_beside(file.path, f"{split}list{number}.txt") for split in ("train", "test")
    }
    if not any(lists.values()):
        raise _absent(file.path, f"trainlist{number}.txt")

    def entries(path: Path, split: str) -> Iterator[Entry]:
        for row, line in LabelFile(path).lines():
            video = line.split()[0].replace("\\", "/")
            *folders, name = video.split("/")
            if not folders or not folders[-1]:
                raise InputError(
                    f"{place(path, row)}: expected Class/video.avi, not {quoted(line)}"
                )
            source_video = re.search(r"_g\d+(?=_c\d)", name)
            group = folders[-1] + source_video[0] if source_video else ""
            yield Entry(video, (folders[-1],), split, group, row)

    return Listing(
        f"UCF101 split {int(number)} in {file.path.parent}",
        (entry for split, path in lists.items() if path for entry in entries(path, split)),
    )


def read_ccv(file: LabelFile) -> Listing:
    """For each split, a list of YouTube ids and a 0/1 matrix in the same order."""
    tags = [line for _, line in LabelFile(_needed(file.path, "categoryName.txt")).lines()]
    entries: list[Entry] = []
    for split in ("train", "test"):
        names = f"{split}VidID.txt", f"{split}Label.txt"
        if any(file_beside(file.path, name) for name in names):
            ids, matrix = (_needed(file.path, name) for name in names)
            videos = [Entry(line, (), split, row=row) for row, line in LabelFile(ids).lines()]
            entries += _with_matrix(videos, ids, matrix, tags)
    return Listing(f"CCV in {file.path.parent}", entries)


def read_fcvid(file: LabelFile) -> Listing:
    """Lines of a name and a split, and a 0/1 matrix in the same order."""
    names = _needed(file.path, "FCVID_VideoName_TrainTestSplit.txt")
    videos = []
    for row, line in LabelFile(names).lines():
        *video, split = line.rsplit(maxsplit=1)
        if not video:
            raise InputError(f"{place(names, row)}: expected a name and a split: {quoted(line)}")
        videos.append(Entry(video[0], (), parse_split(split, names, row), row=row))
    tags = None
    if classes := file_beside(file.path, r"(FCVID_)?(class|categor)[a-z_]*.txt"):
        tags = [line for _, line in LabelFile(classes).lines()]
    else:
        logger.warning(
            "%s has no FCVID_ClassName.txt (a name a line), so tags are named by column",
            file.path.parent,
        )
    matrix = _needed(file.path, "FCVID_Label.txt")
    return Listing(f"FCVID in {file.path.parent}", _with_matrix(videos, names, matrix, tags))


def read_kinetics(table: Table) -> Listing:
    """A CSV for each split. The test file has no label column."""

    def entries(table: Table, file_split: str) -> Iterator[Entry]:
        video, start, end = _columns(table, KINETICS_COLUMNS)
        label, split = table.column(["label"]), table.column(["split"])
        for row, cells in table.rows():
            first, last = (parse_seconds(cells[at], table.path, row) for at in (start, end))
            tag = "" if label is None else cells[label]
            yield Entry(
                f"{cells[video]}_{int(first):06}_{int(last):06}",
                (tag,) if tag else None,
                file_split if split is None else parse_split(cells[split], table.path, row),
                cells[video],
                row,
                spans=((tag, first, last),) if tag else (),
            )

    parts = _split_tables(table, KINETICS_COLUMNS)
    return Listing(_source("Kinetics", parts), (e for part in parts for e in entries(*part)))


def read_charades(table: Table) -> Listing:
    """A CSV for each split, with actions such as `c001 1.5 8.0;c042 0.0 3.2`."""
    names: dict[str, str] = {}
    if classes := file_beside(table.path, r"(.*[^a-z])?classes.txt"):
        names = {code: name for code, _, name in _partitioned(classes)}
    else:
        logger.warning(
            "%s has no Charades_v1_classes.txt, so tags are named by code", table.path.parent
        )

    def entries(table: Table, split: str) -> Iterator[Entry]:
        video, actions = _columns(table, CHARADES_COLUMNS)
        subject = table.column(["subject"])
        for row, cells in table.rows():
            spans = []
            for action in filter(str.strip, cells[actions].split(";")):
                code, *times = action.split()
                if len(times) != 2:
                    raise table.error(row, f'expected "c001 1.5 8.0", not {quoted(action)}')
                if classes and code not in names:
                    raise table.error(row, f"{quoted(code)} is not in {classes}")
                start, end = (parse_seconds(time, table.path, row) for time in times)
                spans.append((names.get(code) or code, start, end))
            group = "" if subject is None else cells[subject]
            tags = tuple(tag for tag, _, _ in spans)
            yield Entry(cells[video], tags, split, group, row, spans=tuple(spans))

    parts = _split_tables(table, CHARADES_COLUMNS)
    return Listing(_source("Charades", parts), (e for part in parts for e in entries(*part)))


def files_in(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"cannot list {folder}: {error.strerror}") from error


def without_split(path: Path) -> str:
    """A file's name with its split left out: equal for the files of one set."""
    return _SPLIT_IN_NAME.sub("*", path.name.lower())


def _partitioned(path: Path) -> Iterator[tuple[str, str, str]]:
    return (" ".join(line.split()).partition(" ") for _, line in LabelFile(path).lines())


def file_beside(path: Path, name_pattern: str) -> Path | None:
    pattern = re.compile(name_pattern, re.IGNORECASE)
    return next((other for other in files_in(path.parent) if pattern.fullmatch(other.name)), None)


def _needed(path: Path, name: str) -> Path:
    if (found := file_beside(path, name)) is None:
        raise _absent(path, name)
    return found


def _absent(path: Path, name: str) -> InputError:
    return InputError(f"{path} needs {name} beside it. Keep the set's label files in one folder")


def _with_matrix(
    videos: list[Entry], listed_in: Path, matrix: Path, tags: Sequence[str] | None
) -> Iterator[Entry]:
    lines = LabelFile(matrix).lines()
    if len(lines) != len(videos):
        raise InputError(
            f"{matrix} has {len(lines):,} rows but {listed_in} names {len(videos):,} videos. "
            "They go together row by row: use both as published"
        )
    for video, (row, line) in zip(videos, lines, strict=True):
        flags = line.split()
        if tags is None:
            tags = [f"class_{column:03}" for column in range(1, len(flags) + 1)]
        if len(flags) != len(tags) or not set(flags) <= {"0", "1"}:
            raise InputError(
                f"{place(matrix, row)}: expected {len(tags)} values of 0 or 1, one for each "
                f"class, not {quoted(line)}"
            )
        ones = re.finditer("1", "".join(flags))
        yield video._replace(tags=tuple(tags[one.start()] for one in ones))


def _columns(table: Table, headings: Sequence[str]) -> list[int]:
    columns = [table.column([heading]) for heading in headings]
    if None in columns:
        raise table.error(table.header_row, f"expected the columns {', '.join(headings)}")
    return [column for column in columns if column is not None]


def _split_tables(table: Table, headings: Sequence[str]) -> list[tuple[Table, str]]:
    """This table and those whose file name differs only in the split, each with that split."""
    if not _SPLIT_IN_NAME.search(table.path.name.lower()):
        return [(table, "")]
    parts = []
    for path in files_in(table.path.parent):
        if without_split(path) == without_split(table.path):
            part = find_table(LabelFile(path), {heading: [heading] for heading in headings})
            if part is None:
                raise InputError(f"{path}: expected the columns {', '.join(headings)}")
            word = _SPLIT_IN_NAME.findall(path.name.lower())[-1][0]
            parts.append((part, split_named(word) or ""))
    return parts


def _source(name: str, parts: list[tuple[Table, str]]) -> str:
    return f"{name} in {', '.join(str(table.path) for table, _ in parts)}"
