"""What an ablation found."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from milhead.options import Variant
from milhead.stopping import Checkpoint

MEASURES = ("map", "map_max_in_test", "frame_map", "top1", "accuracy")


@dataclass(frozen=True)
class Row:
    variant: Variant | None
    """None for the logistic regression on the mean feature."""
    values: dict[str, list[float]]
    """Each measure that is defined, with one value a seed. `accuracy`, at p ≥ 0.5, is for a single
    tag, and `top1` for one class a video."""
    histories: list[list[Checkpoint]] = field(default_factory=list, repr=False)
    """One for each seed and fold."""

    @property
    def name(self) -> str:
        return self.variant.describe() if self.variant else "logistic regression"

    def mean(self, measure: str) -> float | None:
        return float(np.mean(self.values[measure])) if measure in self.values else None

    def deviation(self, measure: str) -> float | None:
        """The sample standard deviation over seeds, and 0 for a single seed."""
        if measure not in self.values:
            return None
        return float(np.std(self.values[measure], ddof=len(self.values[measure]) > 1))


@dataclass(frozen=True)
class Ablation:
    rows: list[Row]
    backbone: str
    """The features' settings in words."""
    split: str
    """Where the labels and the split came from, in words."""
    video_counts: dict[str, int]
    tag_count: int
    seed_count: int

    def describe(self) -> str:
        """What every table of these results must say beside it."""
        counts = ", ".join(f"{count:,} {split}" for split, count in self.video_counts.items())
        return (
            f"Features: {self.backbone}. Split: {self.split}. Videos: {counts}. "
            f"Tags: {self.tag_count:,}. Seeds: {self.seed_count}."
        )

    def to_json(self) -> list[dict[str, Any]]:
        return [self._row_to_json(row) for row in self.rows]

    def _row_to_json(self, row: Row) -> dict[str, Any]:
        variant = row.variant
        stored: dict[str, Any] = {
            "pooling": variant.pooling if variant else "mean-feature",
            "loss": variant.loss if variant else "logistic",
            "lambda": variant and variant.instance_weight,
            "negatives": variant and variant.negatives,
            "softmax": variant and variant.softmax,
        }
        for measure in MEASURES:
            stored |= {measure: row.mean(measure), f"{measure}_std": row.deviation(measure)}
        return stored | {
            "backbone": self.backbone,
            "split": self.split,
            "videos": self.video_counts,
            "seeds": self.seed_count,
        }
