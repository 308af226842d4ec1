"""ν: how much a tag's relevance varies within the training videos that have it."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from extract.store.cache import FeatureCache
from milhead.blocks import runs_within
from milhead.known_videos import Collection
from milhead.model import Model
from milhead.model_files import load_known_videos
from milhead.predictions import Predictions
from milhead.report.sources import suitable_cache
from milhead.thresholds import sigmoid

logger = logging.getLogger(__name__)

_SCORES_AT_ONCE = 2**24


@dataclass(frozen=True)
class Spread:
    """One value a tag."""

    positives: np.ndarray
    """How many of the videos that the head learned from have the tag."""
    nu: np.ndarray
    """NaN where no cache holds any of them."""


def measure_spread(model: Model, features: str | Path | None, device: torch.device) -> Spread:
    """From the model's own cache, or else from `features`, if either has the training videos."""
    known = load_known_videos(model)
    learned_from = ["train", "val"] if model.training.refit else ["train"]
    targets = known.labels.targets & np.isin(known.labels.splits, learned_from)[:, None]
    for path in dict.fromkeys([None, features]):
        if cache := suitable_cache(model, path):
            positions = Collection.of_cache(cache, model).recognise(known)
            is_wanted = (
                (positions >= 0) & np.any(targets[positions], axis=1) & (cache.frame_counts > 0)
            )
            if len(indices := np.flatnonzero(is_wanted)):
                nu = _nu(model, cache, indices, targets[positions[indices]], device)
                return Spread(targets.sum(0), nu)
    logger.info("The spread ν is left out: no cache holds the training videos' features")
    return Spread(targets.sum(0), np.full(len(model.tags), np.nan))


def _nu(
    model: Model,
    cache: FeatureCache,
    indices: np.ndarray,
    targets: np.ndarray,
    device: torch.device,
) -> np.ndarray:
    """The mean, over a tag's positive videos, of the standard deviation of q within a video."""
    totals, done = np.zeros(len(model.tags)), 0
    for run in runs_within(cache.frame_counts[indices], _SCORES_AT_ONCE // len(totals)):
        for part in model.predict_cache(cache, indices[run], device):
            videos, tags = np.nonzero(targets[done : done + len(part.log_p)])
            totals += np.bincount(tags, _deviations(part.pairs(videos, tags)), len(totals))
            done += len(part.log_p)
    counts = targets.sum(0)
    return totals / np.where(counts, counts, np.nan)


def _deviations(pairs: Predictions) -> np.ndarray:
    q, lengths = sigmoid(pairs.frame_logits[:, 0]), np.diff(pairs.offsets)
    means = np.bincount(pairs.video_of_row, q) / lengths
    return np.sqrt(np.bincount(pairs.video_of_row, (q - means[pairs.video_of_row]) ** 2) / lengths)
