"""Labels in JSON: mappings, lists of records, and ActivityNet's annotations."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from extract.errors import InputError
from milhead.labels.files import LabelFile
from milhead.labels.listing import Entry, Listing, parse_split, split_named
from milhead.labels.names import split_suffix
from milhead.labels.sheets import COLUMNS
from milhead.labels.tables import heading_key
from milhead.labels.tags import split_tags
from milhead.labels.wording import quoted

MAX_JSON_BYTES = 250_000_000  # Parsed JSON takes about ten times its size in memory.
WRAPPERS = ("database", "videos", "labels", "annotations", "data")


class _Object(list[tuple[str, Any]]):
    """A JSON object that keeps repeated keys, of which a dict would silently keep the last."""

    def fields(self) -> dict[str, Any]:
        return {heading_key(key): value for key, value in self}


def parse_json(file: LabelFile, make_object: Callable[[Any], object] | None = None) -> Any:
    """The file's document, or a list of its lines. Objects are dicts, or made from their pairs."""
    if len(file.data) > MAX_JSON_BYTES:
        raise InputError(
            f"{file.path} is larger than the limit for JSON, {MAX_JSON_BYTES // 10**6} MB. Use CSV"
        )
    decoder = json.JSONDecoder(object_pairs_hook=make_object)
    try:
        if file.path.suffix.lower() in (".jsonl", ".ndjson"):
            return [decoder.decode(line) for _, line in file.lines()]
        return decoder.decode(file.text().read())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.path} is not valid JSON: {error}") from error


def read_json(file: LabelFile) -> Listing:
    document = parse_json(file, _Object)
    if isinstance(document, _Object) and len(document) < 10:
        fields = document.fields()
        document = next((fields[key] for key in WRAPPERS if _is_nested(fields.get(key))), document)
    if isinstance(document, _Object) and all(
        split_named(key) and _is_nested(part) for key, part in document
    ):
        parts = [(parse_split(key, file.path), part) for key, part in document]
    else:
        parts = [("", document)]
    entries = (entry for split, part in parts for entry in _entries(file.path, part, split))
    return Listing(str(file.path), entries, typed=True)


def _is_nested(value: object) -> bool:
    return isinstance(value, _Object) or (
        isinstance(value, list) and bool(value) and isinstance(value[0], _Object)
    )


def _entries(path: Path, document: object, split: str) -> Iterator[Entry]:
    if isinstance(document, _Object) and _maps_tags_to_videos(document):
        for tag, videos in document:
            for video in videos:
                yield Entry(_text(path, video, tag), (tag,), split)
    elif isinstance(document, _Object):
        for video, value in document:
            yield _entry(path, video, value, split)
    elif isinstance(document, list) and all(isinstance(record, _Object) for record in document):
        for number, record in enumerate(document, 1):
            video = _first(record.fields(), COLUMNS["video"])
            if video is None:
                raise InputError(f'{path}: record {number} has no "video"')
            yield _entry(path, _text(path, video, f"record {number}"), record, split)
    else:
        raise InputError(f'{path}: expected a mapping such as {{"clip.mp4": ["cat", "dog"]}}')


def _maps_tags_to_videos(document: _Object) -> bool:
    if not all(type(value) is list and not split_suffix(key)[1] for key, value in document):
        return False
    firsts = (value[0] for _, value in document if value)
    return any(isinstance(first, str) and split_suffix(first)[1] for first in firsts)


def _entry(path: Path, video: str, value: object, split: str) -> Entry:
    group = ""
    if isinstance(value, _Object):
        fields = value.fields()
        if (given := _first(fields, COLUMNS["split"])) is not None:
            split = parse_split(_text(path, given, video), f"{path}, {quoted(video)}") or split
        if (given := _first(fields, COLUMNS["group"])) is not None:
            group = _text(path, given, video)
        if "annotations" in fields:
            return _annotated(path, video, fields["annotations"], split, group)
        if not fields.keys().isdisjoint(COLUMNS["tags"]):
            value = _first(fields, COLUMNS["tags"])
        else:
            known = {heading for headings in COLUMNS.values() for heading in headings}
            flags = [(tag, flag) for tag, flag in value if heading_key(tag) not in known]
            if not flags or any(flag not in (0, 1) for _, flag in flags):
                raise InputError(f'{path}: {quoted(video)} has no "tags"')
            value = [tag for tag, flag in flags if flag]
    if value is None:
        return Entry(video, None, split, group)
    if type(value) is list:
        tags = tuple(tag for item in value if (tag := _tag(path, item, video)))
        return Entry(video, tags, split, group)
    tags = split_tags(_text(path, value, video))
    return Entry(video, tags, split, group, blank=not tags)


def _annotated(path: Path, video: str, annotations: object, split: str, group: str) -> Entry:
    """ActivityNet lists its test videos with no annotations: those are withheld, not absent."""
    if isinstance(annotations, _Object):  # Kinetics' JSON gives one, outside a list.
        annotations = [annotations]
    if not isinstance(annotations, list) or not all(isinstance(a, _Object) for a in annotations):
        raise InputError(f'{path}: the "annotations" of {quoted(video)} are not a list of objects')
    tags, spans = [], []
    for annotation in annotations:
        if not (tag := _tag(path, annotation, video)):
            continue
        tags.append(tag)
        match annotation.fields().get("segment"):
            case None:
                pass
            case [start, end]:
                spans.append((tag, _seconds(path, start, video), _seconds(path, end, video)))
            case _:
                raise InputError(f'{path}: a "segment" of {quoted(video)} is not [start, end]')
    withheld = not tags and split == "test"
    return Entry(video, None if withheld else tuple(tags), split, group, spans=tuple(spans))


def _first(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _tag(path: Path, item: object, video: str) -> str:
    if isinstance(item, _Object):
        item = _first(item.fields(), COLUMNS["tags"])
    return _text(path, item, video)


def _text(path: Path, value: object, owner: str) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str | int):
        return str(value).strip()
    raise InputError(f"{path}: {quoted(owner)} has {_shown(value)} where a name is expected")


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return "a list" if type(value) is list else "an object"
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def _seconds(path: Path, value: object, video: str) -> float:
    try:
        if isinstance(value, str | int | float) and math.isfinite(seconds := float(value)):
            return seconds
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{path}: {quoted(video)} has {_shown(value)} for a time. Write seconds")
