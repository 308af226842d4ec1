"""The measurements behind docs/search.md."""

import argparse
import csv
import hashlib
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import psutil
import torch
from huggingface_hub.constants import HF_HUB_CACHE
from torch.nn.functional import normalize

from benchmarks.timing.bench import MILHEAD
from extract.cores import usable_cores
from extract.networks.backbones import resolve_settings
from extract.settings import ExtractOptions, FeatureSettings, Sampling
from extract.store import layout
from extract.store.folder import new_shard_path, new_writer_mark
from extract.store.writing import SHARD_BYTES, build_head, write_file
from milhead.metrics import average_precision
from retrieve.branches import Branches
from retrieve.fitting import Check
from retrieve.hubs import BANK_SENTENCES, HubBank
from retrieve.options import RetrievalOptions
from retrieve.recipes import TEMPERATURE, choose_recipe
from retrieve.retriever import KnownVideos, Retriever, TrainingRecord
from retrieve.retriever_files import load_retriever, save_retriever
from retrieve.searching import embedding
from retrieve.searching.searcher import Searcher
from retrieve.text.sentences import SentenceEncoder

FEATURE_DIM = 384  # That of dinov2-small.
SMALL_COUNT = 1000
_TIME = np.zeros(1)
QUERIES = [
    f"{who} in a {colour} shirt is {doing} next to a large brown dog"
    for who in ("a man", "a little girl")
    for colour in ("red", "blue", "striped")
    for doing in ("running on the beach", "sitting", "riding a bicycle", "climbing a wall")
]


