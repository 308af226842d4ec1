"""What one would try without any pooling: a logistic regression on each video's mean feature."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from milhead.blocks import BlockReader
from milhead.metrics import average_precision, mean_defined

_MAX_ITERATIONS = 100
_INVERSE_PENALTIES = 30, 3, 300  # For rows of unit length. The first wins a tie.


def mean_features(reader: BlockReader) -> Iterator[Tensor]:
    """[videos, dim] for a few videos at a time, with rows of about unit length or less."""
    for block in reader.blocks():
        for part in block.parts(max_rows=1024):
            yield part.bags.mean(part.features.float()) / part.features.shape[1] ** 0.5


def tuned_regression(
    means: Tensor, targets: np.ndarray, is_validation: np.ndarray, refit: bool
) -> tuple[Tensor, Tensor]:
    """The regression whose penalty does best on the validation videos."""
    unit = float(means.square().sum(1).mean().clamp_min(1e-12))
    training, validation = np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
    fits = {
        c: logistic_regression(means[training], targets[training], c)
        for c in (each / unit for each in _INVERSE_PENALTIES)
    }

    def val_map(c: float) -> float:
        logits = (means[validation] @ fits[c][0]).cpu().numpy()
        return mean_defined(average_precision(targets[validation].T, logits.T)) or 0.0

    best = max(fits, key=val_map)
    return logistic_regression(means, targets, best) if refit else fits[best]


def logistic_regression(
    features: Tensor, targets: np.ndarray, inverse_penalty: float
) -> tuple[Tensor, Tensor]:
    """Weights [dim, tags] and biases [tags], as scikit-learn's with C = `inverse_penalty` would
    give for each tag. All tags are solved together, which takes one product for all of them."""
    labels = torch.as_tensor(targets, dtype=torch.float32, device=features.device)
    shape = features.shape[1] + 1, targets.shape[1]

    def unpack(flat: np.ndarray) -> tuple[Tensor, Tensor]:
        table = torch.as_tensor(flat, dtype=torch.float32, device=features.device).view(shape)
        return table[:-1], table[-1]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = unpack(flat)
        logits = torch.addmm(biases, features, weights)
        errors = logits.sigmoid() - labels
        loss = binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        penalty = weights.square().sum() / (2 * inverse_penalty)
        gradient = torch.vstack([features.T @ errors + weights / inverse_penalty, errors.sum(0)])
        return float(loss + penalty), gradient.cpu().double().numpy().ravel()

    start = np.zeros(shape)
    shares = targets.mean(0).clip(1e-6, 1 - 1e-6)
    start[-1] = np.log(shares / (1 - shares))
    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-5}
    # SciPy's BLAS threads and torch's would each spin while the other works.
    with threadpool_limits(1, user_api="blas"):
        result = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return unpack(result.x)
