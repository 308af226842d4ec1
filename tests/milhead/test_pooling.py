import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from extract.errors import InputError
from milhead.pooling import POOLINGS, find_pooling, generalised_mean
from tests.milhead.formulas import PROBABILITY, packed, sigmoid

BUILT_IN = list(POOLINGS)
every_pooling = pytest.mark.parametrize("name", BUILT_IN)
few_examples = settings(max_examples=15)
a_video = st.lists(st.floats(-30, 30), min_size=1, max_size=12).map(np.array)
an_r = st.floats(0.1, 100)


def pool(name, videos, value=3.0, dtype=torch.float64):
    """log p, and its gradient for each frame. Attention is some function of the frame."""
    logits, bags = packed(videos, dtype)
    parameter = logits.sin() if name == "attention" else torch.full([len(bags)], value, dtype=dtype)
    log_p = POOLINGS[name].pool(logits, bags, parameter)
    return log_p.detach().numpy(), torch.autograd.grad(log_p.sum(), logits)[0].numpy()


@every_pooling
@pytest.mark.parametrize("value", [0.5, 1.0, 3.0])
def test_a_pooling_equals_its_formula(name, value):
    videos = [np.random.default_rng(n).normal(0, 2, n) for n in (7, 1, 2, 20)]
    expected = [PROBABILITY[name](z, np.sin(z) if name == "attention" else value) for z in videos]
    np.testing.assert_allclose(np.exp(pool(name, videos, value)[0]), expected, rtol=1e-8)


@every_pooling
def test_gradients_equal_finite_differences(name):
    random = np.random.default_rng(0)
    logits, bags = packed([random.normal(0, 2, (n, 2)) for n in (3, 1, 5)])
    shape = logits.shape if name == "attention" else (3, 2)
    parameter = torch.tensor(random.uniform(1.1, 4, shape), requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda z, value: POOLINGS[name].pool(z, bags, value), (logits, parameter)
    )


@every_pooling
@few_examples
@given(video=a_video, r=an_r, random=st.randoms(use_true_random=False))
def test_the_order_of_frames_does_not_matter(name, video, r, random):
    shuffled = np.array(random.sample(list(video), len(video)))
    assert pool(name, [shuffled], r)[0] == pytest.approx(pool(name, [video], r)[0], abs=1e-9)


@every_pooling
@few_examples
@given(videos=st.lists(a_video, min_size=2, max_size=4), r=an_r)
def test_neighbours_in_a_batch_change_no_value_and_no_gradient(name, videos, r):
    alone = zip(*(pool(name, [video], r) for video in videos), strict=True)
    for together, apart in zip(pool(name, videos, r), alone, strict=True):
        np.testing.assert_allclose(together, np.concatenate(apart), atol=1e-9, equal_nan=False)


@given(video=a_video, rs=st.lists(an_r, min_size=2, max_size=2))
def test_learned_pooling_grows_with_r_and_stays_among_its_frames(video, rs):
    low, high = (np.exp(pool("learned", [video], r)[0][0]) for r in sorted(rs))
    q, rounding = sigmoid(video), 1 + 1e-9
    assert q.min() <= low * rounding <= high * rounding**2 <= q.max() * rounding**3


def test_learned_pooling_goes_from_the_mean_to_the_maximum():
    z = np.array([-3.0, 0.5, 2.0])
    assert np.exp(pool("learned", [z], 1)[0]) == pytest.approx(sigmoid(z).mean())
    assert np.exp(pool("learned", [z], 1e4)[0]) == pytest.approx(sigmoid(2), rel=1e-3)
    assert POOLINGS["learned"].start == POOLINGS["mean"].start == 1


@every_pooling
@pytest.mark.parametrize("r", [0.1, 1, 100])
def test_extreme_logits_stay_finite_and_a_missed_video_is_pulled_up(name, r):
    videos = [np.full(5, -100.0), np.full(5, 100.0), np.array([-100.0, 100, 0])]
    log_p, gradient = pool(name, videos, r, torch.float32)
    assert np.isfinite(log_p).all() and np.isfinite(gradient).all()
    assert (log_p <= 1e-5).all()
    assert log_p[0] == pytest.approx(-100, abs=2)
    assert gradient[:5].sum() == pytest.approx(1, abs=1e-2)


@pytest.mark.parametrize("r", [0.1, 1, 100])
def test_r_is_pushed_up_by_one_clear_frame_among_clear_negatives(r):
    logits, bags = packed([np.array([-100.0, -100, 100])], torch.float32)
    parameter = torch.tensor([float(r)], requires_grad=True)
    generalised_mean(logits, bags, parameter).backward()
    assert parameter.grad.item() == pytest.approx(np.log(3) / r**2, rel=0.01)


def test_a_value_after_the_name_sets_the_parameter():
    assert find_pooling("fixed-r:4").start == 4


@pytest.mark.parametrize("name", ["median", "max:2", "fixed-r:", "fixed-r:nan", "top-k:0"])
def test_a_bad_pooling_is_named(name):
    with pytest.raises(InputError, match=f'"{name}"'):
        find_pooling(name)
