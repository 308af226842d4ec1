"""What a user asks of `find-people`. Light to import, so that `--help` can show the defaults."""

from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from extract.errors import InputError
from extract.people_settings import METHOD_OPTIONS
from extract.settings import Geometry, Sampling

Linking = Literal["free", "paper"]

DETECTOR_OPTION = "--detector"
METHOD_VERSION = 1
"""Raised whenever the same options come to give other tubes, so that no cache mixes the two."""


@dataclass(frozen=True)
class PeopleOptions:
    """The choices that decide which tubes are found."""

    detector: str = "facebook/detr-resnet-50"
    """A transformers object detector with a "person" label: its name on the hub, or its folder."""
    frames_per_second: float = 5.0
    """How often people are detected."""
    size_pixels: int = 640
    """The picture's longer side as the detector sees it, and the side of the decoder's squares."""
    min_confidence: float = 0.8
    """Detections below this can continue a tube, but cannot make one by themselves."""
    linking: Linking = "free"
    """Free tubes start and end anywhere. The paper's run through every frame of a shot."""
    box_margin: float = 0.1
    """The surroundings that a box takes in on each side. 0 keeps it tight around the person."""

    def __post_init__(self) -> None:
        if not (isinstance(self.detector, str) and self.detector):
            raise InputError(f"--detector is {self.detector!r}: give a model's name or folder.")
        self._require("frames_per_second", 1, 30)
        self._require("size_pixels", 128, 2048, whole=True)
        self._require("min_confidence", 0.05, 0.99)
        self._require("box_margin", 0, 1)
        if self.linking not in get_args(Linking):
            raise InputError(f"--linking is {self.linking!r}: choose from free, paper.")

    @property
    def sampling(self) -> Sampling:
        """The frames to ask the decoder for."""
        return Sampling(frames_per_second=self.frames_per_second)

    @property
    def geometry(self) -> Geometry:
        """The form to ask the decoder for: the whole picture, squeezed to a square."""
        return Geometry(self.size_pixels)

    def to_json(self) -> dict[str, Any]:
        """With `detector_digest`, all that decides the tubes. `detector` says only where it was."""
        return asdict(self) | {"method_version": METHOD_VERSION}

    def _require(self, name: str, least: float, most: float, *, whole: bool = False) -> None:
        value, option = getattr(self, name), METHOD_OPTIONS[name]
        if not (isinstance(value, Integral if whole else Real) and least <= float(value) <= most):
            kind = "whole number" if whole else "number"
            raise InputError(f"{option} is {value!r}: give a {kind} from {least} to {most}.")
        object.__setattr__(self, name, int(float(value)) if whole else float(value))
