import errno
import hashlib
import json
import os
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import safetensors.numpy

from extract.errors import InputError
from milhead.evaluation import evaluate
from milhead.information import describe
from milhead.model_files import load_known_videos, load_model, save_model
from milhead.tagging import tag_cache
from milhead.training import train_head
from tests.milhead.formulas import PROBABILITY
from tests.shards import flip_byte, write_shard

# As the first release wrote them. Users keep such models, so never change these two texts.
VERSION_1_INDEX = """{
 "format": "milhead-model", "version": 1, "files": {"head": "HEAD", "labels": "LABELS"},
 "tags": ["cat", "dog"], "thresholds": [0.5, 0.99], "has_own_threshold": [true, false],
 "moment_thresholds": [0.4, 0.3],
 "variant": {"pooling": "learned", "loss": "bil", "bil_weight": 1.0, "negatives": "instance",
  "softmax": false},
 "reading": {"context_seconds": 0.0, "window_frames": 30},
 "settings": {"backbone": "resnet18", "weights": "random", "weights_digest": "0123456789abcdef",
  "layer": "fc7",
  "preprocessing": {
   "geometry": {"size_pixels": 32, "short_side_pixels": null, "interpolation": "bilinear"},
   "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
  "sampling": {"frames_per_second": null, "frame_count": null}, "precision": "bf16"},
 "frame_gap_seconds": 1.0,
 "training": {"options": {"epochs": null, "seed": 0, "context_seconds": 0.0},
  "history": [{"step": 26, "epoch": 2.0, "loss": 4.7, "val_map": 0.75, "r": [2.0, 5.0]}],
  "chosen_step": 26, "validation_is_ours": true, "refit": true, "labels_source": "labels.csv",
  "split_sizes": {"test": 1, "train": 1}, "cache_path": "/gone/features",
  "video_roots": ["/gone/videos"], "cache_path_from_model": "../features"}
}"""
VERSION_1_LABELS = """{"videos": ["a.mp4", "b.mp4"], "splits": ["test", "train"],
 "groups": ["", ""], "fingerprints": ["", ""], "videos_of_tags": [[0], [1]]}"""


@pytest.fixture
def folder(tmp_path, planted_model):
    """A copy of the model, beside a copy of its cache."""
    return shutil.copytree(planted_model.folder.parent, tmp_path / "copy") / "model"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("dim", [4, 32])
def test_a_model_of_version_1_opens_and_scores_as_it_did(tmp_path, dim):
    random = np.random.default_rng(0)
    x, weight = random.normal(0, 1, (6, dim)).astype(np.float16), random.normal(0, 0.5, (2, dim))
    centre, scale, bias, r = random.normal(0, 0.1, dim), 2.0, [1.0, -1.0], [2.0, 5.0]
    tensors = {"weight": weight, "bias": bias, "log_parameter": np.log(r)}
    tensors |= {"centre": centre, "scale": scale}
    head = safetensors.numpy.save({k: np.array(v, np.float32) for k, v in tensors.items()})
    (folder := tmp_path / "model").mkdir()
    index = VERSION_1_INDEX
    for part, suffix, data in (
        ("head", "safetensors", head),
        ("labels", "json", VERSION_1_LABELS.encode()),
    ):
        name = f"{part}-{hashlib.sha256(data).hexdigest()[:16]}.{suffix}"
        (folder / name).write_bytes(data)
        index = index.replace(part.upper(), name)
    (folder / "model.json").write_text(index)
    write_shard(tmp_path / "features", {"a.mp4": x, "b.mp4": -x})

    roots = np.sign(x) * np.sqrt(abs(x), dtype=float)
    if dim >= 32:
        roots /= np.linalg.norm(roots, axis=1, keepdims=True)
    logits = scale * (roots - centre) @ weight.T + bias
    expected = [PROBABILITY["learned"](logits[:, tag], r[tag]) for tag in range(2)]
    np.testing.assert_allclose(evaluate(folder).predictions.scores, [expected], rtol=2e-3)
    assert [found.tag for found in next(tag_cache(model=folder)).tags] == ["cat"]
    assert describe(folder)["val_map"] == 0.75


