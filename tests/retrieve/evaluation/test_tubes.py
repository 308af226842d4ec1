"""Tubes against true boxes: hits, recall, the AP of class names, and the plots."""

import json
from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.metrics import average_precision_score

from extract.errors import InputError
from extract.store.cache import open_cache
from milhead.commands import main
from retrieve.captions import Subject
from retrieve.evaluation.actions import Precision, chance_ap, detection_ap, name_in_words
from retrieve.evaluation.candidates import search_space
from retrieve.evaluation.evaluating import evaluate_retrieval
from retrieve.evaluation.plots import frequent_words, save_plots
from retrieve.training import train_retrieval
from retrieve.tubes import Track
from tests.retrieve.people_caches import make_tube, write_people
from tests.retrieve.planted import DIM, QUICK, rows_of, write_csv

LEFT, RIGHT = (0.0, 0.0, 0.4, 1.0), (0.6, 0.0, 1.0, 1.0)
BOX_HEADER = ("video", "person", "time", "x1", "y1", "x2", "y2")


def person(colour, action, box, score, start_seconds=0.0, end_seconds=3.0):
    rows = rows_of(colour, action, 2, np.random.default_rng(0))
    return make_tube(box, start_seconds, end_seconds, score), np.hstack([rows, np.ones((2, DIM))])


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """a's true tube is found exactly, b's by a tube thrice as long, and c's not at all."""
    folder = tmp_path_factory.mktemp("people")
    videos = {
        "a.mp4": [person("red", "runs", LEFT, 0.8), person("blue", "sleeps", RIGHT, 0.9)],
        "b.mp4": [person("green", "swims", LEFT, 0.7)],
        "c.mp4": [],
        "no_boxes.mp4": [person("red", "runs", LEFT, 0.95)],
        "no_tag.mp4": [person("yellow", "jumps", LEFT, 0.6)],
    }
    write_people(folder / "cache", videos)
    rows = [
        (video, "0", step / 2, *LEFT)
        for video, steps in (("a.mp4", 6), ("b.mp4", 2), ("c.mp4", 2))
        for step in range(steps)
    ]
    return folder / "cache", write_csv(folder / "boxes.csv", [BOX_HEADER, *rows])


def test_boxes_alone_give_both_recalls_without_a_retriever(people):
    cache, boxes = people
    found = evaluate_retrieval("nowhere", cache, boxes=boxes).to_json()
    assert found["text_to_item"] == dict.fromkeys(["r1", "r5", "r10", "median_rank"])
    tubes = found["tubes"]
    assert (tubes["true_tubes"], tubes["videos"], tubes["candidates"]) == (3, 3, 3)
    for kind, recall, s_loc in (("span", 2 / 3, 2 / 3), ("strict", 1 / 3, (1 + 1 / 3) / 3)):
        assert tubes[kind]["recall"] == pytest.approx(recall)
        assert tubes[kind]["mean_best_s_loc"] == pytest.approx(s_loc)
    assert [point["recall"] for point in tubes["span"]["curve"]] == [0, 1 / 3, 2 / 3]
    for point in tubes["span"]["curve"]:
        kept = evaluate_retrieval("nowhere", cache, boxes=boxes, keep_tubes=point["keep_tubes"])
        coverage = kept.tubes.by_kind["span"]
        assert coverage.recall == point["recall"] == pytest.approx(coverage.mean_best_s_loc)
    with pytest.raises(InputError, match="no cached video as val"):
        evaluate_retrieval("nowhere", cache, boxes=boxes, split="val")


def test_a_hit_needs_the_right_tube_and_an_unfound_person_is_a_miss(planted, people, tmp_path):
    cache, boxes = people
    rows = [("a.mp4", "blue sleeps"), ("b.mp4", "green swims"), ("c.mp4", "red runs")]
    captions = write_csv(tmp_path / "c.csv", [("video", "caption"), *rows])
    by_video = evaluate_retrieval(planted[0], cache, captions)
    assert (by_video.text_to_item.r1, by_video.questions.s_loc) == (2 / 3, None)
    by_box = evaluate_retrieval(planted[0], cache, captions, boxes=boxes)
    assert (by_box.text_to_item.r1, by_box.text_to_item.r10) == (1 / 3, 2 / 3)
    assert (by_box.item_to_text.r10, by_box.questions.s_loc) == (2 / 3, "span")
    one_tube = evaluate_retrieval(planted[0], cache, captions, boxes=boxes, keep_tubes=1)
    assert (one_tube.text_to_item.r10, one_tube.text_to_item.median_rank) == (0, None)


def test_a_test_set_without_any_tube_scores_nothing(planted, people, tmp_path):
    captions = write_csv(tmp_path / "c.csv", [("video", "caption"), ("c.mp4", "red runs")])
    found = evaluate_retrieval(planted[0], people[0], captions, boxes=people[1]).to_json()
    nothing = {"r1": 0, "r5": 0, "r10": 0, "median_rank": None}
    assert found["text_to_item"] == found["item_to_text"] == nothing


