"""The person dataset of Yamaguchi et al. (2017): shots, people and descriptions, linked by id."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from extract.store.cache import FeatureCache
from milhead.labels.files import LabelFile
from milhead.labels.mappings import parse_json
from milhead.labels.published import file_beside, files_in
from milhead.labels.wording import first_few, quoted
from retrieve.captions.boxes import OVERHANG
from retrieve.captions.listing import Listing, Mention
from retrieve.captions.timelines import is_past_the_end
from retrieve.tubes import Track

FILE_NAME = r"(train|val|test)_(shots|people|descriptions)\.json"
ACTIVITYNET_VIDEOS = 19_994
_YOUTUBE_ID = re.compile(r"(v_)?[\w-]{11}(\.\w+)?", re.ASCII)
_ACTIVITYNET_NAME = r"activity_?net.*\.json"
_FPS_NAME = r"video2fps\.json(\.example)?"

Record = dict[str, Any]
_FIELDS: dict[str, dict[str, type | tuple[type, ...]]] = {
    "shots": {"an_video_id": int, "annotated_seconds": list},
    "people": {"shot_id": (int, str), "descriptions": list, "boxes": list},
    "descriptions": {"description": (str, type(None))},
}


def holds(path: Path) -> bool:
    """Whether the file is one of the dataset's."""
    return bool(re.fullmatch(f"{FILE_NAME}|{_FPS_NAME}", path.name, re.IGNORECASE))


def read_people(path: Path, *, with_descriptions: bool) -> Listing:
    """The people of every split that has a file beside `path`."""
    splits = [name for name in ("train", "val", "test") if _file(path, name, "|".join(_FIELDS))]
    if not splits:
        raise InputError(f"{path} needs files such as train_people.json beside it")
    shots = {split: _records(path, split, "shots") for split in splits}
    numbers = [shot["an_video_id"] for records in shots.values() for shot in records.values()]
    video_ids = _video_ids(path.parent, numbers)
    listing = Listing(f"the person dataset in {path.parent}")
    for split in splits:
        descriptions = _records(path, split, "descriptions") if with_descriptions else {}
        for person_id, person in _records(path, split, "people").items():
            where = f"{path.parent / split}_people.json, person {person_id}"
            shot = _linked(shots[split], person["shot_id"], where, f"{split}_shots.json")
            track = _track(shot["annotated_seconds"], person["boxes"], where)
            span = float(track.times_seconds[0]), float(track.times_seconds[-1])
            video = video_ids[shot["an_video_id"]]
            listing.mentions.append(Mention(video, split, "", str(person_id), 0, track, span))
            for link in person["descriptions"] if with_descriptions else ():
                record = _linked(descriptions, link, where, f"{split}_descriptions.json")
                listing.add_text(len(listing.mentions) - 1, record["description"] or "")
    return listing


def check_durations(listing: Listing, videos: NDArray[np.int64], cache: FeatureCache) -> None:
    """A shot that its video is too short for means a cut video, or the wrong one."""
    ends = np.array([one.clip_seconds[1] if one.clip_seconds else 0 for one in listing.mentions])
    for at in np.flatnonzero(is_past_the_end(ends, videos, cache))[:1]:
        raise InputError(
            f"{listing.source}: person {listing.mentions[at].person} is labelled up to "
            f"{ends[at]:g} s, but {quoted(cache.names[videos[at]])} lasts "
            f"{cache.durations_seconds[videos[at]]:g} s. Extract ActivityNet's videos uncut"
        )


def _file(path: Path, split: str, kind: str) -> Path | None:
    return file_beside(path, rf"{split}_({kind})\.json")


def _records(beside: Path, split: str, kind: str) -> dict[int | str, Record]:
    """One file's records, by id."""
    if (path := _file(beside, split, kind)) is None:
        raise InputError(
            f"{beside.parent} lacks {split}_{kind}.json. Keep a split's three files in one folder"
        )
    document = parse_json(LabelFile(path))
    if not isinstance(document, list) or not all(isinstance(one, dict) for one in document):
        raise InputError(f"{path} is not a list of objects, as the person dataset's files are")
    fields = {"id": (int, str), **_FIELDS[kind]}
    records: dict[int | str, Record] = {}
    for number, record in enumerate(document, 1):
        for name, types in fields.items():
            if name not in record or not isinstance(record[name], types):
                raise InputError(f'{path}: record {number} has no "{name}", or one of another type')
        if records.setdefault(record["id"], record) != record:
            raise InputError(f"{path}: two records have the id {record['id']!r}. Keep one")
    return records


