"""Word vectors into the nearly independent coordinates that a diagonal mixture assumes."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import normalize

MOST_DIMENSIONS = 300
_LENGTH = 10
_ITERATIONS = 50
_LEAST_VARIANCE = 1e-5  # As a share of the largest. Whitening would blow less than this up.


def fit_unmixing(vectors: Tensor, seed: int) -> Tensor:
    """FastICA's matrix [D, width] for vectors [n, width]. D is 300, or their rank if lower.

    ValueError if the vectors do not differ.
    """
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    units = normalize(vectors.float())
    centred = units - units.mean(0)
    variances, axes = torch.linalg.eigh((centred.T @ centred / len(units)).double())
    rank = int((variances > max(_LEAST_VARIANCE * float(variances[-1]), 1e-9)).sum())
    if rank == 0:
        raise ValueError("the vectors all point the same way")
    # Whitened here because scikit-learn's own whitening fails on vectors of low rank.
    kept = min(rank, MOST_DIMENSIONS)
    whitening = (axes[:, -kept:] / variances[-kept:].sqrt()).T.float()
    ica = FastICA(whiten=False, max_iter=_ITERATIONS, random_state=seed % 2**32)
    with warnings.catch_warnings():
        # Directions that are nearly Gaussian never settle, and any rotation of them will do.
        warnings.simplefilter("ignore", ConvergenceWarning)
        ica.fit((centred @ whitening.T).numpy())
    return torch.from_numpy(ica.components_).float() @ whitening


def unmix(vectors: Tensor, unmixing: Tensor) -> Tensor:
    """Unit length, the ICA matrix, unit length, × 10: [n, width] to [n, D] float32.

    A median m is some word's own x, so a last bit that varied with the batch or the machine would
    turn sgn(x − m) over. Hence float64.
    """
    return (_LENGTH * normalize(normalize(vectors.double()) @ unmixing.double().T)).float()
