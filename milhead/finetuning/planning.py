"""Which videos and frames each step takes.

Every random choice follows from the seed, the epoch and the video alone. So a run is the same
whatever the number of processes, and its position is all the random state that it needs to resume.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from milhead.finetuning.recipes import Recipe

_ORDER, _TIMES, _LOOKS = range(3)


@dataclass(frozen=True)
class Draw:
    """One video's frames in one epoch."""

    video: int
    times_seconds: np.ndarray
    looks_seed: tuple[int, ...]
    """For its crops, mirrors and dropout."""


@dataclass(frozen=True)
class Step:
    epoch: int
    """From 0."""
    number: int
    """Within the epoch, from 0."""
    steps_in_epoch: int
    video_count: int
    frame_count: int
    draws: list[Draw]
    """This process's share, which may be empty."""


class Plan:
    """Over the `videos` that have these durations."""

    def __init__(
        self, videos: np.ndarray, durations_seconds: np.ndarray, recipe: Recipe, seed: int
    ) -> None:
        self._videos, self._durations_seconds = videos, durations_seconds
        self._recipe, self._seed = recipe, seed
        self.frame_counts = recipe.frame_counts(durations_seconds)

    def steps(self, epochs: int, skipped: int = 0, rank: int = 0, ranks: int = 1) -> Iterator[Step]:
        """The steps after the first `skipped`, as process `rank` of `ranks` takes them."""
        for epoch in range(epochs):
            batches = self._batches(epoch)
            for number, batch in list(enumerate(batches))[skipped:]:
                draws = [self._draw(epoch, at) for at in self._share(batch, rank, ranks)]
                frame_count = int(self.frame_counts[batch].sum())
                yield Step(epoch, number, len(batches), len(batch), frame_count, draws)
            skipped = max(0, skipped - len(batches))

    def _batches(self, epoch: int) -> list[list[int]]:
        """Whole bags up to the limit. In the paper's, all the bags of a batch are of one size."""
        is_paper, limit = self._recipe.is_paper, self._recipe.batch_frames
        random = np.random.default_rng([self._seed, _ORDER, 0 if is_paper else epoch])
        batches: list[list[int]] = []
        open_batches: dict[int, tuple[list[int], int]] = {}
        for at in random.permutation(len(self._videos)).tolist():
            count = int(self.frame_counts[at])
            kind = count if is_paper else 0
            batch, held = open_batches.get(kind, ([], limit))
            if held + count > limit:
                batch, held = [], 0
                batches.append(batch)
            batch.append(at)
            open_batches[kind] = batch, held + count
        return batches

    def _share(self, batch: list[int], rank: int, ranks: int) -> list[int]:
        """Largest first, each bag goes to the process that has the fewest frames so far."""
        loads, mine = np.zeros(ranks, np.int64), []
        for at in sorted(batch, key=lambda at: -self.frame_counts[at]):
            taker = int(loads.argmin())
            loads[taker] += self.frame_counts[at]
            mine += [at] * (taker == rank)
        return mine

    def _draw(self, epoch: int, at: int) -> Draw:
        """One random time in each of equal spans, so that a short event is seldom missed."""
        video, count = int(self._videos[at]), int(self.frame_counts[at])
        offsets = np.random.default_rng([self._seed, _TIMES, epoch, video]).random(count)
        shares = np.sort(offsets) if self._recipe.is_paper else (np.arange(count) + offsets) / count
        return Draw(video, shares * self._durations_seconds[at], (self._seed, _LOOKS, epoch, video))
