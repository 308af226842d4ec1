"""What a run makes of a folder that changes. The "videos" are files of any bytes."""

import os
import random
import shutil
import time
import zlib
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from extract.errors import InputError
from extract.extraction import extract_features
from extract.settings import ExtractOptions, Sampling
from extract.store.cache import FeatureCache, open_cache
from extract.store.fingerprints import file_state
from extract.store.folder import new_working_path
from extract.store.shards import DamagedShardError
from extract.video.jobs import Failed, Finished, Frames
from tests import stand_in
from tests.shards import contents, flip_byte, write_own_shard

NAMES = ["a/0.mp4", "a/1.mp4", "b/0.mp4", "b/1.mp4"]


@pytest.fixture
def place(tmp_path, monkeypatch):
    """Four videos of equal size, extracted. `run()` extracts again and gives what was decoded."""
    decoded = []

    def decode(jobs):
        for index, job in enumerate(jobs):
            decoded.append(job.path.name)
            data = job.path.read_bytes()
            if data == b"broken":
                yield Failed(index, "no picture")
                continue
            pixels = np.random.default_rng(zlib.crc32(data)).integers(0, 256, (3, 32, 32, 3))
            yield Frames(index, np.arange(3.0), pixels.astype(np.uint8), 3)
            yield Finished(index, 6.0, "cut short" if data == b"partial" else None)

    def run(videos=None, **arguments):
        decoded.clear()
        place.summary = extract_features(videos or place.videos, place.out, **arguments)
        return len(decoded)

    stand_in.install(monkeypatch)
    pool = nullcontext(SimpleNamespace(decode=decode))
    monkeypatch.setattr("extract.pipeline.DecoderPool", lambda workers: pool)
    place = SimpleNamespace(videos=tmp_path / "data/videos", out=tmp_path / "features", run=run)
    for name in NAMES:
        write(place.videos / name, name.encode())
    assert run() == 4
    place.before = contents(place.out)
    return place


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def counts(summary):
    return summary.new_count, summary.already_done_count, summary.moved_count, len(summary.failures)


def test_a_finished_run_reads_no_video_starts_nothing_and_writes_nothing(place, monkeypatch):
    for name in (
        "pipeline.DecoderPool",
        "store.fingerprints.fingerprint",
        "extraction.require_writable",
    ):
        monkeypatch.setattr(f"extract.{name}", None)
    place.run()
    assert counts(place.summary) == (0, 4, 0, 0)
    assert place.summary.typical_gap_seconds == 2
    assert len(list(place.out.iterdir())) == 1


def test_a_changed_file_is_redone_even_if_the_clock_is_behind(place, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 1)
    write(place.videos / "a/0.mp4", b"other content")
    assert place.run() == 1
    after = contents(place.out)
    assert [name for name in NAMES if after[name] != place.before[name]] == ["a/0.mp4"]


def test_an_edit_that_keeps_size_and_modification_time_is_noticed(place):
    path = place.videos / "a/0.mp4"
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(b"7 bytes")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert place.run() == 1


def test_one_byte_changed_between_the_sampled_blocks_is_noticed(place):
    write(place.videos / "large.mp4", bytes(8 << 20))
    place.run()
    flip_byte(place.videos / "large.mp4", 100_000)
    os.utime(place.videos / "large.mp4", (1, 1))
    assert place.run() == 1


def test_a_dataset_copied_back_into_place_is_read_once_and_not_decoded(place, monkeypatch):
    write(place.videos / "large.mp4", bytes(8 << 20))
    place.run()
    for path in place.videos.rglob("*.mp4"):
        os.utime(path, (1, 1))
    assert place.run() == 0
    monkeypatch.setattr("extract.store.fingerprints.fingerprint", None)
    place.run()
    assert counts(place.summary) == (0, 5, 0, 0)


def test_a_deleted_file_stays(place, tmp_path):
    (place.videos / "a/0.mp4").unlink()
    write(tmp_path / "list.txt", "\n".join(str(place.videos / name) for name in NAMES).encode())
    assert (place.run(), place.run(tmp_path / "list.txt")) == (0, 0)
    assert (contents(place.out), place.summary.failures) == (place.before, [])


def test_a_renamed_file_keeps_its_features_through_every_rename_and_back(place):
    for old, new in ("a/0.mp4", "x.mp4"), ("x.mp4", "y.mp4"):
        (place.videos / old).rename(place.videos / new)
        assert (place.run(), counts(place.summary)) == (0, (0, 3, 1, 0))
    assert open_cache(place.out).renamed == {"a/0.mp4": "y.mp4", "x.mp4": "y.mp4"}
    assert open_cache(place.out).names == [*NAMES[1:], "y.mp4"]
    (place.videos / "y.mp4").rename(place.videos / "a/0.mp4")
    assert (place.run(), contents(place.out)) == (0, place.before)
    assert open_cache(place.out).renamed == {"x.mp4": "a/0.mp4", "y.mp4": "a/0.mp4"}


