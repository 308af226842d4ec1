"""The model that fine-tuning starts from: the one given, or a head trained for the purpose."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from extract.errors import InputError
from extract.extraction import extract_features
from extract.networks.backbones import options_for, resolve_settings
from extract.settings import ExtractOptions, FeatureSettings
from extract.store.cache import FeatureCache, open_cache
from extract.store.catalogue import merge
from extract.video.discovery import VideoFile, find_videos
from milhead.datasets import Dataset
from milhead.heads import Head
from milhead.known_videos import Collection
from milhead.labels import Labels, resolve_labels
from milhead.labels.wording import counted, first_few
from milhead.model import KnownVideos, Model, OnProgress
from milhead.model_files import load_known_videos, load_model
from milhead.options import FinetuneOptions, LabelOptions, TrainOptions, Variant
from milhead.own_videos import own_videos
from milhead.pooling import find_pooling
from milhead.stored_folders import MODEL
from milhead.training import fit_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """The arguments of `finetune_e2e` that decide where it starts."""

    init: Path | None
    videos: Path | None
    labels: Path | None
    out: Path
    backbone: str | None
    weights: str | None
    pooling: str | None
    loss: Literal["bil", "bl"] | None
    label_options: LabelOptions
    options: FinetuneOptions

    @property
    def work_folder(self) -> Path:
        return self.out / ".finetuning"


@dataclass(frozen=True)
class Start:
    model: Model
    known: KnownVideos
    paths: dict[int, Path]
    """Of the train and val videos, by position in the labels. A test video has none."""
    extract_options: ExtractOptions
    head_is_given: bool

    def paths_of(self, split: str) -> dict[int, Path]:
        return {
            at: path for at, path in self.paths.items() if self.known.labels.splits[at] == split
        }


def prepare_start(
    request: Request, device: str, workers: int, on_progress: OnProgress | None
) -> Start:
    given = _given_model(request)
    variant = _variant(request, given.head.variant if given else Variant())
    options, settings = _network(request, given)
    if given and request.videos is None:
        files, collection = own_videos(given)
    else:
        found = find_videos([request.videos or Path()])
        files, collection = found.files, Collection.of_files(found)
    dataset, positions = _dataset(request, given, collection)

    index_of = {name: index for index, name in enumerate(collection.names)}
    indices = np.array([index_of[name] for name in dataset.labels.videos])
    known = KnownVideos(dataset.labels, [collection.fingerprints[at] for at in indices.tolist()])
    paths = {at: files[indices[at]].path for at in dataset.positions("train", "val").tolist()}
    dataset.require_fit_for([variant])
    if given and positions is not None and variant.pooling == given.head.variant.pooling:
        known, paths = _as_known(given, files, positions)
        model = replace(
            given,
            head=replace(given.head, variant=variant),
            validated_head=given.validated_head and replace(given.validated_head, variant=variant),
        )
    else:
        logger.info("Training a head to start from, on the features of the frozen backbone.")
        names, cache = {}, _usable_cache(given, settings) if given else None
        if cache:
            name_of = dict(zip(cache.fingerprints, cache.names, strict=True))
            names = {at: name_of[key] for at in paths if (key := known.fingerprints[at]) in name_of}
        if len(names) < len(paths) or cache is None:
            folder = request.work_folder / f"features-{settings.weights_digest}"
            sources = list(paths.values())
            extract_features(
                sources, folder, options, device=device, workers=workers, on_progress=on_progress
            )
            cache = open_cache(folder)
            name_at = {cache.video_path(index): name for index, name in enumerate(cache.names)}
            names = {at: name_at[path] for at, path in paths.items() if path in name_at}
        cached = replace(dataset.labels.select(np.array(list(names))), videos=tuple(names.values()))
        train_options = given.training.options if given else TrainOptions(seed=request.options.seed)
        dataset = replace(dataset, cache=cache, labels=cached)
        model = fit_model(dataset, request.out, variant, train_options, device=device)
        given = None

    training = replace(model.training, video_roots=list(collection.roots))
    model = replace(model, settings=settings, training=training)
    if request.options.recipe == "paper":
        model = _with_new_last_layer(model, known.labels, request.options.seed)
    return Start(model, known, paths, options, head_is_given=given is not None)


def _given_model(request: Request) -> Model | None:
    folder = request.init or Path("model")
    if request.init and request.backbone:
        raise InputError("--init and --backbone exclude each other: a model has its own backbone")
    if request.init is None and (request.backbone or not MODEL.is_in(folder)):
        if request.videos is None:
            why = "--backbone starts anew" if request.backbone else f"There is no model at {folder}"
            raise InputError(
                f"{why}, so there are no videos to learn from. "
                "Name them with --videos, or name a model to continue from with --init"
            )
        return None
    if not folder.exists():
        if request.videos:
            logger.warning("There is no model at %s, so this starts from the videos.", folder)
            return None
        raise InputError(f"There is no model at {folder}. Check --init, or start from --videos")
    model = load_model(folder)
    if model.settings is None:
        raise InputError(
            f"The model in {folder} was trained on features from other software, so it has no "
            "backbone to fine-tune. Start anew with --videos DIR --backbone NAME"
        )
    needed = [folder, Path(model.settings.weights or folder)]
    if request.out.exists() and any(
        each.exists() and each.samefile(request.out) for each in needed
    ):
        raise InputError(
            f"--out is {request.out}, which holds the model or the weights to start from. "
            "Give another --out"
        )
    logger.info("Continuing from the model in %s.", folder)
    return model


def _variant(request: Request, start: Variant) -> Variant:
    pooling = request.pooling or start.pooling
    find_pooling(pooling)
    loss = request.loss or ("bl" if pooling == "max" else start.loss)
    return replace(start, pooling=pooling, loss=loss)


def _network(request: Request, given: Model | None) -> tuple[ExtractOptions, FeatureSettings]:
    if given is None or given.settings is None:
        options = ExtractOptions(request.backbone or ExtractOptions.backbone, request.weights)
    else:
        options = options_for(given.settings, request.weights)
    if options.crop == "ten":
        raise InputError(
            "A model of ten-crop features (--crop ten) cannot be fine-tuned. "
            "Start anew with --videos DIR --backbone NAME"
        )
    if options.precision == "8bit":
        logger.info("The model has 8-bit features. Fine-tuning and its result use floating point.")
    options = replace(options, precision=request.options.precision)
    settings = resolve_settings(options)
    expected = given and given.settings
    if expected and (differences := settings.differences(replace(expected, precision="fp32"))):
        raise InputError(
            f"These are not the weights of the model ({'; '.join(differences)}). "
            "Give those through --weights, or start anew with --videos DIR --backbone NAME"
        )
    return options, settings


def _dataset(
    request: Request, given: Model | None, videos: Collection
) -> tuple[Dataset, np.ndarray | None]:
    """The videos with labels and splits and, if those are the model's, their positions there."""
    no_cache, stored = FeatureCache(request.work_folder, merge([])), None
    if given:
        known = load_known_videos(given)
        positions = videos.recognise(known)
        stored = videos.stored_labels(given, known, positions) if (positions >= 0).any() else None
    if stored is None or request.labels:
        labels = resolve_labels(
            videos.names,
            request.labels,
            roots=videos.roots,
            fingerprints=videos.fingerprints,
            options=request.label_options,
        )
    if given and stored:
        is_ours = given.training.validation_is_ours
        as_named = dict(zip(stored.videos, stored.splits, strict=True))
        if is_ours:
            as_named = {name: split.replace("val", "train") for name, split in as_named.items()}
        if request.labels and not any(labels.splits):
            labels = replace(labels, splits=tuple(as_named.get(name, "") for name in labels.videos))
        if request.labels is None or _say_the_same(labels, stored, as_named):
            logger.info("%s", stored.describe())
            return Dataset(no_cache, stored, is_ours), positions
        if given.is_finetuned:
            _require_unseen_test_videos(labels, stored, given.folder)
    return Dataset(no_cache, labels).split(request.options.seed), None


