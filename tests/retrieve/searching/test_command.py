import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from extract.errors import InputError
from extract.settings import Sampling
from milhead.commands import main
from retrieve.searching.searcher import Searcher, search
from tests.retrieve.people_caches import make_tube, write_people
from tests.retrieve.planted import DIM, KINDS
from tests.retrieve.searching.clips import QUERY, clip, one_of_each
from tests.shards import SETTINGS, write_shard


@pytest.fixture
def run(retriever, tmp_path):
    places = ["--model", retriever.folder, "--features", tmp_path / "features"]
    return lambda *words: CliRunner().invoke(main, ["search", *map(str, [*words, *places])])


def lines_of(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def person(colour, action, **tube):
    return make_tube(**tube), np.hstack([clip((colour, action, 3)), clip(("green", "jumps", 3))])


def test_each_sentence_finds_its_video(retriever, tmp_path):
    searcher = Searcher(retriever.folder, write_shard(tmp_path, one_of_each(frames=4)))
    found = [searcher.search(f"someone in {c} {a}", top=1)[0].video for c, a in KINDS]
    assert found == list(one_of_each())


def test_a_short_event_in_a_long_video_is_found_with_its_time(run, tmp_path):
    long = clip(("blue", "swims", 300), ("red", "runs", 6), ("green", "jumps", 294))
    write_shard(tmp_path / "features", {"long.mp4": long, "near.mp4": clip(("red", "swims", 9))})
    first, second = lines_of(run(QUERY, "--json"))
    assert first.pop("score") > second["score"]
    assert first == {"video": "long.mp4", "start": 299.5, "end": 305.5}
    header, row = run(QUERY, "--top", 1).stdout.splitlines()
    assert header.split() == ["rank", "score", "start", "end", "video"]
    assert row.split()[2:] == ["4:59.5", "5:05.5", "long.mp4"]


def test_copies_of_a_still_tie_in_order_of_name_and_names_stay_text(run, tmp_path):
    stills = dict.fromkeys(["b.jpg", "a\x1b[2J.jpg"], clip(("red", "runs", 1)))
    settings = replace(SETTINGS, sampling=Sampling(stills=True))
    write_shard(tmp_path / "features", stills, settings=settings)
    names = [line.split()[2:] for line in run(QUERY).stdout.splitlines()]
    assert names == [["picture"], ["a\\x1b[2J.jpg"], ["b.jpg"]]


def test_tubes_come_with_boxes_and_keeping_fewer_computes_nothing(run, tmp_path, embedded):
    wanted = person("red", "runs", box=(0.5, 0.25, 0.75, 1), start_seconds=2, score=0.1)
    videos = {
        "a.mp4": [person("blue", "swims", score=0.9), person("yellow", "sleeps", score=0.2)],
        "b.mp4": [],
        "c.mp4": [person("red", "swims", score=0.8), wanted],
    }
    write_people(tmp_path / "features", videos)
    best_two = lines_of(run(QUERY, "--json", "--keep-tubes", 2))
    assert embedded() == 4
    every = lines_of(run(QUERY, "--json"))
    assert (embedded(), len(every)) == (0, 4)
    assert [line["video"] for line in best_two] == ["c.mp4", "a.mp4"]
    assert all(line in every[1:] for line in best_two)
    boxes = [{"time": time, "x1": 0.5, "y1": 0.25, "x2": 0.75, "y2": 1} for time in (2, 2.5)]
    del every[0]["score"]
    place = {"video": "c.mp4", "start": 2, "end": 3, "width": 96, "height": 64}
    assert every[0] == place | {"boxes": boxes}
    assert "0.50 0.25 0.75 1.00  c.mp4" in run(QUERY).stdout.splitlines()[1]


def test_a_cache_without_people_gives_no_hits_and_says_why(run, tmp_path):
    write_people(tmp_path / "features", {"a.mp4": []}, dim=DIM)
    result = run(QUERY, "--html", tmp_path / "hits.html")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "holds no tubes" in result.stderr
    assert "0 hits" in (tmp_path / "hits.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (" \n", "is empty"),
        ("?!", "has no words"),
        ("zebra Xylophone zebra", '"zebra", "xylophone" are unknown'),
        ("red " * 501, "2,004 characters"),
    ],
    ids=range(5),
)
def test_a_useless_query_is_refused_before_the_cache_is_opened(run, text, message):
    result = run(text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_an_empty_query_does_not_wait_for_torch():
    code = "import sys; sys.modules['torch'] = None; from milhead.commands import main; main()"
    words = [sys.executable, "-c", code, "search", "", "--features", "none"]
    assert "is empty" in subprocess.run(words, capture_output=True, text=True).stderr


def test_some_unknown_words_get_one_note(run, tmp_path):
    write_shard(tmp_path / "features", one_of_each())
    result = run("a red zebra runs", "--json")
    assert lines_of(result)[0]["video"] == "red_runs.mp4"
    assert result.stderr.count('does not know "zebra"\n') == 1


def test_other_features_and_bad_numbers_are_refused(retriever, tmp_path):
    write_shard(tmp_path, one_of_each(), settings=replace(SETTINGS, weights_digest="f" * 16))
    for options, message in [
        ({}, "other features"),
        ({"top": 0}, "--top is 0"),
        ({"keep_tubes": 3}, "holds no tubes"),
    ]:
        with pytest.raises(InputError, match=message):
            search(QUERY, retriever, features=tmp_path, **options)


def test_a_file_in_the_way_of_the_page_is_kept_and_refused_first(run, tmp_path):
    (tmp_path / "mine.html").write_text("<title>Mine</title>")
    assert "Give --html another name" in run(QUERY, "--html", tmp_path / "mine.html").stderr
    assert (tmp_path / "mine.html").read_text() == "<title>Mine</title>"