def test_swapped_names_swap_features(place):
    for old, new in ("a/0.mp4", "t"), ("b/0.mp4", "a/0.mp4"), ("t", "b/0.mp4"):
        (place.videos / old).rename(place.videos / new)
    assert place.run() == 0
    swapped = {"a/0.mp4": place.before["b/0.mp4"], "b/0.mp4": place.before["a/0.mp4"]}
    assert contents(place.out) == place.before | swapped


def test_a_copy_gets_the_features_and_the_original_keeps_them(place):
    shutil.copy(place.videos / "a/0.mp4", place.videos / "copy.mp4")
    assert place.run() == 0
    assert contents(place.out) == place.before | {"copy.mp4": place.before["a/0.mp4"]}


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_a_moved_dataset_gets_its_new_root_and_no_second_copy_of_its_rows(place, transfer):
    new_root = transfer(place.videos, place.videos.with_name("elsewhere"))
    assert (place.run(new_root), counts(place.summary)) == (0, (0, 0, 4, 0))
    cache = open_cache(place.out)
    assert (cache.roots, cache.video_path(0)) == ([new_root], new_root / "a/0.mp4")
    assert cache.describe()["superseded_frames"] == 0
    assert (place.run(new_root), counts(place.summary)) == (0, (0, 4, 0, 0))


def test_a_file_changed_in_a_moved_dataset_is_redone_also_at_a_second_attempt(place, caplog):
    new_root = place.videos.rename(place.videos.with_name("elsewhere"))
    write(new_root / "a/0.mp4", b"broken")
    assert place.run(new_root) == 1
    write(new_root / "a/0.mp4", b"mended")
    assert (place.run(new_root / "a/0.mp4"), counts(place.summary)) == (1, (1, 0, 0, 0))
    caplog.clear()
    assert open_cache(place.out).roots == [new_root]
    assert not caplog.text


def test_the_parent_folder_renames_its_videos_and_may_reuse_their_old_names(place):
    parent = place.videos.parent
    write(parent / "a/0.mp4", b"a new video under an old name")
    write(place.videos / "b/1.mp4", b"changed meanwhile")
    assert place.run(parent) == 2
    after = contents(place.out)
    assert list(after) == ["a/0.mp4", *(f"videos/{name}" for name in NAMES)]
    assert after["videos/a/0.mp4"] == place.before["a/0.mp4"] != after["a/0.mp4"]


def test_a_subfolder_keeps_the_names_that_the_cache_has(place):
    write(place.videos / "a/2.mp4", b"new")
    assert (place.run(place.videos / "a"), counts(place.summary)) == (1, (1, 2, 0, 0))
    cache = open_cache(place.out)
    assert (cache.names, cache.roots) == (sorted([*NAMES, "a/2.mp4"]), [place.videos])


@pytest.mark.parametrize("first_card_is_gone", [False, True])
def test_the_same_name_from_another_root_with_other_content_is_refused(
    place, tmp_path, first_card_is_gone
):
    write(tmp_path / "card/a/0.mp4", b"another camera")
    if first_card_is_gone:
        shutil.rmtree(place.videos)
    with pytest.raises(InputError, match=r'different video named "a/0\.mp4"'):
        place.run(tmp_path / "card")
    assert contents(place.out) == place.before


def test_a_link_to_the_root_is_the_same_root(place, tmp_path):
    (tmp_path / "link").symlink_to(place.videos)
    for name in NAMES:
        write(place.videos / name, b"all changed " + name.encode())
    assert place.run(tmp_path / "link") == 4


def test_failed_and_partial_videos_are_named_and_the_rest_go_on(place, caplog):
    for name in "broken", "partial", "sound":
        write(place.videos / f"{name}.mp4", name.encode())
    for expected in (2, 4, 0, 1), (0, 6, 0, 1):
        place.run()
        assert counts(place.summary) == expected
        assert place.summary.partial == {"partial.mp4": "cut short"}
    assert "broken.mp4 failed: no picture" in caplog.text


def test_parts_cover_every_video_once_also_when_their_number_changes(place):
    for number in range(30):
        write(place.videos / f"{number}.mp4", b"video %d" % number)
    first = place.run(shard=(1, 2))
    rest = [place.run(shard=(number, 3)) for number in (1, 2, 3)]
    assert (first + sum(rest), min(first, *rest) > 0) == (30, True)
    assert len(open_cache(place.out).names) == 34


@pytest.mark.parametrize(
    ("change", "named"),
    [({"layer": "logits"}, "layer: fc7, not logits"), ({"sampling": Sampling(2)}, "--fps 2")],
)
def test_other_settings_are_refused_naming_the_difference(place, change, named):
    with pytest.raises(InputError, match=named):
        place.run(options=replace(ExtractOptions(), **change))


