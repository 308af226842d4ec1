"""The registry of label formats. A new format is one function and one line here."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from extract.errors import InputError
from milhead.labels import published
from milhead.labels.files import LabelFile
from milhead.labels.listing import Entry, Listing
from milhead.labels.mappings import read_json
from milhead.labels.names import split_suffix
from milhead.labels.sheets import COLUMNS, headerless_table, read_sheet
from milhead.labels.tables import Table, find_table, heading_key
from milhead.labels.wording import first_few, quoted
from milhead.labels.workbooks import is_workbook

EXAMPLE_CSV = "video,tags,split\n{0},cat;dog,train\n{1},,test"

# Sets of several files, known by the name of any of them.
SETS: dict[str, Callable[[LabelFile], Listing]] = {
    r"(train|test)list0\d\.txt|classInd\.txt": published.read_ucf101,
    r"(train|test)(VidID|Label)\.txt|categoryName\.txt": published.read_ccv,
    r"FCVID_\w+\.txt": published.read_fcvid,
}
# Tables, known by their headings. Any other table is the user's own.
TABLES: dict[tuple[str, ...], Callable[[Table], Listing]] = {
    published.KINETICS_COLUMNS: published.read_kinetics,
    published.CHARADES_COLUMNS: lambda table: (
        published.read_charades(table) if _has_action_codes(table) else read_sheet(table)
    ),
}


def read_listing(path: Path) -> Listing:
    """The entries of a label file, or of the set that a file or a folder holds."""
    file = open_labels(path)
    return listing_of(file, table_of(file))


def open_labels(path: Path) -> LabelFile:
    """The file to start reading from."""
    try:
        if path.is_dir():
            return LabelFile(_chosen_in(path))
        if re.fullmatch(r"charades\w*_classes\.txt", path.name.lower()) and path.exists():
            return LabelFile(_chosen_in(path.parent))
        path.stat()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return LabelFile(path)


def table_of(file: LabelFile) -> Table | None:
    """The file's table, if it is of a format that has a header."""
    return None if _set_reader(file.path) or _is_json(file) else find_table(file, COLUMNS)


def listing_of(file: LabelFile, table: Table | None) -> Listing:
    if table is not None:
        keys = {heading_key(heading) for heading in table.header}
        reader = next((read for needs, read in TABLES.items() if keys >= set(needs)), read_sheet)
        return reader(table)
    if read_set := _set_reader(file.path):
        return read_set(file)
    if _is_json(file):
        return read_json(file)
    if table := headerless_table(file):
        return read_sheet(table)
    if not is_workbook(file) and (listing := _read_spaced(file)):
        return listing
    start = "" if is_workbook(file) else file.text().readline(100).strip()
    raise InputError(
        f'{file.path}: no header row with a "video" column and another'
        + (f" (the file starts with {quoted(start)})" if start else "")
        + ". Write it like this:\n"
        + EXAMPLE_CSV.format("clip1.mp4", "clip2.mp4")
    )


def _read_spaced(file: LabelFile) -> Listing | None:
    """Lines of `clip.mp4 3 17`, as video classification toolkits list class numbers."""
    entries = []
    for row, line in file.lines():
        words = line.split()
        end = next((at + 1 for at, word in enumerate(words) if split_suffix(word)[1]), len(words))
        if end == len(words) or not all(word.isdigit() for word in words[end:]):
            return None
        entries.append(Entry(" ".join(words[:end]), tuple(words[end:]), row=row))
    return Listing(str(file.path), entries) if entries else None


def _set_reader(path: Path) -> Callable[[LabelFile], Listing] | None:
    return next(
        (read for name, read in SETS.items() if re.fullmatch(name, path.name, re.IGNORECASE)), None
    )


def _is_json(file: LabelFile) -> bool:
    return file.path.suffix.lower() in (".json", ".jsonl", ".ndjson") or (
        not is_workbook(file) and bool(re.match(r'\s*(\[\s*)?\{\s*"', file.text().read(200)))
    )


def _has_action_codes(table: Table) -> bool:
    actions = table.column(["actions"]) or 0
    return any(re.match(r"c\d+ \d", cells[actions]) for _, cells in islice(table.rows(), 1000))


def _chosen_in(folder: Path) -> Path:
    files = published.files_in(folder)
    tables = [path for path in files if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".json")]
    for candidates in (
        [path for path in tables if path.name.lower() == "labels.csv"],
        [path for path in files if _set_reader(path)],
    ):
        if candidates:
            return candidates[0]
    official = [
        path for path in tables if re.match(r"activity_?net|charades|kinetics", path.name.lower())
    ]
    # Kinetics comes as both CSV and JSON.
    for candidates in ([path for path in official if path.suffix == ".csv"], official, tables):
        if len(candidates) == 1 or (
            len({published.without_split(path) for path in candidates}) == 1
            and _is_published(candidates[0])
        ):
            return candidates[0]
    holds = f"several: {first_few([path.name for path in tables], limit=6)}" if tables else "none"
    raise InputError(
        f"{folder} should hold one set of label files, but holds {holds}. Name the file to read"
    )


def _is_published(path: Path) -> bool:
    table = table_of(LabelFile(path))
    if table is None:
        return False
    keys = {heading_key(heading) for heading in table.header}
    return any(keys >= set(needs) for needs in TABLES)
