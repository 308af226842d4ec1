"""One result of a search."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retrieve.people.tables import SIDES
from retrieve.tubes import Tube


@dataclass(frozen=True)
class Hit:
    video: str
    """Its name in the cache."""
    start_seconds: float
    end_seconds: float
    """Of a video's matching stretch, or of the whole tube. A still lasts from 0 to 1."""
    score: float
    path: Path | None
    """Where the file was last seen. None for features that other software made."""
    fingerprint: str
    is_still: bool
    tube: Tube | None = None
    shown_size_pixels: tuple[int, int] | None = None
    """With a tube: the width and height of which its boxes are fractions."""

    def to_json(self) -> dict[str, Any]:
        """A line of `search --json`."""
        line: dict[str, Any] = {
            "video": self.video,
            "start": round(self.start_seconds, 3),
            "end": round(self.end_seconds, 3),
            "score": round(self.score, 6),
        }
        if self.tube and self.shown_size_pixels:
            line["width"], line["height"] = self.shown_size_pixels
            times, boxes = self.tube.times_seconds.round(3), self.tube.boxes.astype(float).round(4)
            line["boxes"] = [
                {"time": time, **dict(zip(SIDES, box, strict=True))}
                for time, box in zip(times.tolist(), boxes.tolist(), strict=True)
            ]
        return line
