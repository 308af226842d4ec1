"""Caches of noise in which a tag's pattern is planted in a few frames of its videos."""

from dataclasses import dataclass

import numpy as np

from milhead.labels import write_table
from tests.shards import write_own_shard

TAGS = ("bird", "cat", "dog")
DIM = 48
PATTERNS = dict(zip(TAGS, np.random.default_rng(7).normal(0, 2, (len(TAGS), DIM)), strict=True))
TAG_SETS = [("bird",), ("cat",), (), ("dog",), ("bird", "cat"), ("cat", "dog"), ("bird", "dog")]


@dataclass
class Video:
    features: np.ndarray
    """One frame a second."""
    spans: dict[str, tuple[int, int]]
    """Each tag's first frame, and the one after its last."""
    tags: tuple[str, ...]
    split: str = ""


def plant(frame_count, spans, seed, split=""):
    features = np.random.default_rng(seed).normal(0, 1, (frame_count, DIM))
    for tag, (first, stop) in spans.items():
        features[first:stop] += PATTERNS[tag]
    return Video(features.astype(np.float16), spans, tuple(spans), split)


def make_videos(seed=0, **split_sizes):
    """{name: Video}, 12 to 19 frames each. `unsplit` videos are given no split."""
    random, videos = np.random.default_rng(seed), {}
    for split, count in split_sizes.items():
        for at in range(count):
            firsts = random.permutation([0, 4, 8]).tolist()
            tags = TAG_SETS[at % len(TAG_SETS)]
            spans = {tag: (first, first + 3) for tag, first in zip(tags, firsts, strict=False)}
            videos[f"{split}{at:02}.mp4"] = plant(
                random.integers(12, 20), spans, random, split.replace("unsplit", "")
            )
    return videos


def write_cache(folder, videos):
    folder.mkdir(parents=True, exist_ok=True)
    write_own_shard(folder / "own.h5", {name: video.features for name, video in videos.items()})
    return folder


def write_labels(path, videos):
    rows = [[name, ";".join(video.tags), video.split] for name, video in videos.items()]
    write_table(path, ["video", "tags", "split"], rows)
    return path


def write_segments(path, videos):
    rows = [
        [name, tag, max(first - 0.5, 0), stop - 0.5]
        for name, video in videos.items()
        for tag, (first, stop) in video.spans.items()
    ]
    write_table(path, ["video", "tag", "start", "end"], rows)
    return path


def train(folder, videos, *arguments, **options):
    """Write `features` and `labels.csv` into the folder, and train `model` on them."""
    from milhead.training import train_head

    features = write_cache(folder / "features", videos)
    labels = write_labels(folder / "labels.csv", videos)
    return train_head(features, labels, folder / "model", *arguments, device="cpu", **options)
