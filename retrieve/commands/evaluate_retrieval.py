"""milhead evaluate-retrieval"""

from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from milhead.commands.options import PATH, device_option, json_option, label_options
from milhead.commands.printing import fraction, print_json, print_table, printable
from milhead.options import LabelOptions
from retrieve.commands.options import features_option, keep_tubes_option, retriever_options
from retrieve.evaluation.s_loc_kinds import S_LOC_KINDS

if TYPE_CHECKING:
    from retrieve.evaluation.actions import Actions
    from retrieve.evaluation.candidates import TubeRecall
    from retrieve.evaluation.recall import Questions, Ranks


@click.command("evaluate-retrieval")
@retriever_options
@features_option
@click.option("--captions", type=PATH, help="As for train-retrieval. They give R@K.")
@click.option("--boxes", type=PATH, help="True tubes: a table of video,person,time,x1,y1,x2,y2.")
@label_options
@click.option(
    "--split",
    type=click.Choice(["test", "val"]),
    help="Rows to score. By default the test captions, and the boxes of every split.",
)
@keep_tubes_option
@click.option("--plots", type=PATH, metavar="DIR", help="Plot the captions, people and recall.")
@json_option
@device_option
def command(
    model: Path,
    sentence_model: str | None,
    features: Path,
    captions: Path | None,
    boxes: Path | None,
    labels: Path | None,
    blank: Literal["negative", "unlabelled"] | None,
    split: str | None,
    keep_tubes: int | None,
    plots: Path | None,
    as_json: bool,
    device: str | None,
) -> None:
    """Score a retriever on what it was not trained on.

    --captions gives R@1, 5, 10 and the median rank both ways. --boxes gives the recall of true
    tubes, for which no retriever is needed. --boxes with --labels gives each class name's AP.
    """
    from retrieve.evaluation.evaluating import evaluate_retrieval

    result = evaluate_retrieval(
        model,
        features,
        captions,
        split=split,
        boxes=boxes,
        labels=labels,
        label_options=LabelOptions(blank),
        keep_tubes=keep_tubes,
        plots=plots,
        sentence_model=sentence_model,
        device=device,
    )
    if as_json:
        print_json(result.to_json())
    else:
        if result.questions and result.text_to_item and result.item_to_text:
            _print_ranks(result.questions, result.text_to_item, result.item_to_text)
        if result.tubes:
            click.echo(nl=bool(result.questions))
            _print_tubes(result.tubes)
        if result.actions:
            click.echo()
            _print_actions(result.actions)
    if result.plots:
        names = ", ".join(path.name for path in result.plots)
        click.echo(printable(f"Wrote {names} to {plots}"), err=True)


def _print_ranks(asked: "Questions", to_item: "Ranks", to_text: "Ranks") -> None:
    from milhead.labels.wording import counted

    noun = asked.items.kind.removesuffix("s")
    rows = [
        [name, *map(fraction, (ranks.r1, ranks.r5, ranks.r10)), _rank(ranks.median_rank)]
        for name, ranks in ((f"text to {noun}", to_item), (f"{noun} to text", to_text))
    ]
    print_table(["", "R@1", "R@5", "R@10", "median rank"], rows, "<>>>>")
    notes = [
        f"{counted(len(asked.captions.texts), 'caption')} and {counted(len(asked.items), noun)}, "
        f"from {printable(asked.captions.source)}."
    ]
    if asked.s_loc:
        notes.append(f"A hit needs S_loc above 0.5, {S_LOC_KINDS[asked.s_loc]}.")
    elif noun == "tube":
        notes.append("Without true boxes, any tube of the right video is a hit.")
    if (highest := asked.highest_r1()) < 0.99:
        notes.append(
            f"Several {noun}s share a caption, and only a caption's own counts as a hit, so R@1 "
            f"from text cannot pass {fraction(highest)}."
        )
    if asked.lost_count:
        notes.append(
            f"Counted as misses for want of {'a tube' if noun == 'tube' else 'frames'}: "
            f"{asked.lost_count:,} of {counted(len(asked.captions.subjects), 'subject')}."
        )
    click.echo("\n" + "\n".join(notes))


def _rank(median: float | None) -> str:
    return "-" if median is None else f"{median:,.1f}".removesuffix(".0")


def _print_tubes(tubes: "TubeRecall") -> None:
    from milhead.labels.wording import counted

    kinds, points = tubes.by_kind.values(), tubes.curve_points()[-7:]
    rows = [
        ["mean best S_loc", *(fraction(kind.mean_best_s_loc) for kind in kinds)],
        ["recall", *(fraction(kind.recall) for kind in kinds)],
        *(
            [f"  at N_c = {count:,}", *(fraction(kind.recall_at([count])[0]) for kind in kinds)]
            for count in points
        ),
    ]
    print_table(["", *tubes.by_kind], rows, "<>>")
    click.echo(
        f"\n{counted(tubes.true_count, 'true tube')} in {counted(tubes.video_count, 'video')}, "
        f"and {counted(tubes.candidate_count, 'candidate')}. Recall is at S_loc above 0.5: "
        f"{', and '.join(S_LOC_KINDS.values())}."
    )


def _print_actions(actions: "Actions") -> None:
    from milhead.labels.wording import counted

    kinds = list(S_LOC_KINDS)
    lines = [(one.name, one.query, one.true_count, one.by_kind) for one in actions.classes]
    lines.append(("mean", "", 0, {kind: actions.mean(kind) for kind in kinds}))
    rows = [
        [name, query, f"{true_count:,}" if true_count else ""]
        + [fraction(value) for kind in kinds for value in astuple(by_kind[kind])]
        for name, query, true_count, by_kind in lines
    ]
    header = [title for kind in kinds for title in (f"AP, {kind}", "chance")]
    print_table(["class", "query", "true tubes", *header], rows, "<<>>>>>")
    click.echo(
        f"\n{counted(actions.candidate_count, 'candidate')} in "
        f"{counted(actions.video_count, 'video')}: those with true boxes, and any that "
        f"{printable(actions.source)} lists with no tag."
    )
