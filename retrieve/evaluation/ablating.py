"""Train each variant of a recipe on one set of captions, and score them all alike."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from torch import Tensor

from extract.errors import InputError, require_choice
from extract.networks.devices import choose_device
from extract.store.cache import open_cache
from retrieve.evaluation.ablation_results import RetrievalAblation, Row, Run
from retrieve.evaluation.candidates import search_space
from retrieve.evaluation.recall import Questions
from retrieve.evaluation.variants import GROUPS, choose_variants
from retrieve.fitting import OnCheck
from retrieve.options import RetrievalOptions
from retrieve.recipes import Recipe
from retrieve.searching.embedding import embed_items
from retrieve.text.features import TextFeatures
from retrieve.training import fit_retriever
from retrieve.training_set import TrainingSet

logger = logging.getLogger(__name__)

COLLAPSED_SPREAD = 0.1
"""The root mean square distance of unit vectors to their mean. Close vectors can still rank well,
so a run has collapsed only if its median rank is also outside the first quarter."""


def ablate_retrieval(
    features: str | Path,
    captions: str | Path,
    options: RetrievalOptions = RetrievalOptions(),
    *,
    boxes: str | Path | None = None,
    seeds: int = 1,
    only: str | Sequence[str] = (),
    split: str = "val",
    device: str | None = None,
    on_check: OnCheck | None = None,
) -> RetrievalAblation:
    """Compare text features, aggregations and α₄, each as `train_retrieval` would train it.

    `only` limits that to some of "text", "aggregation" and "alpha4". All seeds share the split
    that `options.seed` makes.
    """
    groups = {only} if isinstance(only, str) else set(only or GROUPS)
    for group in groups:
        require_choice("--only", group, GROUPS)
    if seeds < 1:
        raise InputError(f"--seeds is {seeds}: give 1 or more")
    require_choice("--split", split, ("val", "test"))
    cache = open_cache(features)
    data = TrainingSet(cache, captions, boxes, options, choose_device(device))
    kind, notes = data.items.kind, []
    if kind == "stills" and "aggregation" in groups:
        if not (groups := groups - {"aggregation"}):
            raise InputError(
                f"{cache.path} holds stills, which have no frames to aggregate. "
                "Give --only text or alpha4, or a cache of videos"
            )
        notes.append("Aggregations are not compared, since a still has one frame.")
    variants = choose_variants(data.suited_options(), kind, groups)
    recipes = list(dict.fromkeys(variant.recipe for variant in variants))
    trial = Trial(data, split, recipes)
    if split == "val" and recipes[0].keeps_best and "val" in data.pairs:
        notes.append("The same captions chose each run's checkpoint.")

    runs: dict[Recipe, list[Run]] = {recipe: [] for recipe in recipes}
    for number, recipe in enumerate(recipes, 1):
        for seed in range(options.seed, options.seed + seeds):
            logger.info("Row %d of %d, seed %d: %s", number, len(recipes), seed, recipe.describe())
            runs[recipe].append(trial.run(recipe, seed, on_check))
    return RetrievalAblation(
        [Row(variant, runs[variant.recipe]) for variant in variants],
        cache.settings.describe() if cache.settings else f"{cache.feature_dim} of your own",
        data.captions.source,
        split,
        kind,
        trial.asked.s_loc,
        len(trial.asked.captions.texts),
        len(trial.asked.items),
        seeds,
        notes,
    )


class _Remembering:
    """Text features that encode a list of sentences once, however many retrievers ask."""

    def __init__(self, encoder: TextFeatures) -> None:
        self._encoder = encoder
        self._encoded: dict[tuple[str, ...], Tensor] = {}

    def __call__(self, sentences: Sequence[str]) -> Tensor:
        if (key := tuple(sentences)) not in self._encoded:
            self._encoded[key] = self._encoder(sentences).half()  # As the branches take them.
        return self._encoded[key]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)


class Trial:
    """The captions to score, and the text features that all rows share."""

    def __init__(self, data: TrainingSet, split: str, recipes: Sequence[Recipe]) -> None:
        scored = data.captions.in_split(split)
        if not scored.subjects:
            raise InputError(
                f"{data.captions.source} has no {split} {scored.noun}. Mark some as {split}, "
                f"or give --split {'val' if split == 'test' else 'test'}"
            )
        self._data = data
        learned = [one for one in data.captions.subjects if one.split not in (split, "test")]
        self.asked = Questions.of(scored, search_space(data.items.cache, scored.subjects, learned))
        # A missing model or a bad file of word vectors should show before any training.
        self._encoders: dict[str, TextFeatures] = {}
        for name in ("sentence", "fv"):
            if any(name in recipe.architecture.text for recipe in recipes):
                built = replace(recipes[0].architecture, text=(name,))
                encoders, _ = data.prepare(replace(recipes[0], architecture=built))
                self._encoders[name] = cast(TextFeatures, _Remembering(encoders[name]))

    def run(self, recipe: Recipe, seed: int, on_check: OnCheck | None) -> Run:
        try:
            retriever = fit_retriever(self._data, recipe, seed, on_check)
        except InputError as error:  # It diverged, or would not fit in memory.
            logger.warning("%s. The other rows go on", error)
            return Run(trouble="failed")
        shared = {name: self._encoders[name] for name in retriever.encoders}
        texts = replace(retriever, encoders=shared).embed_texts(self.asked.captions.texts)
        embedded = embed_items(retriever, self.asked.items)
        sides = [side[:, : recipe.architecture.embedding_dim] for side in (texts, embedded.vectors)]
        if not all(side.isfinite().all() for side in sides):
            logger.warning("Training diverged with %s. The other rows go on", recipe.describe())
            return Run(trouble="failed")
        spreads = [float(side.var(0).sum().sqrt()) for side in sides if len(side) > 1]
        to_item, to_text = self.asked.rank(texts, embedded)
        is_poor = (to_item.median_rank or 0) > max(1, len(self.asked.items) / 4)
        is_collapsed = is_poor and min(spreads, default=1) < COLLAPSED_SPREAD
        return Run(to_item, to_text, "collapsed" if is_collapsed else "")
