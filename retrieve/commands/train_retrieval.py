"""milhead train-retrieval"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from milhead.commands.options import PATH, device_option
from milhead.commands.printing import command_line, fraction, printable
from milhead.commands.training_progress import occasional_lines
from retrieve.commands.options import caption_options, features_option, recipe_options
from retrieve.options import RetrievalOptions

if TYPE_CHECKING:
    from retrieve.fitting import Check


@click.command("train-retrieval")
@features_option
@caption_options
@click.option("--out", type=PATH, default="retriever", help="The retriever's folder.")
@recipe_options
@device_option
def command(
    features: Path, captions: Path, boxes: Path | None, out: Path, device: str | None, **recipe: Any
) -> None:
    """Learn to find videos, stills or people from captions."""
    options, show = RetrievalOptions(**recipe), occasional_lines()
    from milhead.labels.wording import counted
    from retrieve.training import train_retrieval

    def on_check(check: "Check", step_count: int) -> None:
        show(
            f"Step {check.step:,} of {step_count:,} (epoch {check.epoch:.0f}): "
            f"loss {check.loss:.3f}, validation R@1 {fraction((check.val or {}).get('r1'))}"
        )

    retriever = train_retrieval(
        features, captions, out, options, boxes=boxes, device=device, on_check=on_check
    )
    record, noun = retriever.training, retriever.kind.removesuffix("s")
    validation = "No validation items"
    if val := record.kept.val:
        recalls = "/".join(fraction(val[name]) for name in ("r1", "r5", "r10"))
        among = counted(record.item_counts["val"], "described tube" if noun == "tube" else noun)
        validation = f"Validation R@1/5/10 {recalls} among {among}"
    click.echo(
        f"{printable(str(out))}: {record.recipe}, {counted(record.kept.step, 'step')} "
        f"({counted(round(record.kept.epoch), 'epoch')}) on "
        f"{counted(record.item_counts['train'], noun)}. {validation}."
    )
    where = ([] if out == Path("retriever") else ["--model", out]) + ["--features", features]
    truth = ["--captions", captions, *(["--boxes", boxes] if boxes else [])]
    click.echo(
        f"Next: {command_line('evaluate-retrieval', *where, *truth)}, "
        f"then {command_line('search', 'a sentence', *where)}"
    )
