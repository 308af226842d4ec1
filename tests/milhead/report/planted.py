"""A small collection whose right answers are known, and ways to read its report back."""

import base64
import csv
import io
import json
import re

import numpy as np
from PIL import Image

from extract.store.fingerprints import fingerprint
from extract.store.writing import ShardWriter
from milhead import train_head
from milhead.options import TrainOptions, Variant
from tests.shards import SETTINGS, make_entry
from tests.videos import render_video

SCRIPT, MATHS, MARKUP, UNSEEN = TAGS = (
    "</script><script>window.ran=1</script>",
    "$x$ {{ 7 * 7 }}",
    '<img src=x onerror="window.ran=1"><!--',
    "zebra",
)
FRAMES_PER_SECOND, SECONDS = 5, 10

# name: (the tag that is planted, in which second, the label)
TEST_VIDEOS = {
    "hit_start.mp4": (SCRIPT, 0, SCRIPT),
    "hit_early.mp4": (SCRIPT, 1, SCRIPT),
    "hit_late & 'odd'.mp4": (SCRIPT, 9, SCRIPT),
    "alarm.mp4": (SCRIPT, 3, MATHS),
    "miss.mp4": (None, 0, SCRIPT),
    "maths.mp4": (MATHS, 4, MATHS),
    "markup.mp4": (MARKUP, 6, MARKUP),
    "nothing.mp4": (None, 0, ""),
}


def planted_features(tag, second, generator):
    features = generator.normal(0, 0.1, (SECONDS, 8))
    features[:, -1] += 1
    if tag:
        features[second] = 2 * np.eye(8)[TAGS.index(tag)]
    return features


def write_collection(folder):
    """videos/ (of the test split only), features/ and segments.csv. Gives the labels' rows."""
    generator, root = np.random.default_rng(0), folder / "videos"
    entries, rows = [], []
    for at in range(60):
        tag, name = (*TAGS, "", SCRIPT)[at % 6], f"train_{at}.mp4"
        features = planted_features(tag, at % SECONDS, generator)
        entries.append(make_entry(name, features, root=root))
        rows.append((name, tag, "val" if at >= 42 else "train"))
    for seed, (name, (tag, second, label)) in enumerate(TEST_VIDEOS.items()):
        path = render_video(root / name, frames_per_second=FRAMES_PER_SECOND, seed=seed)
        content = fingerprint(path, path.stat().st_size)
        features = planted_features(tag, second, generator)
        entries.append(make_entry(name, features, root=root, fingerprint=content))
        rows.append((name, label, "test"))
    ShardWriter(folder / "features", SETTINGS, 8).write(entries)
    segments = [("hit_early.mp4", SCRIPT, 0.5, 1.75), ("maths.mp4", MATHS, 4, 5)]
    write_csv(folder / "segments.csv", ("video", "tag", "start", "end"), segments)
    return rows


def write_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def train(features, rows, out, variant=Variant(), epochs=2):
    labels = write_csv(out.with_suffix(".csv"), ("video", "tags", "split"), rows)
    options = TrainOptions(epochs, context_seconds=0)
    return train_head(features, labels, out, variant, options, device="cpu")


def read_data(path):
    """The page's data, with `by_name` for tags, and each example's `strip` and `best` frame."""
    text = re.search(r'id="data">(.*?)</script>', path.read_text("utf-8"), re.DOTALL)[1]
    data = json.loads(text)
    data["by_name"] = {tag["name"]: tag | {"examples": {}} for tag in data["tags"]}
    for example in data["examples"]:
        example["strip"] = data["pictures"].get(str(example["video"]))
        example["best"] = data["pictures"].get(f"{example['video']}-{example['tag']}")
        data["by_name"][data["tags"][example["tag"]]["name"]]["examples"][example["name"]] = example
    return data


def pixels_of(picture):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture["image"]))))
