import json
import shutil
import zlib
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.errors import InputError
from extract.settings import Sampling
from extract.store.cache import open_cache
from extract.store.shards import DamagedShardError
from extract.store.writing import ShardWriter
from tests.shards import SETTINGS, contents, flip_byte, make_entry, write_own_shard, write_shard


def rows(count, seed=0, dim=6):
    return np.random.default_rng(seed).normal(size=(count, dim)).astype(np.float16)


BAGS = {"b/0.mp4": rows(3, 1), "é 1.mp4": rows(1, 2), "a.mkv": rows(5, 3), "none.mp4": rows(0)}


def test_a_shard_is_what_the_format_page_says(tmp_path):
    with h5py.File(write_shard(tmp_path, BAGS)) as file:
        assert file["videos"].asstr()[:].tolist() == list(BAGS)
        assert file["offsets"][:].tolist() == [0, 3, 4, 9, 9]
        assert [file[name].dtype for name in ("features", "times", "offsets")] == ["f2", "f8", "i8"]
        np.testing.assert_array_equal(file["features"], np.concatenate(list(BAGS.values())))
        assert (file.attrs["format"], file.attrs["format_version"]) == (b"milhead-features", 1)
        assert json.loads(file.attrs["settings"])["layer"] == "fc7"
        stored = file["features"][:3].tobytes() + file["times"][:3].tobytes()
        assert file["entries"][0]["checksum"] == zlib.crc32(stored)
        index = b"".join(file[name][:].tobytes() for name in ("offsets", "videos", "entries"))
        assert file.attrs["checksum"] == zlib.crc32(file.attrs["settings"] + index)


