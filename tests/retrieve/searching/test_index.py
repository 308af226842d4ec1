import copy
import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import h5py
import numpy as np
import pytest

from extract.errors import InputError
from extract.store.cache import FeatureCache, open_cache
from extract.store.compaction import compact_cache
from extract.store.writing import ShardWriter
from retrieve.retriever import KnownVideos
from retrieve.retriever_files import save_retriever
from retrieve.searching import keys
from retrieve.searching.searcher import Searcher
from tests.retrieve.planted import DIM
from tests.retrieve.searching.clips import QUERY, assert_as_without_index, clip, one_of_each
from tests.shards import SETTINGS, flip_byte, make_entry, write_own_shard, write_shard


@pytest.fixture
def features(tmp_path):
    """Sixteen videos of two windows."""
    return write_shard(tmp_path / "features", one_of_each(frames=6)).parent


@pytest.fixture
def cost(embedded):
    """Checks a search's results, and gives the number of vectors that it computed."""

    def search(retriever, features):
        embedded()
        hits, count = Searcher(retriever, features).search(QUERY, top=100), embedded()
        assert_as_without_index(hits, retriever, features)
        return count

    return search


def saved(retriever, folder):
    return save_retriever(retriever, KnownVideos([], [], []), folder)


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def test_vectors_are_computed_once_and_no_folder_of_the_user_is_touched(retriever, features, cost):
    before = sorted([*features.iterdir(), *retriever.folder.iterdir()])
    assert [cost(retriever, features), cost(retriever, features)] == [32, 0]
    assert sorted([*features.iterdir(), *retriever.folder.iterdir()]) == before


def test_only_added_and_redone_videos_are_computed(retriever, features, cost):
    cost(retriever, features)
    write_shard(features, {"added.mp4": clip(("red", "runs", 9), seed=1)})
    assert cost(retriever, features) == 3
    same_file = open_cache(features).fingerprints[-1]
    redone = {"yellow_swims.mp4": clip(("red", "runs", 6), seed=2)}
    write_shard(features, redone, fingerprint=same_file)
    assert [cost(retriever, features), cost(retriever, features)] == [2, 0]


def test_renaming_moving_and_compacting_do_not_even_write(retriever, features, cost, indexes):
    cost(retriever, features)
    [index], cache = indexes.iterdir(), open_cache(features)
    inode, retires = index.stat().st_ino, (("red_runs.mp4", cache.catalogue.latest_stamp),)
    moved = make_entry("a/new.mp4", clip(("red", "runs", 6)), root="/other", retires=retires)
    ShardWriter(features, SETTINGS, DIM).write([moved])
    assert cost(retriever, features) == 0
    earlier = set(features.iterdir())
    compact_cache(features)
    assert set(features.iterdir()) != earlier
    assert cost(retriever, features) == 0
    [hit] = Searcher(retriever, features).search(QUERY, top=1)
    assert hit.path.as_posix() == "/other/a/new.mp4"
    assert index.stat().st_ino == inode


def test_removed_videos_leave_the_index(retriever, features, cost, indexes):
    added = write_shard(features, {"added.mp4": clip(("red", "runs", 9), seed=1)})
    cost(retriever, features)
    added.unlink()
    assert cost(retriever, features) == 0
    with np.load(next(indexes.iterdir())) as stored:
        assert stored["vectors"].shape == (32, retriever.dim)


def test_moved_folders_find_their_vectors(retriever, features, cost, tmp_path):
    cost(retriever, features)
    assert cost(saved(retriever, tmp_path / "copy"), features.rename(tmp_path / "moved")) == 0


def test_retraining_replaces_the_index(retriever, features, cost, tmp_path, indexes):
    cost(saved(retriever, tmp_path / "own"), features)
    branches = copy.deepcopy(retriever.branches)
    branches.item.output.weight.data.neg_()
    assert cost(saved(replace(retriever, branches=branches), tmp_path / "own"), features) == 32
    assert len(list(indexes.iterdir())) == 1


def test_a_retriever_that_was_never_stored_keeps_nothing(retriever, features, cost, indexes):
    assert cost(replace(retriever, folder=None, digest=""), features) == 32
    assert not indexes.exists()


