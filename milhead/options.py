"""Options of labelling and training. Light to import, so that `--help` can show the defaults."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class LabelOptions:
    """How to read labels."""

    blank: Literal["negative", "unlabelled"] | None = None
    """What an empty tags cell means. None takes it as no tag, unless most cells are empty."""
    group_by: Literal["folder"] | None = None
    """Keep the videos of one folder on one side of every automatic split."""
