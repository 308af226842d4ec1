"""R@K against plain loops, and never on what was learned from."""

import json
import shutil
import statistics

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from extract.errors import InputError
from extract.store.cache import open_cache
from milhead.commands import main
from retrieve.captions import Captions, Subject
from retrieve.evaluation.evaluating import evaluate_retrieval
from retrieve.evaluation.held_out import Past
from retrieve.evaluation.recall import Questions, Ranks
from retrieve.items import open_items
from retrieve.ranking import first_hit_ranks
from retrieve.retriever import KnownVideos
from retrieve.searching.embedding import Embedded
from tests.retrieve.people_caches import make_tube, write_people
from tests.retrieve.planted import KINDS, captions_of, rows_of, write_csv
from tests.shards import write_own_shard, write_shard


def summary(ranks):
    median = statistics.median(ranks)
    recalls = [sum(rank <= k for rank in ranks) / len(ranks) for k in (1, 5, 10)]
    return Ranks(*recalls, None if median == np.inf else median)


def rank_by_sorting(scores, right):
    order = sorted(range(len(scores)), key=lambda at: (-scores[at], at in right))
    return next((place for place, at in enumerate(order, 1) if at in right), np.inf)


@pytest.mark.parametrize("scores_at_once", [1, 100, 10**6])
def test_ranks_equal_plain_loops_with_ties_windows_and_videos_without_tubes(
    tmp_path, monkeypatch, scores_at_once
):
    monkeypatch.setattr("retrieve.ranking.SCORES_AT_ONCE", scores_at_once)
    rng, tube = np.random.default_rng(0), (make_tube(), np.ones((1, 2)))
    items = open_items(write_people(tmp_path, {f"{at:02}": [tube] * (at % 4) for at in range(14)}))
    owners = rng.permutation(np.append(np.arange(14), rng.integers(14, size=20)))
    captions = Captions(
        "", list(map(str, range(len(owners)))), owners, [Subject(at) for at in range(14)]
    )
    offsets = np.append(0, rng.integers(1, 4, len(items)).cumsum())
    texts, vectors = (rng.integers(-2, 3, (count, 3)) for count in (len(owners), offsets[-1]))
    embedded = Embedded(torch.tensor(vectors).float(), offsets, np.zeros((offsets[-1], 2)))

    scores = np.array(
        [
            [max(vectors[offsets[at] : offsets[at + 1]] @ text) for at in range(len(items))]
            for text in texts
        ]
    )
    tubes_of = [np.flatnonzero(items.videos == video).tolist() for video in range(14)]
    to_item = [rank_by_sorting(row, tubes_of[at]) for row, at in zip(scores, owners, strict=True)]
    to_text = [
        rank_by_sorting(scores[:, tubes[0]], np.flatnonzero(owners == video)) if tubes else np.inf
        for video, tubes in enumerate(tubes_of)
    ]
    asked = Questions.of(captions, items)
    assert asked.lost_count == 4
    assert asked.rank(torch.tensor(texts).float(), embedded) == (summary(to_item), summary(to_text))


def test_a_copy_of_an_items_own_caption_is_no_wrong_answer(planted, tmp_path):
    rows = [
        (f"test3/{colour}_{action}.mp4", colour.title() + "." * number, "test")
        for number, (colour, action) in enumerate(KINDS)
    ]
    captions = write_csv(tmp_path / "c.csv", [("video", "caption", "split"), *rows])
    arguments = f"--model={planted[0]}", f"--features={planted[1]}", f"--captions={captions}"
    shown = CliRunner().invoke(main, ["evaluate-retrieval", *arguments]).stdout
    assert "still to text  1.000" in shown
    assert "text to still  0.250" in shown and "cannot pass 0.250" in shown
    assert "video" not in shown


def test_a_model_that_scores_all_alike_ranks_the_answer_last():
    hits = np.arange(7), np.arange(7)
    assert first_hit_ranks(torch.ones(7, 2), torch.ones(7, 2), hits).tolist() == [7] * 7
    assert first_hit_ranks(torch.ones(2, 2), torch.ones(0, 2), (hits[0][:0],) * 2).tolist() == [
        np.inf,
        np.inf,
    ]


def test_the_command_scores_the_test_split_and_says_so(planted):
    model, features, captions = planted
    arguments = ["--model", model, "--features", features, "--captions", captions]
    arguments = ["evaluate-retrieval", *map(str, arguments)]
    found = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    perfect = {"r1": 1, "r5": 1, "r10": 1, "median_rank": 1}
    assert found["text_to_item"] == found["item_to_text"] == perfect
    assert (found["split"], found["kind"], found["tubes"]) == ("test", "stills", None)
    assert (found["counts"]["captions"], found["counts"]["items"]) == (32, 16)
    shown = CliRunner().invoke(main, [*arguments, "--split", "val"]).stdout
    assert "text to still  1.000" in shown
    assert "32 captions and 16 stills" in shown and "its val split" in shown


