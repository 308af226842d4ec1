"""milhead demo"""

from contextlib import ExitStack
from pathlib import Path

import click

from milhead.commands.evaluate import print_evaluation
from milhead.commands.options import PATH, device_option, workers_option
from milhead.commands.printing import clock, command_line, print_table
from milhead.commands.progress import extraction_progress
from milhead.commands.tag import print_tags
from milhead.commands.train_head import print_model


@click.command("demo")
@click.option("--out", type=PATH, default="milhead-demo", help="A folder for the demo's files.")
@device_option
@workers_option
def command(out: Path, device: str | None, workers: int | None) -> None:
    """Render a few dozen videos, then extract, train, evaluate and tag.

    The first run downloads the weights of ResNet-18 (47 MB).
    """
    from extract.extraction import ExtractionSummary
    from milhead.demo import Outcome, run_demo
    from milhead.evaluation import Evaluation
    from milhead.model import Model

    def show(outcome: Outcome) -> None:
        match outcome:
            case ExtractionSummary():
                progress.close()
                click.echo(
                    f"{outcome.new_count} new videos ({outcome.new_frame_count} frames), "
                    f"{outcome.already_done_count + outcome.moved_count} already done."
                )
            case Model():
                print_model(outcome)
            case Evaluation():
                print_evaluation(outcome)
            case _:
                print_tags(outcome)

    with ExitStack() as progress:
        demo = run_demo(
            out,
            device=device,
            workers=workers,
            on_command=lambda words: click.secho(f"\n$ {command_line(*words)}", bold=True),
            on_outcome=show,
            on_progress=progress.enter_context(extraction_progress()),
        )

    click.echo("\nWhat those videos really show. Training saw tags, but never a time:")
    rows = []
    for video, appearances in demo.truth.items():
        rows += [
            [video, each.tag, f"{clock(each.start_seconds)}-{clock(each.end_seconds)}"]
            for each in appearances
        ] or [[video, "-", "(no tag)"]]
    print_table(["video", "tag", "seen"], rows, "<<<")
    clips = command_line("tag", out / "new", "--model", demo.model.folder, "--clips", out / "clips")
    click.echo(
        "\nAll these videos come from three photographs, so expect lower scores on real ones.\n"
        f"To cut the moments out: {clips}\n"
        f"For your own videos:    {command_line('extract', '--videos', 'DIR')}"
    )
    if any(result.failure for result in demo.tagged):
        raise SystemExit(1)
