from dataclasses import replace

import numpy as np
import pytest
import torch

from extract.store.cache import open_cache
from retrieve import items as items_module
from retrieve.items import open_items
from retrieve.searching.embedding import embed_items
from retrieve.searching.searcher import Searcher
from tests.retrieve.people_caches import make_tube, write_people
from tests.retrieve.searching.clips import QUERY, assert_as_without_index, clip
from tests.shards import write_own_shard, write_shard


def picture_of(retriever, rows):
    rows = rows.astype(np.float16).astype(np.float32)
    mean = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).mean(0, keepdims=True)
    return retriever.embed_rows(mean, np.arange(2), [slice(None)])[0]


@pytest.mark.parametrize("items_at_once", [1, 2, 4096])
def test_a_window_is_the_mean_of_three_seconds(retriever, tmp_path, monkeypatch, items_at_once):
    monkeypatch.setattr(items_module, "_MOST_AT_ONCE", items_at_once)
    a, b, c = (clip(("red", "runs", 2), ("blue", "swims", n), seed=n) for n in (7, 2, 4))
    write_shard(tmp_path, {"a": a, "b": b, "c": c})
    embedded = embed_items(retriever, open_items(open_cache(tmp_path)))
    assert embedded.offsets.tolist() == [0, 3, 4, 6]
    spans = [[0, 2.5], [2.5, 5.5], [5.5, 9], [0, 4], [0, 2.5], [2.5, 6]]
    assert embedded.spans_seconds.tolist() == spans
    windows = [a[:3], a[3:6], a[6:], b, c[:3], c[3:]]
    expected = torch.stack([picture_of(retriever, rows) for rows in windows])
    torch.testing.assert_close(embedded.vectors, expected, atol=1e-3, rtol=0)
    text = retriever.embed_texts([QUERY])
    best = [float((part @ text[0]).max()) for part in expected.split([3, 1, 2])]
    assert embedded.scores(text)[0].tolist() == pytest.approx(best, abs=1e-3)


def test_a_retriever_of_whole_videos_takes_them_whole(retriever, tmp_path):
    write_shard(tmp_path, {"a": clip(("red", "runs", 20))})
    embedded = embed_items(replace(retriever, kind="videos"), open_items(open_cache(tmp_path)))
    assert embedded.spans_seconds.tolist() == [[0, 20]]


@pytest.mark.parametrize(("longest_seconds", "window_count"), [(21, 1), (15, 1), (7, 3)])
def test_a_retriever_of_videos_cuts_only_much_longer_ones_and_still_finds_the_moment(
    retriever, tmp_path, longest_seconds, window_count
):
    rows = clip(("blue", "swims", 9), ("red", "runs", 3), ("blue", "swims", 9))
    write_shard(tmp_path, {"a": rows, "b": clip(("green", "jumps", 3))})
    record = replace(retriever.training, longest_seconds=longest_seconds)
    retriever = replace(retriever, kind="videos", training=record)
    embedded = embed_items(retriever, open_items(open_cache(tmp_path)))
    assert embedded.offsets[1] == window_count
    hits = Searcher(retriever, tmp_path).search(QUERY)
    spans = {hit.video: (hit.start_seconds, hit.end_seconds) for hit in hits}
    assert spans == {"a": (8.5, 11.5), "b": (0, 3)}
    assert_as_without_index(hits, retriever, tmp_path)


def test_frames_far_apart_are_a_window_each(retriever, tmp_path):
    times = np.array([0, 100, 1e9])
    path = write_own_shard(tmp_path / "own.h5", {"a": clip(("red", "runs", 3))}, times=times)
    embedded = embed_items(replace(retriever, settings=None), open_items(open_cache(path)))
    assert embedded.spans_seconds[:, 0].tolist() == [0, 50, 500_000_050]


def test_a_tube_is_read_by_its_box_from_its_own_start(retriever, tmp_path):
    box, frame = clip(("red", "runs", 6)), clip(("blue", "swims", 6))
    tube = make_tube(start_seconds=10.0, end_seconds=16.0)
    items = open_items(write_people(tmp_path, {"a": [(tube, np.hstack([box, frame]))]}))
    embedded = embed_items(retriever, items)
    assert embedded.spans_seconds.tolist() == [[10, 12.5], [12.5, 16]]
    expected = picture_of(retriever, box[3:])
    torch.testing.assert_close(embedded.vectors[1], expected, atol=1e-3, rtol=0)
    assert len(embed_items(replace(retriever, kind="tubes"), items).vectors) == 1
