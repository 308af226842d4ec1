"""Head training at FCVID's size, on synthetic features.

python -m benchmarks.head            an epoch against its bare matrix products, and memory
python -m benchmarks.head --capped   training under a memory cap of a quarter of the cache
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import torch
from torch.nn.functional import logsigmoid, softplus

from extract.networks.devices import choose_device
from extract.store.cache import open_cache
from milhead.datasets import Dataset
from milhead.fitting import Loop
from milhead.labels import write_table
from milhead.options import LabelOptions, TrainOptions, Variant
from milhead.training_data import TrainingData

TRAINING_VIDEOS, TEST_VIDEOS, FEATURE_DIM, TAG_COUNT = 45_611, 3_000, 4_096, 239
Result = tuple[str, str, str]  # What, measured, target.


def write_cache(folder: Path, scale: float) -> None:
    """Bags of 5 to 41 frames, a third of which show the video's one tag, faintly."""
    random, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
    train_count, test_count = round(TRAINING_VIDEOS * scale), round(TEST_VIDEOS * min(scale, 1))
    names = [f"{number:07}" for number in range(train_count + test_count)]
    tags = random.integers(TAG_COUNT, size=len(names))
    looks = torch.randn(TAG_COUNT + 1, FEATURE_DIM, generator=generator).half() * 0.055
    looks[-1] = 0
    noise = torch.randn(2**24, generator=generator).half()
    rows_of_noise = noise.unfold(0, FEATURE_DIM, 1)  # Every offset is another row.
    (folder / "features").mkdir()
    for first in range(0, len(names), 250):
        videos = slice(first, first + 250)
        lengths = random.integers(5, 42, size=len(names[videos]))
        shown = np.repeat(tags[videos], lengths)
        shown[random.random(len(shown)) > 1 / 3] = TAG_COUNT
        offsets = torch.as_tensor(random.integers(len(rows_of_noise), size=len(shown)))
        with h5py.File(folder / f"features/{first:07}.h5", "w") as shard:
            shard["features"] = rows_of_noise[offsets].add_(looks[shown]).relu_().numpy()
            shard["times"] = np.concatenate([np.arange(length) * 4.0 for length in lengths])
            shard["offsets"], shard["videos"] = np.append(0, lengths.cumsum()), names[videos]
    splits = ["train"] * train_count + ["test"] * test_count
    rows = zip(names, (f"tag{tag}" for tag in tags), splits, strict=True)
    write_table(folder / "labels.csv", ["video", "tags", "split"], rows)
    os.sync()


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def time_epochs(folder: Path, device: torch.device) -> list[Result]:
    dataset = Dataset.open(open_cache(folder / "features"), folder / "labels.csv", LabelOptions())
    training = dataset.positions("train")
    data = TrainingData(
        dataset.cache, dataset.indices[training], dataset.labels.targets[training], device, 0
    )
    loop = Loop(data, [Variant()], np.ones((len(training), 1), bool), TrainOptions(epochs=4))
    (block,) = data.own_reader.blocks()
    batch_rows = len(block.features) // loop.schedule.steps_per_epoch
    weight = torch.randn(data.targets.shape[1], FEATURE_DIM, device=device).to(data.product_dtype)

    def products() -> None:
        for rows in block.features.split(batch_rows):
            rows = rows.to(data.product_dtype)
            (rows @ weight.T).T @ rows

    def one_video_at_a_time(video_count: int) -> None:
        layer = torch.nn.Linear(FEATURE_DIM, len(weight), device=device)
        log_r = torch.zeros(len(weight), device=device, requires_grad=True)
        optimiser = torch.optim.AdamW([*layer.parameters(), log_r])
        targets = torch.as_tensor(data.targets[:video_count], device=device)
        ends = block.bags.lengths[:video_count].cumsum(0).tolist()
        for at, (start, end) in enumerate(zip([0, *ends], ends, strict=False), start=1):
            logits, r = layer(block.features[start:end].float()), log_r.exp()
            bag_loss = (np.log(len(logits)) - (r * logsigmoid(logits)).logsumexp(0)) / r
            positive = bag_loss + (bag_loss - softplus(-logits.abs()).mean(0)) ** 2
            torch.where(targets[at - 1], positive, softplus(logits).mean(0)).sum().backward()
            if at % 64 == 0:
                optimiser.step()
                optimiser.zero_grad()

    loop.advance([0])  # Warm-up.
    pairs = [
        (seconds_of(lambda: loop.advance([0]), device), seconds_of(products, device))
        for _ in range(3)
    ]
    epoch, bare = np.median(pairs, axis=0)
    sample = min(len(training), 2048)
    one_video_at_a_time(64)
    naive = seconds_of(lambda: one_video_at_a_time(sample), device) * len(training) / sample
    size = f"{len(training):,} videos, {len(block.features):,} rows"
    return [
        (f"Epoch ({size})", f"{epoch:.2f} s", "1 s on an H100"),
        (f"Against its two bare products ({bare:.2f} s)", f"{epoch / bare:.2f}x", "at most 2x"),
        (
            f"Against a loop over single videos ({naive:.0f} s, scaled up from {sample:,} of them)",
            f"{naive / epoch:.1f}x faster",
            "10x",
        ),
    ]


def train(folder: Path, device: str, *options: str, cap_bytes: int = 0) -> tuple[float, int]:
    """Seconds and peak resident bytes of a whole `train-head` process."""
    command = [sys.executable, "-m", "milhead", "train-head", "--device", device, *options]
    command += ["--features", f"{folder}/features", "--labels", f"{folder}/labels.csv"]
    started = time.perf_counter()
    process = subprocess.Popen([*command, "--out", f"{folder}/model"], stdout=sys.stderr)
    if cap_bytes:
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap_bytes, cap_bytes))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"train-head failed with status {status}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024


def cache_bytes(folder: Path) -> int:
    return 2 * FEATURE_DIM * int(open_cache(folder / "features").frame_counts.sum())


def measure(device: str, scale: float) -> list[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cache(folder, scale)
        seconds, peak_bytes = train(folder, device, "--epochs", "1")
        size_bytes = cache_bytes(folder) * TRAINING_VIDEOS / (TRAINING_VIDEOS + TEST_VIDEOS)
        return [
            *time_epochs(folder, choose_device(device)),
            ("`train-head --epochs 1`, whole process", f"{seconds:.0f} s", ""),
            (
                f"Its peak memory against the features ({size_bytes / 1e9:.1f} GB)",
                f"{peak_bytes / size_bytes:.2f}x",
                "at most 1.3x",
            ),
        ]


def measure_capped(device: str, scale: float) -> list[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder, results = Path(name), []
        write_cache(folder, scale)
        size_bytes = cache_bytes(folder)
        for cap_bytes in 0, size_bytes // 4:
            seconds, peak_bytes = train(folder, device, "--epochs", "6", cap_bytes=cap_bytes)
            command = [sys.executable, "-m", "milhead", "evaluate", "--model", f"{folder}/model"]
            test_map = json.loads(subprocess.check_output([*command, "--json"]))["map"]
            cap = f"a cap of {cap_bytes / 1e9:.1f} GB" if cap_bytes else "no cap"
            found = f"{seconds:.0f} s, peak {peak_bytes / 1e9:.1f} GB, test mAP {test_map:.3f}"
            results.append((f"{size_bytes / 1e9:.1f} GB with {cap}", found, ""))
        return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--capped", action="store_true")
    given = parser.parse_args()
    for result in (measure_capped if given.capped else measure)(given.device, given.scale):
        print(*result, sep=" | ")
