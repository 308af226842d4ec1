"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from milhead.options import TrainOptions

Command = TypeVar("Command", bound=Callable[..., None])
PATH = click.Path(path_type=Path)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


device_option = click.option(
    "--device",
    metavar="NAME",
    help="cpu, cuda, cuda:1, mps, or all for every GPU. By default one GPU if there is one.",
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Decoder processes. By default as many as the cores allow.",
)
model_option = click.option("--model", type=PATH, default="model", help="The model's folder.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
weights_option = click.option(
    "--weights", metavar="FILE", help="The backbone's weights file, if it has moved."
)
label_options = together(
    click.option(
        "--labels", type=PATH, help="A spreadsheet, JSON, or the labels of a published data set."
    ),
    click.option(
        "--blank",
        type=click.Choice(["negative", "unlabelled"]),
        help="What an empty tags cell means. Needed where most are empty.",
    ),
)
training_options = together(
    click.option("--features", type=PATH, default="features", help="The cache."),
    label_options,
    click.option(
        "--group-by",
        type=click.Choice(["folder"]),
        help="Keep a folder's videos on one side of every automatic split.",
    ),
    click.option(
        "--epochs",
        type=int,
        metavar="N",
        help="Run exactly N epochs. By default training stops on validation.",
    ),
    click.option(
        "--context",
        "context_seconds",
        type=float,
        default=TrainOptions().context_seconds,
        metavar="SECONDS",
        help="Frames this close share their scores if they look alike. 0 scores each alone.",
    ),
    click.option(
        "--softmax",
        is_flag=True,
        help="A softmax over each frame's tags, for sets with exactly one class a video.",
    ),
)
