"""What a user asks of an extraction, and what identifies the features that it gives."""

import math
from dataclasses import asdict, dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, get_args

from extract.errors import InputError, require_choice
from extract.people_settings import PeopleSettings

Layer = Literal["fc7", "logits"]
Crop = Literal["full", "centre", "ten"]
Precision = Literal["auto", "fp32", "8bit"]

MAX_FRAMES_PER_SECOND = 1000
MAX_FRAME_COUNT = 1_000_000
FLOAT_PRECISIONS = ("fp32", "fp16", "bf16")


@dataclass(frozen=True)
class Sampling:
    """Which frames to take: an exact grid, a number of spans or, by default, about one a second."""

    frames_per_second: float | None = None
    frame_count: int | None = None
    stills: bool = False
    """The files are pictures, each taken as a video of one frame."""

    def __post_init__(self) -> None:
        rate, count = self.frames_per_second, self.frame_count
        if self.stills:
            if rate is not None or count not in (None, 1):
                raise InputError("--images takes each picture once: leave --fps and --frames out.")
            count = 1
        if rate is not None and count is not None:
            raise InputError(f"--fps {rate} and --frames {count} exclude each other: give one.")
        if rate is not None:
            if not (isinstance(rate, Real) and 0 < float(rate) <= MAX_FRAMES_PER_SECOND):
                raise InputError(
                    f"--fps is {rate!r}: give a number above 0 and up to {MAX_FRAMES_PER_SECOND}."
                )
            object.__setattr__(self, "frames_per_second", float(rate))
        if count is not None:
            if not (isinstance(count, Integral) and 1 <= int(count) <= MAX_FRAME_COUNT):
                raise InputError(
                    f"--frames is {count!r}: give a whole number from 1 to {MAX_FRAME_COUNT:,}."
                )
            object.__setattr__(self, "frame_count", int(count))

    def describe(self) -> str:
        """The sampling in words, with the option that asks for it."""
        if self.stills:
            return "still pictures (--images)"
        if self.frames_per_second is not None:
            return f"an exact grid (--fps {self.frames_per_second:.15g})"
        if self.frame_count is not None:
            return f"equal spans (--frames {self.frame_count})"
        return "about one frame a second (the default)"


