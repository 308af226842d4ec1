"""The one training loop. It trains any number of heads together, on one pass over the features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from milhead.blocks import BlockReader
from milhead.heads import Head, Stack
from milhead.metrics import average_precision, mean_defined
from milhead.optimiser import Optimiser
from milhead.options import TrainOptions, Variant
from milhead.scoring import score_blocks
from milhead.stopping import Checkpoint, Schedule, Stopper
from milhead.training_data import TrainingData

_DROPOUT = 0.4
_NOISE_VALUES = 2**19

OnCheckpoint = Callable[[Checkpoint, int], None]
"""Gets the latest checkpoint, and the most steps that the run may take."""


@dataclass(frozen=True)
class Fit:
    """One variant, trained."""

    head: Head
    validated_head: Head
    """Its twin, which never saw the validation videos; the head itself where there is no refit."""
    history: list[Checkpoint]
    chosen_step: int


@dataclass
class _Run:
    stopper: Stopper
    history: list[Checkpoint] = field(default_factory=list)


def fit_variants(
    data: TrainingData,
    variants: Sequence[Variant],
    is_validation: np.ndarray,
    options: TrainOptions,
    *,
    refit: bool,
    on_checkpoint: OnCheckpoint | None = None,
) -> list[Fit]:
    """Train the variants, each until its own validation mAP stops rising.

    With `refit`, each has a twin that trains beside it on the validation videos too, and stops
    when it does. That gives a refit without a second pass.
    """
    refit = refit and bool(is_validation.any()) and options.epochs is None
    sees_video = np.stack([~is_validation, np.ones_like(is_validation)][: 1 + refit], axis=1)
    loop = Loop(data, variants, sees_video, options)
    reader, targets = data.reader(data.indices[is_validation]), data.targets[is_validation]
    runs = {at: _Run(Stopper(loop.schedule, targets)) for at in range(len(variants))}
    fits: dict[int, Fit] = {}
    while runs:
        losses = loop.advance(list(runs))
        stack = Stack([loop.averages(at)[0] for at in runs])
        val_maps = _validate(data, stack, reader, targets)
        step, epoch = loop.step_count, loop.step_count / loop.schedule.steps_per_epoch
        for (at, run), loss, val_map in zip(runs.items(), losses, val_maps, strict=True):
            heads = loop.averages(at)
            run.history.append(Checkpoint(step, epoch, loss, val_map, heads[-1].parameter.tolist()))
            if run.stopper.prefers(step, val_map):
                kept = [head.to(data.device) for head in heads]
                fits[at] = Fit(kept[-1], kept[0], run.history, step)
        if on_checkpoint:
            on_checkpoint(run.history[-1], loop.schedule.max_steps)
        runs = {at: run for at, run in runs.items() if not run.stopper.is_done(step)}
    return [fits[at] for at in range(len(variants))]


class Loop:
    """Each variant has one head for each column of `sees_video` [videos, columns], which learns
    from only those videos. All heads get the same batches and the same noise."""

    def __init__(
        self,
        data: TrainingData,
        variants: Sequence[Variant],
        sees_video: np.ndarray,
        options: TrainOptions,
    ) -> None:
        is_used, dim = sees_video.max(1), data.cache.feature_dim
        self.schedule = Schedule.plan(int(is_used.sum()), options.epochs)
        shares = [
            torch.as_tensor(data.targets[seen].mean(0, np.float32), device=data.device)
            for seen in sees_video.T
        ]
        self._heads = [
            [Head.start(variant, each, dim, options.seed) for each in shares]
            for variant in variants
        ]
        everyone = [head for heads in self._heads for head in heads]
        self._optimiser = Optimiser(everyone, dim, self.schedule.steps_per_epoch)
        self._sees_video = torch.as_tensor(sees_video, device=data.device)
        self._variances = data.variances * _DROPOUT / (1 - _DROPOUT)
        self._random = np.random.default_rng(options.seed)
        self._noise = torch.empty(0)
        self._batches = data.batches(is_used, self.schedule.batch_videos, self._random)

    @property
    def step_count(self) -> int:
        return self._optimiser.step_count

    def averages(self, variant: int) -> list[Head]:
        """The variant's heads, averaged over recent steps. Training goes on changing them."""
        return [self._optimiser.averages[head] for head in self._heads[variant]]

    def advance(self, variants: list[int]) -> list[float]:
        """Train these variants up to the next checkpoint. Gives each one's mean loss a video."""
        stack = Stack([head for at in variants for head in self._heads[at]])
        means = []
        for _ in range(
            min(self.schedule.steps_per_check, self.schedule.max_steps - self.step_count)
        ):
            batch = next(self._batches)
            rows = slice(len(batch.bags.bag_of_row))
            logits = stack.frame_logits(self._with_noise(stack, stack.linear(batch.features)[rows]))
            losses = stack.loss(logits, batch.features[rows], batch.bags, batch.targets)
            seen = self._sees_video[batch.positions].repeat(1, len(variants))
            mean = (losses * seen).sum(0) / seen.sum(0).clamp_min(1)
            mean.sum().backward()
            self._optimiser.step()
            means.append(mean.detach())
        return torch.stack(means).mean(0).view(len(variants), -1)[:, -1].tolist()

    def _with_noise(self, stack: Stack, outputs: Tensor) -> Tensor:
        """Add the spread that dropping features at random would give, without touching them."""
        rows, _, tags = outputs.shape
        if len(self._noise) < 2 * rows * tags:
            drawn = self._random.standard_normal(max(3 * rows * tags, _NOISE_VALUES), np.float32)
            self._noise = torch.as_tensor(drawn, device=outputs.device)
        first = int(self._random.integers(len(self._noise) - rows * tags))
        noise = self._noise[first : first + rows * tags].view(rows, 1, tags)
        spread = (stack.stacked("weight").square() @ self._variances + 1e-8).sqrt()
        return torch.addcmul(outputs, noise, spread)


def _validate(
    data: TrainingData, stack: Stack, reader: BlockReader, targets: np.ndarray
) -> list[float | None]:
    if not len(targets):
        return [None] * len(stack.heads)
    parts = score_blocks(stack, reader.blocks(), data.reading, dtype=data.product_dtype)
    log_p = torch.cat([part.log_p for part in parts]).permute(1, 2, 0).contiguous()
    return list(map(mean_defined, average_precision(targets.T, log_p.cpu().numpy())))
