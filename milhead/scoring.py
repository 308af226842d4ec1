"""From features to frame and video scores. Validation, evaluation and tagging all score here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from milhead.bags import Bags
from milhead.blocks import Block
from milhead.heads import Stack

_CONTEXT_FRAMES = 3  # On each side.
_CONTEXT_TEMPERATURE = 0.3
_PART_VALUES = 2**21


@dataclass(frozen=True)
class Reading:
    """How a head reads a video, so that any video looks like those that it was trained on."""

    context_seconds: float
    window_frames: int
    """The longest training video. A longer one scores as its best window of this length."""


@dataclass(frozen=True)
class Scores:
    """What the heads of a stack make of some videos."""

    positions: Tensor
    bags: Bags
    times_seconds: np.ndarray
    frame_logits: Tensor
    """[rows, heads, tags]"""
    log_p: Tensor
    """[videos, heads, tags]"""


@torch.no_grad()
def score_blocks(
    stack: Stack,
    blocks: Iterable[Block],
    reading: Reading,
    strides: np.ndarray | None = None,
    dtype: torch.dtype = torch.float32,
) -> Iterator[Scores]:
    """Score videos a few at a time, in the blocks' order.

    A video sampled `strides[position]` times more densely than in training is read as that many
    interleaved videos of the usual density. Its score is their mean, so density does not shift it.
    """
    column_count = len(stack.heads) * len(stack.heads[0].parameter)
    for block in blocks:
        width = max(block.features.shape[1], 2 * column_count)
        for part in block.parts(_PART_VALUES // width * (1 if block.features.is_cpu else 32)):
            features, bags = part.features.to(dtype), part.bags
            times = torch.as_tensor(part.times_seconds, dtype=torch.float32, device=features.device)
            if strides is None:
                logits, log_p = _score(stack, features, times, bags, reading)
            else:
                stride = torch.as_tensor(strides[part.positions.cpu().numpy()], device=times.device)
                phases = Bags(stride.minimum(bags.lengths))
                phase_of_row = bags.per_row(phases.starts) + bags.positions % bags.per_row(stride)
                order, thinned = phase_of_row.argsort(stable=True), Bags(phase_of_row.bincount())
                logits, log_p = _score(stack, features[order], times[order], thinned, reading)
                logits, log_p = logits[order.argsort()], phases.logmeanexp(log_p)
            yield Scores(part.positions, bags, part.times_seconds, logits, log_p.clamp_max(0))


def _score(
    stack: Stack, features: Tensor, times_seconds: Tensor, bags: Bags, reading: Reading
) -> tuple[Tensor, Tensor]:
    outputs = stack.linear(features)
    if reading.context_seconds:
        outputs = _with_context(outputs, features, times_seconds, bags, reading.context_seconds)
    logits = stack.frame_logits(outputs)
    if int(bags.lengths.max()) <= reading.window_frames:
        return logits, stack.pool(logits, features, bags)
    windows_of_video, windows, rows = _windows(bags, reading.window_frames)
    return logits, windows_of_video.max(stack.pool(logits[rows], features[rows], windows))


def _with_context(
    outputs: Tensor, features: Tensor, times_seconds: Tensor, bags: Bags, reach_seconds: float
) -> Tensor:
    """Average each frame with its neighbours, weighted by exp((cosine − 1) / temperature).

    Frames of one shot pool their evidence, while a cut, across which frames differ, stays sharp.
    """
    features = features.float()
    lengths = features.norm(dim=1).clamp_min(1e-12)
    totals, weight_sums = outputs.clone(), torch.ones_like(lengths)
    for step in range(1, _CONTEXT_FRAMES + 1):
        early, late = slice(None, -step), slice(step, None)
        is_near = (bags.bag_of_row[early] == bags.bag_of_row[late]) & (
            (times_seconds[late] - times_seconds[early]).abs() <= reach_seconds
        )
        if not is_near.any():
            break
        products = torch.linalg.vecdot(features[early], features[late])
        cosines = products / (lengths[early] * lengths[late])
        weights = ((cosines - 1) / _CONTEXT_TEMPERATURE).exp() * is_near
        for here, there in (early, late), (late, early):
            totals[here].addcmul_(outputs[there], weights[:, None, None])
            weight_sums[here] += weights
    return totals.div_(weight_sums[:, None, None])


def _windows(bags: Bags, window_frames: int) -> tuple[Bags, Bags, Tensor]:
    """Half-overlapping windows: each video's windows, each window's rows, and those rows."""
    hop = max(1, window_frames // 2)
    last_starts = (bags.lengths - window_frames).clamp_min(0)
    of_video = Bags(1 + (last_starts + hop - 1) // hop)
    starts = (of_video.positions * hop).minimum(of_video.per_row(last_starts))
    windows = Bags(of_video.per_row(bags.lengths.clamp_max(window_frames)))
    first_rows = of_video.per_row(bags.starts) + starts
    return of_video, windows, windows.per_row(first_rows) + windows.positions
