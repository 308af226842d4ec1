import numpy as np
import pytest

from milhead.labels import Segment
from milhead.moments import Truth, choose_moment_thresholds, find_moments
from milhead.predictions import Predictions


def predictions_of(*videos, gap_seconds=1.0):
    """One tag's frame logits, from frames in the middle of equal spans."""
    lengths = np.array([len(logits) for logits in videos])
    return Predictions(
        log_p=np.zeros((len(videos), 1), np.float32),
        frame_logits=np.concatenate(videos, dtype=np.float32)[:, None],
        times_seconds=np.concatenate([(np.arange(n) + 0.5) * gap_seconds for n in lengths]),
        offsets=np.append(0, lengths.cumsum()),
        durations_seconds=lengths * gap_seconds,
    )


def moments(predictions, threshold_logit=0.0):
    table = find_moments(predictions, 0, threshold_logit)
    return np.stack([table.videos, table.starts_seconds, table.ends_seconds, table.logits], 1)


def test_runs_of_frames_become_moments_that_never_cross_videos():
    found = moments(predictions_of([-9, 2, 5, -9, -9, 3], [4, -9]))
    assert found.tolist() == [[0, 1, 3, 5], [0, 5, 6, 3], [1, 0, 1, 4]]


def test_a_video_under_the_threshold_still_has_its_best_moment():
    assert moments(predictions_of([-12, -5, -5.5, -12])).tolist() == [[0, 1, 3, -5]]


def test_a_flicker_among_dense_frames_does_not_split_a_moment():
    found = moments(predictions_of([5, 5, -9, 5, -9], gap_seconds=0.25))
    assert found.tolist() == [[0, 0, 1, 5]]


def truth_of(spans, has_tag):
    videos = [str(at) for at in range(len(has_tag))]
    segments = [Segment(str(video), "cat", start, end) for video, start, end in spans]
    return Truth(segments, videos, ["cat"], np.array(has_tag, bool)[:, None])


def test_frames_and_segments_are_scored_against_the_truth():
    predictions = predictions_of([-9, 5, 4, -9], [6, -9, -9])
    truth = truth_of([(0, 1, 3)], [True, False])
    assert truth.frame_aps(predictions) == pytest.approx([(1 / 2 + 2 / 3) / 2])
    assert truth.segment_aps(predictions, np.zeros(1)) == pytest.approx(np.full((1, 7), 0.5))


def test_a_tagged_video_without_segments_is_no_false_alarm():
    predictions = predictions_of([-9, 5, 4, -9], [6, -9, -9])
    truth = truth_of([(0, 1, 3)], [True, True])
    assert truth.frame_aps(predictions) == [1]
    assert (truth.segment_aps(predictions, np.zeros(1)) == 1).all()


def test_true_segments_move_the_threshold_to_the_edges_of_moments():
    has_tag = [True] * 4 + [False] * 4
    predictions = predictions_of(*[[-8, 2, 8, 8, 2, -8]] * 4, *[[-8, -4, -8]] * 4)
    targets = np.array(has_tag)[:, None]

    def threshold(start, end):
        truth = truth_of([(video, start, end) for video in range(4)], has_tag)
        return choose_moment_thresholds(predictions, targets, truth)[0]

    assert -4 < threshold(1, 5) < 2 < threshold(2, 4) < 8
    assert -4 < choose_moment_thresholds(predictions, targets, None)[0] < 8
