"""milhead label-errors"""

from pathlib import Path

import click

from milhead.commands.options import PATH, device_option, json_option, model_option
from milhead.commands.printing import clock, fraction, print_json, print_table


@click.command("label-errors")
@model_option
@click.option("--features", type=PATH, help="The model's cache, if it has moved.")
@click.option("--top", type=click.IntRange(1), default=20, metavar="N", help="How many to list.")
@json_option
@device_option
def command(
    model: Path, features: Path | None, top: int, as_json: bool, device: str | None
) -> None:
    """List the likeliest errors in a model's labels."""
    from milhead.label_errors import find_label_errors

    errors = find_label_errors(model, top, features=features, device=device)
    if as_json:
        print_json([vars(error) for error in errors])
    elif not errors:
        click.echo("The scores agree with every label.")
    else:
        rows = [
            [
                error.video,
                error.tag,
                "labelled, but not seen" if error.is_labelled else "seen, but not labelled",
                fraction(error.score),
                clock(error.best_frame_seconds),
            ]
            for error in errors
        ]
        print_table(["video", "tag", "doubt", "score", "look at"], rows, "<<<>>")
