"""Which videos a model knows again, after the files or the cache have changed."""

import shutil

import numpy as np
import pytest

from extract.store.cache import open_cache
from milhead.evaluation import evaluate
from milhead.known_videos import stored_dataset
from milhead.options import TrainOptions
from milhead.training import train_head
from tests.shards import write_shard


def class_folders(prefix, count, seed):
    random = np.random.default_rng(seed)
    return {
        f"{prefix}{'ab'[at % 2]}/{seed}-{at}.mp4": random.normal(size=(2, 8)) for at in range(count)
    }


TRAIN, TEST = class_folders("train/", 8, 0), class_folders("test/", 4, 1)


def trained(folder, videos=TRAIN | TEST):
    write_shard(folder / "features", videos)
    return train_head(folder / "features", None, folder / "model", options=TrainOptions(1))


def refill(cache, videos, **fields):
    shutil.rmtree(cache)
    write_shard(cache, videos, **fields)


def test_a_training_video_under_a_test_videos_name_is_not_scored(tmp_path):
    model, train, test = trained(tmp_path), min(TRAIN), min(TEST)
    refill(tmp_path / "features", TRAIN | TEST | {train: TEST[test], test: TRAIN[train]})
    assert set(evaluate(model).labels.videos) == TEST.keys() - {test} | {train}


def test_a_further_copy_of_a_test_video_is_not_scored_twice(tmp_path):
    model = trained(tmp_path)
    write_shard(tmp_path / "features", {"a copy.mp4": TEST[min(TEST)], "z.mp4": TEST[max(TEST)]})
    assert evaluate(model).labels.videos == tuple(sorted(TEST))


def test_an_edited_video_keeps_its_split_in_a_copy_of_the_set(tmp_path, caplog):
    model, train, test = trained(tmp_path), min(TRAIN), min(TEST)
    videos = TRAIN | TEST | {train: TRAIN[train] + 1, test: TEST[test] + 1}
    write_shard(tmp_path / "copy", videos, root="/elsewhere")
    assert set(evaluate(model, tmp_path / "copy").labels.videos) == TEST.keys()
    assert f'of then: "{test}", "{train}"' in caplog.text

    (tmp_path / "all.csv").write_text("video,tags\n" + "".join(f"{name},a\n" for name in videos))
    assert (
        set(evaluate(model, tmp_path / "copy", tmp_path / "all.csv").labels.videos) == TEST.keys()
    )


def test_other_videos_in_the_caches_place_do_not_get_the_models_labels(tmp_path, caplog):
    model = trained(tmp_path)
    namesakes = {name: features + 1 for name, features in (TRAIN | TEST).items()}
    refill(tmp_path / "features", namesakes, root="/elsewhere")
    assert stored_dataset(open_cache(tmp_path / "features"), model.folder) is None
    assert evaluate(model).labels.source == "folder names"
    assert "names that the model knows but other content" in caplog.text


@pytest.mark.parametrize("old", [TRAIN, TEST])
def test_a_new_set_with_one_known_video_brings_its_own_labels(tmp_path, old):
    model, new = trained(tmp_path), class_folders("", 6, 2)
    write_shard(tmp_path / "new", new | {"a/old.mp4": old[min(old)]}, root="/elsewhere")
    expected = new.keys() | ({"a/old.mp4"} if old is TEST else set())
    assert set(evaluate(model, tmp_path / "new").labels.videos) == expected


def test_a_test_folder_extracted_after_training_is_scored(tmp_path):
    model = trained(tmp_path, TRAIN)
    write_shard(tmp_path / "features", TEST)
    assert set(evaluate(model).labels.videos) == TEST.keys()


def test_a_cache_that_has_grown_keeps_its_test_videos(tmp_path):
    model = trained(tmp_path)
    write_shard(tmp_path / "features", class_folders("test/", 40, 3))
    assert set(evaluate(model).labels.videos) == TEST.keys()


def test_copies_in_two_class_folders_are_named(tmp_path, caplog):
    trained(tmp_path, TRAIN | {"train/b/copy.mp4": TRAIN[min(TRAIN)]})
    assert '"train/b/copy.mp4" have the same content but other tags' in caplog.text
