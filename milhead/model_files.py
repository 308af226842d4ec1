"""A model's folder. The format is described in docs/model.md."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from extract.errors import InputError
from extract.networks.model_folder import INDEX
from extract.networks.weights import Tensors
from extract.settings import FeatureSettings
from milhead.heads import Head
from milhead.labels import Labels
from milhead.model import KnownVideos, Model, TrainingRecord
from milhead.normalising import Normaliser
from milhead.options import FinetuneOptions, TrainOptions, Variant
from milhead.output_paths import partial_beside
from milhead.scoring import Reading
from milhead.stopping import Checkpoint

FORMAT, VERSION = "milhead-model", 2
_PART = re.compile(r"[a-z]+-(?P<digest>[0-9a-f]{16})\.(safetensors|json)")


def is_model(folder: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        return bool(json.loads((folder / INDEX).read_bytes()).get("format") == FORMAT)
    return False


def require_room_for_model(folder: Path) -> None:
    """Fail before training, not after, where a model must not or cannot be written."""
    with _writing(folder):
        if folder.exists() and not is_model(folder):
            names = [path.name for path in folder.iterdir()] if folder.is_dir() else [folder.name]
            for name in sorted(names):
                if not (folder.is_dir() and (name.startswith(".") or _PART.fullmatch(name))):
                    raise InputError(
                        f'{folder} is not a model: "{name}" is in the way. '
                        "Give --out a new or empty folder, or an earlier model"
                    )
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()


def save_model(model: Model, known: KnownVideos, backbone: Tensors | None = None) -> Model:
    """Write the model into its folder. An earlier model stays whole until the new one is.

    Parts are named by their content, so replacing the index switches all of them at once.
    `backbone` holds the weights of a fine-tuned model.
    """
    folder = model.folder
    require_room_for_model(folder)
    tensors = {**model.head.tensors, **vars(model.normaliser)}
    contents = {
        "head-{}.safetensors": safetensors.torch.save({k: v.cpu() for k, v in tensors.items()}),
        "labels-{}.json": json.dumps(_known_to_json(known), separators=(",", ":")).encode(),
    }
    if model.validated_head:
        contents["twin-{}.safetensors"] = safetensors.torch.save(model.validated_head.tensors)
    if backbone:
        contents["backbone-{}.safetensors"] = safetensors.numpy.save(backbone)
    parts = {name.format(_digest(data)): data for name, data in contents.items()}
    files = {name.partition("-")[0]: name for name in parts}
    with _writing(folder):
        earlier = _read_index(folder).get("files", {}) if is_model(folder) else {}
        folder.mkdir(parents=True, exist_ok=True)
        index = json.dumps(_to_json(model, files), indent=1, allow_nan=False).encode()
        for name, data in [*parts.items(), (INDEX, index)]:
            write_whole(folder / name, data)
        for name in set(earlier.values()) - set(parts):
            if _PART.fullmatch(name):
                (folder / name).unlink(missing_ok=True)
    return _with_parts(model, files)


def load_model(source: str | Path | Model = "model") -> Model:
    """Open a model's folder. Nothing in it can run code."""
    if isinstance(source, Model):
        return source
    folder = Path(source)
    index = _read_index(folder)
    with _reading(folder):
        tensors = safetensors.torch.load(_read_part(folder, index["files"]["head"]))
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
            twin_tensors = safetensors.torch.load(_read_part(folder, twin))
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
    with _reading(model.folder):
        stored = json.loads(_read_part(model.folder, model.labels_file))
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
        "format": FORMAT,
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


def _read_index(folder: Path) -> dict[str, Any]:
    if not (folder / INDEX).is_file():
        raise InputError(
            f"There is no model at {folder}. Make one with `milhead train-head`, "
            "or give its folder with --model"
        )
    with _reading(folder):
        index: dict[str, Any] = json.loads((folder / INDEX).read_bytes())
        if index.get("format") != FORMAT:
            raise InputError(
                f"{folder / INDEX} was not written by milhead. "
                "Give --model a folder that `milhead train-head` made"
            )
        if index["version"] > VERSION:
            raise InputError(
                f"{folder} is a model of format version {index['version']}, and this milhead "
                f"reads up to version {VERSION}. Upgrade milhead"
            )
    return index


def _read_part(folder: Path, name: str) -> bytes:
    if not (match := _PART.fullmatch(name)):
        raise ValueError(f'"{name}" is not the name of a part')
    data = (folder / name).read_bytes()
    if _digest(data) != match["digest"]:
        raise ValueError(f"{name} fails its checksum")
    return data


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def write_whole(path: Path, data: bytes) -> None:
    with partial_beside(path) as partial:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    faults = OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError
    try:
        yield
    except (*faults, safetensors.SafetensorError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"The model in {folder} cannot be read: {reason}. Copy it again, or train it again"
        ) from error


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write a model to {folder}: {error.strerror}. Any model there is unchanged. "
            "Make room, or give another --out"
        ) from error
