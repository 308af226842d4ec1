"""The options and the closing words of the commands that fill a cache."""

import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from extract.settings import Crop, ExtractOptions, Layer, Precision
from milhead.commands.printing import command_line, printable

if TYPE_CHECKING:
    from extract.extraction import ExtractionSummary

_DEFAULTS = ExtractOptions()
_NAMES_SHOWN = 10


def _parse_shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    parts = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N, such as 1/4.")
    return int(parts[1]), int(parts[2])


videos_option = partial(
    click.option,
    "--videos",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A folder (searched recursively), a video, or a text file of paths. May be repeated.",
)
backbone_option = click.option(
    "--backbone",
    default=_DEFAULTS.backbone,
    metavar="NAME",
    help="vgg19, vgg16, resnet18, resnet50, dinov2-small or any timm name.",
)
weights_option = click.option(
    "--weights",
    metavar="FILE|MODEL|random",
    help="A torchvision or timm state dict, or a fine-tuned model, in place of the hub's weights.",
)
layer_option = click.option(
    "--layer",
    type=click.Choice(get_args(Layer)),
    default=_DEFAULTS.layer,
    help="fc7 is the last layer before the classifier.",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(get_args(Precision)),
    default=_DEFAULTS.precision,
    help="auto is the fastest 16-bit form that the hardware has.",
)
crop_option = click.option(
    "--crop",
    type=click.Choice(get_args(Crop)),
    default=_DEFAULTS.crop,
    help="Squeeze the whole picture, take the weights' own centre crop, or average ten crops.",
)
shard_option = click.option(
    "--shard",
    metavar="I/N",
    callback=_parse_shard,
    help="Do only the I-th of N parts, counting from 1. All parts may write to one --out.",
)


def conclude(
    summary: "ExtractionSummary",
    new_counts: str,
    remarks: Sequence[str],
    shard: tuple[int, int] | None,
    next_step: str | None,
) -> None:
    """Say what a run did and what may follow, and exit with 1 if a video failed."""
    failures = [f"{failure.file.name}: {failure.reason}" for failure in summary.failures]
    damaged = [f"{name}: {reason}" for name, reason in sorted(summary.partial.items())]
    stills = summary.settings.sampling.stills
    kind = "videos, which are for --videos" if stills else "audio with no picture"
    _list(f"Passed over, as {kind}", summary.passed_over, _NAMES_SHOWN)
    _list("Partial", damaged, _NAMES_SHOWN)
    _list("Failed", failures, len(failures))
    out = click.format_filename(summary.out)
    click.echo(
        f"{printable(out)}: {summary.new_count:,} new ({new_counts}), "
        f"{summary.already_done_count:,} already done, {summary.moved_count:,} moved, "
        f"{len(failures):,} failed."
    )
    for remark in remarks:
        click.echo(remark)
    if summary.repays_compacting:
        click.echo(f"The cache has many small or superseded shards: {command_line('compact', out)}")
    if next_step:
        when = f", once all {shard[1]} parts are done" if shard and shard[1] > 1 else ""
        click.echo(f"Next{when}: {next_step}")
    if failures:
        raise SystemExit(1)


@contextmanager
def termination_as_exit() -> Iterator[None]:
    """Schedulers stop a job with SIGTERM. Unwind as for Ctrl-C, which saves finished work."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + number)

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except SystemExit:
        click.echo("Terminated. Finished work is kept: run the same command to go on.", err=True)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)


def _list(heading: str, items: Sequence[str], shown_count: int) -> None:
    if items:
        click.echo(f"{heading} ({len(items):,}):", err=True)
    for item in items[:shown_count]:
        click.echo(f"  {printable(item)}", err=True)
    if len(items) > shown_count:
        click.echo(f"  and {len(items) - shown_count:,} more", err=True)
