import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from retrieve.text import ica, pca

CPU = torch.device("cpu")


def decaying_rows(count, width):
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.normal(size=(width, width))).Q
    rows = random.normal(size=(count, width)) / np.arange(1, width + 1) ** 0.5 @ rotation + 0.3
    return torch.from_numpy(rows).half()


@pytest.mark.parametrize("shape", [(30, 80), (300, 20)])
def test_a_small_pca_is_scikit_learns(shape):
    rows = decaying_rows(*shape)
    ours = pca.fit_projection(rows, 8, 0, CPU)(rows[:20].float(), CPU).numpy()
    theirs = PCA(8, svd_solver="full").fit(rows.double()).transform(rows[:20].double())
    assert np.allclose(ours * np.sign((ours * theirs).sum(0)), theirs, atol=0.005)


@pytest.mark.parametrize("bulk_products", [0, 10**11])
def test_a_large_pca_keeps_nearly_the_variance_of_an_exact_one(monkeypatch, bulk_products):
    monkeypatch.setattr(pca, "_SPARE_DIRECTIONS", 4)
    monkeypatch.setattr(pca, "_BLOCK_ROWS", 256)
    monkeypatch.setattr(pca, "_BULK_PRODUCTS", bulk_products)
    rows = decaying_rows(600, 200)
    kept = pca.fit_projection(rows, 40, 0, CPU)(rows.float(), CPU).var(0).sum().item()
    exact = PCA(40, svd_solver="full").fit(rows.double()).explained_variance_.sum()
    assert 0.98 < kept / exact < 1.005


def test_pca_gives_no_more_axes_than_the_rows_span():
    rows = decaying_rows(5, 40).repeat(60, 1)
    assert len(pca.fit_projection(rows, 30, 0, CPU).axes) == 4


def test_ica_recovers_independent_sources():
    random = np.random.default_rng(0)
    sources = random.normal(size=(3000, 12)) ** 3  # Still heavy-tailed at unit length.
    vectors = torch.from_numpy(sources @ (np.eye(12) + 0.2 * random.normal(size=(12, 12))))
    points = ica.unmix(vectors, ica.fit_unmixing(vectors, 0))
    units = sources / np.linalg.norm(sources, axis=1, keepdims=True)
    assert np.allclose(points.norm(dim=1), 10)
    assert abs(np.corrcoef(units.T, points.T)[:12, 12:]).max(1).min() > 0.97


@pytest.mark.parametrize(("shape", "dimensions"), [((200, 20), 8), ((5, 20), 4), ((50, 3), 3)])
def test_ica_is_held_to_its_limit_and_to_the_rank(monkeypatch, shape, dimensions):
    monkeypatch.setattr(ica, "MOST_DIMENSIONS", 8)
    assert ica.fit_unmixing(decaying_rows(*shape), 0).shape == (dimensions, shape[1])
