"""What the timings read: rendered videos, weights for the baselines, and synthetic caches."""

import csv
import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import h5py
import numpy as np
from PIL import Image

from extract.networks.backbones import Checkpoint
from extract.settings import ExtractOptions

DEFAULT_FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "milhead-speed"
PIECE_SECONDS = 5
FRAMES_PER_SECOND = 25
CACHE_FRAMES, CACHE_WIDTH, CACHE_TAGS = 20, 512, 10
_PIECE_FRAMES = PIECE_SECONDS * FRAMES_PER_SECOND
_ENCODERS = {
    "H.264": ("libx264", "mp4", {}),
    "HEVC": ("libx265", "mp4", {"x265-params": "log-level=error"}),
    "VP9": ("libvpx-vp9", "webm", {"cpu-used": "4"}),
}


@dataclass(frozen=True)
class Format:
    codec: str
    width: int
    height: int
    kilobits_per_second: int

    def __str__(self) -> str:
        return f"{self.height}p {self.codec}"


H264_240P = Format("H.264", 320, 240, 300)
H264_360P = Format("H.264", 640, 360, 700)
H264_720P = Format("H.264", 1280, 720, 2500)
H264_1080P = Format("H.264", 1920, 1080, 4500)
HEVC_720P = Format("HEVC", 1280, 720, 1500)
VP9_720P = Format("VP9", 1280, 720, 1500)


@dataclass(frozen=True)
class Videos:
    description: str
    path: Path
    """As `--videos` takes it."""


@dataclass(frozen=True)
class Inputs:
    """Each file is made on first use, and kept in the folder."""

    folder: Path

    def videos(self, kind: Format, seconds: int, count: int) -> Videos:
        suffix = _ENCODERS[kind.codec][1]
        name = f"{kind.codec}-{kind.height}p-{kind.kilobits_per_second}k"
        piece = self._kept(f"{name}.{suffix}", lambda path: _encode_piece(kind, path))
        names = [f"{name}-{seconds}s/{number}.{suffix}" for number in range(count)]
        for each in names:
            self._kept(each, lambda path: _repeat(piece, seconds // PIECE_SECONDS, path))
        listing = self.folder / f"{name}-{seconds}s-{count}.txt"
        listing.write_text("\n".join(names))
        length = f"{seconds} s" if seconds < 60 else f"{seconds / 60:g} min"
        return Videos(f"{count:,} × {length}, {kind}", listing)

    def state_dict(self, options: ExtractOptions) -> Path:
        """The weights that these options name, as the file that torchvision would download."""
        checkpoint = Checkpoint(options)

        def write(path: Path) -> None:
            import torch

            torch.save({name: torch.tensor(x) for name, x in checkpoint.tensors.items()}, path)

        return self._kept(f"{options.backbone}-{checkpoint.digest}.pth", write)

    def _kept(self, name: str, write: Callable[[Path], None]) -> Path:
        path = self.folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_name(f"unfinished-{path.name}")
            write(unfinished)
            unfinished.replace(path)
        return path


def write_cache(folder: Path, video_count: int) -> tuple[Path, Path]:
    """A cache of noise in which a quarter of each video shows its tag, and its labels."""
    random = np.random.default_rng(0)
    looks = random.standard_normal((CACHE_TAGS, 1, CACHE_WIDTH), np.float32) / 4
    features = random.standard_normal((video_count, CACHE_FRAMES, CACHE_WIDTH), np.float32)
    tags = np.arange(video_count) % CACHE_TAGS
    features[:, : CACHE_FRAMES // 4] += looks[tags]
    names = [f"{number}.mp4" for number in range(video_count)]
    cache, labels = folder / "features", folder / "labels.csv"
    cache.mkdir(parents=True)
    with h5py.File(cache / "synthetic.h5", "w") as file:
        file["features"] = features.reshape(-1, CACHE_WIDTH).astype(np.float16)
        file["times"] = np.tile(np.arange(CACHE_FRAMES, dtype=float), video_count)
        file["offsets"] = np.arange(video_count + 1) * CACHE_FRAMES
        file["videos"] = np.array(names, h5py.string_dtype())
    write_labels(labels, names, tags.tolist())
    return cache, labels


def write_labels(path: Path, names: list[str], tags: list[int]) -> None:
    rows = [(name, f"tag {tag}") for name, tag in zip(names, tags, strict=True)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("video", "tags"), *rows])


def _encode_piece(kind: Format, path: Path) -> None:
    """One group of pictures, at the encoder's own preset and a streaming site's bit rate."""
    print(f"Rendering {kind}, once", file=sys.stderr)
    encoder, _, options = _ENCODERS[kind.codec]
    with av.open(path, "w") as file:
        stream = file.add_stream(encoder, FRAMES_PER_SECOND, options)
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height, stream.pix_fmt = kind.width, kind.height, "yuv420p"
        stream.bit_rate, stream.gop_size = 1000 * kind.kilobits_per_second, _PIECE_FRAMES
        stream.thread_type = "FRAME"  # PyAV's default would cut each picture into slices.
        for pixels in _pictures(kind.width, kind.height):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())


def _pictures(width: int, height: int) -> Iterator[np.ndarray]:
    """A zoom and pan over photographs, with another crossing in front, and a camera's grain."""
    from sklearn.datasets import load_sample_images

    temple, flower = load_sample_images().images
    across = math.ceil(width / temple.shape[1])  # Tiled, to keep detail at the scale of pixels.
    scene = Image.fromarray(np.tile(temple, (across, across, 1)))
    subject = Image.fromarray(flower).resize((width // 3, height // 3))
    grain = np.random.default_rng(0).integers(0, 6, (height + _PIECE_FRAMES, width, 1), np.uint8)
    for index, top in enumerate(np.random.default_rng(0).permutation(_PIECE_FRAMES)):
        done = index / _PIECE_FRAMES
        corners = np.array([0.15 * done, 0.05 * done, 1 - 0.05 * done, 1 - 0.15 * done])
        box = tuple((corners * (scene.size * 2)).tolist())
        picture = scene.resize((width, height), Image.Resampling.BILINEAR, box)
        picture.paste(subject, (round(done * width * 2 / 3), round(done**2 * height * 2 / 3)))
        yield np.minimum(np.asarray(picture), 250) + grain[top : top + height]


def _repeat(piece: Path, times: int, path: Path) -> None:
    """The title makes each file's content its own, or milhead would know it for a copy."""
    with av.open(path, "w") as file, av.open(piece) as source:
        file.metadata["title"] = path.stem
        original = source.streams.video[0]
        stream = file.add_stream_from_template(original)
        ticks = int(Fraction(PIECE_SECONDS) / (original.time_base or 1))
        packets = [packet for packet in source.demux(original) if packet.size]
        for turn in range(times):
            for packet in packets:
                assert packet.pts is not None and packet.dts is not None
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base = stream, packet.time_base
                copy.pts, copy.dts = packet.pts + turn * ticks, packet.dts + turn * ticks
                copy.duration, copy.is_keyframe = packet.duration, packet.is_keyframe
                file.mux(copy)
