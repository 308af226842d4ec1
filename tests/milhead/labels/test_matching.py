from pathlib import Path

import pytest

from extract.errors import InputError
from milhead.labels import matching
from milhead.labels.matching import match_names

CACHE = [
    *("a/0.mp4", "a/1.mp4", "b/1.mp4", "a/2.mp4", "a/2.mkv", "cafe\u0301.MOV", "take.mp4"),
    *("007.mp4", "v_abcdefghijk.mp4", "my_holidays.mp4", "x/y/deep.mp4", "odd.cine"),
]


def matches(names, cache=CACHE, root="/data/videos"):
    found = match_names(names, cache, [Path(root)], "labels.csv")
    return [cache[at] if at >= 0 else None for at in found]


@pytest.mark.parametrize(
    ("name", "video"),
    [
        *((name, "a/0.mp4") for name in ("a/0.mp4", "a\\0.mp4", "./a/0.mp4", "0.mp4", "0", "a/0")),
        *(
            (name, "a/0.mp4")
            for name in ("a/0.avi", "A/0.MP4", "videos/a/0.mp4", "C:\\me\\a\\0.mp4")
        ),
        ("/data/videos/b/1.mp4", "b/1.mp4"),
        ("2.mkv", "a/2.mkv"),
        ("café.mov", "cafe\u0301.MOV"),
        ("7", "007.mp4"),
        ("7.0", "007.mp4"),
        ("abcdefghijk", "v_abcdefghijk.mp4"),
        ("y/deep.mp4", "x/y/deep.mp4"),
        ("odd", "odd.cine"),
    ],
)
def test_a_video_is_found_by_path_name_stem_or_id(name, video):
    assert matches([name]) == [video]


@pytest.mark.parametrize(
    "name",
    ["b/0.mp4", "z/y/deep.mp4", "take.2", "7.mp4", "v_my_holidays.mp4", "/data/videos/b/take.mp4"],
)
def test_a_similar_name_is_no_match(name):
    assert matches([name]) == [None]


@pytest.mark.parametrize(
    ("name", "candidates"), [("1.mp4", '"a/1.mp4", "b/1.mp4"'), ("a/2", '"a/2.mp4", "a/2.mkv"')]
)
def test_an_ambiguous_name_lists_its_candidates(name, candidates):
    with pytest.raises(InputError, match=candidates):
        matches([name])


def test_a_row_for_an_absent_twin_does_not_label_the_cached_one():
    assert matches(["a/0.mkv", "a/0.mp4", "0"]) == [None, "a/0.mp4", "a/0.mp4"]


@pytest.mark.parametrize("prefix", ["", "/another/machine/"])
def test_rows_for_other_folders_do_not_label_a_cache_of_one_folder(prefix):
    names = [prefix + name for name in ("b/0.mp4", "a/0.mp4", "b/1.mp4")]
    assert matches(names, ["0.mp4", "1.mp4"], "/data/a") == [None, "0.mp4", None]


def test_a_whole_path_to_an_absent_video_is_not_taken_for_the_end_of_another():
    assert matches(["cat/0.mp4"], ["cat/1.mp4", "old/cat/0.mp4"]) == [None]
    assert matches(["0.mp4", "a/0.mp4"], ["1.mp4", "a/0.mp4"]) == [None, "a/0.mp4"]


def test_training_paths_do_not_label_a_cache_of_the_test_folder():
    assert matches(["train/cat/0.mp4"], ["cat/0.mp4"], "/data/test") == [None]


def test_two_rows_that_fit_one_video_equally_are_refused():
    with pytest.raises(InputError, match=r'both "a/0\.mp4" and "b/0\.mp4"'):
        matches(["a/0.mp4", "b/0.mp4"], ["0.mp4"])


@pytest.mark.parametrize(("cached", "listed"), [("video.mp4", "video.avi"), ("007.mp4", "7")])
def test_work_is_linear_when_all_files_share_a_name(monkeypatch, cached, listed):
    fits, fit = [], matching._Matcher._fit
    monkeypatch.setattr(matching._Matcher, "_fit", lambda *a: fits.append(1) or fit(*a))
    cache = [f"{number}/camera/{cached}" for number in range(300)]
    assert matches([f"{number}/camera/{listed}" for number in range(300)], cache) == cache
    assert len(fits) <= 300
