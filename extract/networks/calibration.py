"""The range that each layer's 8-bit output covers. It depends on the weights alone."""

import hashlib
import json
import logging
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from extract.networks.calibration_pictures import calibration_picture
from extract.networks.layers import Architecture, Convolution, Watched, run_trunk
from extract.networks.memo import remembered

if TYPE_CHECKING:
    from extract.networks.backbones import Checkpoint

logger = logging.getLogger(__name__)

SCHEME = "int8-v1"
"""Stored with 8-bit features. Any change to what they are needs a new name."""

_PICTURE_COUNT = 6
_LEVELS_AN_OCTAVE = 8
_FIRST_HEADROOM, _LAST_HEADROOM = 0.9, 1.6


@dataclass(frozen=True)
class Calibration:
    levels: dict[str, int]
    """For each convolution, the logarithm of its output's range, rounded."""

    @property
    def name(self) -> str:
        digest = hashlib.sha256(json.dumps(self.levels, sort_keys=True).encode()).hexdigest()
        return f"{SCHEME}-{digest[:8]}"

    def output_range(self, layer_name: str) -> float:
        return 2 ** (self.levels[layer_name] / _LEVELS_AN_OCTAVE)


def calibrate(checkpoint: "Checkpoint", architecture: Architecture) -> Calibration:
    recipe = checkpoint.preprocessing
    key = [SCHEME, checkpoint.digest, recipe.geometry.size_pixels, recipe.mean, recipe.std]
    return Calibration(remembered(key, lambda: _measure_levels(checkpoint, architecture)))


def _measure_levels(checkpoint: "Checkpoint", architecture: Architecture) -> dict[str, int]:
    """In float64, where machines differ by far too little to round to another level."""
    import torch

    from extract.networks.operators import PlainOperators
    from extract.networks.threads import CoreThreads

    logger.info("Calibrating %s for 8-bit, once", checkpoint.backbone.name)
    recipe = checkpoint.preprocessing
    operators = PlainOperators(checkpoint.tensors, recipe, torch.device("cpu"), torch.float64)

    def largest_outputs(index: int) -> dict[str, float]:
        picture = torch.from_numpy(calibration_picture(index, recipe.geometry.size_pixels))
        largest: dict[str, float] = {}

        def record(layer: Convolution, maps: torch.Tensor) -> None:
            largest[layer.name] = maps.abs().max().item()

        watched = Watched(operators, on_output=record)
        run_trunk(architecture.trunk, operators.enter(picture[None]), watched)
        return largest

    layers = list(architecture.convolutions())
    with CoreThreads() as threads:
        list(threads.map(operators.prepare, layers))
        pictures = list(threads.map(largest_outputs, range(_PICTURE_COUNT)))
    levels = {}
    for depth, layer in enumerate(layers):
        # Sharp leaves excite early layers more than video does, and objects excite late ones more.
        headroom = _FIRST_HEADROOM * (_LAST_HEADROOM / _FIRST_HEADROOM) ** (depth / len(layers))
        largest = max(1e-6, *(picture[layer.name] for picture in pictures))
        levels[layer.name] = round(_LEVELS_AN_OCTAVE * math.log2(largest * headroom))
    return levels
