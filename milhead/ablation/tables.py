"""An ablation as a table, in each form that people paste it into."""

import json
import re
from pathlib import Path

from extract.errors import InputError
from milhead.ablation.results import Ablation
from milhead.labels import write_table
from milhead.output_paths import require_writable_folder

_HEADINGS = {
    "map": "mAP",
    "map_max_in_test": "mAP, max in test",
    "frame_map": "frame mAP",
    "top1": "top-1",
    "accuracy": "accuracy",
}
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "λ": r"$\lambda$",
}
_FILES = ("ablation.json", "ablation.csv", "ablation.md", "ablation.tex", "learning-curves.png")


def cells(ablation: Ablation) -> list[list[str]]:
    """The header and the rows, as mean ± deviation over seeds."""
    measures = [name for name in _HEADINGS if any(name in row.values for row in ablation.rows)]
    table = [["method", *(_HEADINGS[measure] for measure in measures)]]
    for row in ablation.rows:
        table.append([row.name])
        for measure in measures:
            mean, deviation = row.mean(measure), row.deviation(measure)
            spread = f" ± {deviation or 0:.3f}" if ablation.seed_count > 1 else ""
            table[-1].append("-" if mean is None else f"{mean:.3f}{spread}")
    return table


def to_markdown(ablation: Ablation) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))

    header, *rows = ([escape(cell) for cell in row] for row in cells(ablation))
    rule = ["---", *["---:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join([escape(ablation.describe()), "", *lines, ""])


def to_latex(ablation: Ablation) -> str:
    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    table = cells(ablation)
    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in table)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape(ablation.describe())}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}",
        *(r"\hline", header, r"\hline", *rows, r"\hline"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""])


def require_room_for_ablation(folder: Path) -> None:
    """Fail before the work, not after. Only an earlier ablation's files are replaced."""
    taken = [name for name in _FILES if (folder / name).exists()]
    if folder.is_file() or (taken and not _is_earlier_json(folder / _FILES[0])):
        in_the_way = folder / taken[0] if taken else folder
        raise InputError(f"{in_the_way} is in the way of the results. Give another --out")
    require_writable_folder(folder)


def _is_earlier_json(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return not start or b'"map_max_in_test_std"' in start


def write_ablation(ablation: Ablation, out: str | Path = "ablation") -> list[Path]:
    """Write JSON, CSV, Markdown, LaTeX and the learning curves into the folder `out`."""
    from milhead.plots import save_learning_curves

    require_room_for_ablation(Path(out))
    Path(out).mkdir(parents=True, exist_ok=True)
    json_path, csv_path, markdown_path, latex_path, plot_path = paths = [
        Path(out, name) for name in _FILES
    ]
    rows = ablation.to_json()
    json_path.write_text(json.dumps(rows, indent=1), "utf-8")
    for row in rows:
        row |= {f"{split}_videos": count for split, count in row.pop("videos").items()}
    write_table(csv_path, list(rows[0]), [list(row.values()) for row in rows])
    markdown_path.write_text(to_markdown(ablation), "utf-8", "backslashreplace")
    latex_path.write_text(to_latex(ablation), "utf-8", "backslashreplace")
    curves = {row.name: row.histories for row in ablation.rows if row.histories}
    save_learning_curves(curves, plot_path, ablation.describe())
    return paths
