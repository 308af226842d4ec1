import numpy as np
import pytest
import torch

from extract.errors import InputError
from milhead.heads import Head, Stack
from milhead.options import Variant
from tests.milhead import formulas
from tests.milhead.formulas import PROBABILITY, packed

VIDEOS = [np.random.default_rng(n).normal(0, 1, (n, 6)) for n in (4, 1, 9, 3)]
TARGETS = np.array([[1, 0, 0], [0, 0, 0], [1, 1, 0], [0, 1, 0]], bool)
VARIANTS = [
    Variant(),
    Variant(loss="bl"),
    Variant(bil_weight=0.3),
    Variant(negatives="bag"),
    Variant(softmax=True),
    *(Variant(name, "bl" if name == "max" else "bil") for name in PROBABILITY),
    Variant("attention", negatives="bag"),
]


def random_head(variant, seed):
    head = Head.start(variant, torch.full([3], 0.1), 6, seed)
    generator = torch.Generator().manual_seed(seed)
    for tensor in head.tensors.values():
        tensor.normal_(0, 0.4, generator=generator).requires_grad_()
    return head


def plain_loop(head):
    """Each video's probabilities and loss, one tag at a time."""
    variant = head.variant
    tensors = {name: each.detach().double().numpy() for name, each in head.tensors.items()}
    probabilities, totals = np.zeros(TARGETS.shape), np.zeros(len(VIDEOS))
    for video, x in enumerate(VIDEOS):
        outputs = x @ tensors["weight"].T + tensors["bias"]
        if variant.softmax:
            q = formulas.softmax(outputs)
            outputs = np.log(q / (1 - q))
        for tag, z in enumerate(outputs.T):
            parameter = np.exp(tensors["log_parameter"][tag])
            if variant.pooling == "attention":
                v, u = np.split(x @ tensors["attention_hidden"].T, 2, axis=1)
                parameter = (np.tanh(v) * formulas.sigmoid(u)) @ tensors["attention_out"][tag]
            p = probabilities[video, tag] = PROBABILITY[variant.pooling](z, parameter)
            if TARGETS[video, tag]:
                weight = variant.bil_weight * (variant.loss == "bil")
                totals[video] += formulas.positive_loss(p, z, weight)
            elif variant.negatives == "bag":
                totals[video] -= np.log(1 - p)
            else:
                totals[video] += formulas.negative_loss(z)
    return probabilities, totals


def run(heads, targets=TARGETS):
    stack, (features, bags) = Stack(heads), packed(VIDEOS, torch.float32)
    logits = stack.frame_logits(stack.linear(features))
    losses = stack.loss(logits, features, bags, torch.tensor(targets))
    return stack.pool(logits, features, bags), losses


def test_stacked_heads_equal_a_plain_loop_over_videos_and_tags():
    heads = [random_head(variant, seed) for seed, variant in enumerate(VARIANTS)]
    log_p, losses = (each.detach() for each in run(heads))
    for at, head in enumerate(heads):
        probabilities, totals = plain_loop(head)
        np.testing.assert_allclose(log_p[:, at].exp(), probabilities, rtol=1e-4, err_msg=str(at))
        np.testing.assert_allclose(losses[:, at], totals, rtol=1e-4, err_msg=str(at))


def test_the_stacks_gradients_equal_finite_differences_of_the_plain_loop():
    heads = [random_head(variant, seed) for seed, variant in enumerate(VARIANTS[:5])]
    run(heads)[1].sum().backward()
    for head in heads:
        for tensor in head.tensors.values():
            values, step = tensor.detach().view(-1), 1e-3
            values[1] += step
            above = plain_loop(head)[1].sum()
            values[1] -= 2 * step
            slope = (above - plain_loop(head)[1].sum()) / (2 * step)
            values[1] += step
            assert tensor.grad.view(-1)[1].item() == pytest.approx(slope, rel=2e-3, abs=1e-4)


def test_negatives_give_r_no_gradient():
    head = random_head(Variant(), 0)
    run([head])[1].sum().backward()
    assert (head.tensors["log_parameter"].grad != 0).tolist() == [True, True, False]
    assert (head.tensors["bias"].grad != 0).all()


def test_a_batch_without_any_positive_has_a_loss():
    heads = [random_head(variant, 0) for variant in VARIANTS]
    losses = run(heads, np.zeros_like(TARGETS))[1]
    losses.sum().backward()
    assert (losses > 0).all()
    assert all((head.tensors["bias"].grad != 0).all() for head in heads)


def test_max_pooling_with_bil_is_refused():
    with pytest.raises(InputError, match="--loss bl"):
        Variant("max", "bil")
