from collections import Counter

import pytest

from extract.errors import InputError
from retrieve.captions import complete_splits, read_captions, splits

NAMES = [f"{at:03}.mp4" for at in range(200)]


@pytest.fixture(scope="module")
def cache(make_cache):
    """The last ten videos are copies of the first ten."""
    return make_cache(NAMES, dict(zip(NAMES[190:], NAMES, strict=False)))


def table(rows):
    return "video,caption,split,group,person\n" + "\n".join(
        f"{video},Some words,{rest}" for video, rest in rows
    )


def sizes(captions):
    return Counter(subject.split for subject in captions.subjects)


def test_made_splits_depend_on_the_seed_and_not_on_the_order_of_rows(cache, write):
    rows = [(at, "") for at in range(100)]
    captions, backwards = (read_captions(write(table(rows[::by])), cache) for by in (1, -1))
    made = complete_splits(captions, cache, 3)
    assert sizes(made) == {"train": 68, "val": 12, "test": 20}
    assert made.source.endswith("with test and val held out automatically (seed 3)")
    assert made.subjects == complete_splits(backwards, cache, 3).subjects
    assert made.subjects != complete_splits(captions, cache, 4).subjects


def test_given_splits_are_kept_and_val_is_capped(cache, write, monkeypatch):
    monkeypatch.setattr(splits, "MAX_VAL_VIDEOS", 5)
    rows = [(at, "test" if at < 10 else "") for at in range(100)]
    made = complete_splits(read_captions(write(table(rows)), cache), cache, 0)
    assert sizes(made) == {"train": 85, "val": 5, "test": 10}
    assert [subject.video for subject in made.in_split("test").subjects] == list(range(10))
    assert complete_splits(made, cache, 1).subjects == made.subjects


@pytest.mark.parametrize("seed", range(3))
def test_people_copies_and_groups_stay_together(cache, write, seed):
    rows = [(at, f",{at // 4 if at < 100 else ''},{who}") for at in range(200) for who in "xy"]
    made = complete_splits(read_captions(write(table(rows)), cache), cache, seed)
    split_of = [subject.split for subject in made.subjects[::2]]
    assert split_of == [subject.split for subject in made.subjects[1::2]]
    assert split_of[:10] == split_of[190:]
    assert all(len(set(split_of[at : at + 4])) == 1 for at in range(0, 100, 4))
    assert 35 <= split_of.count("test") <= 45


def test_a_stray_copy_of_a_test_video_does_not_train_and_many_are_refused(cache, write, caplog):
    rows = [(at, "train" if at < 100 else "test") for at in range(200)]
    captions = read_captions(write(table(rows[:191])), cache)
    assert [subject.video for subject in captions.subjects] == list(range(1, 191))
    assert len(captions.texts) == 190
    assert "have the same content" in caplog.text
    with pytest.raises(InputError, match="have the same content"):
        read_captions(write(table(rows)), cache)


@pytest.mark.parametrize(
    ("given", "expected", "note"),
    [
        (["", "", ""], {"train": 2, "test": 1}, ".csv, with test held out automatically (seed 0)"),
        (["train", "train", "test"], {"train": 2, "test": 1}, ".csv"),
        (["train", "train", "val"], {"train": 2, "val": 1}, ".csv"),
    ],
)
def test_no_video_is_spent_on_a_val_of_one(cache, write, given, expected, note):
    made = complete_splits(read_captions(write(table(enumerate(given))), cache), cache, 0)
    assert sizes(made) == expected and made.source.endswith(note)
