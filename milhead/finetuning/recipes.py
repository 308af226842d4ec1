"""The two ways to fine-tune, as numbers."""

import math
from dataclasses import dataclass, replace

import numpy as np

from extract.settings import Geometry
from extract.video.sampling import FEWEST_SPANS, MOST_SPANS
from milhead.options import FinetuneOptions

_FRAMES_IN_A_RUN = 50_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 20
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Recipe:
    is_paper: bool
    """A new last layer, plain SGD on summed losses, one shuffle, and only a crop and a mirror."""
    seconds_per_frame: float
    batch_frames: int
    unfrozen_share: float
    """Of the backbone's blocks."""
    resnet_size_share: float
    """A ResNet takes any size. Crops this much smaller show things about as large as the whole
    picture will, and cost less."""
    dropout: float
    kept_share: float
    """How far the result lies along the way from the starting weights to the trained ones."""

    @classmethod
    def of(cls, options: FinetuneOptions) -> "Recipe":
        recipe = PAPER if options.recipe == "paper" else BEST
        return replace(recipe, batch_frames=options.batch_frames or recipe.batch_frames)

    def frame_counts(self, durations_seconds: np.ndarray) -> np.ndarray:
        counts = np.rint(durations_seconds / self.seconds_per_frame)
        return counts.clip(FEWEST_SPANS, MOST_SPANS).astype(np.int64)

    def unfrozen_blocks(self, block_count: int, options: FinetuneOptions) -> int:
        if options.unfreeze == "all":
            return block_count
        return min(block_count, options.unfreeze or max(1, int(block_count * self.unfrozen_share)))

    def rate_share(self, progress: float) -> float:
        """A linear warm-up and a cosine decay, as `progress` goes from 0 to 1."""
        if self.is_paper:
            return 1.0
        return min(progress / _WARM_UP_SHARE, (1 + math.cos(math.pi * progress)) / 2)

    def decoded_geometry(self, geometry: Geometry) -> Geometry:
        """The picture that crops are taken from. The paper's are 224 pixels out of 256."""
        if not self.is_paper:
            return geometry
        size, short_side = geometry.size_pixels * 8 // 7, geometry.short_side_pixels
        return replace(geometry, size_pixels=size, short_side_pixels=short_side and size)


BEST = Recipe(
    False, 2.5, 80, unfrozen_share=0.5, resnet_size_share=5 / 7, dropout=0.3, kept_share=0.7
)
PAPER = Recipe(
    True, 1.0, 60, unfrozen_share=1.0, resnet_size_share=1.0, dropout=0.0, kept_share=1.0
)


def default_epochs(frames_per_epoch: int) -> int:
    return min(max(round(_FRAMES_IN_A_RUN / frames_per_epoch), _FEWEST_EPOCHS), _MOST_EPOCHS)
