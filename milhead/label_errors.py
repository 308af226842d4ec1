"""The labels that a head disagrees with most, when it has not been trained on them."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extract.errors import InputError
from extract.networks.devices import choose_device
from milhead.fitting import Loop
from milhead.known_videos import stored_dataset
from milhead.labels import Labels
from milhead.labels.wording import first_few
from milhead.model import Model
from milhead.model_files import load_model
from milhead.options import TrainOptions
from milhead.splits import fold_indices
from milhead.thresholds import choose_thresholds, logit_of
from milhead.training_data import TrainingData

logger = logging.getLogger(__name__)

_FOLDS = 5


@dataclass(frozen=True)
class LabelError:
    video: str
    tag: str
    is_labelled: bool
    """True where the video has the tag but does not seem to show it, False for the reverse."""
    score: float
    best_frame_seconds: float
    """Where to look."""
    split: str


def find_label_errors(
    model: str | Path | Model = "model",
    top: int = 20,
    *,
    features: str | Path | None = None,
    device: str | None = None,
) -> list[LabelError]:
    """The `top` likeliest errors in the model's labels, the likeliest first.

    A head learns its own labels, wrong ones too, so every video is scored by a new head that was
    trained on the other four fifths. Errors rank by how far the score is past the threshold.
    `features` says where the model's cache is, if it has moved.
    """
    model = load_model(model)
    cache = model.open_cache(features)
    dataset = stored_dataset(cache, model.folder, is_its_own=features is not None)
    if dataset is None:
        raise InputError(
            f"{cache.path} does not hold the videos of {model.folder}. "
            "Name their cache with --features, or train the model again"
        )
    labels, everyone = dataset.labels, np.arange(len(dataset.indices))
    folds = fold_indices(labels, everyone, _FOLDS, model.training.options.seed)
    if len(folds) < 2:
        raise InputError(
            f"{labels.source} has one group of videos, and nothing to check it against"
        )
    sees_video = np.stack([~np.isin(everyone, fold) for fold in folds], axis=1)
    is_checked = _learnable_in_every_fold(labels, sees_video)
    data = TrainingData(
        dataset.cache,
        dataset.indices,
        labels.targets,
        choose_device(device),
        model.reading.context_seconds,
    )
    loop = Loop(data, [model.head.variant], sees_video, TrainOptions())
    while loop.step_count < loop.schedule.min_steps:
        loop.advance([0])

    log_p, best_seconds = np.empty((2, *labels.targets.shape), np.float32)
    for head, fold in zip(loop.averages(0), folds, strict=True):
        (predictions,) = data.predict([head], data.indices[fold])
        log_p[fold], best_seconds[fold] = predictions.log_p, predictions.peak_times_seconds
    logits, margins = logit_of(log_p[:, is_checked]), np.zeros(log_p.shape)
    margins[:, is_checked] = (
        logits - choose_thresholds(logits, labels.targets[:, is_checked]).logits
    )
    doubts = np.where(labels.targets, -margins, margins).ravel()
    doubted = np.flatnonzero(doubts > 0)
    worst = doubted[np.argsort(-doubts[doubted], kind="stable")[:top]]
    return [
        LabelError(
            labels.videos[video],
            labels.tags[tag],
            bool(labels.targets[video, tag]),
            float(np.exp(log_p[video, tag])),
            float(best_seconds[video, tag]),
            labels.splits[video],
        )
        for video, tag in zip(*np.unravel_index(worst, log_p.shape), strict=True)
    ]


def _learnable_in_every_fold(labels: Labels, sees_video: np.ndarray) -> np.ndarray:
    """[tags]. A head that has seen no video with a tag, or none without, cannot judge it."""
    seen = (labels.targets[is_seen] for is_seen in sees_video.T)
    is_learnable = np.all([targets.any(0) & ~targets.all(0) for targets in seen], axis=0)
    rare = [labels.tags[at] for at in np.flatnonzero(~is_learnable)]
    if not is_learnable.any():
        raise InputError(
            f"Too few videos have, or lack, {first_few(rare)} to check one against the others. "
            "Label more videos, and train the model again"
        )
    if rare:
        logger.warning("Not checked, as too few videos have or lack them: %s", first_few(rare))
    return is_learnable
