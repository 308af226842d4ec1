"""milhead ablate-retrieval"""

from pathlib import Path
from typing import Any

import click

from milhead.commands.options import PATH, device_option, json_option
from milhead.commands.printing import print_json, print_table, printable
from milhead.commands.training_progress import occasional_lines
from retrieve.commands.options import caption_options, features_option, recipe_options
from retrieve.options import RetrievalOptions


@click.command("ablate-retrieval")
@features_option
@caption_options
@recipe_options
@click.option("--seeds", type=click.IntRange(1), default=1, metavar="N", help="Runs of each row.")
@click.option(
    "--only",
    type=click.Choice(["text", "aggregation", "alpha4"]),
    multiple=True,
    help="Compare just this. It may be given twice.",
)
@click.option(
    "--split",
    type=click.Choice(["val", "test"]),
    default="val",
    help="Rows to score. Choose on val, and keep test for the report.",
)
@click.option(
    "--out",
    type=PATH,
    default="retrieval-ablation",
    help="The folder for JSON, CSV, Markdown and LaTeX.",
)
@json_option
@device_option
def command(
    features: Path,
    captions: Path,
    boxes: Path | None,
    seeds: int,
    only: tuple[str, ...],
    split: str,
    out: Path,
    as_json: bool,
    device: str | None,
    **recipe: Any,
) -> None:
    """Compare text features, aggregations and α₄ for retrieval.

    Each row is one change from the recipe.
    """
    options, show = RetrievalOptions(**recipe), occasional_lines()
    from retrieve.evaluation import ablation_results
    from retrieve.evaluation.ablating import ablate_retrieval

    ablation_results.require_room_for_retrieval_ablation(out)
    ablation = ablate_retrieval(
        features,
        captions,
        options,
        boxes=boxes,
        seeds=seeds,
        only=only,
        split=split,
        device=device,
        on_check=lambda check, step_count: show(f"Step {check.step:,} of {step_count:,}"),
    )
    try:
        if as_json:
            print_json(ablation.to_json())
        else:
            header, *rows = ablation.cells()
            print_table(header, rows, "<" + ">" * (len(header) - 1))
            click.echo(f"\n{printable(ablation.describe())}")
    finally:  # `| head` ends the printing, and must not cost the files.
        paths = ablation_results.write_retrieval_ablation(ablation, out)
    click.echo(printable(f"Wrote {', '.join(path.name for path in paths)} to {out}"), err=True)
    if all(run.trouble == "failed" for row in ablation.rows for run in row.runs):
        raise SystemExit(1)
