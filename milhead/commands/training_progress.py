"""Shows how far training has come, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from milhead.commands.printing import fraction

if TYPE_CHECKING:
    from milhead.fitting import OnCheckpoint


def occasional_lines() -> Callable[[str], None]:
    """Writes one of the lines that it is given now and then. A run of seconds shows none."""
    every_seconds = 3 if sys.stderr.isatty() else 30
    shown_at = time.monotonic()

    def show(line: str) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= every_seconds:
            shown_at = time.monotonic()
            click.echo(line, err=True)

    return show


@contextmanager
def training_progress() -> Iterator["OnCheckpoint"]:
    show = occasional_lines()
    yield lambda point, max_steps: show(
        f"Step {point.step:,} of at most {max_steps:,} (epoch {point.epoch:.0f}): "
        f"loss {point.loss:.3f}, validation mAP {fraction(point.val_map)}"
    )
