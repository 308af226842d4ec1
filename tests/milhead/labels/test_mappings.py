import json

import pytest

from extract.errors import InputError
from milhead.labels import Segment, read_segments, resolve_labels
from tests.milhead.labels.conftest import tags_by_video


@pytest.mark.parametrize(
    "content",
    [
        '{"a/0.mp4": ["cat", "dog"], "17": "dog"}',
        '{"a/0.mp4": "cat", "17": "dog", "a/0.mp4": "dog", "café": null}',
        '{"labels": {"a/0.mp4": {"tags": "cat;dog"}, "17": {"label": "dog"}}, "version": 2}',
        '{"a/0.mp4": {"cat": 1, "dog": true}, "17": {"cat": 0, "dog": 1}}',
        '{"cat": ["a/0.mp4"], "dog": ["a/0.mp4", "17.mp4"]}',
        '[{"video": "a/0.mp4", "tags": ["cat", "dog"]}, {"id": 17, "tags": ["dog"]}]',
    ],
)
def test_json_shapes_give_one_result(read, content):
    labels = read(content, name="a.json")
    assert tags_by_video(labels) == {"a/0.mp4": {"cat", "dog"}, "c/17.mp4": {"dog"}}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('{"train": {"0": ["cat"]}, "Test": {"17": []}}', "a.json"),
        (
            '{"id": 0, "tag": "cat", "split": "train"}\n{"id": 17, "tags": [], "split": "test"}',
            "a.jsonl",
        ),
    ],
)
def test_json_gives_splits(read, content, name):
    assert read(content, name=name).splits == ("train", "test")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"17": ["cat"],}', "not valid JSON.*line 1"),
        ("[" * 100_000, "not valid JSON"),
        ('{"17": ' + "[" * 600 + "]" * 600 + "}", '"17" has a list'),
        ('{"17": {"duration": 3.5}}', 'has no "tags"'),
        ('["17"]', "expected a mapping"),
    ],
    ids=range(5),
)
def test_bad_json_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name="a.json")


def test_activitynet_test_videos_are_unlabelled_and_its_spans_are_segments(write):
    spans = [{"label": "Ballet", "segment": span} for span in ([1.5, 8], [9, 9])]
    database = {
        "-aaaaaaaaaa": {"subset": "validation", "annotations": spans},
        "bbbbbbbbbbb": {"subset": "testing", "annotations": []},
    }
    path = write(json.dumps({"version": "1.3", "database": database}), "activity_net.json")
    videos = ["v_-aaaaaaaaaa.mp4", "v_bbbbbbbbbbb.mkv"]
    labels = resolve_labels(videos, path.parent)
    assert (labels.splits, labels.unlabelled) == (("val",), ("v_bbbbbbbbbbb.mkv",))
    assert read_segments(path, videos) == [Segment(videos[0], "Ballet", 1.5, 8)]
