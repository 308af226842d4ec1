"""milhead ablate"""

from pathlib import Path
from typing import Literal

import click

from milhead.commands import options
from milhead.commands.printing import print_json, print_table, printable
from milhead.commands.training_progress import training_progress
from milhead.options import LabelOptions, TrainOptions


def _listed(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def _numbers(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[float]:
    try:
        return [float(item) for item in _listed(ctx, option, texts)]
    except ValueError as error:
        raise click.BadParameter(f"{error}. Give numbers, such as 0.1,0.3,3") from error


@click.command("ablate")
@options.training_options
@click.option("--segments", type=options.PATH, help="True segments, for frame mAP.")
@click.option("--seeds", type=click.IntRange(1), default=3, metavar="N", help="Runs of each row.")
@click.option(
    "--folds", type=click.IntRange(2), metavar="K", help="Cross-validate on the non-test videos."
)
@click.option(
    "--pooling",
    "poolings",
    multiple=True,
    callback=_listed,
    metavar="NAME,...",
    help="Add rows: all, fixed-r, noisy-or, log-sum-exp, linear-softmax, auto-pool, top-k or "
    "attention. NAME:VALUE sets the parameter, as in fixed-r:4.",
)
@click.option(
    "--lambda",
    "bil_weights",
    multiple=True,
    callback=_numbers,
    metavar="λ,...",
    help="Add rows of learned pooling and BIL with these weights.",
)
@click.option(
    "--bag-negatives",
    is_flag=True,
    help="Repeat each row with plain bag cross-entropy for negative videos.",
)
@click.option(
    "--model",
    type=options.PATH,
    default="model",
    help="Without --labels, use this model's labels and split, if it has these videos.",
)
@click.option(
    "--out",
    type=options.PATH,
    default="ablation",
    help="The folder for JSON, CSV, Markdown, LaTeX and the learning curves.",
)
@options.json_option
@options.device_option
def command(
    features: Path,
    labels: Path | None,
    blank: Literal["negative", "unlabelled"] | None,
    group_by: Literal["folder"] | None,
    epochs: int | None,
    context_seconds: float,
    softmax: bool,
    segments: Path | None,
    seeds: int,
    folds: int | None,
    poolings: list[str],
    bil_weights: list[float],
    bag_negatives: bool,
    model: Path,
    out: Path,
    as_json: bool,
    device: str | None,
) -> None:
    """Compare poolings and losses on cached features.

    With no options: max, mean and learned pooling with BL, and mean and learned with BIL.
    """
    train_options = TrainOptions(epochs, context_seconds=context_seconds)
    from milhead.ablation import ablate, ablation_variants, tables

    variants = ablation_variants(
        poolings, bil_weights, bag_negatives=bag_negatives, softmax=softmax
    )
    tables.require_room_for_ablation(out)
    with training_progress() as on_checkpoint:
        ablation = ablate(
            features,
            labels,
            variants,
            train_options,
            seeds=seeds,
            folds=folds,
            segments=segments,
            model=model,
            label_options=LabelOptions(blank, group_by),
            device=device,
            on_checkpoint=on_checkpoint,
        )
    try:
        if as_json:
            print_json(ablation.to_json())
        else:
            header, *rows = tables.cells(ablation)
            print_table(header, rows, "<" + ">" * (len(header) - 1))
            click.echo(f"\n{printable(ablation.describe())}")
    finally:  # `| head` ends the printing, and must not cost the files.
        paths = tables.write_ablation(ablation, out)
    click.echo(printable(f"Wrote {', '.join(path.name for path in paths)} to {out}"), err=True)
