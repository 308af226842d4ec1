"""Short videos for the demo: camera moves over photographs that our dependencies ship."""

from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image

FRAMES_PER_SECOND = 10
_SIZE_PIXELS = 256, 192
_SHOTS_PER_VIDEO = 4
_SHOT_SECONDS = 2.0, 4.0

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""

SUBJECTS: dict[str, tuple[str, Box]] = {
    "flower": ("flower.jpg", (90, 60, 530, 390)),
    "pagoda": ("china.jpg", (10, 35, 400, 330)),
    "person": ("grace_hopper.jpg", (20, 10, 512, 380)),
}
_SCENERY: list[tuple[str, Box]] = [
    ("china.jpg", (380, 130, 640, 325)),  # A lake.
    ("china.jpg", (440, 280, 640, 427)),  # Trees.
    ("flower.jpg", (0, 0, 180, 135)),  # Leaves.
    ("grace_hopper.jpg", (0, 0, 160, 120)),  # A flag.
]


@dataclass(frozen=True)
class Appearance:
    tag: str
    start_seconds: float
    end_seconds: float


def tag_sets(count: int) -> list[tuple[str, ...]]:
    """The tags of so many videos: half have one, a quarter two, and a quarter none."""
    a, b, c = SUBJECTS
    cycle = [(a,), (), (b,), (a, c), (c,), (), (a,), (b, c), (b,), (), (c,), (a, b)]
    return [cycle[at % len(cycle)] for at in range(count)]


class Studio:
    """Renders videos of a few shots each. A tag's subject fills one shot, and scenery the rest."""

    def __init__(self) -> None:
        self._photographs = {
            name: Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")
        }
        with Image.open(str(get_sample_data("grace_hopper.jpg", asfileobj=False))) as portrait:
            self._photographs["grace_hopper.jpg"] = portrait.convert("RGB")

    def render(self, path: Path, tags: tuple[str, ...], seed: int) -> list[Appearance]:
        """Write one video, the same for the same seed, and say when each subject is seen."""
        random = np.random.default_rng(seed)
        shots = [*tags, *[""] * (_SHOTS_PER_VIDEO - len(tags))]
        random.shuffle(shots)
        appearances, frame_count = [], 0
        with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
            options = {"preset": "ultrafast", "crf": "26", "threads": "1"}
            stream = container.add_stream("libx264", rate=FRAMES_PER_SECOND, options=options)
            stream.codec_context.width, stream.codec_context.height = _SIZE_PIXELS
            for tag in shots:
                view = SUBJECTS[tag] if tag else _SCENERY[random.integers(len(_SCENERY))]
                start_seconds = frame_count / FRAMES_PER_SECOND
                for pixels in self._shot(*view, random):
                    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                    container.mux(stream.encode(frame))
                    frame_count += 1
                if tag:
                    end_seconds = frame_count / FRAMES_PER_SECOND
                    appearances.append(Appearance(tag, start_seconds, end_seconds))
            container.mux(stream.encode(None))
        return appearances

    def _shot(self, photograph: str, box: Box, random: np.random.Generator) -> list[np.ndarray]:
        """A pan and zoom between two random views of the box, in a light of its own."""
        picture = self._photographs[photograph].crop(box)
        if random.random() < 0.5:
            picture = ImageOps.mirror(picture)
        picture = ImageEnhance.Brightness(picture).enhance(random.uniform(0.7, 1.3))
        picture = ImageEnhance.Color(picture).enhance(random.uniform(0.5, 1.3))
        sizes = random.uniform(0.65, 0.99, (2, 1)) * picture.size
        corners = random.random((2, 2)) * (picture.size - sizes)
        first, last = np.hstack([corners, corners + sizes])
        frame_count = round(random.uniform(*_SHOT_SECONDS) * FRAMES_PER_SECOND)
        return [
            np.asarray(picture.resize(_SIZE_PIXELS, Image.Resampling.BILINEAR, tuple(view)))
            for view in np.linspace(first, last, frame_count)
        ]
