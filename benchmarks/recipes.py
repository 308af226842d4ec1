"""Compare training recipes on untrimmed sets that are built from training clips alone.

python -m benchmarks.recipes --features CACHE --labels CSV

The cache holds trimmed clips, and the labels give each one class, a split and a group. Each set
joins six clips into a video, with its own seed, size and background classes, and is scored on
groups that it did not train on. No test clip is read, so recipes can be chosen here.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

import milhead
from benchmarks.plain_head import plain_head_scores
from milhead.ablation import PAPER_VARIANTS
from milhead.datasets import Dataset
from milhead.labels import write_table
from milhead.options import LabelOptions, TrainOptions

TRAINING_VIDEOS = (400, 400, 400, 250, 250, 100, 100)
SCORED_VIDEOS, CLIPS_PER_VIDEO, BACKGROUND_CLASSES = 400, 6, 4


def write_set(clips: Dataset, folder: Path, training_videos: int, seed: int) -> None:
    random, labels = np.random.default_rng(seed), clips.labels
    pools = defaultdict(list)
    for tag in range(len(labels.tags)):
        own = [at for at in clips.positions("train") if labels.targets[at, tag]]
        groups = random.permutation(sorted({labels.groups[at] for at in own})).tolist()
        for at in own:
            is_scored = labels.groups[at] in groups[: len(groups) * 3 // 10]
            pools["test" if is_scored else "train", tag].append(clips.indices[at])
    background, tags = np.split(random.permutation(len(labels.tags)), [BACKGROUND_CLASSES])

    blocks, rows, segments = [], [], []
    for split, count in ("train", training_videos), ("test", SCORED_VIDEOS):
        filler = [clip for tag in background for clip in pools[split, tag]]
        for number in range(count):
            present = random.choice(tags, random.choice([0, 1, 1, 1, 2]), replace=False)
            parts = [(labels.tags[tag], random.choice(pools[split, tag])) for tag in present]
            rest = random.choice(filler, CLIPS_PER_VIDEO - len(parts), replace=False)
            parts += [("", clip) for clip in rest]
            parts = [parts[at] for at in random.permutation(len(parts))]
            blocks.append(block := clips.cache.read([clip for _, clip in parts]))
            name = f"{split}{number:04}"
            rows.append((name, ";".join(tag for tag, _ in parts if tag), split))
            spans = zip(parts, block.offsets, block.offsets[1:], strict=False)
            segments += [(name, tag, start, end) for (tag, _), start, end in spans if tag]
    lengths = [len(block.features) for block in blocks]
    with h5py.File(folder / "set.h5", "w") as shard:
        shard["features"] = np.concatenate([block.features for block in blocks])
        shard["times"] = np.concatenate([np.arange(float(length)) for length in lengths])
        shard["offsets"], shard["videos"] = np.cumsum([0, *lengths]), [row[0] for row in rows]
    write_table(folder / "labels.csv", ["video", "tags", "split"], rows)
    write_table(folder / "segments.csv", ["video", "tag", "start", "end"], segments)


def compare(folder: Path) -> Iterator[tuple[str, float | None, float | None]]:
    """Each recipe with its video and frame mAP."""
    features, labels, segments = (
        folder / name for name in ("set.h5", "labels.csv", "segments.csv")
    )
    yield "plain head", *plain_head_scores(features, labels, segments, seed=0)
    default = PAPER_VARIANTS[-1]
    for note, variants, options in (
        ("", [*PAPER_VARIANTS[:3], default], TrainOptions()),
        (", no context", [default], replace(TrainOptions(), context_seconds=0)),
    ):
        ablation = milhead.ablate(features, labels, variants, options, seeds=1, segments=segments)
        for row in ablation.rows[:-1]:
            yield row.name + note, row.mean("map"), row.mean("frame_map")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", required=True)
    parser.add_argument("--labels", required=True)
    given = parser.parse_args()
    clips = Dataset.open(milhead.open_cache(given.features), given.labels, LabelOptions())
    results = defaultdict(list)
    for seed, training_videos in enumerate(TRAINING_VIDEOS):
        with tempfile.TemporaryDirectory() as name:
            write_set(clips, Path(name), training_videos, seed)
            for recipe, *scores in compare(Path(name)):
                results[recipe].append(scores)
    print("recipe", *TRAINING_VIDEOS, "mean mAP", "mean frame mAP", sep=" | ")
    for recipe, scores in results.items():
        values = [*np.array(scores)[:, 0], *np.mean(scores, axis=0)]
        print(recipe, *(f"{value:.3f}" for value in values), sep=" | ")


if __name__ == "__main__":
    main()
