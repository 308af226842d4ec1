"""Small people caches for tests, made without videos or networks."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from extract.people_settings import PeopleSettings
from extract.settings import Sampling
from extract.store.cache import open_cache
from extract.store.layout import rows_checksum
from extract.store.writing import ShardWriter
from retrieve.people.tables import BLOCKS, build_tables
from retrieve.tubes import Tube
from tests.shards import SETTINGS, make_entry


def make_tube(box=(0.1, 0.2, 0.4, 0.9), start_seconds=0.0, end_seconds=3.0, score=0.9):
    """A box that stands still, seen twice a second."""
    times = np.arange(start_seconds, end_seconds, 0.5)
    boxes = np.tile(np.float32(box), (len(times), 1))
    return Tube(times, boxes, start_seconds, end_seconds, score)


def write_people(
    folder, videos, *, settings=SETTINGS, shown_size_pixels=(96, 64), dim=None, margin=0, **fields
):
    """Add a shard from {name: [(Tube, features [rows, 2 * dim]), ...]}, and open the cache.

    Tubes are numbered by falling score. A tube's rows lie a second apart from its start, or closer
    if they would not fit. `dim` is needed if there is no tube; `fields` are those of `make_entry`.
    """
    width = 2 * dim if dim else next(f.shape[1] for found in videos.values() for _, f in found)
    blocks = tuple((name, width // 2) for name in BLOCKS)
    people = PeopleSettings("stand-in", "0123456789abcdef", {"box_margin": margin}, blocks)
    settings = replace(settings, sampling=Sampling(1), people=settings.people or people)
    entries = [
        _entry(name, found, width, shown_size_pixels, fields) for name, found in videos.items()
    ]
    ShardWriter(Path(folder), settings, width).write(entries)
    return open_cache(folder)


def _entry(name, found, width, shown_size_pixels, fields):
    found = sorted(found, key=lambda pair: -pair[0].score)
    tubes, counts = [tube for tube, _ in found], [len(rows) for _, rows in found]
    times = [np.empty(0)]
    for tube, count in zip(tubes, counts, strict=True):
        gap_seconds = min(1, (tube.end_seconds - tube.start_seconds) / count)
        times.append(tube.start_seconds + gap_seconds * np.arange(count))
    order = np.argsort(np.concatenate(times), kind="stable")
    times = np.concatenate(times)[order]
    features = np.concatenate([np.empty((0, width)), *(rows for _, rows in found)])[order]
    fingerprint = f"{rows_checksum([features], np.frombuffer(name.encode(), 'u1')):032x}"
    entry = make_entry(name, features, **{"fingerprint": fingerprint} | fields)
    row_tubes = np.repeat(np.arange(len(tubes)), counts)[order]
    return replace(
        entry,
        times_seconds=times,
        checksum=rows_checksum(entry.features(), times),
        duration_seconds=max((tube.end_seconds for tube in tubes), default=1.0),
        tables=build_tables(tubes, row_tubes, shown_size_pixels),
    )


def people_contents(path):
    """{name: every stored table, as lists}, which with `contents` is the whole cache."""
    cache = open_cache(path)
    return {
        name: {key: table.rows.tolist() for key, table in cache.tables([index]).items()}
        for index, name in enumerate(cache.names)
    }