def _say_the_same(labels: Labels, stored: Labels, stored_splits: dict[str, str]) -> bool:
    splits = tuple(split or "train" for split in labels.splits)
    return (
        (labels.videos, labels.tags) == (stored.videos, stored.tags)
        and np.array_equal(labels.targets, stored.targets)
        and splits in (stored.splits, tuple(stored_splits.values()))
    )


def _require_unseen_test_videos(labels: Labels, stored: Labels, folder: Path) -> None:
    seen = {
        name for name, split in zip(stored.videos, stored.splits, strict=True) if split != "test"
    }
    tests = [
        name for name, split in zip(labels.videos, labels.splits, strict=True) if split == "test"
    ]
    if leaked := [name for name in tests if name in seen]:
        raise InputError(
            f"The backbone in {folder} was trained with {counted(len(leaked), 'test video')} of "
            f"{labels.source}: {first_few(leaked)}. Give --init a model that is not fine-tuned"
        )


def _as_known(
    model: Model, files: list[VideoFile], positions: np.ndarray
) -> tuple[KnownVideos, dict[int, Path]]:
    """All that the model knows, also of videos that are absent, under the present names."""
    known = load_known_videos(model)
    found: dict[int, VideoFile] = {}
    for at, file in zip(positions.tolist(), files, strict=True):
        if at >= 0 and (at not in found or file.name == known.labels.videos[at]):  # Not a copy.
            found[at] = file
    names = [found[at].name if at in found else name for at, name in enumerate(known.labels.videos)]
    paths = {at: found[at].path for at in sorted(found) if known.labels.splits[at] != "test"}
    return replace(known, labels=replace(known.labels, videos=tuple(names))), paths


def _usable_cache(model: Model, settings: FeatureSettings) -> FeatureCache | None:
    try:
        cache = model.open_cache()
    except InputError:
        return None
    return cache if cache.settings and not cache.settings.cache_differences(settings) else None


def _with_new_last_layer(model: Model, labels: Labels, seed: int) -> Model:
    shares = labels.targets[np.array(labels.splits) == "train"].mean(0, np.float32)
    head = Head.start(model.head.variant, torch.from_numpy(shares), model.feature_dim, seed)
    training = replace(model.training, refit=False)
    return replace(model, head=head, validated_head=None, training=training)
