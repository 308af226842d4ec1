"""A table of true boxes: video, person, time, x1, y1, x2, y2."""

import math
import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from extract.store.cache import FeatureCache
from milhead.labels import sheets
from milhead.labels.files import LabelFile
from milhead.labels.listing import parse_split
from milhead.labels.tables import Table, find_table
from milhead.labels.times import parse_seconds, refuse_doubtful_comma, rows_of_numbers
from milhead.labels.wording import first_few, quoted
from retrieve.captions.listing import Mention, is_empty, person_key
from retrieve.captions.resolving import Indices, cached_videos
from retrieve.captions.sheets import PERSON_HEADINGS, VIDEO_HEADINGS
from retrieve.captions.timelines import is_past_the_end, whole_tracks
from retrieve.tubes import Track

ShownSize = Callable[[int], tuple[int, int]]
"""From a cached video's position to its width and height as shown, in pixels."""

OVERHANG = 0.25
"""How far a box may reach out of the picture, as a share of its side. It is then cut to fit."""
_SMALLEST_REACH_PIXELS = 2  # No person ends so near the top left corner.
_MANY_VIDEOS = 10  # For all their people to keep to that corner by chance.
_THOUSANDS_MARK = re.compile(r"(?<=\d)(?:\s(?=\d{3}\b)|,(?=\d{3}\.)|\.(?=\d{3},))")
_EXAMPLE_CSV = "video,person,time,x1,y1,x2,y2\nclip1.mp4,anna,2.5,188,99,235,194"
_TIME_WORDS = ("time", "t", "timestamp")
_SIDES = {
    "x1": ("x1", "xmin", "left", "xtl"),
    "y1": ("y1", "ymin", "top", "ytl"),
    "x2": ("x2", "xmax", "right", "xbr"),
    "y2": ("y2", "ymax", "bottom", "ybr"),
}
_COLUMNS = {
    "video": VIDEO_HEADINGS,
    "person": PERSON_HEADINGS,
    "time": (
        *(word + unit for word in _TIME_WORDS for unit in ("", "s", "sec", "secs", "seconds")),
        *("seconds", "second", "sec"),
    ),
    **{
        side: tuple(word + unit for word in words for unit in ("", "px", "pixels"))
        for side, words in _SIDES.items()
    },
}


@dataclass(frozen=True)
class _Rows:
    table: Table
    mentions: list[Mention]
    mention_of: Indices
    numbers: Indices
    times_seconds: NDArray[np.float64]
    boxes: NDArray[np.float64]
    """[rows, 4], as written, with NaN where a row says that the person is absent."""

    def refuse(self, is_bad: NDArray[np.bool_], problem: Callable[[int], str]) -> None:
        """Raise the `problem` of the first bad row, if there is one."""
        if is_bad.any():
            at = int(is_bad.argmax())
            raise self.table.error(int(self.numbers[at]), problem(at))

    def box(self, at: int) -> str:
        return "the box " + ", ".join(f"{side:g}" for side in self.boxes[at])


def read_box_table(
    file: LabelFile, cache: FeatureCache, shown_size: ShownSize | None
) -> tuple[list[Mention], Indices]:
    """The people of the cached videos, with their tracks, and the video of each."""
    rows = _read_rows(file)
    names = [mention.video for mention in rows.mentions]
    videos = cached_videos(names, np.bincount(rows.mention_of), "row", cache, str(file.path))
    video_of_row = videos[rows.mention_of]
    rows.refuse(
        is_past_the_end(rows.times_seconds, video_of_row, cache),
        lambda at: (
            f"{rows.times_seconds[at]:g} s is past the end of {quoted(names[rows.mention_of[at]])}"
            f", which lasts {cache.durations_seconds[video_of_row[at]]:g} s. Give times in seconds "
            "from the start of the video"
        ),
    )
    boxes = _as_fractions(rows, video_of_row, shown_size)

    people: dict[tuple[int, str], int] = {}
    person_of = [
        people.setdefault((video, person_key(mention.person)), len(people)) if video >= 0 else -1
        for video, mention in zip(videos.tolist(), rows.mentions, strict=True)
    ]
    given = _given_tracks(rows, boxes, np.array(person_of)[rows.mention_of])
    tracks = whole_tracks(given, [video for video, _ in people], cache, str(file.path))
    is_seen = [bool(np.isfinite(track.boxes).any()) for track in given]
    kept = [at for at, person in enumerate(person_of) if person >= 0 and is_seen[person]]
    if not kept:
        raise InputError(f"{file.path} has no box in any of the cached videos. Add some")
    return [rows.mentions[at]._replace(track=tracks[person_of[at]]) for at in kept], videos[kept]


