import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.errors import InputError
from extract.settings import Sampling
from extract.video.sampling import Timeline, default_span_count, select_frames

gaps_in_milliseconds = st.lists(st.integers(1, 3000), min_size=1, max_size=60)


def timeline_of(gaps, keyframe_interval=7):
    edges = np.cumsum([0, *gaps]) / 1000
    return Timeline(edges[:-1], np.arange(len(gaps), dtype=np.int32) % keyframe_interval, edges[-1])


@pytest.mark.parametrize(
    ("duration_seconds", "count"),
    [(0.1, 5), (5, 5), (17.2, 17), (41, 41), (410, 41), (411, 42), (600, 60), (86_400, 8640)],
)
def test_default_is_one_a_second_held_to_5_to_41_and_one_in_ten_seconds(duration_seconds, count):
    assert default_span_count(duration_seconds) == count


def test_each_span_gives_its_first_keyframe_or_else_its_cheapest_frame():
    timeline = timeline_of([100] * 40, keyframe_interval=15)
    assert select_frames(timeline, Sampling(frame_count=4)).frames.tolist() == [0, 15, 20, 30]
    assert select_frames(timeline, Sampling(frame_count=1)).frames.tolist() == [0]


@given(gaps_in_milliseconds, st.integers(1, 70))
def test_spans_give_as_many_different_frames_as_asked_or_all_there_are(gaps, count):
    timeline = timeline_of(gaps)
    selection = select_frames(timeline, Sampling(frame_count=count))
    assert len(selection.frames) == min(count, len(gaps))
    assert (np.diff(selection.frames) > 0).all()
    assert np.array_equal(selection.times_seconds, timeline.times_seconds[selection.frames])
    spans = np.cumsum([0, *gaps[:-1]]) * count // sum(gaps)
    assert set(spans[selection.frames]) == set(spans)


@given(gaps_in_milliseconds, st.sampled_from([20, 125, 1000, 4000]))
def test_grid_gives_the_frame_on_screen(gaps, step_milliseconds):
    on_screen = np.repeat(np.arange(len(gaps)), gaps)[::step_milliseconds]
    selection = select_frames(timeline_of(gaps), Sampling(1000 / step_milliseconds))
    assert np.array_equal(selection.frames, on_screen)
    assert np.allclose(selection.times_seconds * 1000, range(0, sum(gaps), step_milliseconds))


def test_an_absurd_grid_is_refused():
    with pytest.raises(InputError, match="lower rate"):
        select_frames(timeline_of([86_400_000]), Sampling(frames_per_second=1000))
