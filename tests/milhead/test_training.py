from dataclasses import replace

import numpy as np
import pytest
import torch

from extract.errors import InputError
from milhead.evaluation import evaluate
from milhead.model_files import load_known_videos
from milhead.options import LabelOptions, ReadOptions, TrainOptions, Variant
from milhead.tagging import tag_cache
from milhead.training import train_head
from tests.milhead.planted import TAGS, make_videos, plant, train, write_segments

BRIEF = TrainOptions(epochs=3)


def weights(model):
    return torch.cat([tensor.flatten() for tensor in model.head.tensors.values()])


def scrambled(videos, split, *, features):
    """The videos of one split with other tags, and perhaps other features and lengths."""
    random = np.random.default_rng(1)
    return videos | {
        name: replace(
            video,
            tags=tuple(tag for tag in TAGS if tag not in video.tags),
            features=random.normal(3, 9, (40, 48)) if features else video.features,
        )
        for name, video in videos.items()
        if video.split == split
    }


def test_the_defaults_learn_several_tags_a_video_and_raise_r(planted_model):
    assert planted_model.tags == TAGS
    assert evaluate(planted_model).map > 0.99
    assert (planted_model.head.parameter > 2).all()
    history = planted_model.training.history
    assert history[-1].loss < history[0].loss


def test_twenty_videos_with_no_split_are_enough(tmp_path):
    model = train(tmp_path, make_videos(unsplit=20))
    assert model.training.split_sizes.keys() == {"train", "val", "test"}
    result = evaluate(model)
    assert result.map > 0.9
    assert all(each.recall in (1, None) for each in result.per_tag)


def test_a_seed_decides_the_split_and_the_weights(tmp_path):
    videos = make_videos(unsplit=28)
    first, again, other = (
        train(tmp_path / str(at), videos, options=replace(BRIEF, seed=seed))
        for at, seed in enumerate([5, 5, 6])
    )
    assert torch.equal(weights(first), weights(again))
    assert not torch.equal(weights(first), weights(other))
    splits = [load_known_videos(model).labels.splits for model in (first, again, other)]
    assert splits[0] == splits[1] != splits[2]


@pytest.mark.parametrize("epochs", [1, 7, 103])
def test_given_epochs_are_run_exactly_with_no_refit(tmp_path, epochs):
    seen = []
    model = train(
        tmp_path,
        make_videos(unsplit=28),
        options=TrainOptions(epochs),
        on_checkpoint=lambda point, _: seen.append(point.epoch),
    )
    assert seen[-1] == model.training.chosen.epoch == epochs
    assert not model.training.refit


def test_test_videos_have_no_influence_on_the_model(tmp_path, planted_videos, planted_model):
    model = train(tmp_path, scrambled(planted_videos, "test", features=True))
    assert torch.equal(weights(model), weights(planted_model))
    assert torch.equal(model.normaliser.centre, planted_model.normaliser.centre)
    assert model.reading == planted_model.reading
    assert model.training.history == planted_model.training.history
    np.testing.assert_array_equal(model.thresholds, planted_model.thresholds)
    np.testing.assert_array_equal(model.moment_thresholds, planted_model.moment_thresholds)


def test_val_videos_that_the_user_named_set_thresholds_but_never_train(
    tmp_path, planted_videos, planted_model
):
    model = train(tmp_path, scrambled(planted_videos, "val", features=False))
    for changed, usual in zip(model.training.history, planted_model.training.history, strict=False):
        assert (changed.loss, changed.r) == (usual.loss, usual.r)
    assert not model.training.refit
    assert (model.thresholds != planted_model.thresholds).all()


def test_segments_set_moment_thresholds_from_val_videos_and_never_train(tmp_path, planted_videos):
    def with_segments_of(*splits):
        wrong = {
            name: replace(video, spans=dict.fromkeys(video.tags, (0, 12)))
            for name, video in planted_videos.items()
            if video.split in splits
        }
        segments = write_segments(tmp_path / "segments.csv", wrong) if splits else None
        return train(tmp_path, planted_videos, options=TrainOptions(20), segments=segments)

    plain, of_others = with_segments_of(), with_segments_of("train", "test")
    of_val = with_segments_of("val")
    assert torch.equal(weights(plain), weights(of_val))
    np.testing.assert_array_equal(plain.moment_thresholds, of_others.moment_thresholds)
    assert (of_val.moment_thresholds < plain.moment_thresholds).all()


@pytest.mark.parametrize("variant", [Variant("max", "bl"), Variant("mean"), Variant("attention")])
def test_other_poolings_learn_and_keep_their_parameter(tmp_path, planted_videos, variant):
    model = train(tmp_path, planted_videos, variant, TrainOptions(25))
    assert evaluate(model.folder).map > 0.8
    assert (model.head.parameter == 1).all()


def test_a_tag_that_only_test_videos_have_is_left_out(tmp_path, planted_videos, caplog):
    videos = planted_videos | {"test00.mp4": replace(planted_videos["test00.mp4"], tags=("owl",))}
    assert train(tmp_path, videos, options=BRIEF).tags == TAGS
    assert "no training video has them: owl" in caplog.text


def test_labels_that_cannot_be_learned_are_refused(tmp_path, planted_videos):
    with pytest.raises(InputError, match="exactly one tag a video"):
        train(tmp_path, planted_videos, Variant(softmax=True))
    alike = {name: replace(video, tags=("cat",)) for name, video in planted_videos.items()}
    with pytest.raises(InputError, match="nothing to tell apart"):
        train(tmp_path, alike)
    assert not (tmp_path / "model").exists()


def test_a_tag_that_no_val_video_has_is_still_given(tmp_path):
    videos = {
        f"{at:02}.mp4": plant(8, {"cat": (0, 3)} if at < 3 else {}, at, "val" * (at > 9))
        for at in range(12)
    }
    model = train(tmp_path, videos, label_options=LabelOptions("negative"))
    is_tagged = [bool(each.tags) for each in tag_cache(model=model)]
    assert all(is_tagged[:3]) and not any(is_tagged[10:])


@pytest.mark.parametrize("value", [0, 7])
def test_constant_features_are_refused(tmp_path, planted_videos, value):
    alike = {
        name: replace(video, features=np.full((3, 4), value))
        for name, video in planted_videos.items()
    }
    with pytest.raises(InputError, match="all have the same features"):
        train(tmp_path, alike)


@pytest.mark.gpu
def test_a_gpu_trains_repeatably_and_scores_as_the_cpu_does(tmp_path, planted_model):
    inputs = [planted_model.folder.with_name(name) for name in ("features", "labels.csv")]
    first, again = (train_head(*inputs, tmp_path / name, device="cuda") for name in "ab")
    assert torch.equal(weights(first), weights(again))
    on_cpu, on_gpu = (evaluate(first, read_options=ReadOptions(each)) for each in ("cpu", "cuda"))
    assert on_cpu.map > 0.99
    np.testing.assert_allclose(on_gpu.predictions.scores, on_cpu.predictions.scores, atol=0.01)
