"""What a release stored opens in every later one. These files are never made again.

`version-1` was written by commit 54a1faa from random features, and `tags.jsonl` is what that
commit's `tag --json` printed. `people-and-retriever` has a people cache (version 2) and a retriever
(version 1) from 0.2.0, and what its `search --json` printed.
"""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import milhead
from milhead.commands import main
from tests.shards import SETTINGS, contents


@pytest.fixture
def version_1(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "version-1", tmp_path / "copy"))


def test_a_version_1_cache_opens_whole_and_compacts(version_1):
    cache, before = milhead.open_cache("features"), contents("features")
    assert (len(cache.names), cache.settings, cache.verify()) == (24, SETTINGS, {})
    assert cache.renamed == {"cat/0.mp4": "cat/renamed.mp4"}
    assert cache.damage(cache.names.index("cat/renamed.mp4")).endswith("near 2.0 s")
    milhead.compact_cache("features")
    assert len(list(Path("features").glob("*.h5"))) == 1
    assert contents("features") == before


def test_a_version_1_model_tags_as_it_did_and_knows_its_split(version_1):
    def found(text):
        videos = map(json.loads, text.splitlines())
        return {(one["video"], tag["tag"]): tag["score"] for one in videos for tag in one["tags"]}

    result = CliRunner().invoke(main, ["tag", "--features", "features", "--json"])
    expected = found(Path("tags.jsonl").read_text())
    assert found(result.stdout) == pytest.approx(expected, abs=0.02)  # bfloat16 or not.
    scores = json.loads(CliRunner().invoke(main, ["evaluate", "--json"]).stdout)
    assert (scores["videos"], scores["map"]) == (5, 1)


def test_a_version_1_retriever_searches_a_version_2_people_cache_as_it_did(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "people-and-retriever")
    query = ["search", "a man in green swims", "--features", "people", "--json"]
    hits = map(json.loads, CliRunner().invoke(main, query).stdout.splitlines())
    expected = map(json.loads, Path("hits.jsonl").read_text().splitlines())
    for hit, then in zip(hits, expected, strict=True):
        assert hit == then | {"score": pytest.approx(then["score"], abs=1e-3)}
    assert milhead.check_cache("people") == []
