"""How close each precision's features are to float32's, on frames of your own videos.

python -m benchmarks.fidelity VIDEOS... [--backbone vgg16] [--frames 200] [--device cuda]
"""

import argparse
import math
import random
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from extract.errors import InputError
from extract.networks.network import load_network
from extract.settings import ExtractOptions, Geometry, Sampling
from extract.video.decoding import VideoReader
from extract.video.discovery import find_videos


def sample_frames(paths: list[Path], count: int, geometry: Geometry) -> np.ndarray:
    """Up to `count` frames, spread over as many of the videos as possible."""
    sampling = Sampling(frame_count=math.ceil(count / len(paths)))
    frames: list[np.ndarray] = []
    for path in random.Random(0).sample(paths, min(count, len(paths))):
        try:
            with VideoReader(path) as video:
                frames += [pixels for _, pixels in video.frames(sampling, geometry)]
        except InputError as error:
            print(f"Skipped {path}: {error}", file=sys.stderr)
    return np.stack(frames[:count])


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = first.astype(np.float64), second.astype(np.float64)
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--backbone", nargs="+", default=["vgg16", "resnet18", "resnet50"])
    parser.add_argument("--weights")
    parser.add_argument("--layer", choices=["fc7", "logits"], default="fc7")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    paths = [file.path for file in find_videos(arguments.videos).files]

    print("| Backbone | Precision | Frames | Mean cosine | Least |\n|---|---|---|---|---|")
    for backbone in arguments.backbone:
        exact = ExtractOptions(backbone, arguments.weights, arguments.layer, precision="fp32")
        network = load_network(exact, arguments.device)
        frames = sample_frames(paths, arguments.frames, network.settings.preprocessing.geometry)
        reference = network(frames)
        for options in replace(exact, precision="auto"), replace(exact, precision="8bit"):
            try:
                network = load_network(options, arguments.device)
            except InputError as error:
                print(f"Skipped {backbone} in {options.precision}: {error}", file=sys.stderr)
                continue
            found = cosines(network(frames), reference)
            cells = backbone, network.settings.precision, len(found)
            print(
                "|", *(f"{cell} |" for cell in cells), f"{found.mean():.4f} | {found.min():.4f} |"
            )


if __name__ == "__main__":
    main()
