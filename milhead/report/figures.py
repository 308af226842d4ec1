"""The numbers behind the page's table and charts, thinned so that their size has a bound."""

from typing import Any

import numpy as np

from milhead.evaluation import Evaluation
from milhead.model import Model
from milhead.report.spread import Spread

Json = dict[str, Any]

LONGEST_NAME = 200
_NAME_CHARACTERS = 1_000_000  # Of all tags together, as is the next.
_CURVE_POINTS = 100_000
_CHECKPOINTS = 100
_PARAMETER_LINES = 300
_CONFUSIONS = 3


def rounded(value: float | None, digits: int = 4) -> float | None:
    """Short in JSON, and null where undefined."""
    return None if value is None or not np.isfinite(value) else round(float(value), digits)


def shortened(text: str, limit: int = LONGEST_NAME) -> str:
    """Without its middle, because names differ at either end."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def spread_evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` of so many positions, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def tag_figures(model: Model, evaluation: Evaluation, spread: Spread) -> list[Json]:
    """Each tag's row of the table, and its precision-recall curve."""
    targets, log_p = evaluation.labels.targets, evaluation.predictions.log_p
    is_tagged = evaluation.predictions.scores >= model.thresholds
    name_limit = min(LONGEST_NAME, _NAME_CHARACTERS // len(model.tags))
    point_count = min(max(_CURVE_POINTS // len(model.tags), 5), 150)
    parameters = model.head.parameter.tolist()
    rows = []
    for tag, result in enumerate(evaluation.per_tag):
        is_positive, is_claimed = targets[:, tag], is_tagged[:, tag]
        false_alarms = np.flatnonzero(is_claimed & ~is_positive)
        rows.append(
            {
                "name": shortened(result.tag, name_limit),
                "positives": result.positives,
                "ap": rounded(result.ap),
                "frameAp": rounded(result.frame_ap),
                "precision": rounded(result.precision),
                "recall": rounded(result.recall),
                "alarms": len(false_alarms),
                "misses": int(np.count_nonzero(is_positive & ~is_claimed)),
                "threshold": rounded(result.threshold),
                "isShared": not result.has_own_threshold,
                "moment": rounded(model.moment_thresholds[tag]),
                "r": rounded(parameters[tag]) if model.head.pooling.learned else None,
                "nu": rounded(spread.nu[tag]),
                "trained": int(spread.positives[tag]),
                "curve": precision_recall(is_positive, log_p[:, tag], point_count),
                "confused": _commonest_tags(targets[false_alarms]),
            }
        )
    return rows


def precision_recall(is_positive: np.ndarray, scores: np.ndarray, most: int) -> list[list[int]]:
    """[recall, precision] in thousandths, at the score of each positive video, best first."""
    positives = np.sort(scores[is_positive])
    levels = np.unique(positives)[::-1]
    levels = levels[spread_evenly(len(levels), most)]
    hits = len(positives) - np.searchsorted(positives, levels)
    claims = len(scores) - np.searchsorted(np.sort(scores), levels)
    return np.rint(1000 * np.c_[hits / len(positives), hits / claims]).astype(int).tolist()


def _commonest_tags(targets: np.ndarray) -> list[list[int]]:
    """[tag, videos], for the tags that most of these videos have."""
    counts = targets.sum(0)
    present = np.flatnonzero(counts)
    best = present[np.argsort(-counts[present], kind="stable")[:_CONFUSIONS]]
    return np.c_[best, counts[best]].tolist()


def training_figures(model: Model) -> Json:
    """Learning curves and, where the pooling learns one, its parameter's course."""
    history = model.training.history
    points = [history[at] for at in spread_evenly(len(history), _CHECKPOINTS)]
    figures: Json = {
        "steps": [point.step for point in points],
        "loss": [rounded(point.loss) for point in points],
        "valMap": [rounded(point.val_map) for point in points],
        "chosenStep": model.training.chosen_step,
        "r": {},
        "medianR": [],
    }
    if points and model.head.pooling.learned:
        courses = np.array([point.r for point in points]).T
        drawn = np.argsort(courses[:, -1])[spread_evenly(len(courses), _PARAMETER_LINES)]
        figures["r"] = {tag: [rounded(r, 2) for r in courses[tag]] for tag in drawn.tolist()}
        figures["medianR"] = [rounded(r, 2) for r in np.median(courses, axis=0)]
    return figures
