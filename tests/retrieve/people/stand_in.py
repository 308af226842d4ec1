"""A detector of pure red and green squares, and videos of them.

`python -m tests.retrieve.people.stand_in N ARGS` is `milhead find-people ARGS` with it and the
stand-in network. It saves at once, and kills itself at the N-th call of either.
"""

import os
import signal
import sys
import time
from collections import Counter
from itertools import count
from types import SimpleNamespace

import av
import numpy as np
import pytest

from retrieve.people.detections import Detections
from tests import stand_in

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0)}


def render_squares(path, seconds, squares, size=(192, 128)):
    """`squares` is {colour: box at a time, or None}. The grey ground brightens frame by frame."""
    path.parent.mkdir(parents=True, exist_ok=True)
    width, height = size
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"g": "10", "qp": "8", "preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = size
        for number in range(round(10 * seconds)):
            pixels = np.full((height, width, 3), 60 + number % 100, np.uint8)
            for colour, box_at in squares.items():
                if box := box_at(number / 10):
                    x1, y1, x2, y2 = np.rint(np.multiply(box, size * 2)).astype(int)
                    pixels[y1:y2, x1:x2] = COLOURS[colour]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode(None))
    return path


class StandInDetector:
    batch_frames = 8

    def __init__(self, before_call):
        self.before_call, self.frame_count, self.aspects = before_call, 0, Counter()

    def __call__(self, pixels, aspect):
        self.before_call()
        self.frame_count += len(pixels)
        self.aspects[aspect] += len(pixels)
        return [self._detect(frame) for frame in pixels.astype(np.int16)]

    def _detect(self, frame):
        boxes, scores = [], []
        for channel, score in (0, 0.95), (1, 0.85):
            rows, columns = np.nonzero(frame[..., channel] - frame[..., 2] > 128)
            if len(rows):
                boxes.append([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
                scores.append(score)
        return Detections(np.float32(boxes).reshape(-1, 4) / len(frame), np.float32(scores))


def install(monkeypatch):
    """Gives the `detectors` and `networks` that get loaded. Each of their calls calls `hook`."""
    state = SimpleNamespace(detectors=[], hook=lambda _: None)
    state.networks = stand_in.install(monkeypatch, before_batch=lambda: state.hook("network"))

    def load_detector(options, device=None):
        state.detectors.append(StandInDetector(lambda: state.hook("detector")))
        return state.detectors[-1]

    monkeypatch.setattr("retrieve.people.finding.load_detector", load_detector)
    monkeypatch.setattr("retrieve.people.finding.detector_digest", lambda options: options.detector)
    return state


def _main(last_call, *arguments):
    from retrieve.commands.find_people import command

    def hook(_):
        if next(calls) == int(last_call):
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)

    patch, calls = pytest.MonkeyPatch(), count(1)
    install(patch).hook = hook
    patch.setattr("retrieve.people.detection_log.SAVE_SECONDS", 0)
    patch.setattr("extract.recording.SAVE_SECONDS", 0.02)
    command(arguments)


if __name__ == "__main__":
    _main(*sys.argv[1:])