def _read_rows(file: LabelFile) -> _Rows:
    table = find_table(file, _COLUMNS)
    if table is None:
        raise InputError(f"{file.path}: no header row. Write boxes like this:\n{_EXAMPLE_CSV}")
    columns = {role: table.column(headings) for role, headings in _COLUMNS.items()}
    if lacking := [role for role, at in columns.items() if at is None]:
        raise table.error(
            table.header_row,
            f"no {first_few(lacking, limit=6)} among the columns {first_few(table.header, limit=9)}"
            f". Write boxes like this, with times in seconds:\n{_EXAMPLE_CSV}",
        )
    video, person, time, *sides = taken = [at for at in columns.values() if at is not None]
    sample = [cells for _, cells in islice(table.rows(), sheets.SAMPLE_ROWS)]
    split, group = sheets.split_column(table, sample, taken), table.column(sheets.COLUMNS["group"])

    mentions: list[Mention] = []
    positions: dict[tuple[str, str, str, str], int] = {}
    seconds: dict[str, float] = {}
    integers, floats = array("q"), array("d")
    for row, cells in rows_of_numbers(table):
        written = [cells[at] for at in sides]
        if not cells[time] and not any(written):
            continue  # A video in which nobody is seen.
        if not mentions and not re.search(r"\d", "".join(cells)) and not cells[video]:
            continue  # Units, under the headings.
        if not cells[video] or not cells[person]:
            raise table.error(row, "the video or the person is empty. Give both on every row")
        key = (
            cells[video],
            "" if split is None else parse_split(cells[split], table.path, row),
            "" if group is None else cells[group],
            cells[person],
        )
        if (position := positions.setdefault(key, len(positions))) == len(mentions):
            mentions.append(Mention(*key, row))
        if cells[time] not in seconds:
            refuse_doubtful_comma(table, row, cells[time])
            seconds[cells[time]] = parse_seconds(cells[time], table.path, row)
        integers.extend((position, row))
        floats.extend((seconds[cells[time]], *_parse_box(table, row, written)))
    if not mentions:
        raise InputError(f"{file.path} holds no boxes. Write them like this:\n{_EXAMPLE_CSV}")
    mention_of, numbers = np.frombuffer(integers, np.int64).reshape(-1, 2).T
    values = np.frombuffer(floats).reshape(-1, 5)
    return _Rows(table, mentions, mention_of, numbers, values[:, 0], values[:, 1:])


def _parse_box(table: Table, row: int, cells: list[str]) -> list[float]:
    if all(map(is_empty, cells)):
        return [math.nan] * 4
    box = []
    for cell in cells:
        try:
            box.append(float(cell))
        except ValueError:
            refuse_doubtful_comma(table, row, cell)
            box.append(_local_number(cell))
        if not math.isfinite(box[-1]):
            raise table.error(
                row,
                f"{quoted(cell)} is not a number. Give all four sides of a box, "
                "or none where the person is absent",
            )
    if box in ([-1] * 4, [0] * 4):
        return [math.nan] * 4
    if box[2] <= box[0] or box[3] <= box[1]:
        raise table.error(
            row,
            f"the box {', '.join(cells)} has no area. Give the top left corner and then the "
            "bottom right one, not a width and a height",
        )
    return box


def _local_number(cell: str) -> float:
    """From `12,5`, `1,235.5`, `1.235,5` or `1 235`. NaN if it is no number."""
    plain = _THOUSANDS_MARK.sub("", cell).replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        return float(plain)
    except ValueError:
        return math.nan


