"""The two scripts that milhead is timed against. Neither uses any of its code.

python -m benchmarks.timing.baselines usual|expert JOB.json
"""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
import torchvision
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchvision import transforms

SIZE = 224, 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SEEK_BEYOND_FRAMES = 200


@dataclass(frozen=True)
class Job:
    videos: list[str]
    out: str
    backbone: str
    weights: str
    interpolation: str
    device: str
    cores: int
    frames_per_second: float | None
    frame_counts: list[int] | None
    """So many frames of each video, evenly spread. With neither this nor a rate, every frame."""


def read_frames(job: Job, video: int, seeks: bool) -> Iterator[tuple[float, Image.Image]]:
    """Frames that are not wanted are grabbed, which spares their conversion to RGB."""
    capture = cv2.VideoCapture(job.videos[video])
    rate, total = capture.get(cv2.CAP_PROP_FPS), int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    if job.frame_counts:
        times = np.linspace(0, total / rate, job.frame_counts[video], endpoint=False)
    else:
        wanted_rate = job.frames_per_second or rate
        times = np.arange(math.ceil(total / rate * wanted_rate - 1e-6)) / wanted_rate
    position = 0
    for time_seconds in times.tolist():
        index = int(time_seconds * rate + 1e-6)
        if seeks and index - position > SEEK_BEYOND_FRAMES:
            capture.set(cv2.CAP_PROP_POS_FRAMES, position := index)
        while position <= index:
            if not capture.grab():
                return
            position += 1
        yield time_seconds, Image.fromarray(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB))


def build_network(backbone: str) -> torch.nn.Module:
    # torchvision also skips VGG's initialisation when it is going to load weights.
    options = {"init_weights": False} if backbone.startswith("vgg") else {}
    return torchvision.models.get_model(backbone, **options).eval()


def drop_classifier(network: torch.nn.Module) -> torch.nn.Module:
    last = "classifier.6" if isinstance(network, torchvision.models.VGG) else "fc"
    network.set_submodule(last, torch.nn.Identity())
    return network


def fastest_type(device: str) -> torch.dtype:
    if device != "cpu":
        return torch.float16
    capabilities = torch.cpu.get_capabilities()
    has_bf16 = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.bfloat16 if has_bf16 else torch.float32


def save(job: Job, video: int, times: list[float], features: torch.Tensor) -> None:
    np.savez(Path(job.out, f"{video}.npz"), times=times, features=features.numpy())


def usual(job: Job) -> None:
    """One process: OpenCV, PIL, float32, batches of 16."""
    network = build_network(job.backbone)
    network.load_state_dict(torch.load(job.weights))
    network = drop_classifier(network).to(job.device)
    resize = transforms.Resize(SIZE, transforms.InterpolationMode(job.interpolation))
    prepare = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    for video in range(len(job.videos)):
        frames = ((time, prepare(image)) for time, image in read_frames(job, video, seeks=False))
        times, features = [], []
        while batch := list(islice(frames, 16)):
            times += [time for time, _ in batch]
            features.append(network(torch.stack([x for _, x in batch]).to(job.device)).cpu())
        save(job, video, times, torch.cat(features))


class Frames(IterableDataset):
    """Each worker takes its share of the videos, and gives small uint8 frames."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __iter__(self) -> Iterator[tuple[int, float, np.ndarray]]:
        job, worker = self.job, get_worker_info()
        assert worker is not None
        cv2.setNumThreads(1)
        resampling = Image.Resampling[job.interpolation.upper()]
        for video in range(worker.id, len(job.videos), worker.num_workers):
            for time, image in read_frames(job, video, seeks=True):
                yield video, time, np.array(image.resize(SIZE, resampling))


def expert(job: Job) -> None:
    """DataLoader workers that seek, batches that span videos, 16 bits, channels last."""
    on_gpu, dtype = job.device != "cpu", fastest_type(job.device)
    workers = min(job.cores, len(job.videos))
    batches = iter(
        DataLoader(Frames(job), 128 if on_gpu else 8, num_workers=workers, pin_memory=on_gpu)
    )
    with torch.device("meta"):
        network = build_network(job.backbone)
    network.load_state_dict(torch.load(job.weights, mmap=True), assign=True)
    network = drop_classifier(network).to(job.device, dtype)
    network = network.to(memory_format=torch.channels_last)
    mean, std = (255 * torch.tensor(x, device=job.device).view(3, 1, 1) for x in (MEAN, STD))
    results = []
    for videos, times, pixels in batches:
        images = pixels.to(job.device, non_blocking=True).permute(0, 3, 1, 2).float()
        results.append((videos, times, network(images.sub_(mean).div_(std).to(dtype))))
    videos, times, features = (torch.cat(parts).cpu() for parts in zip(*results, strict=True))
    rows_of_video = defaultdict(list)
    for row, video in enumerate(videos.tolist()):
        rows_of_video[video].append(row)
    for video, rows in rows_of_video.items():
        save(job, video, times[rows].tolist(), features[rows].half())


if __name__ == "__main__":
    script, job_file = sys.argv[1:]
    with torch.no_grad():
        {"usual": usual, "expert": expert}[script](Job(**json.loads(Path(job_file).read_text())))
