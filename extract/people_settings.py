"""What identifies a people cache, whose rows are the seconds of tubes rather than frames."""

from dataclasses import asdict, dataclass, field
from itertools import accumulate
from typing import Any

METHOD_OPTIONS = {
    "frames_per_second": "--detect-fps",
    "size_pixels": "--detect-size",
    "min_confidence": "--min-confidence",
    "box_margin": "--box-margin",
    "linking": "--linking",
}
"""The option of `find-people` that sets each key of a `method`."""


@dataclass(frozen=True)
class PeopleSettings:
    """How the tubes were found, and what a row of features is made of."""

    detector: str
    """Its name or folder. Not identity."""
    detector_digest: str
    method: dict[str, Any] = field(hash=False)
    """Every other choice that decides the tubes, as JSON values."""
    blocks: tuple[tuple[str, int], ...] = ()
    """The name and width of each part of a row, in order. Unknown until the network is loaded."""

    @property
    def columns(self) -> dict[str, slice]:
        """Where each block lies in a row."""
        ends = accumulate(width for _, width in self.blocks)
        return {
            name: slice(end - width, end)
            for (name, width), end in zip(self.blocks, ends, strict=True)
        }

    def to_json(self) -> dict[str, Any]:
        blocks = [{"name": name, "width": width} for name, width in self.blocks]
        return asdict(self) | {"blocks": blocks}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "PeopleSettings":
        """Raises KeyError, TypeError or ValueError if a field is missing or malformed."""
        blocks = tuple((str(block["name"]), int(block["width"])) for block in stored["blocks"])
        if len(dict(blocks)) < len(blocks) or any(width < 1 for _, width in blocks):
            raise ValueError(f"blocks are {stored['blocks']}")
        return cls(
            str(stored["detector"]), str(stored["detector_digest"]), dict(stored["method"]), blocks
        )

    def differences(self, other: "PeopleSettings") -> list[str]:
        """Why the two cannot share a cache, each as "what: mine, not other's"."""
        found = [
            f"{_spoken(key)}: {self.method.get(key)}, not {other.method.get(key)}"
            for key in sorted(self.method.keys() | other.method.keys())
            if self.method.get(key) != other.method.get(key)
        ]
        if self.detector_digest != other.detector_digest:
            found.append(
                f"--detector: {self._describe_detector()}, not {other._describe_detector()}"
            )
        if self.blocks and other.blocks and self.blocks != other.blocks:
            found.append(f"blocks: {dict(self.blocks)}, not {dict(other.blocks)}")
        return found

    def describe(self) -> str:
        """One line for people."""
        choices = (f"{_spoken(key)} {value}" for key, value in sorted(self.method.items()))
        return ", ".join([self._describe_detector(), *choices])

    def _describe_detector(self) -> str:
        return f"{self.detector} (digest {self.detector_digest[:12]})"


def _spoken(key: str) -> str:
    return METHOD_OPTIONS.get(key, key.replace("_", " "))
