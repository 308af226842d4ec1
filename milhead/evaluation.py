"""How well a model tags videos that it was not trained on, and how well it finds their moments."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from extract.errors import InputError
from extract.networks.devices import choose_device
from extract.pipeline import VideoFailure
from extract.video.discovery import find_videos
from milhead.known_videos import Collection, held_out_labels
from milhead.labels import Labels, read_segments
from milhead.metrics import SEGMENT_IOUS, average_precision, mean_defined, top1_accuracy
from milhead.model import Model, OnProgress
from milhead.model_files import load_model
from milhead.moments import Truth
from milhead.options import LabelOptions, ReadOptions
from milhead.own_videos import own_videos
from milhead.predictions import Predictions
from milhead.thresholds import logit_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TagResult:
    """Fractions from 0 to 1, and None where undefined."""

    tag: str
    positives: int
    ap: float | None
    precision: float | None
    recall: float | None
    threshold: float
    has_own_threshold: bool
    frame_ap: float | None


@dataclass(frozen=True)
class Evaluation:
    """Fractions from 0 to 1, and None where undefined."""

    split: str
    labels: Labels = field(repr=False)
    """Of the videos that were scored."""
    predictions: Predictions = field(repr=False)
    paths: list[Path | None] = field(repr=False)
    """Where each video was last seen."""
    truth: Truth | None = field(repr=False)
    map: float | None
    top1: float | None
    frame_map: float | None
    segment_map: dict[float, float | None] | None
    """By temporal IoU."""
    per_tag: list[TagResult]
    failures: list[VideoFailure]

    def to_json(self) -> dict[str, Any]:
        ious = self.segment_map or dict.fromkeys(SEGMENT_IOUS)
        return {
            "videos": len(self.labels.videos),
            "map": self.map,
            "top1": self.top1,
            "frame_map": self.frame_map,
            "segment_map": {f"{iou:g}": value for iou, value in ious.items()},
            "per_tag": {result.tag: result.ap for result in self.per_tag},
            "details": [vars(result) for result in self.per_tag],
            "split": self.split,
            "labels": self.labels.source,
            "failed": {failure.file.name: failure.reason for failure in self.failures},
        }


def evaluate(
    model: str | Path | Model = "model",
    features: str | Path | None = None,
    labels: str | Path | None = None,
    *,
    videos: str | Path | None = None,
    segments: str | Path | None = None,
    split: Literal["test", "val"] = "test",
    label_options: LabelOptions = LabelOptions(),
    read_options: ReadOptions = ReadOptions(),
    on_progress: OnProgress | None = None,
) -> Evaluation:
    """Score the test videos of a cache (by default the model's own), or of a folder of `videos`.

    The labels and split are the model's unless `labels` are given. With the true `segments`,
    frames and moments are scored too. A fine-tuned model's default is to decode its own videos.
    """
    if features is not None and videos is not None:
        raise InputError("--features and --videos exclude each other: give one")
    model = load_model(model)
    cache = None
    if videos is not None:
        found = find_videos([Path(videos)])
        all_files, collection = found.files, Collection.of_files(found)
    elif features is None and model.is_finetuned:
        all_files, collection = own_videos(model)
    else:
        cache = model.open_cache(features)
        collection = Collection.of_cache(cache, model)
    chosen = held_out_labels(model, collection, labels, label_options, split)
    index_of = {name: index for index, name in enumerate(collection.names)}
    indices = np.array([index_of[name] for name in chosen.videos])
    true_segments = segments and read_segments(
        segments, collection.names, roots=collection.roots, tags=model.tags
    )

    failures: list[VideoFailure] = []
    if cache is not None:
        kept = np.flatnonzero(cache.frame_counts[indices])
        parts = list(model.predict_cache(cache, indices[kept], choose_device(read_options.device)))
        paths = [cache.video_path(index) for index in indices[kept].tolist()]
    else:
        files = [all_files[index] for index in indices.tolist()]
        results = list(model.predict_files(files, read_options, on_progress))
        failures = [result for result in results if isinstance(result, VideoFailure)]
        kept = np.flatnonzero([isinstance(result, tuple) for result in results])
        parts = [result[1] for result in results if isinstance(result, tuple)]
        paths = [files[at].path for at in kept.tolist()]
    if not parts:
        reasons = "".join(f"; {each.file.name}: {each.reason}" for each in failures[:3])
        raise InputError(f"None of the {split} videos has a frame to score{reasons}")

    chosen, truth = chosen.select(kept), None
    if true_segments:
        truth = Truth(true_segments, chosen.videos, model.tags, chosen.targets)
        if not truth:
            raise InputError(
                f"{segments} has no segment of a {split} video with one of the model's tags. "
                "Give one that has, or leave --segments out"
            )
    return _measure(model, split, chosen, Predictions.join(parts), paths, truth, failures)


def _measure(
    model: Model,
    split: str,
    labels: Labels,
    predictions: Predictions,
    paths: Sequence[Path | None],
    truth: Truth | None,
    failures: list[VideoFailure],
) -> Evaluation:
    targets, is_tagged = labels.targets, predictions.scores >= model.thresholds
    aps = average_precision(targets.T, predictions.log_p.T)
    hits, positives, claims = (targets & is_tagged).sum(0), targets.sum(0), is_tagged.sum(0)
    frame_aps, segment_map = np.full(len(aps), np.nan), None
    if truth:
        frame_aps = truth.frame_aps(predictions)
        segment_aps = truth.segment_aps(predictions, logit_of(np.log(model.moment_thresholds)))
        segment_map = dict(zip(SEGMENT_IOUS, map(mean_defined, segment_aps.T), strict=True))
    per_tag = [
        TagResult(
            tag=tag,
            positives=int(positives[at]),
            ap=mean_defined(aps[[at]]),
            precision=float(hits[at] / claims[at]) if claims[at] else None,
            recall=float(hits[at] / positives[at]) if positives[at] else None,
            threshold=float(model.thresholds[at]),
            has_own_threshold=bool(model.has_own_threshold[at]),
            frame_ap=mean_defined(frame_aps[[at]]),
        )
        for at, tag in enumerate(model.tags)
    ]
    return Evaluation(
        split=split,
        labels=labels,
        predictions=predictions,
        paths=list(paths),
        truth=truth,
        map=mean_defined(aps),
        top1=top1_accuracy(targets, predictions.log_p),
        frame_map=mean_defined(frame_aps),
        segment_map=segment_map,
        per_tag=per_tag,
        failures=failures,
    )
