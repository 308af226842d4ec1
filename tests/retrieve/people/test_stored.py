import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from extract.errors import InputError
from extract.store.cache import open_cache
from extract.store.checking import check_cache
from extract.store.compaction import compact_cache
from extract.store.shards import DamagedShardError
from milhead.commands.info import command as info
from retrieve.people.stored import holds_people, read_tubes
from retrieve.people.tables import build_tables
from tests.retrieve.people_caches import make_tube, people_contents, write_people
from tests.shards import SETTINGS, contents, flip_byte, write_shard


def person(score, start_seconds, row_count):
    tube = make_tube((score / 2, 0, score, 1), start_seconds, start_seconds + row_count, score)
    return tube, (100 * score + np.arange(row_count * 4).reshape(-1, 4)).astype(np.float16)


VIDEOS = {
    "a.mp4": [person(0.7, 1, 3), person(0.5, 0, 4), person(0.2, 2, 1)],
    "b.mp4": [],
    "c.mp4": [person(0.9, 0, 2)],
    "d.mp4": [person(0.6, 5, 2), person(0.1, 4, 2)],
}
PEOPLE = [each for found in VIDEOS.values() for each in found]


@pytest.fixture
def cache(tmp_path):
    """Three shards, in another order than their videos, and one of them without a row."""
    write_people(tmp_path, {name: VIDEOS[name] for name in ("d.mp4", "a.mp4")})
    write_people(tmp_path, {"b.mp4": []}, dim=2, shown_size_pixels=(30, 40))
    return write_people(tmp_path, {"c.mp4": VIDEOS["c.mp4"]})


def assert_holds(tubes, people):
    block = tubes.read(range(len(people)))
    assert np.array_equal(block.features, np.concatenate([rows for _, rows in people]))
    for at, (tube, rows) in enumerate(people):
        times = block.times_seconds[block.offsets[at] : block.offsets[at + 1]]
        assert times.tolist() == (tube.start_seconds + np.arange(len(rows))).tolist()
        np.testing.assert_equal(vars(tubes.tube(at)), vars(tube))


@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
def test_tubes_come_back_as_written_in_any_order(cache, monkeypatch, block_bytes):
    monkeypatch.setattr("extract.store.rows.BLOCK_BYTES", block_bytes)
    tubes = read_tubes(cache)
    assert tubes.videos.tolist() == [0, 0, 0, 2, 3, 3]
    assert tubes.numbers.tolist() == [0, 1, 2, 0, 0, 1]
    assert tubes.blocks == {"box": slice(0, 2), "frame": slice(2, 4)}
    assert [tubes.shown_size_pixels(video) for video in (0, 1)] == [(96, 64), (30, 40)]
    assert_holds(tubes, PEOPLE)
    assert_holds(tubes.select([5, 1, 3, 1]), [PEOPLE[at] for at in (5, 1, 3, 1)])
    assert tubes.read([]).features.shape == (0, 4)


def test_the_best_are_kept_over_all_the_videos_asked_for(cache):
    assert read_tubes(cache, keep=3).scores.tolist() == [0.7, 0.9, 0.6]
    assert read_tubes(cache, keep=3, videos=[3, 0]).scores.tolist() == [0.7, 0.5, 0.6]
    assert len(read_tubes(cache, videos=[1])) == len(read_tubes(cache, videos=[])) == 0


def test_compacting_keeps_all_also_for_a_reader_that_came_before(cache, tmp_path):
    write_people(tmp_path, {"d.mp4": VIDEOS["d.mp4"]})
    tubes, before = read_tubes(cache), (contents(tmp_path), people_contents(tmp_path))
    assert compact_cache(tmp_path).removed_count == 4
    assert (contents(tmp_path), people_contents(tmp_path)) == before
    assert_holds(tubes, PEOPLE)
    with h5py.File(open_cache(tmp_path).catalogue.shards[0].path) as shard:
        assert shard.attrs["format_version"] == 2  # The first release would read frames.


