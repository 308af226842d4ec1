"""What a user asks of an extraction, and what identifies the features that it gives."""

from dataclasses import dataclass, field
from typing import Literal

Layer = Literal["fc7", "logits"]
Crop = Literal["full", "centre"]
Precision = Literal["auto", "fp32", "8bit"]


@dataclass(frozen=True)
class Sampling:
    """Which frames to take: an exact grid, a number of spans or, with neither, about one a second."""

    frames_per_second: float | None = None
    frame_count: int | None = None


@dataclass(frozen=True)
class Geometry:
    """How a displayed picture becomes the network's square input."""

    size_pixels: int
    short_side_pixels: int | None = None
    """Resize the short side to this and crop the centre. None squeezes the whole picture."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"


@dataclass(frozen=True)
class Preprocessing:
    """The input recipe of a set of weights."""

    geometry: Geometry
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


@dataclass(frozen=True)
class ExtractOptions:
    """The choices that decide which features an extraction gives."""

    backbone: str = "vgg19"
    weights: str | None = None
    """A state dict's path or "random". None takes the backbone's weights from the model hub."""
    layer: Layer = "fc7"
    crop: Crop = "full"
    precision: Precision = "auto"
    sampling: Sampling = field(default_factory=Sampling)


@dataclass(frozen=True)
class FeatureSettings:
    """How features were made. Every shard and every model stores this."""

    backbone: str
    weights: str | None
    """Where the weights were (an absolute path, "random", or None for the hub). Not identity."""
    weights_digest: str
    layer: Layer
    preprocessing: Preprocessing
    sampling: Sampling
    precision: str
    """"fp32", "fp16" or "bf16", which count as one kind, or an 8-bit scheme and calibration."""