@pytest.mark.parametrize("harm", ["truncate", "empty", "flip"])
def test_a_damaged_shard_is_named_once_and_redone_and_not_deleted(place, caplog, harm):
    [shard] = place.out.iterdir()
    if harm == "flip":
        flip_byte(shard, -100)
    else:
        os.truncate(shard, 0 if harm == "empty" else shard.stat().st_size // 2)
    damaged = shard.read_bytes()
    assert place.run() == (1 if harm == "flip" else 4)
    assert shard.name in caplog.text
    caplog.clear()
    assert (place.run(), caplog.text, contents(place.out)) == (0, "", place.before)
    assert damaged in [path.read_bytes() for path in place.out.iterdir()]


def test_damage_that_only_a_reader_has_met_is_redone(place, monkeypatch):
    monkeypatch.setattr("extract.store.repair.CHECKED_BYTES", 0)
    flip_byte(next(place.out.iterdir()), -100)
    assert place.run() == 0
    with pytest.raises(DamagedShardError):
        contents(place.out)
    assert (place.run(), contents(place.out)) == (1, place.before)
    assert not list(place.out.glob(".*"))


def test_damaged_features_are_not_carried_to_a_new_name(place):
    flip_byte(next(place.out.iterdir()), -100)
    (place.videos / "b/1.mp4").rename(place.videos / "c.mp4")
    assert place.run() == 1
    assert list(contents(place.out).values()) == list(place.before.values())


def test_readers_refuse_a_damaged_cache_until_its_repair_is_complete(place):
    def interrupt(progress):
        if progress.videos_done:
            raise KeyboardInterrupt

    os.truncate(next(place.out.iterdir()), 100)
    with pytest.raises(KeyboardInterrupt):
        place.run(on_progress=interrupt)
    with pytest.raises(DamagedShardError):
        open_cache(place.out)
    assert (place.run(), contents(place.out)) == (3, place.before)


def test_only_abandoned_temporary_files_are_removed(place):
    live, old = (new_working_path(place.out, ".tmp") for _ in range(2))
    elsewhere, users = place.out / ".milhead-00000000-999999999-00000000.tmp", place.out / "a.tmp"
    for path in live, old, elsewhere, users:
        path.touch()
    for path in old, users:
        os.utime(path, (1, 1))
    place.run()
    assert set(place.out.glob("*.tmp")) == {live, elsewhere, users}


@pytest.mark.parametrize("holds", ["thesis.tex", "weights.h5", "own features"])
def test_a_folder_that_is_not_ours_is_left_as_it_is(place, tmp_path, holds):
    place.out = tmp_path / "mine"
    if holds == "own features":
        write_own_shard(place.out / "mine.h5", {"v": np.ones((1, 1024))})
    else:
        write(place.out / holds, b"precious")
    before = {path: path.read_bytes() for path in place.out.iterdir()}
    with pytest.raises(InputError, match="not a cache made by milhead"):
        place.run()
    assert {path: path.read_bytes() for path in place.out.iterdir()} == before


def test_a_foreign_file_in_a_cache_is_named_and_left_alone(place):
    write(place.out / "weights.h5", b"precious")
    with pytest.raises(InputError, match=r"weights\.h5"):
        place.run()
    assert (place.out / "weights.h5").read_bytes() == b"precious"


@pytest.mark.parametrize("seed", range(2))
def test_after_any_changes_each_file_has_the_features_of_its_content(place, caplog, seed):
    choices = random.Random(seed)
    features_of = {name.encode(): place.before[name] for name in NAMES}
    for step in range(25):
        for _ in range(choices.randint(1, 3)):
            source = choices.choice(sorted(place.videos.rglob("*.mp4")))
            target = place.videos / choices.choice("ab") / f"{choices.randrange(3)}.mp4"
            action = choices.choice(["write", "rename", "copy"])
            data = b"%07d" % choices.randrange(6) if action == "write" else source.read_bytes()
            if action == "rename":
                source.unlink()
            write(target, data)
            os.utime(target, (step, step))
        count = choices.randint(1, 3)
        for number in choices.sample(range(1, count + 1), count):
            place.run(shard=(number, count))
        assert place.run() == 0
        cached = contents(place.out)
        for path in place.videos.rglob("*.mp4"):
            found = cached[path.relative_to(place.videos).as_posix()]
            assert features_of.setdefault(path.read_bytes(), found) == found
    assert len({features for features, _, _ in features_of.values()}) == len(features_of)
    assert not caplog.text


def test_a_part_of_a_job_array_looks_at_its_own_files_and_features_alone(place, monkeypatch):
    for number in range(20):
        write(place.videos / f"c/{number}.mp4", b"%d" % number)
    place.run()
    looked_at, checked, verify = [], [], FeatureCache.verify
    monkeypatch.setattr(
        "extract.planning.file_state", lambda path: looked_at.append(path) or file_state(path)
    )
    monkeypatch.setattr(
        FeatureCache, "verify", lambda self, videos: checked.extend(videos) or verify(self, videos)
    )
    monkeypatch.setattr("extract.store.repair.CHECKED_BYTES", 4 * 3 * 1024 * 2)  # Four videos.
    for number in range(1, 5):
        assert place.run(shard=(number, 4)) == 0
    assert sorted(looked_at) == sorted(place.videos.glob("*/*"))
    assert len(checked) == 4
