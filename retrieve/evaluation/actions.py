"""Action detection with no training for it: a class's name is the query."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from milhead.labels.wording import first_few
from milhead.metrics import average_precision
from retrieve.captions import Subject
from retrieve.evaluation.s_loc_kinds import S_LOC_KINDS
from retrieve.items import Items
from retrieve.pairing import HIT_S_LOC, overlapping_tubes
from retrieve.retriever import Retriever
from retrieve.searching.embedding import embed_items
from retrieve.text.words import split_words

logger = logging.getLogger(__name__)

_SIMULATED_PLACES = 200_000  # Few fitting tubes give a widely spread AP, and so get many orders.

Fits = Sequence[tuple[NDArray[np.int64], NDArray[np.float64]]]
"""For each true tube, candidates and their S_loc with it."""


@dataclass(frozen=True)
class Precision:
    ap: float
    chance: float
    """The expected AP of the same candidates in random order."""


@dataclass(frozen=True)
class ClassResult:
    name: str
    query: str
    true_count: int
    by_kind: dict[str, Precision]


@dataclass(frozen=True)
class Actions:
    source: str
    video_count: int
    candidate_count: int
    classes: list[ClassResult]

    def mean(self, kind: str) -> Precision:
        values = [(one.by_kind[kind].ap, one.by_kind[kind].chance) for one in self.classes]
        return Precision(*np.mean(values, axis=0).tolist())

    def to_json(self) -> dict[str, Any]:
        return {
            "labels": self.source,
            "videos": self.video_count,
            "candidates": self.candidate_count,
            "mean": {kind: asdict(self.mean(kind)) for kind in S_LOC_KINDS},
            "classes": [
                {"name": one.name, "query": one.query, "true_tubes": one.true_count}
                | {kind: asdict(precision) for kind, precision in one.by_kind.items()}
                for one in self.classes
            ],
        }


def detect_actions(
    retriever: Retriever, items: Items, people_by_class: dict[str, list[Subject]]
) -> list[ClassResult]:
    """Each class's AP among all of `items`."""
    queries = list(map(name_in_words, people_by_class))
    unknown = [text for text in queries if not any(map(retriever.knows, split_words(text)))]
    if unknown:
        logger.warning(
            "The retriever knows no word of %s, so their AP is luck. Name the classes in words",
            first_few(unknown),
        )
    embedded, texts = embed_items(retriever, items), retriever.embed_texts(queries).cpu()
    results = []
    for (name, people), query, text in zip(people_by_class.items(), queries, texts, strict=True):
        scores, by_kind = embedded.scores(text[None])[0].numpy(), {}
        for kind in S_LOC_KINDS:
            fits = [overlapping_tubes(one, items, strict=kind == "strict") for one in people]
            by_kind[kind] = Precision(detection_ap(scores, fits), chance_ap(len(items), fits))
        results.append(ClassResult(name, query, len(people), by_kind))
    return results


def name_in_words(name: str) -> str:
    """Such as "walking with dog" for WalkingWithDog, or "bmx race" for BMX_Race and BMXRace."""
    letters = []
    for before, letter, after in zip(f" {name}", name, f"{name[1:]} ", strict=False):
        follows_word = before.islower() or (before.isalnum() and after.islower())
        letters.append(f" {letter}" if letter.isupper() and follows_word else letter)
    return " ".join("".join(letters).replace("_", " ").lower().split())


def detection_ap(scores: NDArray[np.floating], fits: Fits) -> float:
    """Uninterpolated AP, in which a true tube that is never found counts 0.

    Best score first, each candidate takes the free true tube that it fits best. Candidates that tie
    all have the precision after the last of them.
    """
    fitting, choices = _choices(fits)
    if not len(fitting):
        return 0.0
    order = np.argsort(-scores[fitting], kind="stable")
    is_hit = np.zeros(len(scores), bool)
    is_hit[fitting[order]] = _match(choices, order[None], len(fits))[0]
    return float(average_precision(is_hit, scores) * is_hit.sum() / len(fits))


def chance_ap(candidate_count: int, fits: Fits) -> float:
    """The mean of `detection_ap` over random orders, from a fixed seed.

    Only candidates that fit a true tube are shuffled. If the j-th of these m lies at the share
    Beta(j, m + 1 − j) of a random order, each of the others comes before it with that chance.
    """
    fitting, choices = _choices(fits)
    if not (count := len(fitting)):
        return 0.0
    rng, numbers = np.random.default_rng(0), np.arange(1, count + 1)
    shape = min(max(_SIMULATED_PLACES // count, 100), 50_000), count
    is_hit = _match(choices, rng.random(shape).argsort(axis=1), len(fits))
    shares = rng.beta(numbers, count + 1 - numbers, shape)
    ranks = numbers + rng.binomial(candidate_count - count, shares)
    return float((is_hit * is_hit.cumsum(axis=1) / ranks).sum(axis=1).mean() / len(fits))


def _choices(fits: Fits) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The candidates that fit any true tube, and for each those tubes, best first, then -1s."""
    people = np.repeat(np.arange(len(fits)), [len(tubes) for tubes, _ in fits])
    tubes, overlaps = map(np.concatenate, zip(*fits, strict=True))
    order = np.lexsort((-overlaps, tubes))
    order = order[overlaps[order] > HIT_S_LOC]
    fitting, firsts, rows = np.unique(tubes[order], return_index=True, return_inverse=True)
    columns = np.arange(len(order)) - firsts[rows]
    choices = np.full((len(fitting), columns.max(initial=0) + 1), -1)
    choices[rows, columns] = people[order]
    return fitting, choices


def _match(
    choices: NDArray[np.int64], orders: NDArray[np.int64], true_count: int
) -> NDArray[np.bool_]:
    """[orders, places]: whether the candidate at each place finds a true tube that is free."""
    is_free = np.ones((len(orders), true_count + 1), bool)
    is_free[:, -1] = False
    is_hit, rows = np.empty(orders.shape, bool), np.arange(len(orders))
    for place, candidates in enumerate(orders.T):
        wanted = choices[candidates]
        taken = wanted[rows, is_free[rows[:, None], wanted].argmax(axis=1)]
        is_hit[:, place] = is_free[rows, taken]
        is_free[rows, taken] = False
    return is_hit