@pytest.mark.parametrize("table", ["pictures", "tubes", "boxes", "row_tubes", "table_extents"])
def test_a_changed_byte_in_any_table_is_found(cache, tmp_path, table):
    path = cache.catalogue.shards[0].path
    with h5py.File(path) as shard:
        position = shard[table].id.get_offset()
    flip_byte(path, position)
    [fault] = check_cache(tmp_path)
    assert path.name in fault and "checksum" in fault
    with pytest.raises(DamagedShardError):
        tubes = read_tubes(open_cache(tmp_path))
        tubes.read([4]), tubes.tube(4), tubes.shown_size_pixels(3)


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [
        ("tubes", "score", np.nan),
        ("tubes", "row_count", 9),
        ("tubes", "box_count", 99),
        ("row_tubes", "tube", 7),
        ("row_tubes", "tube", 0),
        ("boxes", "x1", np.inf),
        ("pictures", "width_pixels", 0),
    ],
)
def test_tables_that_make_no_sense_are_refused(tmp_path, monkeypatch, table, column, value):
    def build(*arguments):
        tables = build_tables(*arguments)
        tables[table][column][0] = value
        return tables

    monkeypatch.setattr("tests.retrieve.people_caches.build_tables", build)
    cache = write_people(tmp_path, {"a.mp4": VIDEOS["a.mp4"]})
    with pytest.raises(InputError, match=r"misstates .* \"a.mp4\""):
        tubes = read_tubes(cache)
        tubes.read([0]), tubes.tube(0), tubes.shown_size_pixels(0)


def test_a_later_release_s_column_is_read_past_and_not_compacted_away(tmp_path, monkeypatch):
    def build(*arguments):
        tables = build_tables(*arguments)
        wider = np.zeros(len(tables["tubes"]), [("age", "u1"), *tables["tubes"].dtype.descr])
        wider[list(tables["tubes"].dtype.names)] = tables["tubes"]
        return tables | {"tubes": wider}

    write_people(tmp_path, {"c.mp4": VIDEOS["c.mp4"]})
    monkeypatch.setattr("tests.retrieve.people_caches.build_tables", build)
    assert_holds(read_tubes(write_people(tmp_path, {"a.mp4": VIDEOS["a.mp4"]})), PEOPLE[:4])
    assert len(compact_cache(tmp_path).left_alone) == 1


def test_info_tells_of_tubes_and_the_detector(cache, tmp_path):
    facts = json.loads(CliRunner().invoke(info, [str(tmp_path), "--json", "--check"]).stdout)
    assert (facts["tubes"], facts["rows"], facts["videos_without_tubes"]) == (6, 14, 1)
    assert (facts["blocks"], facts["faults"]) == ({"box": 2, "frame": 2}, [])
    assert "stand-in (digest 0123456789ab), --box-margin 0" in facts["detection"]


def test_people_and_frames_are_not_taken_for_each_other(cache, tmp_path):
    from milhead.tagging import tag_cache
    from milhead.training import train_head

    bags = {f"{n % 2}/{n}.mp4": np.full((1, 4), n % 2) for n in range(20)}
    frames = open_cache(write_shard(tmp_path / "frames", bags))
    assert holds_people(cache) and not holds_people(frames)
    with pytest.raises(InputError, match="not of people"):
        read_tubes(frames)
    with pytest.raises(InputError, match=r"people \(from find-people\), not frames"):
        write_shard(tmp_path, bags)
    other = replace(SETTINGS, people=replace(cache.people, detector_digest="f" * 16))
    with pytest.raises(InputError, match="detector: "):
        write_people(tmp_path, VIDEOS, settings=other)
    with pytest.raises(InputError, match="is a people cache"):
        train_head(tmp_path, out=tmp_path / "model")
    with pytest.raises(InputError, match="is a people cache"):
        tag_cache(tmp_path, train_head(tmp_path / "frames", out=tmp_path / "model"))
