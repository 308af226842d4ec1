"""The heads that the default is measured against, written apart from milhead's training.

python -m benchmarks.plain_head --features CACHE --labels CSV [--segments CSV]
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedGroupKFold
from torch.nn.functional import logsigmoid, normalize, softplus
from torch.nn.utils.rnn import pad_sequence

from extract.store.cache import open_cache
from milhead.datasets import Dataset
from milhead.options import LabelOptions

EPOCHS, BATCH_VIDEOS = 30, 64


def read(dataset: Dataset, split: str) -> tuple[list[torch.Tensor], list[np.ndarray], np.ndarray]:
    """Each video's unit-length frames and their times, and the targets."""
    positions = dataset.positions(split)
    block = dataset.cache.read(dataset.indices[positions])
    frames = normalize(torch.from_numpy(block.features).float())
    bags = list(frames.split(np.diff(block.offsets).tolist()))
    return (
        bags,
        np.split(block.times_seconds, block.offsets[1:-1]),
        dataset.labels.targets[positions],
    )


def plain_head_scores(
    features: Path, labels: Path, segments: Path, seed: int
) -> tuple[float, float]:
    """Test video and frame mAP of learned pooling and BIL with a conventional recipe.

    Centred unit-length frames times 64, feature dropout 0.5, AdamW with cosine decay at 1e-3 (4e-3
    for narrow features) and 0.05 for log r, 30 epochs of all the training videos.
    """
    torch.manual_seed(seed)
    dataset = Dataset.open(open_cache(features), labels, LabelOptions())
    bags, _, targets = read(dataset, "train")
    centre = torch.cat(bags).mean(0)
    bags = [(bag - centre) * 64 for bag in bags]
    layer = torch.nn.Linear(len(centre), targets.shape[1])
    log_r = torch.zeros(targets.shape[1], requires_grad=True)
    groups = [{"params": layer.parameters()}, {"params": [log_r], "lr": 0.05, "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, lr=1e-3 if len(centre) > 2000 else 4e-3)
    steps = EPOCHS * math.ceil(len(bags) / BATCH_VIDEOS)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

    def forward(chosen: list[torch.Tensor], dropout: bool) -> tuple[torch.Tensor, ...]:
        frames, lengths = torch.cat(chosen), [len(bag) for bag in chosen]
        if dropout:
            bits = np.unpackbits(random.integers(256, size=frames.numel() // 8 + 1, dtype=np.uint8))
            frames *= torch.from_numpy(bits[: frames.numel()] * 2).view(frames.shape)
        logits = pad_sequence(list(layer(frames).split(lengths)), batch_first=True)
        counts = torch.tensor(lengths)[:, None]
        is_real = (torch.arange(logits.shape[1]) < counts)[..., None]
        powers = (log_r.exp() * logsigmoid(logits)).masked_fill(~is_real, -torch.inf)
        return (
            logits,
            is_real / counts[..., None],
            (powers.logsumexp(1) - counts.log()) / log_r.exp(),
        )

    random = np.random.default_rng(seed)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(bags)).split(BATCH_VIDEOS):
            logits, weights, log_p = forward([bags[at] for at in batch], dropout=True)
            positive = -log_p + (-log_p - (softplus(-logits.abs()) * weights).sum(1)) ** 2
            negative = (softplus(logits) * weights).sum(1)
            optimiser.zero_grad()
            is_positive = torch.from_numpy(targets[batch.numpy()])
            torch.where(is_positive, positive, negative).sum(1).mean().backward()
            optimiser.step()
            decay.step()

    bags, times, targets = read(dataset, "test")
    with torch.no_grad():
        logits, weights, log_p = forward([(bag - centre) * 64 for bag in bags], dropout=False)
    names = dataset.names(dataset.positions("test"))
    inside = {
        name: np.zeros((len(each), len(log_r)), bool)
        for name, each in zip(names, times, strict=True)
    }
    for segment in dataset.read_segments(segments):
        if segment.video in inside:
            when = times[names.index(segment.video)]
            is_inside = (when >= segment.start_seconds) & (when < segment.end_seconds)
            inside[segment.video][is_inside, dataset.labels.tags.index(segment.tag)] = True
    frame_map = average_precision_score(np.vstack([*inside.values()]), logits[weights[..., 0] > 0])
    return average_precision_score(targets, log_p), frame_map


def logistic_regression_map(features: Path, labels: Path) -> float:
    """Test mAP of scikit-learn's, one a tag, on the mean feature, with C chosen across groups."""
    dataset = Dataset.open(open_cache(features), labels, LabelOptions())
    (bags, _, targets), (test_bags, _, test_targets) = read(dataset, "train"), read(dataset, "test")
    means, test_means = (np.stack([bag.mean(0) for bag in each]) for each in (bags, test_bags))
    groups = [dataset.labels.groups[at] or str(at) for at in dataset.positions("train")]
    scores = []
    for column in targets.T:
        folds = list(StratifiedGroupKFold(4).split(means, column, groups))
        model = LogisticRegressionCV(
            Cs=[1, 10, 100, 1000],
            cv=folds,
            scoring="average_precision",
            l1_ratios=[0],
            use_legacy_attributes=False,
        )
        scores.append(model.fit(means, column).decision_function(test_means))
    return average_precision_score(test_targets, np.transpose(scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=Path, required=True)
    parser.add_argument("--labels", type=Path, required=True)
    parser.add_argument("--segments", type=Path, help="Without them, the logistic regression runs.")
    given = parser.parse_args()
    if given.segments:
        runs = [
            plain_head_scores(given.features, given.labels, given.segments, s) for s in range(3)
        ]
        for name, values in zip(("mAP", "frame mAP"), np.transpose(runs), strict=True):
            print(f"plain head, {name}: {values.mean():.3f} ± {values.std(ddof=1):.3f}")
    else:
        print(
            f"logistic regression, mAP: {logistic_regression_map(given.features, given.labels):.3f}"
        )