def time_searching(count: int) -> None:
    """Time whole processes, and queries with the model loaded, on random features of stills."""
    settings = resolve_settings(ExtractOptions("resnet18", "random"))
    settings = replace(settings, sampling=Sampling(stills=True))
    print(f"{count:,} stills of {FEATURE_DIM} features, {usable_cores()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        retrievers = [_write_retriever(Path(scratch, name), settings) for name in ("best", "paper")]
        os.environ.update(XDG_CACHE_HOME=scratch, HF_HUB_CACHE=HF_HUB_CACHE)
        small, large = Path(scratch, "small"), Path(scratch, "large")
        _add_stills(small, range(SMALL_COUNT), settings)
        _add_stills(large, range(count), settings)
        for retriever in retrievers:
            print(f"{retriever.dim} values an item")
            _time_process("small cache, first search", retriever, small)
            _time_process("small cache, again", retriever, small)
            _time_process("large cache, first search", retriever, large)
            _time_process("large cache, again", retriever, large)
            _time_queries(retriever, large)
            added = _add_stills(large, range(count, count + SMALL_COUNT), settings)
            _time_process(f"large cache, {SMALL_COUNT:,} added", retriever, large)
            added.unlink()


def _write_retriever(folder: Path, settings: FeatureSettings) -> Retriever:
    """Untrained branches of the recipe that `folder` is named for, with the sentence encoder."""
    torch.manual_seed(0)
    options = RetrievalOptions(recipe="best" if folder.name == "best" else "paper", text="sentence")
    recipe = choose_recipe(options, "stills")
    built, encoder = recipe.architecture, SentenceEncoder()
    bank = HubBank(normalize(torch.randn(BANK_SENTENCES, built.embedding_dim)), TEMPERATURE, 0.45)
    retriever = Retriever(
        built,
        Branches(built, [FEATURE_DIM], [encoder.dim], 0),
        {"sentence": encoder},
        [],
        bank if recipe.corrects_hubs else None,
        "stills",
        {"frame": FEATURE_DIM},
        settings,
        TrainingRecord(recipe.describe(), 0, "", {}, {}, [], Check(0, 0, 0, None)),
    )
    return save_retriever(retriever, KnownVideos([], [], []), folder)


def _add_stills(folder: Path, numbers: range, settings: FeatureSettings) -> Path:
    """Write full shards, and give the last."""
    random, step = np.random.default_rng(numbers.start), SHARD_BYTES // (2 * FEATURE_DIM)
    blank = dict.fromkeys(layout.TABLES["entries"], 1) | {"root": "/data/pictures", "damage": ""}
    for start in range(0, len(numbers), step):
        digests = [hashlib.sha256(b"%d" % n).hexdigest() for n in numbers[start : start + step]]
        features = random.standard_normal((len(digests), FEATURE_DIM), np.float32).astype("<f2")
        entries = [
            blank | {"fingerprint": digest[32:], "checksum": layout.rows_checksum([row], _TIME)}
            for digest, row in zip(digests, features, strict=True)
        ]
        names = [f"{number:08}.jpg" for number in numbers[start : start + step]]
        index = layout.build_index(names, [1] * len(names), {"entries": entries})
        settings_json = json.dumps(settings.to_json()).encode()
        head = build_head(settings_json, index, np.zeros(len(names)), FEATURE_DIM)
        path = new_shard_path(folder, time.time_ns(), new_writer_mark())
        write_file(path, head, [features[None].__iter__])
    return path


def _time_process(what: str, retriever: Retriever, cache: Path) -> None:
    words = [*MILHEAD, "search", QUERIES[0], "--model", retriever.folder, "--features", cache]
    started, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen([*map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(process.stderr.read().decode(errors="replace"))
    print(f"  {what:28}{time.perf_counter() - started:6.1f} s, peak {peak_bytes / 1e6:,.0f} MB")


def _time_queries(retriever: Retriever, cache: Path) -> None:
    searcher, seconds = Searcher(retriever, cache), []
    for query in QUERIES:
        started = time.perf_counter()
        searcher.search(query)
        seconds.append(time.perf_counter() - started)
    print(f"  {'a query, loaded':28}{median(seconds):6.3f} s, at most {max(seconds):.3f} s")


def compare_windows(model: Path, features: Path, segments: Path) -> None:
    """Search the untrimmed set's train videos by class name, with windows of several lengths."""
    truth: dict[str, dict[str, list[tuple[float, float]]]] = {}
    with segments.open(newline="") as file:
        for row in csv.DictReader(file):
            query = re.sub("(?<=.)(?=[A-Z])", " ", row["tag"]).lower()
            spans = truth.setdefault(query, {}).setdefault(row["video"], [])
            spans.append((float(row["start"]), float(row["end"])))
    retriever = replace(load_retriever(model), digest="")  # So that no index is kept.
    for window_seconds in (1, 2, 3, 4, 6, 1000):
        with patch.object(embedding, "WINDOW_SECONDS", window_seconds):
            searcher = Searcher(retriever, features)
        aps, ious = [], []
        for query, videos in truth.items():
            hits = searcher.search(query, len(searcher.items))
            hits = [hit for hit in hits if hit.video.startswith("train")]
            is_true = np.array([hit.video in videos for hit in hits])
            aps.append(average_precision(is_true, np.array([hit.score for hit in hits])))
            for hit in (hit for hit in hits if hit.video in videos):
                starts, ends = np.array(videos[hit.video]).T
                shared = ends.clip(max=hit.end_seconds) - starts.clip(min=hit.start_seconds)
                joint = ends.clip(min=hit.end_seconds) - starts.clip(max=hit.start_seconds)
                ious.append(max(0, (shared / joint).max()))
        print(
            f"{window_seconds:4} s: video AP {np.mean(aps):.3f}, "
            f"overlapping {np.mean(np.array(ious) > 0):.2f}, mean IoU {np.mean(ious):.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    speed = commands.add_parser("speed", help=time_searching.__doc__)
    speed.add_argument("--count", type=int, default=1_000_000, help="stills in the large cache")
    windows = commands.add_parser("windows", help=compare_windows.__doc__)
    for name in ("--model", "--features", "--segments"):
        windows.add_argument(name, type=Path, required=True)
    arguments = parser.parse_args()
    if arguments.command == "speed":
        time_searching(arguments.count)
    else:
        compare_windows(arguments.model, arguments.features, arguments.segments)


if __name__ == "__main__":
    main()
