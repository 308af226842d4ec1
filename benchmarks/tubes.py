"""The parts of find-people: the detector's speed, the cuts that are found, and linking's time.

    python -m benchmarks.tubes detector VIDEO
    python -m benchmarks.tubes cuts FOLDER
    python -m benchmarks.tubes linking

The videos of FOLDER must be x264 clips joined without re-encoding. Each clip then still begins
with the encoder's signature, which gives the true cuts.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np

from extract.settings import Sampling
from extract.video.decoding import VideoReader
from retrieve import hub
from retrieve.overlap import box_iou
from retrieve.people.detections import Detections
from retrieve.people.detector import load_detector
from retrieve.people.options import PeopleOptions
from retrieve.people.shots import find_cuts, frame_signatures
from retrieve.people.tracking import find_tubes

SURE_SCORE = 0.9


def compare_detectors(video: Path, frame_count: int) -> None:
    """CPU time on one thread, and the share of the usual way's sure people that are found."""
    import torch

    from retrieve.people.network import input_size

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    default = PeopleOptions()
    folder = hub.model_folder(default.detector, "")
    model = hub.load_pretrained("AutoModelForObjectDetection", folder, "")
    processor = hub.transformers().AutoImageProcessor.from_pretrained(folder)
    with av.open(video) as container:
        stream = container.streams.video[0]
        step = stream.frames // frame_count
        numbered = enumerate(container.decode(stream))
        pictures = [each.to_ndarray(format="rgb24") for n, each in numbered if n % step == 0]
    pictures = pictures[:frame_count]
    aspect = pictures[0].shape[1] / pictures[0].shape[0]

    def plain(batch: int = 1, bf16: bool = False, **resizing: object) -> list[Detections]:
        people = []
        for first in range(0, frame_count, batch):
            inputs = processor(pictures[first : first + batch], return_tensors="pt", **resizing)
            with torch.autocast("cpu", enabled=bf16):
                outputs = model(**inputs)
            for found in processor.post_process_object_detection(outputs, 0.1):
                kept = found["labels"] == model.config.label2id["person"]
                parts = (found[key][kept].float().numpy() for key in ("boxes", "scores"))
                people.append(Detections(*parts))
        return people

    def timed(run: Callable[[], list[Detections]]) -> tuple[list[Detections], float]:
        start = time.process_time()
        return run(), (time.process_time() - start) / frame_count

    def report(name: str, run: Callable[[], list[Detections]]) -> None:
        run()
        found, seconds = timed(run)
        hits = [
            (box_iou(box, mine.boxes[mine.scores >= default.min_confidence]) > 0.5).any()
            for theirs, mine in zip(usual, found, strict=True)
            for box in theirs.boxes[theirs.scores > SURE_SCORE]
        ]
        ratio = usual_seconds / seconds
        print(f"| {name} | {seconds:.3f} | {ratio:.1f} | {sum(hits)} of {len(hits)} |", flush=True)

    model(**processor(pictures[0], return_tensors="pt"))
    usual, usual_seconds = timed(plain)
    print("| | Seconds a frame | Ratio | People found |\n|---|---|---|---|")
    print(f"| The usual way | {usual_seconds:.3f} | 1 | |")
    smaller = partial(plain, size=input_size(default.size_pixels, aspect))
    report(f"at {default.size_pixels} px", smaller)
    model.to(memory_format=torch.channels_last)
    report("and bf16 autocast, channels last", partial(smaller, bf16=True))
    report("and in one batch", partial(smaller, frame_count, bf16=True))
    for size in (480, 640, 800, 1024, 1344):
        options = PeopleOptions(size_pixels=size)
        squares = np.stack([_squeezed(picture, size) for picture in pictures])
        report(f"milhead at {size} px", partial(load_detector(options, "cpu"), squares, aspect))


def _squeezed(picture: np.ndarray, size: int) -> np.ndarray:
    return av.VideoFrame.from_ndarray(picture, "rgb24").reformat(size, size).to_ndarray()


def measure_cuts(folder: Path, video_count: int) -> None:
    """A cut is right only between the very two sampled frames that the true one is between."""
    rates = (5, 2, 1)
    counts = np.zeros((len(rates), 3), int)
    for path in sorted(folder.glob("*.mp4"))[:video_count]:
        with av.open(path) as container:
            starts = [
                float(packet.pts * packet.time_base)
                for packet in container.demux(video=0)
                if packet.is_keyframe and b"x264 - core" in bytes(packet)
            ]
        with VideoReader(path) as reader:
            geometry = PeopleOptions(size_pixels=256).geometry
            for row, rate in zip(counts, rates, strict=True):
                times, pixels = zip(*reader.frames(Sampling(rate), geometry), strict=True)
                true = set(np.searchsorted(times, np.subtract(starts[1:], starts[0] + 1e-6)))
                found = set(find_cuts(frame_signatures(np.stack(pixels))))
                row += len(true & found), len(found), len(true)
    print("| Frames a second | Precision | Recall | True cuts |\n|---|---|---|---|")
    for rate, (right, found_count, true_count) in zip(rates, counts, strict=True):
        print(f"| {rate} | {right / found_count:.3f} | {right / true_count:.3f} | {true_count} |")


def time_linking() -> None:
    """One shot, in which somebody enters every two seconds and wanders for 2 to 30."""
    options = PeopleOptions()
    rate = round(options.frames_per_second)
    print("| Minutes | Boxes | People | Tubes | Seconds |\n|---|---|---|---|---|")
    for minutes in (15, 60):
        rng, count = np.random.default_rng(0), minutes * 60 * rate
        frames: list[list[np.ndarray]] = [[] for _ in range(count)]
        entries = range(0, count, 2 * rate)
        for first in entries:
            steps = rng.normal(rng.normal(0, 0.004, 2), 0.004, (rate * rng.integers(2, 31), 2))
            for frame, centre in zip(frames[first:], rng.random(2) + steps.cumsum(0), strict=False):
                if rng.random() > 0.1:
                    frame.append(np.r_[centre - (0.04, 0.15), centre + (0.04, 0.15)])  # noqa: RUF005
        boxes = [np.array(frame, np.float32).reshape(-1, 4) for frame in frames]
        seen = [Detections(each, rng.uniform(0.6, 1, len(each)).astype("f4")) for each in boxes]
        signatures = np.zeros((count, 16, 16, 3), np.uint8)
        start = time.process_time()
        tubes = find_tubes(np.arange(count) / rate, seen, signatures, count / rate, options)
        seconds, box_count = time.process_time() - start, sum(map(len, boxes))
        print(f"| {minutes} | {box_count} | {len(entries)} | {len(tubes)} | {seconds:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["detector", "cuts", "linking"])
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("--frames", type=int, default=6)
    parser.add_argument("--videos", type=int, default=60)
    args = parser.parse_args()
    if args.part == "linking":
        time_linking()
    elif args.path is None:
        parser.error(f"{args.part} needs a path")
    elif args.part == "cuts":
        measure_cuts(args.path, args.videos)
    else:
        compare_detectors(args.path, args.frames)


if __name__ == "__main__":
    main()