@pytest.mark.parametrize("is_settled", [False, True])
def test_an_own_shard_rewritten_in_place_is_noticed(
    retriever, tmp_path, cost, monkeypatch, is_settled
):
    retriever, path = replace(retriever, settings=None), tmp_path / "own.h5"
    before = write_own_shard(path, one_of_each(frames=3)).stat()
    if is_settled:
        monkeypatch.setattr(keys, "_SETTLING_NS", -(10**12))
    else:  # As where file times are too coarse to show the second write.
        state = keys.file_state(path)
        monkeypatch.setattr(keys, "file_state", lambda _: state)
    assert [cost(retriever, path), cost(retriever, path)] == [16, 0]
    with h5py.File(path, "r+") as file:
        file["features"][-3:] = clip(("red", "runs", 3), seed=5)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (os.name == "nt") * 10**9))
    assert cost(retriever, path) == 1


def test_an_unchanged_own_shard_is_not_read_again(retriever, tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "_SETTLING_NS", -(10**12))
    retriever = replace(retriever, settings=None)
    path = write_own_shard(tmp_path / "own.h5", one_of_each())
    hits = Searcher(retriever, path).search(QUERY)
    monkeypatch.delattr(FeatureCache, "read")
    assert Searcher(retriever, path).search(QUERY) == hits


def test_nothing_is_kept_of_a_shard_that_changes_while_it_is_read(retriever, tmp_path, indexes):
    path = write_own_shard(tmp_path / "own.h5", one_of_each())
    with pytest.raises(InputError, match="written to while it was read"):
        Searcher(replace(retriever, settings=None), path, on_progress=lambda *_: age(path, 1))
    assert not indexes.exists()


def test_no_damage_to_an_index_changes_a_result(retriever, features, indexes, embedded):
    hits = Searcher(retriever, features).search(QUERY, top=100)
    [index] = indexes.iterdir()
    whole, _ = index.read_bytes(), embedded()
    shrunk = whole.replace(b"(32, 17)", b"(22, 17)")
    for damaged in (b"", whole[:-100], shrunk):
        index.write_bytes(damaged)
        assert Searcher(retriever, features).search(QUERY, top=100) == hits
        assert embedded() == 32
    for position in range(0, len(whole), 67):
        index.write_bytes(whole)
        flip_byte(index, position)
        assert Searcher(retriever, features).search(QUERY, top=100) == hits


def test_searches_at_once_leave_one_whole_index(retriever, features, cost, indexes):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: Searcher(retriever, features).search(QUERY), range(4)))
    assert all(hits == results[0] for hits in results)
    assert (len(list(indexes.iterdir())), cost(retriever, features)) == (1, 0)


def test_without_a_writable_folder_it_works_from_memory(
    retriever, features, cost, tmp_path, caplog
):
    (tmp_path / "home").touch()
    assert [cost(retriever, features), cost(retriever, features)] == [32, 32]
    assert "cannot be kept" in caplog.text


def test_a_full_disk_leaves_the_earlier_index(retriever, features, cost, indexes, monkeypatch):
    def fill(file, **_):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    cost(retriever, features)
    write_shard(features, {"added.mp4": clip(("red", "runs", 3), seed=1)})
    monkeypatch.setattr(np, "savez", fill)
    assert [cost(retriever, features), cost(retriever, features)] == [1, 1]
    assert len(list(indexes.iterdir())) == 1


@pytest.mark.parametrize(
    ("unused_days", "is_cache_gone", "stays"),
    [(29, False, True), (31, False, False), (0.5, True, True), (2, True, False)],
)
def test_dead_indexes_are_cleared_away(
    retriever, features, tmp_path, indexes, unused_days, is_cache_gone, stays
):
    Searcher(retriever, features)
    [index], killed, other = indexes.iterdir(), indexes / ".0.partial", indexes / "my-own.npz"
    for path in (index, killed, other):
        path.touch()
        age(path, unused_days)
    if is_cache_gone:
        shutil.rmtree(features)
    Searcher(retriever, write_shard(tmp_path / "new", one_of_each()).parent)
    assert (index.exists(), killed.exists(), other.exists()) == (stays, unused_days < 1, True)


def test_searching_counts_as_use(retriever, features, indexes):
    Searcher(retriever, features)
    [index] = indexes.iterdir()
    age(index, 40)
    Searcher(retriever, features)
    assert index.stat().st_mtime > time.time() - 86400
