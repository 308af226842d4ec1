"""How long training runs, counted in steps, and which checkpoint it keeps."""

import math
from dataclasses import dataclass

import numpy as np

_PATIENCE_CHECKS = 4
_EARLY_HANDICAP_TOLERANCES = 5  # A checkpoint before `min_steps` is kept only if clearly better.


@dataclass(frozen=True)
class Checkpoint:
    """One point of a learning curve."""

    step: int
    epoch: float
    loss: float
    val_map: float | None
    r: list[float]
    """The pooling's parameter for each tag."""


@dataclass(frozen=True)
class Schedule:
    batch_videos: int
    steps_per_epoch: int
    steps_per_check: int
    min_steps: int
    """Training runs at least this long, because r takes time to settle."""
    max_steps: int

    @classmethod
    def plan(cls, video_count: int, epochs: int | None) -> "Schedule":
        batch_videos = min(max(video_count // 12, 16), 256)
        per_epoch = math.ceil(video_count / batch_videos)
        if epochs is not None:
            per_check = per_epoch * math.ceil(epochs / 100)
            return cls(batch_videos, per_epoch, per_check, epochs * per_epoch, epochs * per_epoch)
        per_check = per_epoch * math.ceil(20 / per_epoch)
        min_steps = max(300, 3 * per_epoch)
        return cls(
            batch_videos, per_epoch, per_check, min_steps, max(2 * min_steps, 30 * per_epoch)
        )


class Stopper:
    """Keeps the latest checkpoint that validation cannot tell from the best one."""

    def __init__(self, schedule: Schedule, validation_targets: np.ndarray) -> None:
        self._schedule = schedule
        # mAP on few positives is noisy, and following the noise would stop at random.
        self._tolerance = 0.1 / math.sqrt(max(1, int(validation_targets.sum())))
        self._best = -math.inf
        self._last_gain = -math.inf, 0  # mAP and step.

    def prefers(self, step: int, val_map: float | None) -> bool:
        """Take note of a checkpoint, and say whether it replaces the one kept so far."""
        score = val_map or 0.0
        if score > self._last_gain[0] + self._tolerance:
            self._last_gain = score, step
        if step < self._schedule.min_steps:
            if self._schedule.min_steps == self._schedule.max_steps:  # The user's own length.
                return False
            score -= _EARLY_HANDICAP_TOLERANCES * self._tolerance
        self._best = max(self._best, score)
        return score >= self._best - self._tolerance

    def is_done(self, step: int) -> bool:
        schedule = self._schedule
        has_stalled = step - self._last_gain[1] >= _PATIENCE_CHECKS * schedule.steps_per_check
        return step >= schedule.max_steps or (step >= schedule.min_steps and has_stalled)
