"""Tagging results as files: a CSV for spreadsheets, and WebVTT for players."""

import csv
import html
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from extract.errors import InputError
from milhead.labels import write_table
from milhead.output_paths import (
    mirrored,
    require_writable_folder,
    write_beside_others,
    writing_to,
)
from milhead.tagging import VideoTags

CSV_HEADER = ["video", "tags", "scores", "status"]
_SCORES = re.compile(r"(\d\.\d{4};?)*")  # A spreadsheet that saves the file drops final zeros.
_VTT_HEADER = "WEBVTT - tags from milhead\n"


def write_tags_csv(results: Iterable[VideoTags], path: str | Path) -> None:
    """One row a video, with the tags that pass their thresholds. The file also serves as labels.

    It replaces an earlier result, and refuses any other file.
    """
    require_room_for_csv(Path(path))
    write_table(path, CSV_HEADER, map(_row, results))


def require_room_for_csv(path: Path, labels_source: str = "") -> None:
    """`labels_source` is where a model's labels came from: perhaps from a corrected result."""
    with writing_to(path):
        if path.exists() and not (path.is_file() or path.is_dir()):
            return  # A pipe loses nothing.
        label_files = "labels.csv", *re.split(r"[/\\]|, with | and ", labels_source)
        if path.is_dir() or (path.exists() and path.stat().st_size):
            if path.name in label_files:
                raise InputError(f"{path} may hold your labels, and is kept. Name a new CSV file")
            if not _is_earlier_csv(path):
                raise InputError(
                    f"{path} is not an unchanged result of `milhead tag`, and is kept. "
                    "Name a new CSV file"
                )
    require_writable_folder(path.resolve().parent)


def write_webvtt(results: Iterable[VideoTags], folder: str | Path) -> list[Path]:
    """A subtitle file for each video that was read, with a cue for each moment of its tags.

    `a/0.mp4` gets `folder/a/0.mp4.vtt`. Gives the paths, in the order of the videos.
    """
    require_writable_folder(Path(folder))
    written: dict[tuple[int, int], Path] = {}

    def is_earlier(old: Path, _: Path) -> bool:
        # Where the file system ignores case, two videos of this run can ask for one name.
        with old.open("rb") as file:
            return file.read(len(_VTT_HEADER)) == _VTT_HEADER.encode() and (
                _identity(old) not in written
            )

    for result in results:
        if not result.failure:
            write = partial(Path.write_bytes, data=_webvtt(result).encode())
            wanted = mirrored(Path(folder), result.video, ".vtt")
            path = write_beside_others(wanted, write, is_earlier)
            written[_identity(path)] = path
    return list(written.values())


def _row(result: VideoTags) -> list[str]:
    passed = [found for found in result.tags if found.passes]
    tags = ";".join(found.tag for found in passed)
    scores = ";".join(f"{found.score:.4f}" for found in passed)
    return [result.video, tags, scores, result.status]


def _is_earlier_csv(path: Path) -> bool:
    """Whether it has our columns, and a score for every tag, as a row that was edited has not."""
    if path.is_dir():
        return False
    with path.open(encoding="utf-8", newline="") as file:
        try:
            return file.readline(100).rstrip("\r\n") == ",".join(CSV_HEADER) and all(
                tags.count(";") == scores.count(";")
                and _SCORES.fullmatch(scores)
                and bool(tags) == bool(scores) == status.startswith("tagged")
                for _, tags, scores, status in csv.reader(file)
            )
        except (ValueError, csv.Error):
            return False


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _webvtt(result: VideoTags) -> str:
    cues = []
    for found in result.tags:
        text = html.escape(" ".join(found.tag.split()), quote=False)
        for moment in found.moments:
            start_ms = round(moment.start_seconds * 1000)
            end_ms = max(round(moment.end_seconds * 1000), start_ms + 1)  # The format demands it.
            cues.append((start_ms, end_ms, f"{text} ({moment.score:.2f})"))
    return _VTT_HEADER + "".join(
        f"\n{_timestamp(start_ms)} --> {_timestamp(end_ms)}\n{text}\n"
        for start_ms, end_ms, text in sorted(cues)
    )


def _timestamp(milliseconds: int) -> str:
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest / 1000:06.3f}"
