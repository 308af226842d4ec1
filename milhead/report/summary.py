"""What the page says of the model as a whole."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from milhead.evaluation import Evaluation
from milhead.labels.wording import counted
from milhead.model import Model
from milhead.report.figures import Json, shortened

_MOST_BARS = 30
_FAILURES_LISTED = 20


@dataclass(frozen=True)
class Summary:
    name: str
    backbone: str
    variant: str
    split: str
    is_twin: bool
    """Whether the head shown is not the one that tags, which also learned from the val videos."""
    video_count: int
    split_sizes: dict[str, int]
    headlines: list[tuple[str, float | None, str]]
    """A measure, its value and what it means."""
    segment_map: dict[float, float | None] | None
    bars: dict[str, list[int]]
    """Under each heading, the tags whose AP is drawn."""
    undefined_count: int
    parameter: str | None
    """The symbol of what the pooling learns, if it learns something."""
    correlation: float | None
    """Pearson's, of that parameter and ν."""
    facts: dict[str, str]
    failures: list[tuple[str, str]]
    """The first few videos that could not be scored, and why."""
    failure_count: int


def summarise(model: Model, evaluation: Evaluation, tags: Sequence[Json]) -> Summary:
    defined = [at for at, tag in enumerate(tags) if tag["ap"] is not None]
    backbone = model.settings.backbone if model.settings else "features from other software"
    symbol = "α" if model.head.pooling.name.startswith("auto-pool") else "r"
    return Summary(
        name=model.folder.resolve().name,
        backbone=backbone + ", fine-tuned" * model.is_finetuned,
        variant=model.head.variant.describe(),
        split=evaluation.split,
        is_twin=model.head is model.validated_head,
        video_count=len(evaluation.labels.videos),
        split_sizes=model.training.split_sizes,
        headlines=_headlines(evaluation, tags),
        segment_map=evaluation.segment_map,
        bars=_bars(sorted(defined, key=lambda at: -tags[at]["ap"])),
        undefined_count=len(tags) - len(defined),
        parameter=symbol if model.head.pooling.learned else None,
        correlation=_correlation(tags),
        facts=_facts(model, evaluation),
        failures=[
            (shortened(failure.file.name), shortened(failure.reason))
            for failure in evaluation.failures[:_FAILURES_LISTED]
        ],
        failure_count=len(evaluation.failures),
    )


def _headlines(evaluation: Evaluation, tags: Sequence[Json]) -> list[tuple[str, float | None, str]]:
    totals: Counter[str] = Counter()
    for tag in tags:
        totals.update({key: tag[key] for key in ("positives", "misses", "alarms")})
    positives, hits = totals["positives"], totals["positives"] - totals["misses"]
    claims, defined_count = hits + totals["alarms"], sum(bool(tag["positives"]) for tag in tags)
    share = positives / max(defined_count, 1) / len(evaluation.labels.videos)
    headlines = [
        ("mAP", evaluation.map, f"chance is {share:.3f}"),
        ("Top-1", evaluation.top1, "the best tag is right"),
        ("Precision", hits / claims if claims else None, f"{hits:,} of {claims:,} are right"),
        ("Recall", hits / positives if positives else None, f"{hits:,} of {positives:,} found"),
    ]
    if evaluation.segment_map:
        headlines += [
            ("Frame mAP", evaluation.frame_map, "against true segments"),
            ("Segment mAP", evaluation.segment_map[0.5], "moments, at IoU 0.5"),
        ]
    return headlines


def _bars(ranked: list[int]) -> dict[str, list[int]]:
    if len(ranked) <= _MOST_BARS:
        return {"": ranked} if ranked else {}
    tenth = math.ceil(len(ranked) / 10)
    count, share = min(tenth, _MOST_BARS), "tenth" if tenth <= _MOST_BARS else _MOST_BARS
    return {f"Best {share}": ranked[:count], f"Worst {share}": ranked[-count:]}


def _correlation(tags: Sequence[Json]) -> float | None:
    pairs = np.array([(tag["r"], tag["nu"]) for tag in tags], float)
    pairs = pairs[np.isfinite(pairs).all(1)]
    if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
        return None
    return float(np.corrcoef(pairs.T)[0, 1])


def _facts(model: Model, evaluation: Evaluation) -> dict[str, str]:
    """The model's own paths are left out, because a report gets passed around."""
    settings, record, predictions = model.settings, model.training, evaluation.predictions
    source = evaluation.labels.source
    facts = {"Features": f"{model.feature_dim:,} values a frame"}
    if settings:
        weights = "random weights, " if settings.weights == "random" else ""
        facts["Features"] += (
            f", from {settings.backbone} ({weights}layer {settings.layer}, {settings.precision})"
        )
        facts["Sampling in training"] = settings.sampling.describe()
    facts["Labels"] = record.labels_source if source.endswith(record.labels_source) else source
    facts["Scored"] = (
        f"{counted(len(predictions.log_p), f'{evaluation.split} video')}, "
        f"{counted(len(predictions.times_seconds), 'frame')}"
    )
    if record.history:
        facts["Training"] = (
            f"seed {record.options.seed}; kept step {record.chosen_step:,} of "
            f"{record.history[-1].step:,}" + "; also learned from the val videos" * record.refit
        )
    return {name: shortened(text, 2000) for name, text in facts.items()}
