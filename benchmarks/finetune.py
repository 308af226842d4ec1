"""Frames a second of fine-tuning, against its own network on ready tensors and a plain loop.

python -m benchmarks.finetune VIDEOS [--backbone resnet18] [--count 64] [--epochs 8] [--device cuda]

Tags are made up, since they do not change the work. Validation and start-up are left out.
"""

import argparse
import random
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import av
import numpy as np
import torch
import torchvision
from torchvision import transforms

from extract.cores import usable_cores
from extract.networks.backbones import Checkpoint
from extract.networks.devices import choose_device
from extract.settings import ExtractOptions
from extract.video.discovery import find_videos
from milhead.finetuning.feeding import Bag, Feeder, read_durations
from milhead.finetuning.learning import Learner
from milhead.finetuning.planning import Plan, Step
from milhead.finetuning.processes import Processes
from milhead.finetuning.recipes import BEST
from milhead.heads import Head
from milhead.normalising import Normaliser
from milhead.options import FinetuneOptions, Variant

TAG_COUNT = 10


def frames_per_second(learner: Learner, fed: Iterable[tuple[Step, list[Bag]]]) -> float:
    began, frame_count = time.perf_counter(), 0
    for step, bags in fed:
        learner.step(bags, step.video_count, progress=0.5)  # Waits for the device.
        frame_count += step.frame_count
    return frame_count / (time.perf_counter() - began)


def plain_frames_per_second(
    name: str, learner: Learner, paths: dict[int, Path], steps: list[Step], targets: np.ndarray
) -> float:
    """torchvision in float32, with the same input size, learning layers, frames and batches."""
    device = learner.loss.device
    network = torchvision.models.get_model(name, num_classes=TAG_COUNT).to(device).eval()
    *backbone, _, _ = network.named_parameters()
    for key, parameter in backbone:
        parameter.requires_grad_(key in learner.loss.learned)
    optimiser = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], 1e-5)
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(learner.size_pixels, (0.25, 1)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(0.45, 0.225),
        ]
    )

    def read(path: Path, times_seconds: list[float]) -> torch.Tensor:
        pictures = []
        with av.open(str(path)) as video:
            for frame in video.decode(video=0):
                if frame.time >= times_seconds[len(pictures)]:
                    pictures.append(augment(frame.to_image()))
                if len(pictures) == len(times_seconds):
                    break
        return torch.stack(pictures)

    def learn(step: Step) -> int:
        bags = [read(paths[draw.video], draw.times_seconds.tolist()) for draw in step.draws]
        logits = network(torch.cat(bags).to(device)).split([len(bag) for bag in bags])
        pooled = torch.stack([each.mean(0) for each in logits])
        tags = torch.from_numpy(targets[[draw.video for draw in step.draws]]).to(pooled)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(pooled, tags)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()
        return sum(map(len, bags))

    learn(steps[0])
    began = time.perf_counter()
    return sum(map(learn, steps)) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--backbone", default="resnet18", help="A VGG or a ResNet.")
    parser.add_argument("--weights")
    parser.add_argument("--count", type=int, default=64, help="How many of the videos to use.")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--device")
    arguments = parser.parse_args()

    files = find_videos([arguments.videos]).files
    chosen = random.Random(0).sample(files, min(arguments.count, len(files)))
    paths = {at: file.path for at, file in enumerate(chosen)}
    durations = dict(sorted(read_durations(paths, None, print).items()))
    plan = Plan(np.array(list(durations)), np.array(list(durations.values())), BEST, seed=0)
    targets = np.arange(len(paths))[:, None] % TAG_COUNT == np.arange(TAG_COUNT)

    checkpoint = Checkpoint(ExtractOptions(arguments.backbone, arguments.weights))
    assert checkpoint.backbone.architecture, "--backbone must be a VGG or a ResNet"
    dim = checkpoint.backbone.architecture.classifier.in_features
    head = Head.start(Variant(), torch.full([TAG_COUNT], 1 / TAG_COUNT), dim, seed=0)
    normaliser = Normaliser(torch.zeros(dim), torch.tensor(dim**0.5))
    processes = Processes(choose_device(arguments.device))
    learner = Learner(checkpoint, head, normaliser, targets, FinetuneOptions(), processes)
    geometry = checkpoint.preprocessing.geometry

    def decoding(epochs: int, budget_bytes: int) -> float:
        feeder = Feeder(paths, geometry, learner.augment, budget_bytes, None, print)
        with feeder.feed(plan.steps(epochs)) as fed:
            return frames_per_second(learner, fed)

    with Feeder(paths, geometry, learner.augment, 0, None, print).feed(plan.steps(1)) as fed:
        ready = list(islice(fed, 8))
    frames_per_second(learner, ready)
    repeats = max(1, arguments.epochs // 2)
    before = frames_per_second(learner, ready * repeats)
    ahead, anew = decoding(arguments.epochs, 4 << 30), decoding(repeats, 0)
    in_memory = (before + frames_per_second(learner, ready * repeats)) / 2
    steps = [step for step, _ in ready] * 2
    plain = plain_frames_per_second(arguments.backbone, learner, paths, steps, targets)

    print(f"{arguments.backbone} on {processes.device}, {usable_cores()} cores\n")
    print("| Loop | Frames/s | Of tensors in memory | Times the plain loop |\n|---|---|---|---|")
    for name, rate in [
        ("Tensors already in memory", in_memory),
        (f"finetune-e2e, one decoding for {arguments.epochs} epochs", ahead),
        ("finetune-e2e, decoding anew in every epoch", anew),
        ("Plain fp32 loop", plain),
    ]:
        print(f"| {name} | {rate:.0f} | {rate / in_memory:.0%} | {rate / plain:.1f} |")


if __name__ == "__main__":
    main()
