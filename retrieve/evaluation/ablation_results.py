"""What an ablation of retrievers found, as a table and as files."""

import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from milhead.ablation import formats
from retrieve.evaluation.recall import Ranks
from retrieve.evaluation.s_loc_kinds import S_LOC_KINDS
from retrieve.evaluation.variants import Variant
from retrieve.ranking import RECALL_AT

DIRECTIONS = ("text_to_item", "item_to_text")
_MEASURES = (*(f"r{k}" for k in RECALL_AT), "median_rank")


@dataclass(frozen=True)
class Run:
    """One recipe with one seed."""

    text_to_item: Ranks | None = None
    item_to_text: Ranks | None = None
    trouble: str = ""
    """Empty, "collapsed", which is still scored, or "failed"."""


@dataclass(frozen=True)
class Row:
    variant: Variant
    runs: list[Run]

    def mean(self, direction: str, measure: str) -> float | None:
        values = self._values(direction, measure)
        return statistics.fmean(values) if values else None

    def deviation(self, direction: str, measure: str) -> float | None:
        """The sample standard deviation over seeds, and 0 for a single seed."""
        values = self._values(direction, measure)
        return statistics.stdev(values) if len(values) > 1 else 0.0 if values else None

    @property
    def note(self) -> str:
        troubles = [run.trouble for run in self.runs if run.trouble]
        if len(self.runs) == 1:
            return "".join(troubles)
        return ", ".join(
            f"{trouble} in {troubles.count(trouble)} of {len(self.runs)}"
            for trouble in dict.fromkeys(troubles)
        )

    def _values(self, direction: str, measure: str) -> list[float]:
        scored = [ranks for run in self.runs if (ranks := getattr(run, direction))]
        values = [getattr(ranks, measure) for ranks in scored]
        return [] if None in values else values


@dataclass(frozen=True)
class RetrievalAblation:
    rows: list[Row]
    """The first is the default."""
    backbone: str
    captions: str
    """Where the captions and their split came from, in words."""
    split: str
    kind: str
    s_loc: str | None
    caption_count: int
    item_count: int
    seed_count: int
    notes: list[str]

    def describe(self) -> str:
        """What every table of these results must say beside it."""
        hit = [f"A hit needs S_loc above 0.5, {S_LOC_KINDS[self.s_loc]}."] if self.s_loc else []
        facts = (
            f"Default: {self.rows[0].variant.recipe.describe()}. Features: {self.backbone}. "
            f"Captions: {self.captions}. Scored on {self.split}: {self.caption_count:,} captions, "
            f"{self.item_count:,} {self.kind}. Seeds: {self.seed_count}."
        )
        return " ".join([facts, *hit, *self.notes])

    def cells(self) -> list[list[str]]:
        """The header and the rows, as mean ± deviation over seeds."""
        columns = [(way, k) for way in DIRECTIONS for k in RECALL_AT]
        starts = dict(zip(DIRECTIONS, ("to item", "to text"), strict=True))
        table = [["method", *(f"{starts[way]} R@{k}" for way, k in columns)]]
        for row in self.rows:
            is_default = row is not self.rows[0] and row.runs is self.rows[0].runs
            remarks = ", ".join(filter(None, ["default" * is_default, row.note]))
            table.append([row.variant.name + (f" ({remarks})" if remarks else "")])
            for way, k in columns:
                values = row.mean(way, f"r{k}"), row.deviation(way, f"r{k}")
                table[-1].append(formats.mean_cell(*values, self.seed_count))
        return table

    def to_json(self) -> list[dict[str, Any]]:
        return [self._row_to_json(row) for row in self.rows]

    def _row_to_json(self, row: Row) -> dict[str, Any]:
        recipe = row.variant.recipe
        stored: dict[str, Any] = {
            "group": row.variant.group,
            "recipe": recipe.name,
            "text": "+".join(recipe.architecture.text),
            "aggregation": "+".join(recipe.architecture.aggregation),
            "loss": recipe.loss,
            "margin": None if recipe.loss == "infonce" else recipe.margin,
            "alpha4": None if recipe.loss == "infonce" else recipe.alpha_4,
        }
        for way in DIRECTIONS:
            stored[way] = {name: row.mean(way, name) for name in _MEASURES}
            stored[way] |= {f"{name}_std": row.deviation(way, name) for name in _MEASURES}
        return stored | {
            "note": row.note or None,
            "backbone": self.backbone,
            "captions": self.captions,
            "split": self.split,
            "s_loc": self.s_loc,
            "counts": {"captions": self.caption_count, "items": self.item_count},
            "seeds": self.seed_count,
        }


def require_room_for_retrieval_ablation(folder: Path) -> None:
    formats.require_room(folder, formats.TABLE_FILES, "median_rank_std")


def write_retrieval_ablation(
    ablation: RetrievalAblation, out: str | Path = "retrieval-ablation"
) -> list[Path]:
    """Write JSON, CSV, Markdown and LaTeX into the folder `out`."""
    require_room_for_retrieval_ablation(folder := Path(out))
    flat_rows = ablation.to_json()
    for row in flat_rows:
        for key in (*DIRECTIONS, "counts"):
            row |= {f"{key}_{name}": value for name, value in row.pop(key).items()}
    return formats.write_tables(
        folder, ablation.to_json(), flat_rows, ablation.cells(), ablation.describe()
    )
