"""The paper's Flickr table, and what each part of the best recipe is worth.

python -m benchmarks.retrieval paper CACHE CAPTIONS    # DSPE and DSPE++ at both margins, on test
python -m benchmarks.retrieval best CACHE CAPTIONS     # One change at a time, on val

Each row is what `train-retrieval` would train, but the text features are made once for all.
"""

import sys
import time
from dataclasses import replace

from extract.networks.devices import choose_device
from extract.store.cache import open_cache
from retrieve.evaluation.ablating import Trial
from retrieve.options import RetrievalOptions
from retrieve.recipes import Recipe, Regularisers, choose_recipe
from retrieve.training_set import TrainingSet


def paper_rows() -> dict[str, Recipe]:
    return {
        f"{loss}, m = {margin}": choose_recipe(
            RetrievalOptions("paper", loss, margin=margin), "stills"
        )
        for margin in (0.1, 0.9)
        for loss in ("dspe", "dspe++")
    }


def best_rows() -> dict[str, Recipe]:
    best = choose_recipe(RetrievalOptions(), "stills")
    built = best.architecture
    return {
        "best": best,
        "no hub correction": replace(best, corrects_hubs=False),
        "no shortcut": replace(best, architecture=replace(built, has_shortcut=False)),
        "no noise or word dropout": replace(best, regularisers=Regularisers()),
        "dropout 0.5 in their place": replace(best, regularisers=Regularisers(dropout=0.5)),
    }


if __name__ == "__main__":
    table, features, captions = sys.argv[1:]
    rows, split = (paper_rows(), "test") if table == "paper" else (best_rows(), "val")
    started = time.perf_counter()
    data = TrainingSet(
        open_cache(features), captions, None, RetrievalOptions(), choose_device(None)
    )
    trial = Trial(data, split, list(rows.values()))
    print(f"Text features: {time.perf_counter() - started:.0f} s", flush=True)
    for name, recipe in rows.items():
        started = time.perf_counter()
        run = trial.run(recipe, seed=0, on_check=None)
        recalls = [
            "/".join(f"{value:.3f}" for value in (ranks.r1, ranks.r5, ranks.r10))
            for ranks in (run.text_to_item, run.item_to_text)
            if ranks
        ]
        seconds = f"{time.perf_counter() - started:.0f} s"
        print(name, *recalls, seconds, run.trouble, sep=" | ", flush=True)
