import numpy as np
import pytest
import torch

from milhead.normalising import Normaliser

FEATURES = torch.tensor(np.random.default_rng(0).normal(1, 2, (200, 64))).half()


@pytest.mark.parametrize("dim", [5, 64])
def test_training_frames_get_mean_zero_and_mean_square_one(dim):
    normalised = Normaliser.fit(FEATURES[:, :dim])(FEATURES[:, :dim])
    np.testing.assert_allclose(normalised.mean(0), 0, atol=1e-4)
    assert normalised.square().mean().item() == pytest.approx(1, abs=1e-3)


def test_the_scale_of_the_features_does_not_matter():
    large = FEATURES * 1024
    np.testing.assert_allclose(
        Normaliser.fit(large)(large), Normaliser.fit(FEATURES)(FEATURES), atol=1e-4
    )


def test_black_and_constant_frames_give_finite_values_and_gradients():
    zeros = torch.zeros(3, 64, requires_grad=True)
    assert Normaliser.fit(zeros.detach())(zeros).isfinite().all()
    Normaliser.fit(FEATURES)(zeros).sum().backward()
    assert zeros.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_normalising_in_place_gives_the_same(dtype):
    normaliser = Normaliser.fit(FEATURES)
    found = normaliser.overwrite(FEATURES.clone(), dtype).float()
    np.testing.assert_allclose(found, normaliser(FEATURES), rtol=0.01, atol=0.01)
