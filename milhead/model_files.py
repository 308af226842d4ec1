"""A model's folder. The format is described in docs/model.md."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from extract.networks.weights import Tensors
from extract.settings import FeatureSettings
from milhead.heads import Head
from milhead.labels import Labels
from milhead.model import KnownVideos, Model, TrainingRecord
from milhead.normalising import Normaliser
from milhead.options import FinetuneOptions, TrainOptions, Variant
from milhead.scoring import Reading
from milhead.stopping import Checkpoint
from milhead.stored_folders import MODEL, read_part


def save_model(model: Model, known: KnownVideos, backbone: Tensors | None = None) -> Model:
    """Write the model into its folder. An earlier model stays whole until the new one is.

    `backbone` holds the weights of a fine-tuned model.
    """
    tensors = {**model.head.tensors, **vars(model.normaliser)}
    contents = {
        "head-{}.safetensors": safetensors.torch.save({k: v.cpu() for k, v in tensors.items()}),
        "labels-{}.json": json.dumps(_known_to_json(known), separators=(",", ":")).encode(),
    }
    if model.validated_head:
        contents["twin-{}.safetensors"] = safetensors.torch.save(model.validated_head.tensors)
    if backbone:
        contents["backbone-{}.safetensors"] = safetensors.numpy.save(backbone)
    files = MODEL.write(model.folder, contents, partial(_to_json, model))
    return _with_parts(model, files)


def load_model(source: str | Path | Model = "model") -> Model:
    """Open a model's folder. Nothing in it can run code."""
    if isinstance(source, Model):
        return source
    folder = Path(source)
    index = MODEL.read_index(folder)
    with MODEL.reading(folder):
        tensors = safetensors.torch.load(read_part(folder, index["files"]["head"]))
        normaliser = Normaliser(tensors.pop("centre"), tensors.pop("scale"))
        head = Head(Variant(**index["variant"]), tensors)
        training, finetuning = index["training"], index["training"].get("finetuning")
        beside = folder / training.pop("cache_path_from_model")
        # A model and its cache are often moved together. A fine-tuned one's may be yet to come.
        is_beside = beside.exists() or (finetuning and not Path(training["cache_path"]).exists())
        cache_path = beside.resolve() if is_beside else Path(training["cache_path"])
        model = Model(
            tags=tuple(map(str, index["tags"])),
            head=head,
            normaliser=normaliser,
            reading=Reading(**index["reading"]),
            thresholds=np.array(index["thresholds"], float),
            has_own_threshold=np.array(index["has_own_threshold"], bool),
            moment_thresholds=np.array(index["moment_thresholds"], float),
            settings=index["settings"] and FeatureSettings.from_json(index["settings"]),
            frame_gap_seconds=float(index["frame_gap_seconds"]),
            training=TrainingRecord(
                **training
                | {
                    "options": TrainOptions(**training["options"]),
                    "history": [Checkpoint(**point) for point in training["history"]],
                    "cache_path": cache_path,
                    "finetuning": finetuning and FinetuneOptions(**finetuning),
                    "video_roots": list(map(Path, training["video_roots"])),
                }
            ),
            folder=folder,
        )
        if twin := index["files"].get("twin"):
            twin_tensors = safetensors.torch.load(read_part(folder, twin))
            model = replace(model, validated_head=Head(head.variant, twin_tensors))
        _check(model)
        return _with_parts(model, index["files"])


def _with_parts(model: Model, files: dict[str, str]) -> Model:
    model = replace(model, labels_file=files["labels"], is_finetuned="backbone" in files)
    if model.is_finetuned and model.settings:  # The weights are wherever the folder is now.
        return replace(
            model, settings=replace(model.settings, weights=str(model.folder.absolute()))
        )
    return model


def load_known_videos(model: Model) -> KnownVideos:
    """The labels and split that the model was trained with. Tagging has no need to read them."""
    with MODEL.reading(model.folder):
        stored = json.loads(read_part(model.folder, model.labels_file))
        targets = np.zeros((len(stored["videos"]), len(model.tags)), bool)
        for tag, videos in enumerate(stored["videos_of_tags"]):
            targets[videos, tag] = True
        videos, splits, groups = (tuple(stored[key]) for key in ("videos", "splits", "groups"))
        labels = Labels(model.training.labels_source, model.tags, videos, targets, splits, groups)
        return KnownVideos(labels, stored["fingerprints"])


def _to_json(model: Model, files: dict[str, str]) -> dict[str, Any]:
    cache_path = from_model = model.training.cache_path.resolve()
    with suppress(ValueError):  # On another Windows drive there is no relative path.
        from_model = Path(os.path.relpath(cache_path, model.folder.resolve()))
    return {
        "version": model.settings.format_version if model.settings else 1,
        "files": files,
        "tags": model.tags,
        "thresholds": model.thresholds.tolist(),
        "has_own_threshold": model.has_own_threshold.tolist(),
        "moment_thresholds": model.moment_thresholds.tolist(),
        "variant": asdict(model.head.variant),
        "reading": asdict(model.reading),
        "settings": model.settings and model.settings.to_json(),
        "frame_gap_seconds": model.frame_gap_seconds,
        "training": asdict(model.training)
        | {
            "cache_path": str(cache_path),
            "cache_path_from_model": from_model.as_posix(),
            "video_roots": list(map(str, model.training.video_roots)),
        },
    }


def _known_to_json(known: KnownVideos) -> dict[str, Any]:
    labels = known.labels
    return {
        "videos": labels.videos,
        "splits": labels.splits,
        "groups": labels.groups,
        "fingerprints": known.fingerprints,
        "videos_of_tags": [np.flatnonzero(column).tolist() for column in labels.targets.T],
    }


def _check(model: Model) -> None:
    lists = model.thresholds, model.has_own_threshold, model.moment_thresholds
    if any(each.shape != model.head.parameter.shape for each in (np.array(model.tags), *lists)):
        raise ValueError("its tags, thresholds and weights differ in number")
    if not all(torch.isfinite(tensor).all() for tensor in model.head.tensors.values()):
        raise ValueError("its weights are not finite")
    if not all(np.isfinite(each).all() for each in lists):
        raise ValueError("a threshold is not a number")
    if not (model.reading.window_frames >= 1 and model.reading.context_seconds >= 0):
        raise ValueError(f"{model.reading} is out of range")
