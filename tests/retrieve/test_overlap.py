import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieve.overlap import box_iou, s_loc
from retrieve.tubes import Track, Tube

whole_boxes = st.tuples(*[st.integers(0, 8)] * 4)
LEFT, WHOLE, ABSENT = [0, 0, 0.5, 1], [0, 0, 1, 1], [np.nan] * 4


def cells(box):
    return {(x, y) for x in range(box[0], box[2]) for y in range(box[1], box[3])}


def still_tube(box, start_seconds, end_seconds):
    return Tube(np.array([start_seconds]), np.float32([box]), start_seconds, end_seconds, 1.0)


@given(whole_boxes, whole_boxes)
def test_iou_equals_a_count_of_cells(a, b):
    expected = len(cells(a) & cells(b)) / max(len(cells(a) | cells(b)), 1)
    assert box_iou(np.float32(a), np.float32(b)) == pytest.approx(expected)


def test_only_the_strict_form_counts_times_at_which_the_tube_is_alone():
    track = Track(np.arange(6.0), np.float32([WHOLE, WHOLE, LEFT, ABSENT, ABSENT, ABSENT]))
    tube = still_tube(LEFT, 1.0, 4.0)
    assert s_loc(tube, track, strict=False) == pytest.approx((0 + 0.5 + 1) / 3)
    assert s_loc(tube, track, strict=True) == pytest.approx((0 + 0.5 + 1 + 0) / 4)


@pytest.mark.parametrize("strict", [False, True])
def test_no_time_to_judge_scores_0(strict):
    track = Track(np.array([9.0]), np.float32([ABSENT]))
    assert s_loc(still_tube(LEFT, 0.0, 1.0), track, strict=strict) == 0
