"""Compacting changes where rows lie and nothing that a reader can tell."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.errors import InputError
from extract.store import compaction, indexes
from extract.store.cache import open_cache
from extract.store.compaction import compact_cache, repays_compacting
from extract.store.fingerprints import FileState
from extract.store.folder import shard_paths
from extract.store.indexes import read_folder
from extract.store.writing import ShardWriter
from tests.shards import SETTINGS, contents, flip_byte, make_entry, write_own_shard, write_shard


def rows(value, count=3):
    return np.full((count, 8), value)


def as_readers_see(folder):
    cache = open_cache(folder)
    columns = ["fingerprint", "stamp", "size_bytes", "modified_ns", "changed_ns"]
    notes = [(cache.video_path(at), cache.damage(at)) for at in range(len(cache.names))]
    return contents(folder), cache.catalogue.records[columns].tolist(), notes, cache.renamed


def stored_names(folder):
    return sorted(name for index in read_folder(folder) for name in index.names)


@pytest.fixture
def folder(tmp_path):
    """Shards with a redone, a renamed, a moved, a partial and an empty video."""
    folder = tmp_path / "cache"
    write_shard(folder, {"redone": rows(1), "old name": rows(2), "moved": rows(3)})
    first_stamp = open_cache(folder).catalogue.latest_stamp
    write_shard(folder, {"redone": rows(4)}, retires=(("redone", first_stamp),))
    write_shard(folder, {"new name": rows(2)}, retires=(("old name", first_stamp),))
    write_shard(folder, {"pärtial": rows(5), "empty": rows(0, 0)}, damage="cut short")
    moved = replace(make_entry("moved", rows(3), root="/new").source, state=FileState(7, 8, 9))
    ShardWriter(folder, SETTINGS, 8).write([], [moved])
    return folder


def test_stamps_renames_moves_and_notes_survive_in_one_shard(folder):
    before = as_readers_see(folder)
    summary = compact_cache(folder)
    assert (summary.removed_count, summary.written_count) == (5, 1)
    assert as_readers_see(folder) == before
    assert (before[3], (Path("/new/moved"), None) in before[2]) == ({"old name": "new name"}, True)
    assert stored_names(folder) == ["empty", "moved", "new name", "pärtial", "redone"]
    assert compact_cache(folder).removed_count == 0


def test_old_shards_that_are_copied_back_in_bring_nothing_back(folder, tmp_path):
    before = as_readers_see(folder)
    oldest = shutil.copy(shard_paths(folder)[0], tmp_path / "zz backup.h5")
    compact_cache(folder)
    shutil.copy(oldest, folder)
    assert as_readers_see(folder) == before
    compact_cache(folder)
    assert (as_readers_see(folder), len(stored_names(folder))) == (before, 5)


@pytest.mark.parametrize("joined_bytes", [1, 7000, 1 << 30])
def test_the_folder_is_whole_after_every_step_and_a_later_run_finishes_the_job(
    folder, tmp_path, monkeypatch, joined_bytes
):
    """A kill leaves what the folder holds between two calls to the system, so each is copied."""
    monkeypatch.setattr(compaction, "JOINED_BYTES", joined_bytes)
    before, moments, steps = as_readers_see(folder), [], []

    def watched(name, call):
        def step(*arguments):
            call(*arguments)
            steps.append(name)
            moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))

        return step

    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "unlink"):
            patch.setattr(os, name, watched(name, getattr(os, name)))
        compact_cache(folder)
    assert steps[:4] == ["fsync", "replace", "fsync", "unlink"]
    for moment in moments:
        assert as_readers_see(moment) == before
        compact_cache(moment)
        assert (as_readers_see(moment), len(stored_names(moment))) == (before, 5)


def test_a_reader_goes_on_from_the_new_shards(folder):
    reader, expected = open_cache(folder), open_cache(folder).read(range(5))
    for _ in range(2):
        write_shard(folder, {"later": rows(9)})
        compact_cache(folder)
        found = reader.read(range(5))
        assert np.array_equal(found.features, expected.features)
        assert np.array_equal(found.times_seconds, expected.times_seconds)


def test_a_reader_finds_a_copy_in_a_shard_that_it_knew(tmp_path):
    shard = write_shard(tmp_path, {"a": rows(1)})
    shutil.copy(shard, tmp_path / "copy.h5")
    reader = open_cache(tmp_path)
    shard.unlink()
    assert np.array_equal(reader.read([0]).features, rows(1))


def test_a_reader_is_never_given_other_rows_than_it_opened(folder):
    reader = open_cache(folder)
    write_shard(folder, {"redone": rows(6)})
    compact_cache(folder)
    assert np.array_equal(reader.read([reader.names.index("moved")]).features, rows(3))
    with pytest.raises(InputError, match="removed while in use"):
        reader.read([reader.names.index("redone")])


@pytest.mark.parametrize("read_count", range(5))
def test_a_cache_that_is_compacted_while_it_is_opened_is_whole(folder, monkeypatch, read_count):
    before, read_index, read = as_readers_see(folder), indexes.read_index, []

    def compact_on_the_way(path):
        read.append(path)
        if len(read) == read_count + 1:
            compact_cache(folder)
        return read_index(path)

    monkeypatch.setattr(indexes, "read_index", compact_on_the_way)
    assert contents(folder) == before[0]


@pytest.mark.parametrize("rival_at", [0, 1])
def test_a_writer_and_a_second_compaction_beside_it_lose_nothing(folder, monkeypatch, rival_at):
    monkeypatch.setattr(compaction, "JOINED_BYTES", 7000)
    before, calls = contents(folder), []

    def rivals(*_):
        calls.append(None)
        if len(calls) == rival_at + 1:
            write_shard(folder, {"later": rows(9)})
            compact_cache(folder)

    compact_cache(folder, on_progress=rivals)
    after = contents(folder)
    assert (after.pop("later")[0], after) == (rows(9).astype("f2").tobytes(), before)


def add_dataset(file):
    file["tubes"] = [1, 2]


def add_attribute(file):
    file.attrs["note"] = 1


def add_dataset_attribute(file):
    file["entries"].attrs["note"] = 1


@pytest.mark.parametrize("extend", [add_dataset, add_attribute, add_dataset_attribute])
def test_a_shard_with_unknown_data_is_left_alone(folder, extend):
    extended = shard_paths(folder)[0]
    with h5py.File(extended, "a") as file:
        extend(file)
    before, stored = as_readers_see(folder), extended.read_bytes()
    assert list(compact_cache(folder).left_alone) == [extended.name]
    assert (as_readers_see(folder), extended.read_bytes()) == (before, stored)
    assert len(shard_paths(folder)) == 2


def test_other_softwares_shards_are_never_rewritten(tmp_path):
    own = [write_own_shard(tmp_path / f"{name}.h5", {name: rows(1)}) for name in "ab"]
    assert set(compact_cache(tmp_path).left_alone.values()) == {"written by other software"}
    assert sorted(tmp_path.iterdir()) == own


def test_each_precision_keeps_its_own_settings(tmp_path):
    for name, precision in zip("abcd", ["fp32", "bf16"] * 2, strict=True):
        write_shard(tmp_path, {name: rows(1)}, settings=replace(SETTINGS, precision=precision))
    compact_cache(tmp_path)
    found = {
        json.loads(index.shard.settings_json)["precision"]: index.names
        for index in read_folder(tmp_path)
    }
    assert found == {"fp32": ["a", "c"], "bf16": ["b", "d"]}


def test_a_video_hidden_by_another_folders_namesake_is_not_dropped(tmp_path):
    hidden = write_shard(tmp_path, {"IMG_0001": rows(1)}, root="/one camera")
    write_shard(tmp_path, {"IMG_0001": rows(2)}, root="/another")
    assert "IMG_0001" in compact_cache(tmp_path).left_alone[hidden.name]
    assert hidden.exists()


def test_damage_is_named_and_neither_copied_nor_preferred_to_a_sound_copy(folder):
    damaged = shard_paths(folder)[3]
    sound = Path(shutil.copy(damaged, folder / "backup.h5"))
    flip_byte(damaged, -1)
    [fault] = compact_cache(folder).faults
    assert (damaged.name in fault, damaged.exists(), sound.exists()) == (True, True, True)


def test_compacting_is_suggested_only_where_it_would_help(folder, monkeypatch):
    monkeypatch.setattr(compaction, "MANY_SHARDS", 6)
    cache = open_cache(folder)
    assert not repays_compacting(cache)
    write_shard(folder, {"later": rows(9)})
    assert repays_compacting(cache)
    compact_cache(folder)
    assert not repays_compacting(open_cache(folder))


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(0, 2), st.sampled_from([None, *"abc"])),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from([1, 7000, 1 << 30]),
)
def test_any_history_reads_the_same_afterwards(tmp_path_factory, history, joined_bytes):
    folder, stamp = tmp_path_factory.mktemp("cache"), 0
    for name, value, retired in history:
        retires = ((retired, stamp),) if retired else ()
        stamp = int(write_shard(folder, {name: rows(value)}, retires=retires).name.split("-")[1])
    before = as_readers_see(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compaction, "JOINED_BYTES", joined_bytes)
        compact_cache(folder)
    assert as_readers_see(folder) == before
    assert stored_names(folder) == sorted(before[0])
