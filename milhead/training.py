"""From a cache and its labels to a stored model."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from extract.networks.devices import choose_device
from extract.store.cache import open_cache
from milhead.datasets import Dataset
from milhead.fitting import OnCheckpoint, fit_variants
from milhead.model import KnownVideos, Model, TrainingRecord
from milhead.model_files import save_model
from milhead.moments import Truth, choose_moment_thresholds
from milhead.options import LabelOptions, TrainOptions, Variant
from milhead.pooling import find_pooling
from milhead.stored_folders import MODEL
from milhead.thresholds import choose_thresholds, logit_of, sigmoid
from milhead.training_data import TrainingData

logger = logging.getLogger(__name__)


def train_head(
    features: str | Path = "features",
    labels: str | Path | None = None,
    out: str | Path = "model",
    variant: Variant = Variant(),
    options: TrainOptions = TrainOptions(),
    *,
    label_options: LabelOptions = LabelOptions(),
    segments: str | Path | None = None,
    device: str | None = None,
    on_checkpoint: OnCheckpoint | None = None,
) -> Model:
    """Train a head on cached features, and store it as a model in the folder `out`.

    Without `labels`, they come from `labels.csv` in the videos' folder, or from folder names.
    The `segments` of validation videos set the moment thresholds, and never train the head.
    """
    find_pooling(variant.pooling)
    MODEL.require_room(Path(out))
    cache = open_cache(features)
    dataset = Dataset.open(cache, labels, label_options).split(options.seed)
    model = fit_model(dataset, Path(out), variant, options, segments, device, on_checkpoint)
    fingerprints = [cache.fingerprints[index] for index in dataset.indices.tolist()]
    return save_model(model, KnownVideos(dataset.labels, fingerprints))


def fit_model(
    dataset: Dataset,
    out: Path,
    variant: Variant,
    options: TrainOptions,
    segments: str | Path | None = None,
    device: str | None = None,
    on_checkpoint: OnCheckpoint | None = None,
) -> Model:
    """The model for a dataset that has its splits. Nothing is written."""
    dataset.require_fit_for([variant])
    true_segments = dataset.read_segments(segments) if segments else []

    cache = dataset.cache
    usable, validation = dataset.positions("train", "val"), dataset.positions("val")
    targets, indices = dataset.labels.targets, dataset.indices
    data = TrainingData(
        cache, indices[usable], targets[usable], choose_device(device), options.context_seconds
    )
    is_validation, refit = np.isin(usable, validation), dataset.repays_refit
    (fit,) = fit_variants(
        data, [variant], is_validation, options, refit=refit, on_checkpoint=on_checkpoint
    )

    judged = validation if len(validation) else usable
    (predictions,) = data.predict([fit.validated_head], indices[judged])
    thresholds = choose_thresholds(logit_of(predictions.log_p), targets[judged])
    truth = Truth(
        true_segments, dataset.names(validation), dataset.labels.tags, targets[validation]
    )
    if segments and not truth:
        logger.warning("%s has no segment of a validation video, and was not used", segments)
    if not len(validation):
        logger.warning("With no validation videos, the thresholds come from the training videos")

    cpu = torch.device("cpu")
    gaps_seconds = cache.durations_seconds[data.indices] / cache.frame_counts[data.indices]
    return Model(
        tags=dataset.labels.tags,
        head=fit.head.to(cpu),
        normaliser=data.normaliser.to(cpu),
        reading=data.reading,
        thresholds=sigmoid(thresholds.logits),
        has_own_threshold=~thresholds.is_shared & bool(len(validation)),
        moment_thresholds=sigmoid(choose_moment_thresholds(predictions, targets[judged], truth)),
        settings=cache.settings,
        frame_gap_seconds=float(np.median(gaps_seconds)),
        training=TrainingRecord(
            options=options,
            history=fit.history,
            chosen_step=fit.chosen_step,
            validation_is_ours=dataset.validation_is_ours,
            refit=fit.head is not fit.validated_head,
            labels_source=dataset.labels.source,
            split_sizes=dict(sorted(Counter(dataset.labels.splits).items())),
            cache_path=cache.path.resolve(),
            video_roots=cache.roots,
        ),
        folder=out,
        validated_head=None if fit.head is fit.validated_head else fit.validated_head.to(cpu),
    )
