"""`info` and `compact` on a cache."""

import json
import os
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from milhead.commands import main
from tests.shards import flip_byte, write_own_shard, write_shard


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.fixture
def shards(tmp_path):
    return [write_shard(tmp_path, {name: np.full((3, 8), ord(name))}) for name in "abc"]


def test_caches_made_apart_merge_by_copying_and_compact_into_one_shard(shards, tmp_path):
    shutil.copy(write_shard(tmp_path / "apart", {"d": np.ones((2, 8))}), tmp_path)
    assert "4 shards are now 1" in run("compact", tmp_path).stdout
    assert "nothing to compact" in run("compact", tmp_path).stdout
    result = run("info", tmp_path, "--check", "--json")
    facts = json.loads(result.stdout)
    assert (result.exit_code, facts["videos"], facts["shards"], facts["faults"]) == (0, 4, 1, [])


def test_info_names_every_truncated_shard(shards, tmp_path):
    for shard in shards[:2]:
        os.truncate(shard, shard.stat().st_size - 1)
    result = run("info", tmp_path)
    assert result.exit_code == 1
    assert [shard.name in result.stderr for shard in shards] == [True, True, False]


def test_damaged_features_are_found_by_check_and_remembered(shards, tmp_path):
    for shard in shards[1:]:
        flip_byte(shard, -1)
    assert run("info", tmp_path).exit_code == 0
    for result in (
        run("info", tmp_path, "--check"),
        run("info", tmp_path),
        run("compact", tmp_path),
    ):
        assert result.exit_code == 1
        assert [shard.name in result.stderr for shard in shards] == [False, True, True]


def test_check_finds_features_of_other_software_that_are_not_finite(tmp_path):
    path = write_own_shard(
        tmp_path / "mine.h5", {"a": np.ones((2, 4)), "b": np.full((1, 4), np.nan)}
    )
    result = run("info", path, "--check")
    assert (result.exit_code, '"b" are not finite' in result.stderr) == (1, True)
