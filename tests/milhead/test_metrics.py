import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from milhead.metrics import (
    SEGMENT_IOUS,
    average_precision,
    mean_defined,
    segment_average_precision,
    top1_accuracy,
)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4)), max_size=30))
def test_ap_equals_scikit_learns_with_ties(pairs):
    targets, scores = map(np.array, zip((True, 2), *pairs, strict=True))
    found = average_precision(targets, np.stack([scores, -scores]))
    expected = [average_precision_score(targets, each) for each in (scores, -scores)]
    np.testing.assert_allclose(found, expected)


def test_a_tag_without_positives_is_left_out_of_the_mean():
    aps = average_precision(np.array([[0, 0], [0, 1]], bool), np.array([[2, 1], [2, 1]]))
    assert np.isnan(aps[0])
    assert mean_defined(aps) == 0.5
    assert mean_defined(aps[:1]) is None


def test_top1_counts_any_true_tag_and_leaves_out_untagged_videos():
    targets = np.array([[1, 1], [1, 0], [0, 0]], bool)
    assert top1_accuracy(targets, np.array([[0, 1], [0, 1], [0, 1]])) == 0.5
    assert top1_accuracy(targets[:, :1], np.zeros((3, 1))) is None


def activitynet_ap(truth, found, needed):
    taken, hits = set(), []
    for video, start, end, _ in sorted(found, key=lambda row: -row[3]):
        candidates = []
        for at, (true_video, true_start, true_end) in enumerate(truth):
            overlap = max(0, min(end, true_end) - max(start, true_start))
            iou = overlap / (end - start + true_end - true_start - overlap)
            if true_video == video and iou >= needed and at not in taken:
                candidates.append((iou, -at))
        hits.append(bool(candidates))
        if candidates:
            taken.add(-max(candidates)[1])
    recalls = [0, *(np.cumsum(hits) / len(truth)), 1]
    precisions = [0, *(np.cumsum(hits) / np.arange(1, len(hits) + 1)), 0]
    return sum((recalls[i] - recalls[i - 1]) * max(precisions[i:]) for i in range(1, len(recalls)))


a_segment = st.builds(
    lambda video, start, length: (video, start, start + length),
    st.integers(0, 2),
    st.integers(0, 8),
    st.integers(1, 6),
)


@given(
    st.lists(a_segment, min_size=1, max_size=8),
    st.lists(st.builds(lambda row, score: (*row, score), a_segment, st.floats(0, 1)), max_size=12),
)
def test_segment_ap_equals_activitynets_loop(truth, found):
    aps = segment_average_precision(np.array(truth, float), np.array(found, float).reshape(-1, 4))
    assert aps == pytest.approx([activitynet_ap(truth, found, iou) for iou in SEGMENT_IOUS])
