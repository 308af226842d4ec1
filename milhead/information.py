"""What a cache, a model or a retriever holds."""

from pathlib import Path
from typing import Any

from extract.errors import InputError
from extract.settings import FeatureSettings
from extract.store.cache import open_cache
from milhead.stored_folders import MODEL, RETRIEVER


def describe(path: str | Path) -> dict[str, Any]:
    """Facts about the cache, model or retriever at `path`, ready for JSON. `kind` says which."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is nothing at {path}. Give the folder of a cache or a model")
    for kind, facts_of in (MODEL, _describe_model), (RETRIEVER, _describe_retriever):
        if path == kind.index_path(path.parent) or kind.index_path(path).exists():
            return facts_of(path if path.is_dir() else path.parent)
    cache = open_cache(path)
    facts = {"kind": "cache", **cache.describe(), "features": _in_words(cache.settings)}
    if cache.people:
        tube_counts = cache.tables(range(len(cache.names)), ["tubes"])["tubes"].counts
        facts = {name.replace("frames", "rows"): value for name, value in facts.items()} | {
            "tubes": int(tube_counts.sum()),
            "videos_without_tubes": int((tube_counts == 0).sum()),
            "blocks": dict(cache.people.blocks),
            "detection": cache.people.describe(),
        }
    return facts


def _describe_model(folder: Path) -> dict[str, Any]:
    from milhead.model_files import load_model  # Imports torch, which a cache has no need of.

    model = load_model(folder)
    training, has_parameter = model.training, model.head.pooling.learned
    chosen = training.chosen
    return {
        "kind": "model",
        "path": str(folder),
        "head": model.head.variant.describe(),
        "features": _in_words(model.settings),
        "feature_dim": model.feature_dim,
        "cache": str(training.cache_path),
        "roots": list(map(str, training.video_roots)),
        "labels": training.labels_source,
        "videos": training.split_sizes,
        "seed": training.options.seed,
        "steps": chosen.step,
        "epochs": round(chosen.epoch, 1),
        "val_map": chosen.val_map,
        "refit": training.refit,
        "finetuning": training.finetuning and training.finetuning.recipe,
        "settings": model.settings and model.settings.to_json(),
        "tags": [
            {
                "tag": tag,
                "r": float(model.head.parameter[at]) if has_parameter else None,
                "threshold": float(model.thresholds[at]),
                "has_own_threshold": bool(model.has_own_threshold[at]),
                "moment_threshold": float(model.moment_thresholds[at]),
            }
            for at, tag in enumerate(model.tags)
        ],
    }


def _describe_retriever(folder: Path) -> dict[str, Any]:
    """From its index alone, since nothing here imports the retrieve package."""
    index = RETRIEVER.read_index(folder)
    with RETRIEVER.reading(folder):
        training, settings = index["training"], index["settings"]
        return {
            "kind": "retriever",
            "path": str(folder),
            "method": training["recipe"],
            "trained_on": index["kind"],
            "features": _in_words(settings and FeatureSettings.from_json(settings)),
            "blocks": index["block_dims"],
            "captions": training["captions_source"],
            "items": training["item_counts"],
            "seed": training["seed"],
            "steps": training["kept"]["step"],
            "epochs": round(training["kept"]["epoch"], 1),
            "val_r1": (training["kept"]["val"] or {}).get("r1"),
            "settings": settings,
        }


def _in_words(settings: FeatureSettings | None) -> str:
    return settings.describe() if settings else "made by other software"
