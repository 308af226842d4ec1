"""Shows how far an extraction has come, on standard error."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from extract.pipeline import Progress

LOG_EVERY_SECONDS = 30.0
_RATE_WINDOW_SECONDS = 60.0


@contextmanager
def extraction_progress(
    noun: str = "videos", doing: str = "Extracting"
) -> Iterator[Callable[["Progress"], None]]:
    """An `on_progress` that draws a bar on a terminal, and writes occasional lines to a log."""
    with (_bar if sys.stderr.isatty() else _lines)(_Status(noun), doing) as on_progress:
        yield on_progress


class _Status:
    """Puts progress into words, with the rate of the last minute."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._samples: deque[tuple[float, int]] = deque()

    def describe(self, progress: "Progress") -> str:
        now = time.monotonic()
        if not self._samples or now - self._samples[-1][0] >= 1:
            self._samples.append((now, progress.frames_done))
        while len(self._samples) > 2 and now - self._samples[0][0] > _RATE_WINDOW_SECONDS:
            self._samples.popleft()
        since, frames_then = self._samples[0]
        text = f"{progress.videos_done:,}/{progress.video_count:,} {self._noun}"
        if progress.frames_done == frames_then or now == since:
            return text
        rate = (progress.frames_done - frames_then) / (now - since)
        left = timedelta(seconds=round((progress.frames_expected - progress.frames_done) / rate))
        return f"{text}, {rate:,.1f} frames/s, {left} left"


@contextmanager
def _lines(status: _Status, doing: str) -> Iterator[Callable[["Progress"], None]]:
    logged_at = time.monotonic()  # A short run writes only its last line.

    def log(progress: "Progress") -> None:
        nonlocal logged_at
        text = status.describe(progress)
        if progress.videos_done == progress.video_count or (
            time.monotonic() - logged_at >= LOG_EVERY_SECONDS
        ):
            logged_at = time.monotonic()
            click.echo(f"{doing}: {text}", err=True)

    yield log


@contextmanager
def _bar(status: _Status, doing: str) -> Iterator[Callable[["Progress"], None]]:
    import rich.console
    import rich.progress

    bar = rich.progress.Progress(
        doing,
        rich.progress.BarColumn(bar_width=20),
        "{task.description}",
        # Messages printed above the bar hold file names, which are not markup.
        console=rich.console.Console(stderr=True, markup=False, emoji=False, highlight=False),
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    )
    task = bar.add_task("", total=None)

    def draw(progress: "Progress") -> None:
        bar.update(
            task,
            description=status.describe(progress),
            completed=progress.frames_done,
            total=progress.frames_expected or None,
        )
        bar.start()  # Not before: a run with nothing to do shows no bar.

    try:
        yield draw
    finally:
        if bar.live.is_started:
            bar.stop()