@pytest.fixture(scope="module", params=["ours", "own"])
def scattered(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    bags = {f"{number:02}": rows(number % 4, number) for number in range(12)}
    for number, part in enumerate([[0, 1, 2, 3, 7], [11, 5, 6], [4, 8], [10, 9]]):
        chosen = {f"{i:02}": bags[f"{i:02}"] for i in part}
        if request.param == "ours":
            write_shard(folder, chosen)
        else:
            write_own_shard(folder / f"{number}.h5", chosen, storage={"compression": "gzip"})
    return folder, list(bags.values())


@given(st.lists(st.integers(0, 11)))
def test_videos_are_read_in_the_order_asked(scattered, indices):
    folder, bags = scattered
    block = open_cache(folder).read(indices)
    assert block.offsets.tolist() == np.cumsum([0, *(len(bags[i]) for i in indices)]).tolist()
    np.testing.assert_array_equal(
        block.features, np.concatenate([rows(0), *(bags[i] for i in indices)]), strict=True
    )
    assert block.times_seconds.tolist() == [t for i in indices for t in range(len(bags[i]))]


def test_a_cache_describes_itself_in_json(tmp_path):
    write_shard(tmp_path, BAGS, damage="cut short")
    facts = json.loads(json.dumps(open_cache(tmp_path).describe()))
    assert (facts["videos"], facts["frames"], facts["partial_videos"]) == (4, 9, 4)


def test_an_optional_dataset_does_not_disturb_a_reader(tmp_path):
    path = write_shard(tmp_path, BAGS)
    before = contents(path)
    with h5py.File(path, "r+") as file:
        file["tubes"] = np.arange(9)
    assert contents(path) == before


@pytest.mark.parametrize("file_names", [("a.h5", "b.h5"), ("b.h5", "a.h5")])
@pytest.mark.parametrize("stamps", [(5, 6), (5, 5)])
def test_the_shards_file_names_never_decide_which_entry_wins(
    tmp_path, monkeypatch, file_names, stamps
):
    for file_name, stamp, content in zip(file_names, stamps, "12", strict=True):
        monkeypatch.setattr("time.time_ns", lambda stamp=stamp: stamp)
        fingerprint = content if stamps[0] == stamps[1] else {"1": "z", "2": "a"}[content]
        path = write_shard(tmp_path, {"v": rows(int(content))}, fingerprint=fingerprint)
        path.rename(tmp_path / file_name)
    assert open_cache(tmp_path).frame_counts.tolist() == [2]


def test_merging_two_different_videos_of_one_name_is_not_silent(tmp_path, caplog):
    write_shard(tmp_path, {"IMG_0001": rows(1)}, root="/one")
    write_shard(tmp_path, {"IMG_0001": rows(2)}, root="/two")
    assert open_cache(tmp_path).frame_counts.tolist() == [2]
    assert "IMG_0001" in caplog.text


@pytest.mark.parametrize(
    ("change", "named"),
    [({"layer": "logits"}, "layer"), ({"sampling": Sampling(frames_per_second=2)}, "--fps 2")],
)
def test_shards_copied_in_from_another_kind_of_cache_are_refused(tmp_path, change, named):
    write_shard(tmp_path / "one", BAGS)
    other = write_shard(tmp_path / "two", {"x": rows(1)}, settings=replace(SETTINGS, **change))
    shutil.copy(other, tmp_path / "one")
    with pytest.raises(InputError, match=named):
        open_cache(tmp_path / "one")


def test_a_writer_steps_back_if_a_rival_publishes_at_the_same_moment(tmp_path, monkeypatch):
    rival = write_shard(tmp_path / "rival", BAGS, settings=replace(SETTINGS, layer="logits"))
    rename = type(tmp_path).replace

    def rename_after_rival(self, target):
        shutil.copy(rival, tmp_path / "cache")
        return rename(self, target)

    monkeypatch.setattr(type(tmp_path), "replace", rename_after_rival)
    with pytest.raises(InputError, match="layer: logits, not fc7"):
        write_shard(tmp_path / "cache", BAGS)
    assert [path.name for path in (tmp_path / "cache").iterdir()] == [rival.name]


def test_a_writer_whose_temporary_file_is_removed_writes_it_again(tmp_path):
    entry, attempts = make_entry("v", rows(2)), []

    def features():
        attempts.append(None)
        if len(attempts) == 1:
            next(tmp_path.glob(".*.tmp")).unlink()
        return entry.features()

    ShardWriter(tmp_path, SETTINGS, 6).write([replace(entry, features=features)])
    assert (len(attempts), list(contents(tmp_path))) == (2, ["v"])


def test_a_flipped_byte_anywhere_is_reported_or_changes_nothing(tmp_path):
    path = write_shard(tmp_path, BAGS)
    intact, expected, reported = path.read_bytes(), contents(tmp_path), 0
    for position in range(0, len(intact), 7):
        flip_byte(path, position)
        try:
            assert contents(tmp_path) == expected, position
        except DamagedShardError as error:
            reported += path.name in str(error)
        path.write_bytes(intact)
    assert reported > 100


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_truncated_shard_is_named_rather_than_left_out(tmp_path, kept):
    write_shard(tmp_path, {"other": rows(1)})
    path = write_shard(tmp_path, BAGS)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(DamagedShardError, match=path.name):
        open_cache(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with h5py.File(write_shard(tmp_path, BAGS), "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        open_cache(tmp_path)


@pytest.mark.parametrize("storage", [None, {"chunks": True}, {"compression": "gzip"}])
@pytest.mark.parametrize("feature_type", ["f2", ">f2", "f4", "f8"])
@pytest.mark.parametrize("text_type", ["S20", h5py.string_dtype()])
def test_the_four_datasets_alone_are_a_cache(tmp_path, storage, feature_type, text_type):
    path = write_own_shard(
        tmp_path / "mine.h5",
        {name: bag.astype(feature_type) for name, bag in BAGS.items()},
        storage=storage,
        features=np.concatenate(list(BAGS.values())).astype(feature_type),
        offsets=np.array([0, 3, 4, 9, 9], np.uint16),
        videos=np.array([name.encode() for name in BAGS], text_type),
    )
    cache = open_cache(path)
    assert (cache.settings, cache.roots, cache.video_path(0)) == (None, [], None)
    assert (cache.names, cache.fingerprints) == (sorted(BAGS), [""] * 4)
    assert cache.durations_seconds.tolist() == [5, 3, 0, 1]
    expected = np.concatenate([BAGS[name] for name in cache.names])
    np.testing.assert_array_equal(cache.read(range(4)).features, expected, strict=True)


@pytest.mark.parametrize(
    ("replaced", "cause"),
    [
        ({"features": np.full((9, 6), 1e5)}, "beyond float16"),
        ({"features": np.full((9, 6), 100_000)}, "beyond float16"),
        ({"features": np.full((9, 6), np.nan)}, '"a.mkv" are not finite'),
        ({"features": np.full((9, 6), -np.inf, "f2")}, "not finite"),
        ({"features": np.zeros(9)}, r"\[rows, dim\]"),
        ({"features": np.zeros((9, 0))}, "0 features a row"),
        ({"features": None}, "no `features`"),
        ({"features": h5py.Empty("f4")}, "`features` is"),
        ({"times": np.zeros(8)}, "8 `times` for 9 rows"),
        ({"times": np.full(9, np.nan)}, "not finite"),
        ({"times": -np.arange(9.0)}, "decrease"),
        ({"offsets": [0, 3, 4, 9]}, "one more `offsets`"),
        ({"offsets": [0, 3, 4, 8, 8]}, "not from 0 to 9"),
        ({"offsets": [0, 4, 3, 9, 9]}, "decrease"),
        ({"offsets": [0.0, 3, 4, 9, 9]}, "integers"),
        ({"videos": [1, 2, 3, 4]}, "strings"),
        ({"videos": ["a", "b", "a", "c"]}, '"a" is in'),
        ({"videos": ["a", "b", "", "c"]}, "empty name"),
    ],
)
def test_a_fault_in_ones_own_shard_is_named(tmp_path, replaced, cause):
    path = write_own_shard(tmp_path / "mine.h5", BAGS, **replaced)
    with pytest.raises(InputError, match=f"(?=.*mine.h5).*{cause}"):
        open_cache(path).read(range(4))


def test_shards_of_other_widths_or_makers_do_not_mix(tmp_path):
    write_own_shard(tmp_path / "a.h5", BAGS)
    other = write_own_shard(tmp_path / "b.h5", {"x": rows(2, dim=7)})
    with pytest.raises(InputError, match="6 features a row, not 7"):
        open_cache(tmp_path)
    write_shard(tmp_path / "ours", {"x": rows(2)}).replace(other)
    with pytest.raises(InputError, match="other software"):
        open_cache(tmp_path)


@pytest.mark.parametrize("way", ["external link", "soft link", "storage", "virtual"])
def test_a_shard_never_leads_to_another_file(tmp_path, way):
    other = write_own_shard(tmp_path / "other.hdf", BAGS)
    path = write_own_shard(tmp_path / "mine.h5", BAGS, features=None)
    with h5py.File(path, "r+") as file:
        if way == "external link":
            file["features"] = h5py.ExternalLink(other, "features")
        elif way == "soft link":
            file["outside"] = h5py.ExternalLink(other, "features")
            file["features"] = h5py.SoftLink("/outside")
        elif way == "storage":
            file.create_dataset("features", (9, 6), "f2", external=[(other, 0, 108)])
        else:
            layout = h5py.VirtualLayout((9, 6), "f2")
            layout[:] = h5py.VirtualSource(str(other), "features", (9, 6))
            file.create_virtual_dataset("features", layout)
    with pytest.raises(InputError, match="never read"):
        open_cache(path)


def test_what_is_no_cache_is_called_so(tmp_path):
    with pytest.raises(InputError, match="no feature cache"):
        open_cache(tmp_path / "absent")
    (tmp_path / "._a.h5").write_text("a macOS resource fork")
    with pytest.raises(InputError, match="holds no features"):
        open_cache(tmp_path)
    (tmp_path / "notes.h5").write_text("text")
    with pytest.raises(InputError, match=r"notes\.h5 is damaged or not a feature shard"):
        open_cache(tmp_path)


def test_copies_alone_have_shared_fingerprints(tmp_path):
    write_shard(tmp_path, {"a": np.ones((1, 2)), "c": np.ones((1, 2))}, fingerprint="1" * 32)
    write_shard(tmp_path, {"b": np.ones((1, 2))}, fingerprint="2" * 32)
    assert open_cache(tmp_path).shared_fingerprints() == ["1" * 32, "", "1" * 32]
