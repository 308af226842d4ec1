"""Shows how far training has come, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from milhead.commands.printing import fraction

if TYPE_CHECKING:
    from milhead.fitting import OnCheckpoint
    from milhead.stopping import Checkpoint


@contextmanager
def training_progress() -> Iterator["OnCheckpoint"]:
    """An `on_checkpoint` that writes a line now and then. A run of seconds shows none."""
    every_seconds = 3 if sys.stderr.isatty() else 30
    shown_at = time.monotonic()

    def show(point: "Checkpoint", max_steps: int) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= every_seconds:
            shown_at = time.monotonic()
            click.echo(
                f"Step {point.step:,} of at most {max_steps:,} (epoch {point.epoch:.0f}): "
                f"loss {point.loss:.3f}, validation mAP {fraction(point.val_map)}",
                err=True,
            )

    yield show
