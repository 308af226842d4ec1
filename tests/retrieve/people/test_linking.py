from itertools import combinations, pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieve.people.linking import Boxes, Links, free_paths, whole_paths

seeds = st.integers(0, 2**32 - 1)


def paper_score(boxes, path):
    total = 0.0
    for a, b in pairwise(path):
        (ax, ay, au, av), (bx, by, bu, bv) = boxes.corners[a], boxes.corners[b]
        shared = max(min(au, bu) - max(ax, bx), 0) * max(min(av, bv) - max(ay, by), 0)
        union = (au - ax) * (av - ay) + (bu - bx) * (bv - by) - shared
        total += boxes.scores[a] + boxes.scores[b] + shared / union
    return total


@given(st.lists(st.integers(0, 4) | st.just(3), min_size=1, max_size=4), seeds)
def test_each_whole_path_is_the_best_of_all_that_are_left(counts, seed):
    rng, frames = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    corners = rng.uniform(0, 0.5, (len(frames), 4)) + np.array([0, 0, 0.5, 0.5])
    boxes = Boxes(frames, corners, rng.random(len(frames)))
    left = [set(np.flatnonzero(frames == frame)) for frame in range(len(counts))]
    paths = list(whole_paths(boxes, len(counts)))
    assert len(paths) == min(counts)
    for path in paths:
        best = max(paper_score(boxes, each) for each in product(*left))
        assert paper_score(boxes, path) == pytest.approx(best)
        for frame, box in zip(left, path, strict=True):
            frame.remove(box)


@given(st.integers(0, 9), st.sampled_from([0.3, 0.6, 1]), st.booleans(), seeds)
def test_each_free_path_is_the_best_of_all_that_are_left(count, density, has_ties, seed):
    rng = np.random.default_rng(seed)
    pairs = [pair for pair in combinations(range(count), 2) if rng.random() < density]
    values = rng.normal(0.2, 1, len(pairs)).round(0 if has_ties else 9)
    gains = dict(zip(pairs, values, strict=True))

    def total(path):
        return sum(gains.get(step, -np.inf) for step in pairwise(path))

    left = set(range(count))
    for path in free_paths(count, Links(*np.array(pairs, int).reshape(-1, 2).T, values)):
        every = (each for n in range(len(left)) for each in combinations(sorted(left), n + 1))
        assert total(path) == pytest.approx(max(map(total, every)))
        assert set(path) <= left
        left -= set(path)
    assert not left


def test_one_frame_gives_a_path_for_each_box():
    boxes = Boxes(np.zeros(2, int), np.float32([[0, 0, 1, 1]] * 2), np.float32([0.2, 0.9]))
    assert sorted(whole_paths(boxes, 1)) == [[0], [1]]
