"""An ablation of poolings and losses as a table, and as files."""

from pathlib import Path

from milhead.ablation import formats
from milhead.ablation.results import Ablation

_HEADINGS = {
    "map": "mAP",
    "map_max_in_test": "mAP, max in test",
    "frame_map": "frame mAP",
    "top1": "top-1",
    "accuracy": "accuracy",
}
_PLOT_FILE = "learning-curves.png"


def cells(ablation: Ablation) -> list[list[str]]:
    """The header and the rows, as mean ± deviation over seeds."""
    measures = [name for name in _HEADINGS if any(name in row.values for row in ablation.rows)]
    return [["method", *(_HEADINGS[measure] for measure in measures)]] + [
        [row.name]
        + [
            formats.mean_cell(row.mean(at), row.deviation(at), ablation.seed_count)
            for at in measures
        ]
        for row in ablation.rows
    ]


def to_markdown(ablation: Ablation) -> str:
    return formats.markdown_table(cells(ablation), ablation.describe())


def to_latex(ablation: Ablation) -> str:
    return formats.latex_table(cells(ablation), ablation.describe())


def require_room_for_ablation(folder: Path) -> None:
    """Fail before the work, not after. Only an earlier ablation's files are replaced."""
    formats.require_room(folder, [*formats.TABLE_FILES, _PLOT_FILE], "map_max_in_test_std")


def write_ablation(ablation: Ablation, out: str | Path = "ablation") -> list[Path]:
    """Write JSON, CSV, Markdown, LaTeX and the learning curves into the folder `out`."""
    from milhead.plots import save_learning_curves

    require_room_for_ablation(folder := Path(out))
    flat_rows, caption = ablation.to_json(), ablation.describe()
    for row in flat_rows:
        row |= {f"{split}_videos": count for split, count in row.pop("videos").items()}
    paths = formats.write_tables(folder, ablation.to_json(), flat_rows, cells(ablation), caption)
    curves = {row.name: row.histories for row in ablation.rows if row.histories}
    save_learning_curves(curves, folder / _PLOT_FILE, caption)
    return [*paths, folder / _PLOT_FILE]
