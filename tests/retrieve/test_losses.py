import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from retrieve.losses import dspe, info_nce


def batch(sentences_each, seed):
    generator = torch.Generator().manual_seed(seed)
    owners = torch.repeat_interleave(torch.tensor(sentences_each))
    owners = owners[torch.randperm(len(owners), generator=generator)]
    x, y = (
        normalize(torch.randn(count, 4, generator=generator, dtype=torch.float64))
        for count in (len(sentences_each), len(owners))
    )
    return x, y, owners


def dspe_by_loops(x, y, owners, margin, alpha_4, k):
    def hinges(anchor, positive, negatives):
        values = [
            max(0, margin + math.dist(anchor, positive) - math.dist(anchor, negative))
            for negative in negatives
        ]
        return sum(sorted(values, reverse=True)[:k])

    total = 0
    for number, (sentence, owner) in enumerate(zip(y, owners, strict=True)):
        other_sentences = [each for each, its in zip(y, owners, strict=True) if its != owner]
        total += hinges(x[owner], sentence, other_sentences)
        total += 2 * hinges(sentence, x[owner], x[:owner] + x[owner + 1 :])
        for sibling in range(len(y)):
            if sibling != number and owners[sibling] == owner:
                total += 0.2 * hinges(sentence, y[sibling], other_sentences)
        total += alpha_4 * math.dist(x[owner], sentence)
    return total / len(y)


def info_nce_by_loops(x, y, owners, temperature):
    def weight(item, sentence):
        return math.exp(np.dot(item, sentence) / temperature)

    total = 0
    for sentence, owner in zip(y, owners, strict=True):
        own = weight(x[owner], sentence)
        rivals = [weight(x[owner], s) for s, its in zip(y, owners, strict=True) if its != owner]
        total -= math.log(own / sum(weight(item, sentence) for item in x))
        total -= math.log(own / (own + sum(rivals)))
    return total / len(y) / 2


SIZES = st.lists(st.integers(1, 3), min_size=1, max_size=6)


@given(SIZES, st.integers(0, 99), st.floats(0, 1), st.sampled_from([0, 50]), st.integers(1, 9))
def test_dspe_equals_plain_loops(sentences_each, seed, margin, alpha_4, k):
    tensors = batch(sentences_each, seed)
    expected = dspe_by_loops(*(each.tolist() for each in tensors), margin, alpha_4, k)
    assert float(dspe(*tensors, margin, alpha_4, k)) == pytest.approx(expected)


def test_dspe_sums_fifty_negatives_by_default():
    tensors = batch([2] * 60, 0)
    expected = dspe_by_loops(*(each.tolist() for each in tensors), 0.9, 10, 50)
    assert float(dspe(*tensors, 0.9, 10)) == pytest.approx(expected)


@given(SIZES, st.integers(0, 99), st.floats(0.03, 1))
def test_info_nce_equals_plain_loops(sentences_each, seed, temperature):
    tensors = batch(sentences_each, seed)
    expected = info_nce_by_loops(*(each.tolist() for each in tensors), temperature)
    assert float(info_nce(*tensors, temperature)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("owners", [[0, 0], [0, 0, 1, 1]])
@pytest.mark.parametrize(
    "loss", [lambda *batch: dspe(*batch, 0.9, 50), lambda *batch: info_nce(*batch, 0.05)]
)
def test_gradients_are_finite_where_vectors_coincide_or_an_item_is_alone(loss, owners):
    x = torch.eye(3)[[0] * (owners[-1] + 1)].requires_grad_()
    y = torch.eye(3)[[0] * len(owners)].requires_grad_()
    loss(x, y, torch.tensor(owners)).backward()
    assert x.grad.isfinite().all() and y.grad.isfinite().all()