def scored_folders(result):
    asked = result.questions
    return {asked.items.cache.names[video].split("/")[0] for video in asked.items.videos}


def test_captions_without_splits_use_the_hold_out_and_new_videos(planted, tmp_path):
    model, features, _ = planted
    shutil.copytree(features, tmp_path / "more")
    rng = np.random.default_rng(1)
    write_shard(tmp_path / "more", {f"{at}/a.mp4": rows_of(*KINDS[0], 1, rng) for at in ("x", "y")})
    rows = [
        (name, "red", "same" if name.startswith(("y/", "train0/red_runs")) else "")
        for name in open_cache(tmp_path / "more").names
    ]
    captions = write_csv(tmp_path / "plain.csv", [("video", "caption", "group"), *rows])
    result = evaluate_retrieval(model, tmp_path / "more", captions)
    assert scored_folders(result) == {"test3", "x"}  # y is in a training video's group.
    assert "16 stills that the retriever held out" in result.to_json()["captions"]
    validated = evaluate_retrieval(model, tmp_path / "more", captions, split="val")
    assert scored_folders(validated) == {"val2"}


@pytest.mark.parametrize(
    ("origin", "split"), [("train", "test"), ("val", "test"), ("train", "val")]
)
def test_a_renamed_copy_of_a_learned_video_is_refused(planted, tmp_path, origin, split):
    model, features, _ = planted
    cache = open_cache(features)
    video = next(at for at, name in enumerate(cache.names) if name.startswith(origin))
    write_shard(tmp_path / "new", {"copy.mp4": cache.read([video]).features})
    captions = write_csv(
        tmp_path / "c.csv", [("video", "caption", "split"), ("copy.mp4", "red", split)]
    )
    with pytest.raises(InputError, match=f'trained with 1 {split} still .*"copy.mp4"'):
        evaluate_retrieval(model, tmp_path / "new", captions, split=split)


def test_a_known_name_with_other_content_is_new_but_warned_of(planted, tmp_path, caplog):
    name = "train0/red_runs.mp4"
    write_shard(tmp_path / "new", {name: rows_of(*KINDS[0], 9, np.random.default_rng(5))})
    rows = [("video", "caption"), (name, captions_of(*KINDS[0])[0])]
    result = evaluate_retrieval(planted[0], tmp_path / "new", write_csv(tmp_path / "c.csv", rows))
    assert result.text_to_item.r1 == 1
    assert "names that the retriever knows but other content" in caplog.text


def test_features_of_other_software_are_known_by_name(tmp_path):
    write_own_shard(tmp_path / "own" / "a.h5", {name: np.ones((1, 2), "f2") for name in "abc"})
    known = KnownVideos(["b", "c"], ["", ""], ["train", "test"])
    past = Past(known, open_items(open_cache(tmp_path / "own")))
    assert [past.learned_from(Subject(at), "test") for at in range(3)] == [False, True, False]


def test_a_clip_of_a_training_video_is_fair_only_if_none_of_it_was_learned(tmp_path):
    cache = write_people(tmp_path, {name: [(make_tube(), np.ones((1, 2)))] for name in "ab"})
    contents = [cache.fingerprints[at] for at in (0, 0, 0, 1)]
    clips = [(0, 0, 1), (1, 2, 4), (2, 6, 7)]
    known = KnownVideos(list("aaab"), contents, ["test", "train", "val", "train"], clips)
    past = Past(known, open_items(cache))
    learned = {(0, 1): False, (2, 4): True, (3, 5): True, (4, 4): True, (4, 6): False, None: True}
    for clip, expected in (learned | {(6, 7): True}).items():
        assert past.learned_from(Subject(0, "test", clip_seconds=clip), "test") == expected
    assert not past.learned_from(Subject(0, "val", clip_seconds=(6, 7)), "val")
    assert past.learned_from(Subject(1, "test", clip_seconds=(0, 1)), "test")


def test_what_cannot_be_scored_is_refused_with_the_way_out(planted, tmp_path):
    model, features, captions = planted
    rows = [("video", "caption"), ("val2/red_runs.mp4", "red"), ("train0/red_runs.mp4", "red")]
    for arguments, message in (
        ({}, "nothing to score"),
        ({"labels": captions}, "Add --boxes"),
        ({"boxes": captions}, "find-people"),
        ({"captions": captions, "keep_tubes": 3}, "holds no tubes"),
        ({"captions": captions, "split": "train"}, "choose from test, val"),
        ({"captions": write_csv(tmp_path / "c.csv", rows)}, "no test still.*--split val"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate_retrieval(model, features, **arguments)