def write_shot(folder, split, seconds, described):
    """One split of the person dataset, from {description: boxes} in a shot of the video abc."""
    files = {
        "shots": [{"id": 1, "an_video_id": 0, "annotated_seconds": seconds}],
        "people": [
            {"id": at, "shot_id": 1, "descriptions": [at], "boxes": boxes}
            for at, boxes in enumerate(described.values())
        ],
        "descriptions": [{"id": at, "description": text} for at, text in enumerate(described)],
    }
    folder.mkdir(exist_ok=True)
    for name, records in files.items():
        (folder / f"{split}_{name}.json").write_text(json.dumps(records))
    (folder / "video2fps.json").write_text('{"abc": 25}')


def test_what_was_trained_on_in_one_clip_is_never_scored_whatever_the_files_say_later(tmp_path):
    tubes = [
        person("red", "runs", LEFT, 0.9, 0, 9),  # Runs on through all three clips.
        person("green", "swims", RIGHT, 0.8, 0, 2),
        person("blue", "jumps", RIGHT, 0.7, 3, 5),
        person("yellow", "sleeps", RIGHT, 0.6, 6, 8),
    ]
    cache = write_people(tmp_path / "cache", {"abc.mp4": tubes}).path
    described = {"one": [LEFT] * 2, "two": [RIGHT] * 2}
    for split, seconds in ("train", [0, 1]), ("val", [3, 4]), ("test", [6, 7]):
        write_shot(tmp_path / "all", split, seconds, described)
    retriever = train_retrieval(cache, tmp_path / "all", tmp_path / "r", replace(QUICK, epochs=1))
    assert retriever.training.item_counts == {"train": 2}  # Val is left with one tube.
    write_shot(tmp_path / "later", "test", [6, 7], described)
    for captions in "all", "later":
        asked = evaluate_retrieval(retriever, cache, tmp_path / captions).questions
        assert asked.items.tubes.numbers.tolist() == [3]
    write_shot(tmp_path / "later", "test", [0, 1], described)
    with pytest.raises(InputError, match="trained with 1 test video"):
        evaluate_retrieval(retriever, cache, tmp_path / "later")


def test_the_person_dataset_is_searched_in_its_test_clips_by_the_strict_s_loc(planted, tmp_path):
    tubes = [
        person("red", "runs", LEFT, 0.9, 0, 3),  # In the training clip.
        person("red", "runs", LEFT, 0.8, 5, 8),
        person("green", "swims", RIGHT, 0.7, 5, 8),  # Its person is there for a third of that.
    ]
    write_people(tmp_path / "cache", {"abc.mp4": tubes})
    absent = [-1] * 4
    write_shot(tmp_path, "train", [0, 1, 2], {"red runs": [LEFT] * 3})
    described = {"red runs": [LEFT] * 3, "green swims": [RIGHT, absent, absent]}
    write_shot(tmp_path, "test", [5, 6, 7], described)
    found = evaluate_retrieval(planted[0], tmp_path / "cache", tmp_path).to_json()
    assert (found["s_loc"], found["counts"]["items"]) == ("strict", 2)
    assert found["text_to_item"]["r1"] == found["text_to_item"]["r10"] == 0.5
    assert (found["tubes"]["span"]["recall"], found["tubes"]["strict"]["recall"]) == (1, 0.5)


def test_a_tube_that_was_trained_on_in_one_clip_is_no_candidate_in_the_next(tmp_path):
    tubes = [person("red", "runs", box, 0.9, 0, 8) for box in (LEFT, RIGHT)]
    cache = write_people(tmp_path, {"a.mp4": tubes})
    track = Track(np.array([0.0, 1.0]), np.float32([LEFT, LEFT]))
    learned = Subject(0, "train", track=track, clip_seconds=(0, 1))
    scored = [Subject(0, "test", clip_seconds=(5, 6))]
    assert search_space(cache, scored).tubes.numbers.tolist() == [0, 1]
    assert search_space(cache, scored, [learned]).tubes.numbers.tolist() == [1]


@pytest.fixture
def labels(tmp_path):
    tags = {"a": "RedRuns", "b": "green_swims", "c": "RedRuns", "no_boxes": "Other", "no_tag": ""}
    rows = [(f"{name}.mp4", tag) for name, tag in tags.items()]
    return write_csv(tmp_path / "labels.csv", [("video", "tags"), *rows])


def test_class_names_find_their_tubes_among_clips_with_boxes_or_no_tag(planted, people, labels):
    actions = evaluate_retrieval(planted[0], people[0], boxes=people[1], labels=labels).actions
    assert (actions.video_count, actions.candidate_count) == (4, 4)
    by_query = {one.query: one.by_kind for one in actions.classes}
    assert set(by_query) == {"red runs", "green swims"}
    chance = (1 + 1 / 2 + 1 / 3 + 1 / 4) / 4
    assert by_query["red runs"]["span"] == Precision(0.5, pytest.approx(chance / 2, rel=0.02))
    assert by_query["green swims"]["strict"] == Precision(0, 0)
    assert (actions.mean("span").ap, actions.mean("strict").ap) == (0.75, 0.25)