def _linked(records: dict[int | str, Record], link: object, where: str, name: str) -> Record:
    if not isinstance(link, int | str) or link not in records:
        raise InputError(f"{where}: {name} has no id {quoted(str(link))}. Use files of one release")
    return records[link]


def _track(seconds: list[Any], written: list[Any], where: str) -> Track:
    try:
        times, boxes = np.array(seconds, np.float64), np.array(written, np.float64)
    except (TypeError, ValueError, OverflowError):
        times = boxes = np.empty(0)
    if times.ndim != 1 or boxes.shape != (len(times), 4) or not np.isfinite(times).all():
        raise InputError(
            f"{where}: expected a box [x1, y1, x2, y2] for each of the shot's {len(seconds)} "
            f"annotated seconds, not {quoted(str(written))}"
        )
    if times.min() < 0 or len(np.unique(times)) < len(times):
        raise InputError(f"{where}: the shot's annotated seconds repeat, or are negative")
    # Absence is written as -1. A corner just below 0 is a box at the picture's edge.
    has_area = (boxes[:, 2:].clip(0) > boxes[:, :2].clip(0)).all(axis=1)
    boxes[~has_area | (boxes < -OVERHANG).any(axis=1)] = np.nan
    if (boxes > 1 + OVERHANG).any():
        raise InputError(
            f"{where}: a box reaches {np.nanmax(boxes):g}. Give fractions of the width and height"
        )
    order = np.argsort(times)
    return Track(times[order], boxes[order].clip(0, 1).astype(np.float32))


def _video_ids(folder: Path, numbers: list[int]) -> list[str]:
    """The sorted ids in which `an_video_id` is a position. One id too few shifts all after it."""
    candidates = [
        path
        for pattern in (_ACTIVITYNET_NAME, _FPS_NAME)
        # The dataset's own loader keeps ActivityNet's file one folder up.
        for place in (folder, *([folder.absolute().parent] if folder.name == "data" else []))
        for path in files_in(place)
        if re.fullmatch(pattern, path.name, re.IGNORECASE)
    ]
    lists: dict[Path, list[str]] = {}
    for path in candidates:
        lists[path] = _ids_in(path)
        if len(lists[path]) == ACTIVITYNET_VIDEOS:
            lists = {path: lists[path]}
            break
    lowest, highest = min(numbers, default=0), max(numbers, default=0)
    if lowest < 0:
        raise InputError(f"{folder}: a shot has the an_video_id {lowest}, but they count from 0")
    if len({tuple(ids) for ids in lists.values()}) == 1:
        ids = next(iter(lists.values()))
        if highest < len(ids) and _is_whole_list(ids, numbers):
            return ids
    found = first_few([f"{path.name} has {len(ids):,}" for path, ids in lists.items()], str)
    raise InputError(
        f"{folder}: cannot tell which videos the shots are in. Their an_video_id, up to {highest}, "
        f"is a position among all {ACTIVITYNET_VIDEOS:,} sorted ids of ActivityNet v1.3, and "
        f"{found or 'no file there lists them'}. Put the whole activity_net.v1-3.min.json there. "
        "For a set of your own, list in video2fps.json just the videos that have a shot"
    )


def _is_whole_list(ids: list[str], numbers: list[int]) -> bool:
    """Whether it cannot be a part of ActivityNet's, such as the videos that someone could fetch."""
    is_own_set = 2 * sum(bool(_YOUTUBE_ID.fullmatch(key)) for key in ids) <= len(ids)
    # The published shots leave most videos out, so they never use every position of a list.
    return len(ids) == ACTIVITYNET_VIDEOS or is_own_set or len(set(numbers)) == len(ids)


def _ids_in(path: Path) -> list[str]:
    document = parse_json(LabelFile(path))
    videos = document.get("database", document) if isinstance(document, dict) else None
    if not isinstance(videos, dict):
        return []
    # Some copies put ActivityNet's "v_" before every id. A few ids begin so themselves.
    has_prefix = all(key.startswith("v_") and len(key) == 13 for key in videos)
    return sorted(key[2:] if has_prefix else key for key in videos)
