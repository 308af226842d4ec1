import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.mixture import GaussianMixture

from retrieve.text import hglmm
from retrieve.text.hglmm import Mixture, initial_mixture, maximise, sort_dimensions


def log_likelihood(mixture, points):
    """By SciPy's densities."""
    x, location, scale = points.numpy()[:, None], mixture.location.numpy(), mixture.scale.numpy()
    densities = np.where(
        mixture.is_laplacian.numpy(),
        stats.laplace.logpdf(x, location, scale),
        stats.norm.logpdf(x, location, scale),
    )
    return np.logaddexp.reduce(np.log(mixture.weight.numpy()) + densities.sum(2), axis=1).sum()


@given(
    seed=st.integers(0, 2**16),
    count=st.integers(1, 40),
    dimensions=st.integers(1, 5),
    components=st.integers(1, 6),
    spread=st.sampled_from([1e-3, 0.03, 1, 100]),  # The small ones meet the floors.
    has_ties=st.booleans(),
)
def test_em_never_lowers_the_likelihood(seed, count, dimensions, components, spread, has_ties):
    values = np.random.default_rng(seed).standard_t(3, (count, dimensions))
    points = torch.from_numpy(spread * (values.round() if has_ties else values))
    mixture, order = initial_mixture(points, min(components, count), seed), sort_dimensions(points)
    history = [log_likelihood(mixture, points)]
    for _ in range(6):
        mixture = maximise(points, order, mixture.posteriors(points))
        history.append(log_likelihood(mixture, points))
    assert np.diff(history).min() > -1e-8


def test_the_m_step_equals_plain_loops(monkeypatch):
    monkeypatch.setattr(hglmm, "_BLOCK_POINTS", 16)
    random = np.random.default_rng(0)
    x = np.c_[random.laplace(size=(50, 3)), random.uniform(size=(50, 2)), np.ones(50)]
    posteriors = random.dirichlet(np.ones(3), 50)
    points = torch.from_numpy(x)
    mixture = maximise(points, sort_dimensions(points), torch.from_numpy(posteriors))
    assert mixture.weight.numpy() == pytest.approx(posteriors.mean(0))
    assert 0 < mixture.is_laplacian.sum() < 18
    for k, d in np.ndindex(3, 6):
        t, values = posteriors[:, k], x[:, d]
        mean = np.average(values, weights=t)
        sigma = max(np.average((values - mean) ** 2, weights=t), 0.001) ** 0.5
        median = float(np.quantile(values, 0.5, weights=t, method="inverted_cdf"))
        s = max(np.average(abs(values - median), weights=t), 0.001)
        b = t @ stats.laplace.logpdf(values, median, s) > t @ stats.norm.logpdf(values, mean, sigma)
        assert mixture.is_laplacian[k, d] == b
        found = mixture.location[k, d].item(), mixture.scale[k, d].item()
        assert found == pytest.approx((median, s) if b else (mean, sigma))


def test_a_median_is_the_first_value_to_reach_half_the_weight():
    points = torch.tensor([[4.0], [1.0], [3.0], [2.0]])
    assert hglmm.weighted_medians(points, sort_dimensions(points), torch.ones(4, 1)) == 2


def test_with_only_gaussians_the_e_step_is_scikit_learns():
    x = np.random.default_rng(0).normal(size=(600, 4))
    theirs = GaussianMixture(3, covariance_type="diag", init_params="random_from_data")
    theirs.set_params(random_state=0).fit(x)
    weight, mean, variance = map(
        torch.tensor, (theirs.weights_, theirs.means_, theirs.covariances_)
    )
    ours, points = Mixture(weight, torch.zeros(3, 4).bool(), mean, variance.sqrt()), torch.tensor(x)
    assert np.allclose(ours.posteriors(points), theirs.predict_proba(x))
    assert np.allclose(ours.log_joint(points).logsumexp(1), theirs.score_samples(x))


def test_a_component_that_lost_its_points_stays_usable():
    points = torch.randn(9, 2, generator=torch.Generator().manual_seed(0))
    mixture = maximise(points, sort_dimensions(points), torch.tensor([[1.0, 0.0]]).expand(9, 2))
    assert mixture.log_joint(points).isfinite().all()