def test_a_clip_that_was_learned_from_is_left_out_of_action_ap(planted, people, labels, tmp_path):
    learned = open_cache(planted[1])
    content = learned.fingerprints[learned.names.index("train0/red_runs.mp4")]
    write_people(tmp_path / "p", {"a.mp4": [person("red", "runs", LEFT, 0.8)]}, fingerprint=content)
    write_people(tmp_path / "p", {"b.mp4": [person("green", "swims", LEFT, 0.7)]})
    actions = evaluate_retrieval(planted[0], tmp_path / "p", boxes=people[1], labels=labels).actions
    assert ([one.name for one in actions.classes], actions.candidate_count) == (["green_swims"], 1)


def test_the_command_prints_every_table_and_plots(planted, people, labels, tmp_path):
    captions = write_csv(tmp_path / "c.csv", [("video", "caption"), ("a.mp4", "red $\\runs{$ 人")])
    options = {"model": planted[0], "features": people[0], "boxes": people[1], "labels": labels}
    options |= {"captions": captions, "plots": tmp_path / "plots"}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    result = CliRunner().invoke(main, ["evaluate-retrieval", *arguments], catch_exceptions=False)
    for text in ("text to tube", "over the true tube's span", "mean best S_loc", "AP, strict"):
        assert text in result.stdout
    names = {"caption-lengths", "frequent-words", "people-per-clip", "tube-recall"}
    assert {path.stem for path in (tmp_path / "plots").glob("*.png")} == names


def test_only_an_earlier_plot_is_replaced(tmp_path):
    (tmp_path / "people-per-clip.png").write_text("mine")
    for _ in range(2):
        paths = save_plots(tmp_path, [], [Subject(0, person="anna")], None)
        assert paths == [tmp_path / "people-per-clip (2).png"]
    assert (tmp_path / "people-per-clip.png").read_text() == "mine"


def test_the_frequent_words_are_a_hundred_without_stop_words():
    counts = Counter({"the": 999, "s": 998} | {f"w{at}": at for at in range(150)})
    assert frequent_words(counts) == [(f"w{at}", at) for at in range(149, 49, -1)]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("WalkingWithDog", "walking with dog"),
        ("Swing-Bench", "swing-bench"),
        ("riding_horse", "riding horse"),
        ("BMXRace", "bmx race"),
        ("3D Printing", "3d printing"),
        ("ÜberÄrger", "über ärger"),
    ],
)
def test_a_class_name_is_put_in_words(name, words):
    assert name_in_words(name) == words


def fits_of(overlaps):
    return [(np.arange(len(row)), row) for row in overlaps]


def plain_ap(order, overlaps):
    free, total = set(range(len(overlaps))), 0
    for place, tube in enumerate(order, 1):
        if fitting := [true for true in free if overlaps[true, tube] > 0.5]:
            free.remove(max(fitting, key=lambda true: overlaps[true, tube]))
            total += (len(overlaps) - len(free)) / place
    return total / len(overlaps)


@pytest.mark.parametrize("seed", range(10))
def test_ap_equals_a_plain_loop_in_which_each_true_tube_matches_once(seed):
    rng = np.random.default_rng(seed)
    overlaps, scores = rng.random((6, 20)) ** 5, rng.random(20)
    expected = plain_ap(np.argsort(-scores), overlaps)
    assert detection_ap(scores, fits_of(overlaps)) == pytest.approx(expected)


def test_ap_with_ties_is_scikit_learns_times_the_share_of_true_tubes_found():
    scores = np.random.default_rng(0).integers(5, size=30).astype(float)
    overlaps = np.vstack([np.eye(30)[:8], np.full((2, 30), 0.5)])
    expected = 0.8 * average_precision_score(np.arange(30) < 8, scores)
    assert detection_ap(scores, fits_of(overlaps)) == pytest.approx(expected)


def test_chance_is_the_mean_ap_over_all_orders():
    overlaps = np.array([[0.9, 0.6, 0, 0, 0, 0], [0.7, 0, 0.8, 0, 0, 0], [0, 0, 0, 0.3, 0, 0]])
    expected = np.mean([plain_ap(order, overlaps) for order in permutations(range(6))])
    assert chance_ap(6, fits_of(overlaps)) == pytest.approx(expected, rel=0.01)


def test_chance_among_many_candidates_equals_shuffling_them_all():
    rng = np.random.default_rng(0)
    overlaps = np.hstack([rng.random((10, 30)) ** 6, np.zeros((10, 70))])
    shuffled = [plain_ap(rng.permutation(100), overlaps) for _ in range(2000)]
    assert chance_ap(100, fits_of(overlaps)) == pytest.approx(np.mean(shuffled), rel=0.03)
