import numpy as np
import pytest
import torch
from scipy import special, stats

from tests.milhead.formulas import packed

VIDEOS = [np.random.default_rng(n).normal(0, 2, (n, 2, 3)) for n in (4, 1, 9, 3)]


@pytest.mark.parametrize(
    ("name", "reduce"),
    [("sum", np.sum), ("mean", np.mean), ("max", np.max), ("logsumexp", special.logsumexp)],
)
def test_a_reduction_takes_each_bag_alone(name, reduce):
    values, bags = packed(VIDEOS)
    expected = [reduce(video, axis=0) for video in VIDEOS]
    np.testing.assert_allclose(getattr(bags, name)(values).detach(), expected)


def test_ranks_count_within_each_bag_from_its_largest():
    values, bags = packed(VIDEOS)
    expected = np.concatenate([stats.rankdata(-video, axis=0) - 1 for video in VIDEOS])
    np.testing.assert_array_equal(bags.ranks(values), expected)


def test_selected_bags_come_in_the_order_asked_with_repeats():
    values, bags = packed(VIDEOS)
    chosen, rows = bags.select(torch.tensor([3, 1, 3]))
    assert chosen.lengths.tolist() == [3, 1, 3]
    expected = np.concatenate([VIDEOS[3], VIDEOS[1], VIDEOS[3]])
    np.testing.assert_array_equal(values.detach()[rows], expected)
