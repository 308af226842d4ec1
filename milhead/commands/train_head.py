"""milhead train-head"""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from milhead.commands.options import PATH, device_option, training_options
from milhead.commands.printing import command_line, fraction, printable
from milhead.commands.training_progress import training_progress
from milhead.options import LabelOptions, TrainOptions, Variant

if TYPE_CHECKING:
    from milhead.model import Model

_DEFAULTS = Variant()


@click.command("train-head")
@training_options
@click.option("--out", type=PATH, default="model", help="The model's folder.")
@click.option(
    "--pooling",
    default=_DEFAULTS.pooling,
    metavar="NAME",
    help="learned, max, mean, fixed-r, noisy-or, log-sum-exp, linear-softmax, auto-pool, top-k or "
    "attention. NAME:VALUE sets the parameter, as in fixed-r:4.",
)
@click.option(
    "--loss",
    type=click.Choice(["bil", "bl"]),
    help="Bag + instance loss, or bag loss alone.  [default: bil; bl with max pooling]",
)
@click.option("--lambda", "bil_weight", default=_DEFAULTS.bil_weight, help="The weight λ in BIL.")
@click.option(
    "--negatives",
    type=click.Choice(["instance", "bag"]),
    default=_DEFAULTS.negatives,
    help="A negative video's loss: that of its frames, or the bag's cross-entropy.",
)
@click.option(
    "--segments", type=PATH, help="True segments. Those of val videos set the moment thresholds."
)
@click.option("--seed", default=TrainOptions().seed, help="Decides the splits and the batches.")
@device_option
def command(
    features: Path,
    labels: Path | None,
    blank: Literal["negative", "unlabelled"] | None,
    group_by: Literal["folder"] | None,
    epochs: int | None,
    context_seconds: float,
    softmax: bool,
    out: Path,
    pooling: str,
    loss: Literal["bil", "bl"] | None,
    bil_weight: float,
    negatives: Literal["instance", "bag"],
    segments: Path | None,
    seed: int,
    device: str | None,
) -> None:
    """Train a tagger on cached features.

    Without --labels, they come from labels.csv in the videos' folder, or from folder names.
    """
    loss = loss or ("bl" if pooling == "max" else _DEFAULTS.loss)
    variant = Variant(pooling, loss, bil_weight, negatives, softmax)
    options = TrainOptions(epochs, seed, context_seconds)
    from milhead.training import train_head

    with training_progress() as on_checkpoint:
        model = train_head(
            features,
            labels,
            out,
            variant,
            options,
            label_options=LabelOptions(blank, group_by),
            segments=segments,
            device=device,
            on_checkpoint=on_checkpoint,
        )
    print_model(model)
    where = [] if out == Path("model") else ["--model", out]
    steps = [command_line("evaluate", *where)] if "test" in model.training.split_sizes else []
    source = ["VIDEO"] if model.settings else ["--features", features]
    click.echo(f"Next: {', then '.join([*steps, command_line('tag', *source, *where)])}")


def print_model(model: "Model") -> None:
    from milhead.labels.wording import counted

    training = model.training
    chosen = training.chosen
    validation = "No validation videos"
    if count := training.split_sizes.get("val"):
        refit = ", then trained on those too" if training.refit else ""
        validation = (
            f"Validation mAP {fraction(chosen.val_map)} on {counted(count, 'video')}{refit}"
        )
    click.echo(
        f"{printable(str(model.folder))}: {model.head.variant.describe()}, "
        f"{counted(len(model.tags), 'tag')}, {counted(chosen.step, 'step')} "
        f"({counted(round(chosen.epoch), 'epoch')}). {validation}."
    )
    if rare_count := int((~model.has_own_threshold).sum()):
        rare = counted(rare_count, "tag")
        click.echo(f"Too rare in validation for a threshold of their own: {rare}.")
