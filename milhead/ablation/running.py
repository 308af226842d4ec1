"""Train the variants together and test them, for each seed and fold."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from extract.errors import InputError
from extract.networks.devices import choose_device
from extract.store.cache import open_cache
from milhead.ablation.baseline import mean_features, tuned_regression
from milhead.ablation.results import Ablation, Row
from milhead.ablation.variants import PAPER_VARIANTS
from milhead.datasets import Dataset
from milhead.fitting import OnCheckpoint, fit_variants
from milhead.known_videos import stored_dataset
from milhead.labels import Segment
from milhead.metrics import average_precision, mean_defined, top1_accuracy
from milhead.moments import Truth
from milhead.options import LabelOptions, TrainOptions, Variant
from milhead.pooling import find_pooling
from milhead.predictions import Predictions
from milhead.splits import complete_splits, fold_indices
from milhead.stopping import Checkpoint
from milhead.thresholds import logit_of
from milhead.training_data import TrainingData

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Outcome:
    """One variant on the test videos of one seed and fold. Arrays are [videos, tags]."""

    targets: np.ndarray
    logits: np.ndarray
    peak_logits: np.ndarray | None = None
    frame_aps: np.ndarray | None = None
    history: list[Checkpoint] | None = None


def ablate(
    features: str | Path = "features",
    labels: str | Path | None = None,
    variants: Sequence[Variant] = PAPER_VARIANTS,
    options: TrainOptions = TrainOptions(),
    *,
    seeds: int = 3,
    folds: int | None = None,
    segments: str | Path | None = None,
    model: str | Path = "model",
    label_options: LabelOptions = LabelOptions(),
    device: str | None = None,
    on_checkpoint: OnCheckpoint | None = None,
) -> Ablation:
    """Train each variant as `train_head` would, with several seeds, and score the test videos.

    Without `labels`, they and the test split are those of the model in `model`, if it was trained
    on these videos. `folds` cross-validates instead, on all videos but those marked as test.
    """
    if seeds < 1 or (folds is not None and folds < 2) or not variants:
        raise InputError(f"--seeds {seeds}, --folds {folds}: give at least 1 seed and 2 folds")
    for variant in variants:
        find_pooling(variant.pooling)
    cache, chosen_device = open_cache(features), choose_device(device)
    is_unchanged = labels is None and label_options == LabelOptions()
    dataset = (is_unchanged and stored_dataset(cache, Path(model))) or Dataset.open(
        cache, labels, label_options
    )
    dataset.require_fit_for(variants)
    true_segments = dataset.read_segments(segments) if segments else []
    dataset, split_in_words, counts = (_for_folds if folds else _for_one_test)(
        dataset, options.seed
    )
    split_in_words += f", in {folds} folds" if folds else ""

    outcomes: list[list[list[_Outcome]]] = []  # By seed, fold and row.
    trial = None
    for seed in range(options.seed, options.seed + seeds):
        outcomes.append([])
        for split in _splits(dataset, folds, seed):
            if trial is None or folds:  # Otherwise only the validation videos change.
                trial = None  # Its features must go before the next are read.
                usable = split.positions("train", "val")
                data = TrainingData(
                    cache,
                    split.indices[usable],
                    split.labels.targets[usable],
                    chosen_device,
                    options.context_seconds,
                )
                trial = _Trial(data, split, true_segments)
                del data
            outcomes[-1].append(
                trial.run(split, variants, replace(options, seed=seed), on_checkpoint)
            )

    rows = [
        _row(variant, [[of_fold[at] for of_fold in of_seed] for of_seed in outcomes])
        for at, variant in enumerate([*variants, None])
    ]
    if segments and "frame_map" not in rows[0].values:
        logger.warning("%s has no segment of a test video, so there is no frame mAP", segments)
    backbone = cache.settings.describe() if cache.settings else f"{cache.feature_dim} of your own"
    return Ablation(rows, backbone, split_in_words, counts, len(dataset.labels.tags), seeds)


def _for_one_test(dataset: Dataset, seed: int) -> tuple[Dataset, str, dict[str, int]]:
    """Fix the test videos, and leave automatic validation videos to be drawn for each seed."""
    split = dataset.split(seed)
    if not len(split.positions("test")):
        raise InputError(
            f"{split.labels.source} has no test video. Mark some as test, or use --folds 5"
        )
    counts = Counter(split.labels.splits)
    in_order = {name: counts[name] for name in ("train", "val", "test") if counts[name]}
    labels = split.labels
    if split.validation_is_ours:
        labels = labels.with_val_as_train()
    return Dataset(dataset.cache, labels), split.labels.source, in_order


def _for_folds(dataset: Dataset, _: int) -> tuple[Dataset, str, dict[str, int]]:
    logger.info("%s", dataset.labels.describe())
    labels = dataset.labels.select(dataset.positions("train", "val", ""))
    without = ", without the test videos" * (len(labels.videos) < len(dataset.labels.videos))
    counts = {"cross-validated": len(labels.videos)}
    return Dataset(dataset.cache, labels), labels.source + without, counts


def _splits(dataset: Dataset, folds: int | None, seed: int) -> Iterator[Dataset]:
    labels, everyone = dataset.labels, np.arange(len(dataset.labels.videos))
    if folds is None:
        yield Dataset(dataset.cache, complete_splits(labels, seed), "val" not in labels.splits)
        return
    parts = fold_indices(labels, everyone, folds, seed)
    if len(parts) < folds:
        raise InputError(
            f"--folds is {folds}, but {labels.source} has only {len(parts)} videos or groups to "
            "share out. Ask for fewer"
        )
    for part in parts:
        splits = tuple(np.where(np.isin(everyone, part), "test", "train").tolist())
        yield Dataset(dataset.cache, complete_splits(replace(labels, splits=splits), seed), True)


class _Trial:
    """One set of test videos, with the features of the others loaded once."""

    def __init__(self, data: TrainingData, split: Dataset, segments: list[Segment]) -> None:
        test = split.positions("test")
        self.data, self.targets = data, split.labels.targets[test]
        self.reader = data.reader(split.indices[test])
        self.truth = Truth(segments, split.names(test), split.labels.tags, self.targets)
        self.baseline = self._baseline(split)

    def run(
        self,
        split: Dataset,
        variants: Sequence[Variant],
        options: TrainOptions,
        on_checkpoint: OnCheckpoint | None,
    ) -> list[_Outcome]:
        is_validation = np.isin(split.positions("train", "val"), split.positions("val"))
        fits = fit_variants(
            self.data,
            variants,
            is_validation,
            options,
            refit=split.repays_refit,
            on_checkpoint=on_checkpoint,
        )
        log_p, peaks, kept = [], [], []
        for parts in self.data.predict_parts([fit.head for fit in fits], self.reader):
            log_p.append(np.stack([part.log_p for part in parts]))
            peaks.append(np.stack([part.peak_logits for part in parts]))
            kept += [parts] if self.truth else []  # Frame scores are large.
        frames = [Predictions.join(of_head) for of_head in zip(*kept, strict=True)]
        all_log_p, all_peaks = np.concatenate(log_p, axis=1), np.concatenate(peaks, axis=1)
        return [
            _Outcome(
                self.targets,
                logit_of(all_log_p[at]),
                all_peaks[at],
                self.truth.frame_aps(frames[at]) if self.truth else None,
                fit.history,
            )
            for at, fit in enumerate(fits)
        ] + [self.baseline]

    def _baseline(self, split: Dataset) -> _Outcome:
        data, usable = self.data, split.positions("train", "val")
        room = max(data.spare_bytes // (16 * data.cache.feature_dim), 1000)
        reader, chosen = data.own_reader, np.arange(len(usable))
        if len(chosen) > room:
            logger.info("The logistic regression learns from %s videos, to fit in memory", room)
            chosen = np.sort(np.random.default_rng(0).choice(chosen, room, replace=False))
            reader = data.reader(data.indices[chosen])
        weights, biases = tuned_regression(
            torch.cat([*mean_features(reader)]),
            data.targets[chosen],
            np.isin(usable[chosen], split.positions("val")),
            split.repays_refit,
        )
        logits = torch.cat([means @ weights + biases for means in mean_features(self.reader)])
        return _Outcome(self.targets, logits.cpu().numpy())


def _row(variant: Variant | None, outcomes: list[list[_Outcome]]) -> Row:
    by_seed = [_measure(of_seed) for of_seed in outcomes]
    values = {
        measure: defined
        for measure in by_seed[0]
        if (defined := [value for each in by_seed if (value := each.get(measure)) is not None])
    }
    histories = [each.history for of_seed in outcomes for each in of_seed if each.history]
    return Row(variant, values, histories)


def _measure(folds: list[_Outcome]) -> dict[str, float | None]:
    """Folds are scored as one test set, because a single fold may hold very few positives."""
    targets = np.concatenate([fold.targets for fold in folds])
    logits = np.concatenate([fold.logits for fold in folds])
    measures = {"map": mean_defined(average_precision(targets.T, logits.T))}
    if peaks := [fold.peak_logits for fold in folds if fold.peak_logits is not None]:
        aps = average_precision(targets.T, np.concatenate(peaks).T)
        measures["map_max_in_test"] = mean_defined(aps)
    if frame_aps := [fold.frame_aps for fold in folds if fold.frame_aps is not None]:
        measures["frame_map"] = mean_defined(np.array(frame_aps))
    if targets.shape[1] == 1:
        measures["accuracy"] = float(((logits >= 0) == targets).mean())
    elif (targets.sum(1) == 1).all():
        measures["top1"] = top1_accuracy(targets, logits)
    return measures