def test_a_model_moved_with_its_cache_is_the_same_model(folder, planted_model):
    model = load_model(folder)
    assert model.training == replace(
        planted_model.training, cache_path=folder.resolve().with_name("features")
    )
    moved, original = evaluate(model), evaluate(planted_model)
    assert moved.per_tag == original.per_tag
    np.testing.assert_array_equal(moved.predictions.log_p, original.predictions.log_p)
    np.testing.assert_array_equal(model.moment_thresholds, planted_model.moment_thresholds)


def successor(model):
    tensors = model.head.tensors | {"bias": model.head.tensors["bias"] + 1}
    return replace(model, head=replace(model.head, tensors=tensors), tags=("x", "y", "z"))


def test_saving_over_a_model_removes_its_parts_and_keeps_other_files(folder):
    model, before = load_model(folder), contents(folder)
    (folder / "notes.txt").write_text("mine")
    save_model(successor(model), load_known_videos(model))
    assert load_model(folder).tags == ("x", "y", "z")
    assert len(contents(folder)) == len(before) + 1
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("failing_write", [0, 1, 2])
def test_a_full_disk_keeps_the_old_model(folder, monkeypatch, failing_write):
    model, before, writes = load_model(folder), contents(folder), count()

    def sync(_):
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(InputError, match="No space left"):
        save_model(successor(model), load_known_videos(model))
    assert before.items() <= contents(folder).items()


def test_a_save_that_is_killed_at_any_step_leaves_a_whole_model(folder, monkeypatch, tmp_path):
    model, snapshots = load_model(folder), []

    def with_snapshot(step):
        """A kill leaves the folder as it is at that moment."""

        def run(*arguments, **options):
            snapshots.append(shutil.copytree(folder, tmp_path / str(len(snapshots))))
            return step(*arguments, **options)

        return run

    with monkeypatch.context() as patch:
        for name in "fsync", "replace", "unlink":
            patch.setattr(os, name, with_snapshot(getattr(os, name)))
        save_model(successor(model), load_known_videos(model))
    left = [load_model(snapshot) for snapshot in snapshots]
    assert all(map(load_known_videos, left))
    assert {(each.tags, each.head.tensors["bias"][0].item()) for each in left} == {
        (each.tags, each.head.tensors["bias"][0].item()) for each in (model, successor(model))
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "tfjs"}, "not written by milhead"),
        ({"version": 99}, "version 99"),
        ({"tags": ["cat"]}, "differ in number"),
        ({"thresholds": [0.5, None, 0.5]}, "not a number"),
        ({"files": {"head": "../labels.csv"}}, "not the name of a part"),
        ({"reading": None}, "cannot be read"),
        ({"variant": {"pooling": "mine"}}, 'no pooling is named "mine"'),
    ],
)
def test_a_foreign_newer_or_edited_index_is_explained(folder, changes, message):
    index = folder / "model.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        evaluate(folder)


@pytest.mark.parametrize("part", ["model.json", "head-*", "labels-*"])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: flip_byte(path, -1)])
def test_a_missing_or_damaged_part_is_an_error_that_names_the_model(folder, part, harm):
    harm(next(folder.glob(part)))
    with pytest.raises(InputError) as error:
        evaluate(folder)
    assert str(folder) in str(error.value)


@pytest.mark.parametrize("out", ["features", "labels.csv", "."])
def test_training_never_writes_into_what_is_not_a_model(folder, out):
    home = folder.parent
    before = sorted(home.rglob("*"))
    with pytest.raises(InputError, match="is not a model"):
        train_head(home / "features", home / "labels.csv", home / out)
    assert sorted(home.rglob("*")) == before


def test_an_interrupted_training_keeps_the_old_model(folder):
    def interrupt(*_):
        raise KeyboardInterrupt

    home, before = folder.parent, contents(folder)
    with pytest.raises(KeyboardInterrupt):
        train_head(home / "features", home / "labels.csv", folder, on_checkpoint=interrupt)
    assert contents(folder) == before
