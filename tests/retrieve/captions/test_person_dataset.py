import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from extract.errors import InputError
from retrieve.captions import complete_splits, read_captions, read_tracks

IDS = [f"id{number:09}" for number in range(19_994)]
BOXES = [[0.1, 0.2, 0.4, 0.9], [-1, -1, -1, -1]]
ACTIVITYNET = "activity_net.v1-3.min.json"


@pytest.fixture(scope="module")
def cache(make_cache):
    return make_cache([f"v_{IDS[at]}.mp4" for at in (0, 1, 2, 15_000)])


@pytest.fixture
def save(write):
    return lambda name, document: write(json.dumps(document), name)


@pytest.fixture
def save_split(save):
    def save_split(split, video, seconds, **person):
        save(f"{split}_shots.json", [{"id": 1, "an_video_id": video, "annotated_seconds": seconds}])
        person = {"id": 1, "shot_id": 1, "descriptions": [2, 1], "boxes": BOXES, **person}
        save(f"{split}_people.json", [person])
        texts = [{"id": at, "description": f"{split} {at}"} for at in (1, 2)]
        return save(f"{split}_descriptions.json", texts)

    return save_split


@pytest.mark.parametrize(
    ("name", "document"),
    [
        (ACTIVITYNET, {"version": "VERSION 1.3", "database": {key: {} for key in IDS[::-1]}}),
        ("video2fps.json", dict.fromkeys(IDS[::-1], 30)),
    ],
)
def test_any_file_gives_all_splits(cache, save, save_split, tmp_path, name, document):
    save(name, document)
    save_split("train", 15_000, [0, 1])
    for path in (save_split("test", 15_000, [3, 4]), tmp_path):
        captions = read_captions(path, cache)
        assert captions.texts == ["train 2", "train 1", "test 2", "test 1"]
        assert captions.subject_of.tolist() == [0, 0, 1, 1]
        found = [(one.video, one.split, one.clip_seconds) for one in captions.subjects]
        assert found == [(3, "train", (0, 1)), (3, "test", (3, 4))]
    assert [one.split for one in complete_splits(captions, cache, 0).subjects] == ["train", "test"]
    track = read_tracks(tmp_path, cache, None)[1].track
    assert track.times_seconds.tolist() == [3, 4]
    assert_allclose(track.boxes, [BOXES[0], [np.nan] * 4])


@pytest.mark.parametrize(
    ("ids", "message"),
    [(None, "no file there lists them"), (IDS[1:], "has 19,993"), (IDS[:600], "has 600")],
)
def test_a_video_is_never_taken_from_a_part_of_the_list(cache, save, save_split, ids, message):
    if ids:
        save("video2fps.json", dict.fromkeys(ids, 30))
    with pytest.raises(InputError, match=f"{message}. Put the whole {ACTIVITYNET}"):
        read_captions(save_split("test", 14_999, [3, 4]), cache)


@pytest.mark.parametrize("form", ["{}", "v_{}", "v_{}.mp4"])
def test_the_first_shots_are_not_matched_to_the_few_videos_that_were_fetched(
    cache, save, save_split, form
):
    save("video2fps.json", {form.format(IDS[at]): 30 for at in (0, 2, 15_000)})
    with pytest.raises(InputError, match="cannot tell which videos"):
        read_captions(save_split("test", 1, [3, 4]), cache)


def test_a_set_of_ones_own_has_its_own_list(make_cache, save, save_split):
    cache = make_cache(["garden.mp4", "kitchen.mp4", "street.mp4"])
    save("video2fps.json", dict.fromkeys(["street", "garden", "kitchen"], 30))
    path = save_split("test", 1, [3, 4])
    assert read_captions(path, cache).subjects[0].video == 1
    save(ACTIVITYNET, {"database": dict.fromkeys(["kitchen", "street"])})
    with pytest.raises(InputError, match="cannot tell which videos"):
        read_captions(path, cache)


def test_a_short_list_of_youtube_ids_serves_if_each_has_a_shot(cache, save, save_split):
    save("video2fps.json", dict.fromkeys(IDS[1:3], 30))
    save_split("train", 1, [0, 1])
    captions = read_captions(save_split("test", 0, [0, 1]), cache)
    assert [(one.video, one.split) for one in captions.subjects] == [(1, "test"), (2, "train")]


@pytest.mark.parametrize(
    ("seconds", "person", "message"),
    [
        ([0, 1], {}, "is in both train and test"),
        ([0.5, 2], {}, "has 0 to 1 s in train, and 0.5 to 2 s in test"),
        ([1], {"boxes": BOXES[:1]}, "Keep clips that overlap in one split"),
        ([30, 31], {}, "lasts 5 s"),
        ([2, 3, 4], {}, "each of the shot's 3 annotated seconds"),
        ([], {"boxes": []}, "each of the shot's 0"),
        ([3, 4], {"boxes": [[10, 20, 40, 90]] * 2}, "Give fractions"),
        ([3, 4], {"boxes": None}, 'record 1 has no "boxes"'),
        ([3, 4], {"shot_id": 9}, 'test_shots.json has no id "9"'),
        ([3, 4], {"descriptions": [[1]]}, "test_descriptions.json has no id"),
    ],
)
def test_damaged_files_are_refused(cache, save, save_split, seconds, person, message):
    save("video2fps.json", {IDS[1]: 30})
    save_split("train", 0, [0, 1])
    with pytest.raises(InputError, match=message):
        read_captions(save_split("test", 0, seconds, **person), cache)


def test_tracks_need_no_descriptions(cache, save, save_split, tmp_path):
    save("video2fps.json", {IDS[1]: 30})
    save_split("val", 0, [0, 1]).unlink()
    assert len(read_tracks(tmp_path, cache, None)) == 1
    with pytest.raises(InputError, match=r"lacks val_descriptions\.json"):
        read_captions(tmp_path, cache)
