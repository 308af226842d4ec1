"""VGG-19 with no decoding and no start-up, against plain torch."""

import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.timing.baselines import build_network, drop_classifier, fastest_type
from benchmarks.timing.bench import Bench
from benchmarks.timing.tables import Table, target
from extract.networks.network import load_network
from extract.settings import ExtractOptions

_SECONDS = 3.0
_H100_FRAMES_PER_SECOND = 12_000


def network_alone(bench: Bench) -> Table:
    plain, ours = _plain_rate(bench), _our_rate(bench)
    verdict = ""
    if bench.on_gpu:
        verdict = f"{_H100_FRAMES_PER_SECOND:,} on an H100"
        if "H100" in torch.cuda.get_device_name(bench.device):
            verdict = target(verdict, ours >= _H100_FRAMES_PER_SECOND)
    precision = str(fastest_type(bench.device)).removeprefix("torch.")
    return [
        (f"VGG-19 in {precision}", "Frames/s", "Speed-up", "Target"),
        ("torch, channels last", f"{plain:,.1f}", "1.0x", ""),
        ("milhead", f"{ours:,.1f}", f"{ours / plain:.1f}x", verdict),
    ]


@torch.inference_mode()
def _plain_rate(bench: Bench) -> float:
    dtype, batch_frames = fastest_type(bench.device), 128 if bench.on_gpu else 8
    network = drop_classifier(build_network("vgg19")).to(bench.device, dtype)
    network = network.to(memory_format=torch.channels_last)
    images = torch.randn(batch_frames, 224, 224, 3, device=bench.device, dtype=dtype)
    return _frames_per_second(lambda: len(network(images.permute(0, 3, 1, 2)).cpu()))


def _our_rate(bench: Bench) -> float:
    network = load_network(ExtractOptions("vgg19", "random"), bench.device)
    shape = network.batch_frames, 224, 224, 3
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    return _frames_per_second(lambda: len(network(pixels)))


def _frames_per_second(run_batch: Callable[[], int]) -> float:
    """A batch ends with its features on the host, so a GPU has really finished it."""
    run_batch()
    frames, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < _SECONDS:
        frames += run_batch()
    return frames / seconds
