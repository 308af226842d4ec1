import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_curve

from milhead.thresholds import choose_thresholds, logit_of, separate, sigmoid


def test_a_threshold_is_about_the_best_for_f1():
    random = np.random.default_rng(0)
    targets = random.random((20_000, 3)) < [0.05, 0.2, 0.5]
    logits = random.normal([-6, -2, 0], 1.5, targets.shape) + 4 * targets
    for z, y, threshold in zip(
        logits.T, targets.T, choose_thresholds(logits, targets).logits, strict=True
    ):
        precision, recall, _ = precision_recall_curve(y, z)
        best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max()
        assert f1_score(y, z >= threshold) > best - 0.02


@pytest.mark.parametrize(("low", "high"), [(-3, -1), (-4, 4), (1, 5)])
def test_a_clean_gap_is_cut_well_inside(low, high):
    (threshold,) = separate([np.full(5, high)], [np.full(5, low)]).logits
    assert low + (high - low) / 4 < threshold < high - (high - low) / 4


def test_a_rare_tag_takes_the_threshold_of_all_tags():
    positives = [np.full(20, 4.0), np.array([-9.0, -9]), np.empty(0)]
    found = separate(positives, [np.full(20, 0.0)] * 3)
    assert found.is_shared.tolist() == [False, True, True]
    assert 0 < found.logits[1] == found.logits[2] < 4


def test_logits_and_probabilities_convert_without_overflow():
    logits = np.array([-700.0, -3, 0, 15])
    np.testing.assert_allclose(logit_of(np.log(sigmoid(logits))), logits, atol=1e-6)
    assert np.isfinite(logit_of(np.zeros(1, np.float32))).all()


@pytest.mark.parametrize("has_tag", [False, True])
def test_videos_of_one_kind_leave_the_threshold_at_a_half(has_tag):
    found = choose_thresholds(np.full((2, 1), 9.0 if has_tag else -9.0), np.full((2, 1), has_tag))
    assert sigmoid(found.logits).tolist() == [0.5]


def test_a_wide_gap_is_cut_in_its_middle():
    thresholds = separate([np.full(4, 9.0)], [np.full(4, -7.0)])
    assert thresholds.logits == pytest.approx([1.0], abs=0.1)
