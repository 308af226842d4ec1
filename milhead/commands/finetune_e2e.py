"""milhead finetune-e2e"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from milhead.commands import options
from milhead.commands.printing import command_line, fraction, printable
from milhead.commands.progress import LOG_EVERY_SECONDS, extraction_progress
from milhead.options import FinetuneOptions, LabelOptions

if TYPE_CHECKING:
    from milhead.finetuning import StepProgress
    from milhead.model import Model

_DEFAULTS = FinetuneOptions()


def _parse_blocks(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text  # The options check the rest.


@click.command("finetune-e2e")
@click.option("--videos", type=options.PATH, help="The videos. By default the model's own.")
@options.label_options
@click.option(
    "--group-by",
    type=click.Choice(["folder"]),
    help="Keep a folder's videos on one side of every automatic split.",
)
@click.option("--init", type=options.PATH, help="The model to continue from.  [default: model]")
@click.option("--out", type=options.PATH, default="model-e2e", help="The new model's folder.")
@click.option(
    "--backbone", metavar="NAME", help="Start from this network and --videos, not from a model."
)
@click.option(
    "--weights", metavar="FILE|random", help="The starting weights, or where the model's now are."
)
@click.option("--epochs", type=int, metavar="N", help="By default 3 to 20, more for a smaller set.")
@click.option("--pooling", metavar="NAME", help="As in train-head. By default the model's.")
@click.option("--loss", type=click.Choice(["bil", "bl"]), help="By default the model's.")
@click.option(
    "--recipe",
    type=click.Choice(["best", "paper"]),
    default=_DEFAULTS.recipe,
    help="paper trains every layer by SGD at 1e-6, from a new last layer.",
)
@click.option(
    "--unfreeze",
    metavar="N|all",
    callback=_parse_blocks,
    help="How many of the backbone's last blocks learn. By default the recipe's number.",
)
@click.option(
    "--batch-frames",
    type=int,
    metavar="N",
    help="The most frames in a step, over all processes. By default the recipe's number.",
)
@click.option(
    "--rate-factor", default=_DEFAULTS.rate_factor, help="Multiplies every learning rate."
)
@click.option(
    "--precision",
    type=click.Choice(["auto", "fp32"]),
    default=_DEFAULTS.precision,
    help="auto mixes in 16 bits where the hardware has them.",
)
@click.option("--seed", default=_DEFAULTS.seed, help="Decides the frames, crops and batches.")
@click.option(
    "--device",
    metavar="NAME",
    help="cpu, cuda, cuda:1 or mps. By default a GPU if there is one. For several, use torchrun.",
)
@options.workers_option
def command(
    videos: Path | None,
    labels: Path | None,
    blank: Literal["negative", "unlabelled"] | None,
    group_by: Literal["folder"] | None,
    init: Path | None,
    out: Path,
    backbone: str | None,
    weights: str | None,
    epochs: int | None,
    pooling: str | None,
    loss: Literal["bil", "bl"] | None,
    recipe: Literal["best", "paper"],
    unfreeze: int | Literal["all"] | None,
    batch_frames: int | None,
    rate_factor: float,
    precision: Literal["auto", "fp32"],
    seed: int,
    device: str | None,
    workers: int | None,
) -> None:
    """Train the backbone too, on the videos themselves.

    Run it again to go on after an interruption.
    """
    chosen = FinetuneOptions(recipe, epochs, unfreeze, batch_frames, rate_factor, precision, seed)
    from milhead.finetuning import finetune_e2e

    with ExitStack() as extraction:
        result = finetune_e2e(
            videos,
            labels,
            init,
            out,
            chosen,
            pooling=pooling,
            loss=loss,
            backbone=backbone,
            weights=weights,
            label_options=LabelOptions(blank, group_by),
            device=device,
            workers=workers,
            on_extraction=extraction.enter_context(extraction_progress()),
            on_step=_step_lines(on_first=extraction.close),
        )
    if result is None:
        return
    _print_model(result.model)
    for failure in result.failures:
        click.echo(printable(f"Skipped: {failure.file.name}: {failure.reason}"), err=True)
    if result.failures:
        raise SystemExit(1)


def _step_lines(on_first: Callable[[], None]) -> Callable[["StepProgress"], None]:
    """An `on_step` that writes a line now and then."""
    every_seconds = 10 if sys.stderr.isatty() else LOG_EVERY_SECONDS
    began, shown_at, first_frames = 0.0, 0.0, 0

    def show(progress: "StepProgress") -> None:
        nonlocal began, shown_at, first_frames
        now = time.monotonic()
        if not first_frames:
            on_first()
            began, shown_at, first_frames = now, now, progress.frames_done
        if now - shown_at >= every_seconds:
            shown_at, rate = now, (progress.frames_done - first_frames) / (now - began)
            left = timedelta(
                seconds=round((progress.frames_expected - progress.frames_done) / rate)
            )
            click.echo(
                f"Training: epoch {progress.epoch} of {progress.epoch_count}, "
                f"loss {progress.loss:.3f}, {rate:,.1f} frames/s, {left} left",
                err=True,
            )

    return show


def _print_model(model: "Model") -> None:
    start, chosen, last = (
        model.training.history[0],
        model.training.chosen,
        model.training.history[-1],
    )
    click.echo(
        f"{printable(str(model.folder))}: {model.head.variant.describe()}, "
        f"{len(model.tags):,} tags, epoch {chosen.epoch:.0f} of {last.epoch:.0f}. "
        f"Validation mAP {fraction(chosen.val_map)}, from {fraction(start.val_map)} at the start."
    )
    where = ["--model", model.folder]
    steps = [command_line("evaluate", *where)] if "test" in model.training.split_sizes else []
    click.echo(f"Next: {', then '.join([*steps, command_line('tag', 'VIDEO', *where)])}")
    click.echo(f"For a cache of its features: {printable(model.extract_command())}")
