"""A retriever's folder. The format is described in docs/retrieval.md."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import safetensors.torch
import torch
from torch import Tensor

from extract.errors import InputError
from extract.networks.devices import choose_device
from extract.settings import FeatureSettings
from milhead.stored_folders import RETRIEVER, read_part
from retrieve.branches import Branches
from retrieve.fitting import Check
from retrieve.hubs import HubBank
from retrieve.items import Kind
from retrieve.recipes import Architecture
from retrieve.retriever import KnownVideos, Retriever, TrainingRecord
from retrieve.text.features import TextFeatures, checked
from retrieve.text.fisher import FisherText
from retrieve.text.sentences import SentenceEncoder

_BANK = "hub_bank"


def save_retriever(retriever: Retriever, known: KnownVideos, folder: Path) -> Retriever:
    """An earlier retriever in the folder stays whole until the new one is."""
    hubs = retriever.hubs
    weights = retriever.branches.state_dict() | ({_BANK: hubs.sentences} if hubs else {})
    stored = {name: encoder.stored() for name, encoder in retriever.encoders.items()}
    text = {"words": retriever.words, "encoders": {name: each[0] for name, each in stored.items()}}
    contents = {
        "branches-{}.safetensors": _to_bytes(weights),
        "text-{}.json": json.dumps(text).encode(),
        "videos-{}.json": json.dumps(vars(known)).encode(),
        **{f"{name}-{{}}.safetensors": _to_bytes(each[1]) for name, each in stored.items()},
    }
    index = {
        "kind": retriever.kind,
        "architecture": asdict(retriever.architecture),
        "block_dims": retriever.block_dims,
        "hubs": hubs and {"temperature": hubs.temperature, "typical": hubs.typical},
        "settings": retriever.settings and retriever.settings.to_json(),
        "training": asdict(retriever.training),
    }
    files = RETRIEVER.write(folder, contents, lambda files: {"version": 1, "files": files, **index})
    return replace(retriever, folder=folder, digest=_digest(files))


def load_retriever(
    source: str | Path | Retriever = "retriever",
    *,
    device: str | None = None,
    sentence_model: str | None = None,
) -> Retriever:
    """Open a retriever's folder. Nothing in it can run code.

    `sentence_model` says where its sentence encoder is, if that has moved.
    """
    if isinstance(source, Retriever):
        return source
    folder = Path(source)
    index, place = RETRIEVER.read_index(folder), choose_device(device)
    with RETRIEVER.reading(folder):
        files, built, training = index["files"], index["architecture"], index["training"]
        architecture = Architecture(
            **built | {name: tuple(built[name]) for name in ("text", "aggregation")}
        )
        if index["kind"] not in get_args(Kind):
            raise ValueError(f"its kind is {index['kind']!r}")
        text = json.loads(read_part(folder, files["text"]))
        encoders: dict[str, TextFeatures] = {}
        for name, settings in text["encoders"].items():
            tensors = safetensors.torch.load(read_part(folder, files[name]))
            if name == "sentence":
                encoders[name] = SentenceEncoder.restore(settings, tensors, place, sentence_model)
            else:
                encoders[name] = FisherText.restore(settings, tensors, place)
        weights = safetensors.torch.load(read_part(folder, files["branches"]))
        hubs = None
        if index["hubs"]:
            bank = checked(weights, _BANK, None, architecture.embedding_dim).to(place)
            hubs = HubBank(bank, *(float(index["hubs"][key]) for key in ("temperature", "typical")))
            if not (hubs.temperature > 0 and abs(hubs.typical) < torch.inf):
                raise ValueError(f"its hub correction is {index['hubs']}")
        branches = _branches(architecture, index["block_dims"], encoders, text["words"], weights)
        checks = {
            "history": [Check(**check) for check in training["history"]],
            "kept": Check(**training["kept"]),
        }
        record = TrainingRecord(**training | checks)
        if not (record.longest_seconds is None or record.longest_seconds >= 0):
            raise ValueError(f"its longest video lasts {record.longest_seconds} s")
        return Retriever(
            architecture,
            branches.to(place),
            encoders,
            text["words"],
            hubs,
            index["kind"],
            index["block_dims"],
            index["settings"] and FeatureSettings.from_json(index["settings"]),
            record,
            folder,
            _digest(files),
        )


def load_known_videos(retriever: Retriever) -> KnownVideos:
    """The split that the retriever was trained with. Searching has no need to read it."""
    if (folder := retriever.folder) is None:
        raise InputError(
            "The retriever is not stored, so what it learned from is not known. "
            "Give one from `train_retrieval` or `load_retriever`"
        )
    index = RETRIEVER.read_index(folder)
    with RETRIEVER.reading(folder):
        if _digest(files := index["files"]) != retriever.digest:
            raise InputError(
                f"{folder} now holds another retriever, so what this one learned from is not "
                "known. Train each into a folder of its own"
            )
        known = KnownVideos(**json.loads(read_part(folder, files["videos"])))
        return replace(known, clips=[(row, first, last) for row, first, last in known.clips])


def _branches(
    architecture: Architecture,
    block_dims: dict[str, int],
    encoders: dict[str, TextFeatures],
    words: list[str],
    weights: dict[str, Tensor],
) -> Branches:
    text_dims = [encoder.dim for encoder in encoders.values()]
    try:
        with torch.device("meta"):  # No memory is taken on the index's word.
            branches = Branches(architecture, list(block_dims.values()), text_dims, len(words))
        own = {name: weights[name].to(like.dtype) for name, like in branches.state_dict().items()}
        branches.load_state_dict(own, assign=True)
    except RuntimeError as error:
        raise ValueError("its weights do not fit its architecture") from error
    if not all(tensor.isfinite().all() for tensor in own.values()):
        raise ValueError("its weights are not finite")
    return branches.eval()


def _to_bytes(tensors: dict[str, Any]) -> bytes:
    return safetensors.torch.save({name: each.cpu().contiguous() for name, each in tensors.items()})


def _digest(files: dict[str, str]) -> str:
    return Path(files["branches"]).stem.rpartition("-")[2]
