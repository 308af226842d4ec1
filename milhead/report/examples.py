"""Each tag's best hits, worst false alarms and worst misses, with their relevance over time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from milhead.evaluation import Evaluation
from milhead.model import Model
from milhead.moments import find_moments
from milhead.report.encoding import to_json
from milhead.report.figures import Json, rounded, shortened
from milhead.thresholds import logit_of, sigmoid

KINDS = ("hits", "alarms", "misses")
EXAMPLES_OF_A_KIND = 4
_CURVE_POINTS = 200
_SPANS = 50
_OWN_TAGS = 5


@dataclass(frozen=True)
class Example:
    tag: int
    video: int
    peak_seconds: float
    """When the tag's relevance is highest."""
    shown: Json


def choose_examples(
    model: Model, evaluation: Evaluation, budget_bytes: int
) -> tuple[list[Example], int]:
    """As many as fit, and their size. Each tag's first of every kind comes before any second."""
    examples, used_bytes = [], 0
    for tag, kind, video in _in_order_of_interest(model, evaluation):
        example = _describe(model, evaluation, tag, kind, video)
        size_bytes = len(to_json(example.shown)) + 1
        if used_bytes + size_bytes > budget_bytes:
            break
        examples.append(example)
        used_bytes += size_bytes
    return examples, used_bytes


def _in_order_of_interest(model: Model, evaluation: Evaluation) -> Iterator[tuple[int, str, int]]:
    @cache
    def videos_of(tag: int) -> dict[str, list[int]]:
        log_p, is_positive = evaluation.predictions.log_p[:, tag], evaluation.labels.targets[:, tag]
        is_tagged = np.exp(log_p, dtype=np.float64) >= model.thresholds[tag]

        def lowest(is_of_kind: np.ndarray, keys: np.ndarray) -> list[int]:
            videos = np.flatnonzero(is_of_kind)
            return videos[np.argsort(keys[videos], kind="stable")[:EXAMPLES_OF_A_KIND]].tolist()

        return {
            "hits": lowest(is_positive & is_tagged, -log_p),
            "alarms": lowest(~is_positive & is_tagged, -log_p),
            "misses": lowest(is_positive & ~is_tagged, log_p),
        }

    # If not every tag gets its turn, those that went wrong in most videos do.
    errors = (evaluation.predictions.scores >= model.thresholds) != evaluation.labels.targets
    tags = np.argsort(-errors.sum(0), kind="stable").tolist()
    for place in range(EXAMPLES_OF_A_KIND):
        for tag in tags:
            for kind in KINDS:
                for video in videos_of(tag)[kind][place : place + 1]:
                    yield tag, kind, video


def _describe(model: Model, evaluation: Evaluation, tag: int, kind: str, video: int) -> Example:
    pair = evaluation.predictions.pairs(np.array([video]), np.array([tag]))
    times, logits = pair.times_seconds, pair.frame_logits[:, 0]
    peak_seconds = float(times[logits.argmax()])
    duration_seconds = float(max(pair.durations_seconds[0], times[-1]))
    drawn = outline(logits, _CURVE_POINTS)
    own_tags = np.flatnonzero(evaluation.labels.targets[video]).tolist()
    shown = {
        "tag": tag,
        "kind": kind,
        "video": video,
        "name": shortened(evaluation.labels.videos[video]),
        "tags": sorted(own_tags, key=lambda own: own != tag)[:_OWN_TAGS],
        "tagCount": len(own_tags),
        "score": rounded(pair.scores[0, 0]),
        "duration": rounded(duration_seconds, 2),
        "peak": rounded(peak_seconds, 2),
        "times": times[drawn].round(2).tolist(),
        "q": sigmoid(logits[drawn]).round(3).tolist(),
    }
    if kind != "misses":  # As in `tag`, a video has moments of only the tags that it is given.
        found = find_moments(pair, 0, logit_of(np.log(model.moment_thresholds[[tag]])))
        best = np.sort(np.argsort(-found.logits, kind="stable")[:_SPANS])
        shown["found"] = np.c_[found.starts_seconds, found.ends_seconds][best].round(2).tolist()
    if evaluation.truth:
        segments = evaluation.truth.segments[tag]
        shown["truth"] = segments[segments[:, 0] == video, 1:][:_SPANS].round(2).tolist()
    return Example(tag, video, peak_seconds, shown)


def outline(values: np.ndarray, most: int) -> np.ndarray:
    """The positions of each stretch's lowest and highest value, so that no brief peak is lost."""
    if len(values) <= most:
        return np.arange(len(values))
    stretches = np.array_split(np.arange(len(values)), most // 2)
    return np.unique([rows[[values[rows].argmin(), values[rows].argmax()]] for rows in stretches])
