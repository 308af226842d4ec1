"""Where the first right answer comes among all candidates, and R@K from that."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

RECALL_AT = (1, 5, 10)
SCORES_AT_ONCE = 1 << 24

Hits = tuple[NDArray[np.int64], NDArray[np.int64]]
"""The right pairs, as (queries, candidates)."""


def first_hit_ranks(queries: Tensor, candidates: Tensor, hits: Hits) -> NDArray[np.float64]:
    """`ranks_in` for scores that are dot products."""
    parts = queries.split(rows_at_once(len(candidates)))
    return ranks_in((part @ candidates.T for part in parts), hits)


def rows_at_once(column_count: int) -> int:
    return max(1, SCORES_AT_ONCE // max(1, column_count))


def ranks_in(blocks: Iterable[Tensor], hits: Hits) -> NDArray[np.float64]:
    """For each query, the rank from 1 of its best right candidate, or infinity if it has none.

    `blocks` are the scores [queries, candidates], some rows at a time. They are overwritten.
    A wrong candidate that ties comes first, so a model that scores all alike gains nothing.
    """
    order = np.argsort(hits[0], kind="stable")
    rows, columns = hits[0][order], hits[1][order]
    ranks, start = [np.empty(0)], 0
    for scores in blocks:
        own = slice(*rows.searchsorted([start, start + len(scores)]))
        right = tuple(
            torch.from_numpy(side).to(scores.device) for side in (rows[own] - start, columns[own])
        )
        best = scores.new_full([len(scores)], -torch.inf)
        best.scatter_reduce_(0, right[0], scores[right], "amax")
        scores[right] = -torch.inf
        ahead = (scores >= best[:, None]).sum(1).cpu().numpy()
        ranks.append(np.where(best.isfinite().cpu().numpy(), ahead + 1, np.inf))
        start += len(scores)
    return np.concatenate(ranks)


def recalls(ranks: NDArray[np.float64]) -> dict[str, float]:
    """R@1, R@5 and R@10, as r1, r5 and r10."""
    return {f"r{k}": float(np.mean(ranks <= k)) for k in RECALL_AT}