@dataclass(frozen=True)
class Geometry:
    """How a displayed picture becomes the network's square input."""

    size_pixels: int
    short_side_pixels: int | None = None
    """Resize the short side to this and crop the centre. None squeezes the whole picture."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    ten_crops: bool = False
    """Take the four corners and the centre, and their mirrors. A row is their mean feature."""

    @property
    def crop(self) -> Crop:
        """The value of --crop that asks for this."""
        return "ten" if self.ten_crops else "full" if self.short_side_pixels is None else "centre"

    @property
    def crop_count(self) -> int:
        """How many inputs the network is given for one frame."""
        return 10 if self.ten_crops else 1


@dataclass(frozen=True)
class Preprocessing:
    """The input recipe of a set of weights."""

    geometry: Geometry
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def describe(self) -> str:
        """The whole recipe in words."""
        size, short_side = self.geometry.size_pixels, self.geometry.short_side_pixels
        picture = {
            "full": f"whole picture at {size} px (--crop full)",
            "centre": f"centre {size} px of {short_side} (--crop centre)",
            "ten": f"ten crops of {size} px from {short_side or size} (--crop ten)",
        }[self.geometry.crop]
        return f"{picture}, {self.geometry.interpolation}, mean {self.mean}, std {self.std}"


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

    def __post_init__(self) -> None:
        require_choice("--layer", self.layer, get_args(Layer))
        require_choice("--crop", self.crop, get_args(Crop))
        require_choice("--precision", self.precision, get_args(Precision))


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
    """fp32, fp16 or bf16, which count as one kind, or an 8-bit scheme and calibration."""
    people: PeopleSettings | None = None
    """Only in a people cache. The rest then describes each block of a row."""

    @property
    def precision_kind(self) -> str:
        """What compatible features share of their precision."""
        return "float" if self.precision in FLOAT_PRECISIONS else self.precision

    @property
    def format_version(self) -> int:
        """The oldest version of shard or model whose readers do not mistake these features."""
        return 2 if self.people or self.preprocessing.geometry.ten_crops else 1

    def to_json(self) -> dict[str, Any]:
        """The form stored in shards and models."""
        stored = asdict(self)
        stored["preprocessing"].update(
            mean=list(self.preprocessing.mean), std=list(self.preprocessing.std)
        )
        # What is not in use is left out, so that equal features have equal JSON in every release.
        geometry, sampling = stored["preprocessing"]["geometry"], stored["sampling"]
        stored["people"] = self.people and self.people.to_json()
        for part, key in (geometry, "ten_crops"), (sampling, "stills"), (stored, "people"):
            if not part[key]:
                del part[key]
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "FeatureSettings":
        """The inverse of `to_json`. Raises InputError if a field is missing or malformed."""
        try:
            recipe, sampling = stored["preprocessing"], stored["sampling"]
            geometry = recipe["geometry"]
            require_choice("layer", stored["layer"], get_args(Layer))
            return cls(
                backbone=_field(stored, "backbone", str),
                weights=_field(stored, "weights", str, type(None)),
                weights_digest=_field(stored, "weights_digest", str),
                layer=stored["layer"],
                preprocessing=Preprocessing(
                    Geometry(
                        _field(geometry, "size_pixels", int),
                        _field(geometry, "short_side_pixels", int, type(None)),
                        _field(geometry, "interpolation", str),
                        bool(geometry.get("ten_crops")),
                    ),
                    mean=_colour(recipe["mean"]),
                    std=_colour(recipe["std"]),
                ),
                sampling=Sampling(
                    sampling["frames_per_second"],
                    sampling["frame_count"],
                    bool(sampling.get("stills")),
                ),
                precision=_field(stored, "precision", str),
                people=PeopleSettings.from_json(stored["people"]) if "people" in stored else None,
            )
        except KeyError as error:
            raise InputError(f"the feature settings lack {error}") from error
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the feature settings are malformed: {error}") from error

    def differences(self, other: "FeatureSettings") -> list[str]:
        """Why the two give incompatible features, each as "what: mine, not other's".

        Sampling is no part of this, since a model takes features of any. Nor are `people`.
        """
        found = []
        if self.weights_digest != other.weights_digest:
            what = "weights" if self.backbone == other.backbone else "backbone and weights"
            found.append(f"{what}: {self._describe_weights()}, not {other._describe_weights()}")
        if self.layer != other.layer:
            found.append(f"layer: {self.layer}, not {other.layer}")
        if self.preprocessing != other.preprocessing:
            mine, theirs = self.preprocessing.describe(), other.preprocessing.describe()
            found.append(f"preprocessing: {mine}, not {theirs}")
        if self.precision_kind != other.precision_kind:
            found.append(f"precision: {self.precision}, not {other.precision}")
        return found

    def cache_differences(self, other: "FeatureSettings") -> list[str]:
        """Why the two cannot share a cache, which also holds just one sampling."""
        if bool(self.people) != bool(other.people):
            kinds = ["people (from find-people)", "frames (from extract)"]
            return ["kind: {}, not {}".format(*kinds[:: 1 if self.people else -1])]
        found = self.differences(other)
        if self.people and other.people:
            found += self.people.differences(other.people)
        if self.sampling != other.sampling:
            found.append(f"sampling: {self.sampling.describe()}, not {other.sampling.describe()}")
        return found

    def describe(self) -> str:
        """One line for people."""
        crop = self.preprocessing.geometry.crop
        return (
            f"{self._describe_weights()}, layer {self.layer}, crop {crop}, {self.precision}, "
            f"{self.sampling.describe()}"
        )

    def _describe_weights(self) -> str:
        digest = self.weights_digest.rpartition(":")[2][:12]
        return f"{self.backbone} ({self.weights or 'hub'} weights, digest {digest})"


def _field(stored: dict[str, Any], name: str, *kinds: type) -> Any:
    if not isinstance(stored[name], kinds):
        raise TypeError(f"{name} is {stored[name]!r}")
    return stored[name]


def _colour(values: list[float]) -> tuple[float, float, float]:
    red, green, blue = map(float, values)
    if not math.isfinite(red + green + blue):
        raise ValueError(f"{values} is not finite")
    return red, green, blue
