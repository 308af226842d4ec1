"""The measurements behind docs/scaling.md."""

import argparse
import csv
import hashlib
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.timing import inputs
from benchmarks.timing.bench import MILHEAD, time_process
from extract.cores import usable_cores
from extract.networks.backbones import resolve_settings
from extract.settings import ExtractOptions, Geometry, Sampling
from extract.store import layout
from extract.store.cache import open_cache
from extract.store.folder import new_shard_path, new_writer_mark
from extract.store.writing import build_head, write_file
from extract.video.discovery import find_videos

TAG_COUNT = 239  # FCVID's.
FRAME_COUNT = 2
FEATURE_DIM = 4  # Opening reads no features, so their size is of no account.


def race_ray(arguments: argparse.Namespace, extract_options: list[str]) -> None:
    """Time a local run and `--ray local` on the same cores, from process start to exit."""
    seconds: dict[str, list[float]] = {"local": [], "ray": []}
    command = [*MILHEAD, "extract", "--videos", arguments.videos.absolute(), *extract_options]
    for _ in range(arguments.repeats):
        with tempfile.TemporaryDirectory() as scratch:
            for name, more in (("local", []), ("ray", ["--ray", "local"])):
                seconds[name].append(time_process(*command, "--out", Path(scratch, name), *more))
            local, ray = (open_cache(Path(scratch, name)) for name in seconds)
            checksums = [cache.catalogue.records["checksum"] for cache in (local, ray)]
            if local.names != ray.names or (local.frame_counts != ray.frame_counts).any():
                raise SystemExit("The two runs stored different videos or frames.")
    frame_count = local.frame_counts.sum()
    print(f"{len(local.names):,} videos, {frame_count:,} frames, {usable_cores()} cores")
    print(f"Videos with identical features: {np.count_nonzero(checksums[0] == checksums[1]):,}")
    for name, runs in seconds.items():
        print(f"{name:6}{median(runs):8.1f} s{frame_count / median(runs):9.1f} frames/s")
    share = median(seconds["local"]) / median(seconds["ray"])
    print(f"Ray reaches {share:.0%} of the local rate (target: 90% on a job of five minutes)")


def time_opening(arguments: argparse.Namespace) -> None:
    """Open a large synthetic cache and match its labels, each time in a new process."""
    with tempfile.TemporaryDirectory() as scratch:
        _in_new_process(_write_large_cache, Path(scratch), arguments.count, arguments.shards)
        print(f"{arguments.count:,} videos, {arguments.shards:,} shards, {TAG_COUNT} tags")
        for spelling in ("paths", "stems"):
            labels = Path(scratch, f"{spelling}.csv")
            result = _in_new_process(_open, Path(scratch, "features"), labels, arguments.count)
            print(f"Labels name videos by {spelling}: {result}")


def time_decoding(arguments: argparse.Namespace) -> None:
    """Sampled frames a second of one core's CPU time, scaled to 224 x 224."""
    from extract.video.decoding import VideoReader

    rendered = inputs.Inputs(inputs.DEFAULT_FOLDER)
    sets = [inputs.Videos(str(arguments.videos), arguments.videos)]
    if arguments.videos is None:
        sets = [rendered.videos(kind, 120, 1) for kind in (inputs.H264_360P, inputs.H264_720P)]
    for videos in sets:
        for name, sampling in (("default", Sampling()), ("--fps 1", Sampling(1))):
            frame_count, files = 0, find_videos([videos.path]).files
            started = time.process_time()
            for file in files:
                with VideoReader(file.path) as reader:
                    frame_count += sum(1 for _ in reader.frames(sampling, Geometry(224)))
            rate = frame_count / (time.process_time() - started)
            print(f"{videos.description}, {name}: {frame_count:,} frames, {rate:.0f} a core-second")


def _in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _write_large_cache(folder: Path, video_count: int, shard_count: int) -> None:
    """Shards that each hold names from all over the set, as a job array leaves them."""
    random = np.random.default_rng(0)
    settings = resolve_settings(ExtractOptions("resnet18", "random"))
    settings_json = json.dumps(settings.to_json()).encode()
    digests = [hashlib.sha256(b"%d" % number).hexdigest() for number in range(video_count)]
    names = [f"uploads/{digest[:2]}/video_{digest[2:18]}.mp4" for digest in digests]
    for number, part in enumerate(np.array_split(np.arange(video_count), shard_count)):
        features = np.ones((FRAME_COUNT, FEATURE_DIM), layout.FEATURE_TYPE)
        times = np.arange(FRAME_COUNT, dtype=float)
        entry = dict.fromkeys(layout.TABLES["entries"], number + 1) | {
            "root": "/data/videos",
            "checksum": layout.rows_checksum([features], times),
            "damage": "",
        }
        entries = [entry | {"fingerprint": digests[video][32:]} for video in part]
        index = layout.build_index(
            [names[video] for video in part], [FRAME_COUNT] * len(part), {"entries": entries}
        )
        head = build_head(settings_json, index, np.tile(times, len(part)), FEATURE_DIM)
        path = new_shard_path(folder / "features", number + 1, new_writer_mark())
        write_file(path, head, [np.tile(features, (1, len(part), 1)).__iter__])
    drawn = random.integers(TAG_COUNT, size=(video_count, 3)).tolist()
    cells = [";".join(f"tag {t}" for t in tags[: 1 + at % 3]) for at, tags in enumerate(drawn)]
    splits = random.choice(["train", "test"], video_count).tolist()
    for spelling, column in (("paths", names), ("stems", [name[11:-4] for name in names])):
        with (folder / f"{spelling}.csv").open("w", newline="") as file:
            rows = zip(column, cells, splits, strict=True)
            csv.writer(file).writerows([("video", "tags", "split"), *rows])


def _open(features: Path, labels: Path, video_count: int) -> str:
    from milhead.datasets import Dataset
    from milhead.options import LabelOptions

    started, cpu_started = time.perf_counter(), time.process_time()
    cache = open_cache(features)
    opening_seconds = time.perf_counter() - started
    indices = Dataset.open(cache, labels, LabelOptions()).indices
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    if len(indices) != video_count:
        raise RuntimeError(f"Only {len(indices):,} videos were matched.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak if sys.platform == "darwin" else peak * 1024
    return (
        f"{seconds:.1f} s ({opening_seconds:.1f} s to open; {cpu_seconds:.1f} s of CPU), "
        f"peak {peak_bytes / 1e6:,.0f} MB, {'with' if 'torch' in sys.modules else 'without'} torch"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    ray = commands.add_parser("ray", help=f"{race_ray.__doc__} Other options go to extract.")
    ray.add_argument("--videos", type=Path, required=True)
    ray.add_argument("--repeats", type=int, default=1)
    opening = commands.add_parser("open", help=time_opening.__doc__)
    opening.add_argument("--count", type=int, default=1_000_000, help="videos")
    opening.add_argument("--shards", type=int, default=2000)
    decode = commands.add_parser("decode", help=time_decoding.__doc__)
    decode.add_argument("--videos", type=Path, help="in place of the rendered ones")
    arguments, others = parser.parse_known_args()
    if arguments.command == "ray":
        race_ray(arguments, others)
    else:
        (time_opening if arguments.command == "open" else time_decoding)(parser.parse_args())


if __name__ == "__main__":
    main()
