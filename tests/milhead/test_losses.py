import numpy as np
import pytest
import torch

from milhead import losses
from milhead.pooling import generalised_mean
from tests.milhead import formulas
from tests.milhead.formulas import PROBABILITY, packed

VIDEOS = [np.random.default_rng(n).normal(0, 2, n) for n in (7, 1, 2, 20)]
LOSSES = {
    "bil": lambda log_p, z, bags: losses.positive_loss(log_p, z, bags, 1.0),
    "bl": lambda log_p, z, bags: losses.positive_loss(log_p, z, bags, 0.0),
    "negative": lambda _, z, bags: losses.negative_loss(z, bags),
    "negative bag": losses.negative_bag_loss,
}
FORMULAS = {
    "bil": lambda p, z: formulas.positive_loss(p, z, 1),
    "bl": lambda p, _: -np.log(p),
    "negative": lambda _, z: formulas.negative_loss(z),
    "negative bag": lambda p, _: -np.log(1 - p),
}
every_loss = pytest.mark.parametrize("name", LOSSES)


def loss(name, logits, bags, r):
    return LOSSES[name](generalised_mean(logits, bags, r.expand(len(bags))), logits, bags)


@every_loss
def test_a_loss_equals_its_formula(name):
    expected = [FORMULAS[name](PROBABILITY["learned"](z, 2.5), z) for z in VIDEOS]
    found = loss(name, *packed(VIDEOS), torch.tensor(2.5, dtype=torch.float64))
    np.testing.assert_allclose(found.detach(), expected, rtol=1e-9)


@every_loss
def test_gradients_equal_finite_differences(name):
    logits, bags = packed(VIDEOS[:3])
    r = torch.tensor(2.5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda z, r: loss(name, z, bags, r), (logits, r))


@every_loss
@pytest.mark.parametrize("r", [0.1, 1.0, 100.0])
def test_extreme_logits_give_finite_losses_and_correct_the_wrong_video(name, r):
    videos = [np.full(4, -100.0), np.full(4, 100.0), np.array([-100.0, 100, 0])]
    logits, bags = packed(videos, torch.float32)
    r = torch.tensor(r, requires_grad=True)
    values = loss(name, logits, bags, r)
    gradient, r_gradient = torch.autograd.grad(values.sum(), (logits, r), materialize_grads=True)
    assert all(each.isfinite().all() for each in (values, gradient, r_gradient))
    if name.startswith("negative"):
        assert values[1] > 90 and gradient[4:8].sum() > 0.9
    else:
        assert values[0] > 90 and gradient[:4].sum() < -0.9


def test_softmax_logits_have_the_softmax_as_their_sigmoid():
    values = np.random.default_rng(0).normal(0, 3, (6, 2, 4))
    logits = torch.tensor(values, requires_grad=True)
    found = losses.softmax_logits(logits).sigmoid().detach()
    np.testing.assert_allclose(found, formulas.softmax(values), rtol=1e-9)
    assert torch.autograd.gradcheck(losses.softmax_logits, logits)


def test_softmax_logits_keep_value_and_gradient_where_the_softmax_rounds_to_one():
    logits = torch.tensor([[100.0, -100], [5, 5]], requires_grad=True)
    found = losses.softmax_logits(logits)
    np.testing.assert_allclose(found.detach(), [[200, -200], [0, 0]], atol=1e-5)
    found[:, 0].sum().backward()
    np.testing.assert_allclose(logits.grad, [[1, -1], [1, -1]], atol=1e-5)
