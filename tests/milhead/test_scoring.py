from dataclasses import replace

import numpy as np
import pytest
import torch

from extract.settings import Sampling
from milhead.scoring import Reading
from tests.milhead.formulas import PROBABILITY
from tests.milhead.planted import plant
from tests.shards import SETTINGS

CPU = torch.device("cpu")


def predict(model, features, frames_per_second=1, **reading):
    """As if the model had been trained at one frame a second."""
    trained, now = (replace(SETTINGS, sampling=Sampling(rate)) for rate in (1, frames_per_second))
    model = replace(model, settings=trained, reading=replace(model.reading, **reading))
    times = np.arange(len(features)) / frames_per_second
    return model.predict_video(features, times, len(features) / frames_per_second, now, CPU)


def test_a_long_video_scores_as_its_best_half_overlapping_window(planted_model):
    features = plant(23, {"cat": (9, 11), "dog": (22, 23)}, seed=1).features
    found = predict(planted_model, features, window_frames=8)
    for tag, r in enumerate(planted_model.head.parameter.tolist()):
        z = found.frame_logits[:, tag].astype(float)
        windows = [PROBABILITY["learned"](z[first : first + 8], r) for first in (0, 4, 8, 12, 15)]
        assert found.scores[0, tag] == pytest.approx(max(windows), rel=1e-4)


def test_three_frames_of_an_hour_score_as_they_do_in_a_short_video(planted_model):
    features = plant(3600, {"cat": (2000, 2003)}, seed=1).features
    hour, short = predict(planted_model, features), predict(planted_model, features[1992:2011])
    assert hour.scores[0, 1] == pytest.approx(short.scores[0, 1], abs=0.02)
    assert hour.scores[0, 1] > planted_model.thresholds[1]
    assert 2000 <= hour.peak_times_seconds[0, 1] < 2003


def test_context_averages_neighbours_by_how_alike_they_look(planted_model):
    features = plant(12, {"cat": (4, 9)}, seed=1).features
    alone = predict(planted_model, features, context_seconds=0).frame_logits
    directions = planted_model.normaliser(torch.tensor(features)).numpy()
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    is_near = abs(np.arange(12) - np.arange(12)[:, None]) <= 2
    weights = np.exp((directions @ directions.T - 1) / 0.3) * is_near
    found = predict(planted_model, features, context_seconds=2.5).frame_logits
    np.testing.assert_allclose(found, weights @ alone / weights.sum(1)[:, None], atol=0.02)
    assert abs(found - alone).max() > 0.1


def test_a_video_scores_the_same_alone_and_among_others(planted_model, planted_videos):
    model = replace(planted_model, reading=Reading(context_seconds=3600, window_frames=14))
    cache = model.open_cache()
    (together,) = model.predict_cache(cache, np.arange(8), CPU)
    alone = [predict(model, planted_videos[name].features).scores[0] for name in cache.names[:8]]
    np.testing.assert_allclose(together.scores, alone, rtol=1e-3)


@pytest.mark.parametrize("frame_count", [1, 15, 200])
def test_denser_frames_of_the_same_pictures_do_not_shift_scores(planted_model, frame_count):
    features = plant(frame_count, {"cat": (0, 3)}, seed=1).features
    usual, dense = (
        predict(planted_model, features),
        predict(planted_model, features.repeat(4, 0), 4),
    )
    np.testing.assert_allclose(dense.scores, usual.scores, rtol=1e-3)
    np.testing.assert_allclose(dense.frame_logits, usual.frame_logits.repeat(4, 0), atol=1e-3)
