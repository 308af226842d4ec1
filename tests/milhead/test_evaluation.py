from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_score, recall_score

from extract.errors import InputError
from milhead.evaluation import evaluate
from milhead.options import TrainOptions
from milhead.training import train_head
from tests.milhead.planted import TAGS, make_videos, write_cache, write_labels, write_segments
from tests.shards import SETTINGS, write_own_shard, write_shard


def features_of(videos):
    return {name: video.features for name, video in videos.items()}


@pytest.fixture(scope="module")
def our_model(tmp_path_factory, planted_videos):
    """Trained on a cache that has settings and fingerprints."""
    folder = tmp_path_factory.mktemp("ours")
    write_shard(folder / "features", features_of(planted_videos))
    labels = write_labels(folder / "labels.csv", planted_videos)
    return train_head(folder / "features", labels, folder / "model", options=TrainOptions(2))


def test_the_figures_equal_scikit_learns_on_the_test_rows(tmp_path, planted_model, planted_videos):
    random = np.random.default_rng(0)
    noisy = {
        name: replace(
            video, tags=tuple(t for t in TAGS if (t in video.tags) ^ (random.random() < 0.2))
        )
        for name, video in planted_videos.items()
    }
    result = evaluate(planted_model, labels=write_labels(tmp_path / "noisy.csv", noisy))
    names = sorted(name for name, video in noisy.items() if video.split == "test")
    assert list(result.labels.videos) == names
    targets = np.array([[tag in noisy[name].tags for tag in TAGS] for name in names])
    scores = result.predictions.scores
    assert 1 > result.map == pytest.approx(average_precision_score(targets, scores))
    for each, y, p in zip(result.per_tag, targets.T, scores.T, strict=True):
        assert each.positives == y.sum()
        assert each.precision == pytest.approx(precision_score(y, p >= each.threshold))
        assert each.recall == pytest.approx(recall_score(y, p >= each.threshold))


def test_planted_moments_are_found(tmp_path, planted_model, planted_videos):
    result = evaluate(planted_model, segments=write_segments(tmp_path / "s.csv", planted_videos))
    assert result.frame_map > 0.95
    assert result.segment_map[0.5] > 0.9


def test_a_tag_without_a_positive_has_no_ap(tmp_path, planted_model, planted_videos):
    rest = {name: video for name, video in planted_videos.items() if "dog" not in video.tags}
    result = evaluate(planted_model, labels=write_labels(tmp_path / "labels.csv", rest))
    assert result.to_json()["per_tag"] == {"bird": 1, "cat": 1, "dog": None}
    assert result.map == 1


@pytest.mark.parametrize("name", ["train00.mp4", "val00.mp4"])
def test_a_video_of_training_is_refused_as_a_test(tmp_path, planted_model, planted_videos, name):
    videos = planted_videos | {name: replace(planted_videos[name], split="test")}
    with pytest.raises(InputError, match=f"trained with 1 test video.*{name}"):
        evaluate(planted_model, labels=write_labels(tmp_path / "labels.csv", videos))


def test_labels_without_splits_leave_out_training(tmp_path, planted_model, planted_videos):
    videos = {name: replace(video, split="") for name, video in planted_videos.items()}
    result = evaluate(planted_model, labels=write_labels(tmp_path / "labels.csv", videos))
    assert result.labels.videos == tuple(name for name in videos if name.startswith("test"))


def test_training_videos_are_known_by_content_not_by_name(tmp_path, our_model, planted_videos):
    others = make_videos(seed=1, train=7)
    others = {name: replace(video, split="test") for name, video in others.items()}
    write_shard(tmp_path / "other", features_of(others))
    result = evaluate(our_model, tmp_path / "other", write_labels(tmp_path / "a.csv", others))
    assert len(result.labels.videos) == 7

    others["renamed.mp4"] = replace(planted_videos["train00.mp4"], split="test")
    write_shard(tmp_path / "leaky", features_of(others))
    with pytest.raises(InputError, match=r"trained with 1 test video.*renamed\.mp4"):
        evaluate(our_model, tmp_path / "leaky", write_labels(tmp_path / "b.csv", others))


@pytest.mark.parametrize(
    ("changes", "named"),
    [({"layer": "logits"}, "logits"), ({"weights_digest": "f" * 16}, "weights")],
)
def test_incompatible_features_are_refused(tmp_path, our_model, planted_videos, changes, named):
    write_shard(tmp_path, features_of(planted_videos), settings=replace(SETTINGS, **changes))
    with pytest.raises(InputError, match=f"do not suit the model.*{named}"):
        evaluate(our_model, tmp_path)


def test_another_float_precision_is_compatible(tmp_path, our_model, planted_videos):
    write_shard(tmp_path, features_of(planted_videos), settings=replace(SETTINGS, precision="fp16"))
    assert evaluate(our_model, tmp_path).per_tag == evaluate(our_model).per_tag


def test_own_features_suit_only_their_kind(tmp_path, our_model, planted_model, planted_videos):
    with pytest.raises(InputError, match="other software"):
        evaluate(our_model, write_cache(tmp_path / "own", planted_videos))
    write_own_shard(tmp_path / "narrow/a.h5", {"a.mp4": np.ones((3, 5))})
    with pytest.raises(InputError, match="width: 5, not 48"):
        evaluate(planted_model, tmp_path / "narrow")
