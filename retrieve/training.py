"""From a cache and captions to a stored retriever."""

from pathlib import Path

import torch

from extract.networks.devices import choose_device
from extract.store.cache import open_cache
from milhead.stored_folders import RETRIEVER
from retrieve.branches import Branches
from retrieve.fitting import OnCheck, fit
from retrieve.hubs import HubBank
from retrieve.options import RetrievalOptions
from retrieve.recipes import Recipe, choose_recipe, refuse_unused_options
from retrieve.retriever import Retriever, TrainingRecord
from retrieve.retriever_files import save_retriever
from retrieve.training_set import TrainingSet


def train_retrieval(
    features: str | Path,
    captions: str | Path,
    out: str | Path = "retriever",
    options: RetrievalOptions = RetrievalOptions(),
    *,
    boxes: str | Path | None = None,
    device: str | None = None,
    on_check: OnCheck | None = None,
) -> Retriever:
    """Train on the videos, stills or tubes of a cache, and store the retriever in the folder `out`.

    `boxes` is a table of where the people are whom the captions name.
    """
    RETRIEVER.require_room(Path(out))
    data = TrainingSet(open_cache(features), captions, boxes, options, choose_device(device))
    refuse_unused_options(options, choose_recipe(options, data.items.kind))
    recipe = choose_recipe(data.suited_options(), data.items.kind)
    retriever = fit_retriever(data, recipe, options.seed, on_check)
    return save_retriever(retriever, data.known_videos(), Path(out))


def fit_retriever(
    data: TrainingSet, recipe: Recipe, seed: int, on_check: OnCheck | None = None
) -> Retriever:
    """Nothing is stored, and the caller's random state is left as it was."""
    encoders, examples = data.prepare(recipe)
    train, device = examples["train"], data.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        branches = Branches(
            recipe.architecture,
            list(data.block_dims.values()),
            [encoder.dim for encoder in encoders.values()],
            len(data.words),
            recipe.regularisers,
        )
        branches.item.fit_scales(train.items)
        branches.text.fit_scales(train.texts)
        history, kept = fit(
            branches.to(device), recipe, train, examples.get("val"), device, on_check
        )
    hubs = HubBank.of_training(branches, train.items, train.texts) if recipe.corrects_hubs else None
    record = TrainingRecord(
        recipe.describe(),
        seed,
        data.captions.source,
        {split: len(pairs.texts) for split, pairs in data.pairs.items()},
        {split: len(pairs.items) for split, pairs in data.pairs.items()},
        history,
        kept,
        data.longest_seconds(),
    )
    return Retriever(
        recipe.architecture,
        branches,
        encoders,
        data.words,
        hubs,
        data.items.kind,
        data.block_dims,
        data.items.cache.settings,
        record,
    )
