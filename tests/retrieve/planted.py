"""Caches whose features hold a colour and an action, with captions that name them."""

import csv
from itertools import product

import numpy as np

from retrieve.options import RetrievalOptions
from tests.shards import write_shard

COLOURS = ("red", "green", "blue", "yellow")
ACTIONS = ("runs", "swims", "jumps", "sleeps")
KINDS = list(product(COLOURS, ACTIONS))
DIM = 16
QUICK = RetrievalOptions(text="words", epochs=30)
"""Needs no pretrained model."""


def rows_of(colour, action, count, rng):
    """[count, DIM]"""
    rows = rng.normal(0, 0.05, (count, DIM))
    rows[:, [COLOURS.index(colour), len(COLOURS) + ACTIONS.index(action)]] += 1
    return rows


def captions_of(colour, action):
    return [f"A man in {colour} {action}.", f"Someone {action}, dressed in {colour}"]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def plant(folder, frames=1, splits=("train", "train", "val", "test"), **shard_fields):
    """One item of each kind for each of `splits`, named like test3/red_runs.mp4.

    Gives the paths of the cache and the captions.
    """
    rng, videos, rows = np.random.default_rng(0), {}, [("video", "caption", "split")]
    for (number, split), kind in product(enumerate(splits), KINDS):
        name = f"{split}{number}/{'_'.join(kind)}.mp4"
        videos[name] = rows_of(*kind, frames, rng)
        rows += [(name, caption, split) for caption in captions_of(*kind)]
    write_shard(folder / "features", videos, **shard_fields)
    return folder / "features", write_csv(folder / "captions.csv", rows)