def _as_fractions(
    rows: _Rows, videos: Indices, shown_size: ShownSize | None
) -> NDArray[np.float64]:
    """The whole file is in fractions or in pixels. Rows of videos that are not cached are NaN."""
    reach = rows.boxes.max(axis=1)
    in_pixels = (reach > _SMALLEST_REACH_PIXELS).sum() > (reach <= _SMALLEST_REACH_PIXELS).sum()
    sizes = _pixel_sizes(rows, videos, shown_size) if in_pixels else np.ones((len(videos), 2))
    sizes[videos < 0] = np.nan
    boxes = rows.boxes / np.tile(sizes, 2)
    is_outside = (boxes[:, :2] >= 1) | (boxes[:, 2:] <= 0)
    is_overhanging = (boxes[:, :2] < -OVERHANG) | (boxes[:, 2:] > 1 + OVERHANG)

    def problem(at: int) -> str:
        if not in_pixels:
            return (
                f"{rows.box(at)} is far out of the picture, in a file whose boxes are fractions "
                "from 0 to 1. Give all boxes as fractions, or all in pixels"
            )
        width, height = sizes[at]
        return (
            f"{rows.box(at)} is far out of the picture, which is {width:g}x{height:g}. If the "
            "boxes were drawn at another size, give them as fractions of the width and height"
        )

    rows.refuse((is_outside | is_overhanging).max(axis=1), problem)
    return boxes.clip(0, 1)


def _pixel_sizes(rows: _Rows, videos: Indices, shown_size: ShownSize | None) -> NDArray[np.float64]:
    """Each row's picture's width and height, once it is clear that the boxes are in pixels."""
    shortest_sides = (rows.boxes[:, 2:] - rows.boxes[:, :2]).min(axis=1)
    rows.refuse(
        (shortest_sides < 1) | (rows.boxes.max(axis=1) <= _SMALLEST_REACH_PIXELS),
        lambda at: (
            f"{rows.box(at)} is too small, in a file whose boxes are in pixels. Give all boxes in "
            "pixels, with no mark for thousands, or all as fractions of the picture"
        ),
    )
    path, advice = rows.table.path, "Give boxes as fractions of the width and height, from 0 to 1"
    if shown_size is None:
        raise InputError(f"{path} is in pixels, and the videos' sizes are not known. {advice}")
    distinct, position = np.unique(videos, return_inverse=True)
    sizes = np.array([shown_size(at) if at >= 0 else (np.nan,) * 2 for at in distinct.tolist()])
    if np.nanmax(rows.boxes) <= 100 and (sizes.min(axis=1) >= 200).sum() >= _MANY_VIDEOS:
        raise InputError(
            f"{path}: no box goes past 100, in pictures that are far larger, so they may be "
            f"percentages and not pixels. {advice}"
        )
    return sizes.astype(np.float64)[position]


def _given_tracks(rows: _Rows, boxes: NDArray[np.float64], people: Indices) -> list[Track]:
    """Each person's rows in order of time, without repeats. `people` is -1 for rows to skip."""
    times = rows.times_seconds.round(6)
    order = np.lexsort((times, people))
    order = order[people[order] >= 0]
    earlier, later = order[:-1], order[1:]
    repeats = (people[earlier] == people[later]) & (times[earlier] == times[later])
    differs = ~np.isclose(boxes[earlier], boxes[later], equal_nan=True).all(axis=1)
    is_second = np.zeros(len(times), bool)
    is_second[later[repeats & differs]] = True
    rows.refuse(
        is_second,
        lambda at: (
            f"person {quoted(rows.mentions[rows.mention_of[at]].person)} has another box at "
            f"{times[at]:g} s. Give each person in a video a name or number of their own"
        ),
    )
    order = order[np.append(True, ~repeats)]
    parts = np.split(order, np.flatnonzero(np.diff(people[order])) + 1)
    return [Track(times[part], boxes[part].astype(np.float32)) for part in parts]
