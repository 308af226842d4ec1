"""Where the first right answer comes among all candidates, and R@K from that."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

RECALL_AT = (1, 5, 10)
_SCORES_AT_ONCE = 1 << 24


def first_hit_ranks(
    queries: Tensor, candidates: Tensor, hits: tuple[NDArray[np.int64], NDArray[np.int64]]
) -> NDArray[np.float64]:
    """For each query, the rank from 1 of its best right candidate by dot product.

    `hits` lists the right pairs as (queries, candidates). A query with none has rank infinity.
    A wrong candidate that ties comes first, so a model that scores all alike gains nothing.
    """
    ranks = np.full(len(queries), np.inf)
    if not len(candidates):
        return ranks
    order = np.argsort(hits[0], kind="stable")
    rows, columns = (torch.from_numpy(side[order]).to(queries.device) for side in hits)
    step = max(1, _SCORES_AT_ONCE // len(candidates))
    edges = hits[0][order].searchsorted(np.arange(0, len(queries) + step, step))
    for number, start in enumerate(range(0, len(queries), step)):
        scores = queries[start : start + step] @ candidates.T
        own = slice(edges[number], edges[number + 1])
        right = rows[own] - start, columns[own]
        best = scores.new_full([len(scores)], -torch.inf)
        best.scatter_reduce_(0, right[0], scores[right], "amax")
        scores[right] = -torch.inf
        ahead = (scores >= best[:, None]).sum(1).cpu().numpy()
        ranks[start : start + step] = np.where(best.isfinite().cpu().numpy(), ahead + 1, np.inf)
    return ranks


def recalls(ranks: NDArray[np.float64]) -> dict[str, float]:
    """R@1, R@5 and R@10, as r1, r5 and r10."""
    return {f"r{k}": float(np.mean(ranks <= k)) for k in RECALL_AT}
