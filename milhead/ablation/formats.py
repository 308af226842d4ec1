"""Any table of results as files, in each form that people paste it into."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from extract.errors import InputError
from milhead.labels import write_table
from milhead.output_paths import is_empty_or_marked, require_writable_folder

TABLE_FILES = ("ablation.json", "ablation.csv", "ablation.md", "ablation.tex")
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
    "α": r"$\alpha$",
    "₄": r"\textsubscript{4}",
}

Cells = Sequence[Sequence[str]]
"""The header, then the rows. The first column holds names, and the others numbers."""


def mean_cell(mean: float | None, deviation: float | None, seed_count: int) -> str:
    spread = f" ± {deviation or 0:.3f}" if seed_count > 1 else ""
    return "-" if mean is None else f"{mean:.3f}{spread}"


def markdown_table(table: Cells, caption: str) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))

    header, *rows = ([escape(cell) for cell in row] for row in table)
    rule = ["---", *["---:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join([escape(caption), "", *lines, ""])


def latex_table(table: Cells, caption: str) -> str:
    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in table)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape(caption)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}",
        *(r"\hline", header, r"\hline", *rows, r"\hline"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""])


def require_room(folder: Path, names: Sequence[str], own_key: str) -> None:
    """Fail before the work, not after. Files are replaced only beside JSON that has `own_key`."""
    mark = f'"{own_key}"'.encode()
    taken = [name for name in names if (folder / name).exists()]
    if folder.is_file() or (taken and not is_empty_or_marked(folder / TABLE_FILES[0], mark)):
        in_the_way = folder / taken[0] if taken else folder
        raise InputError(f"{in_the_way} is in the way of the results. Give another --out")
    require_writable_folder(folder)


def write_tables(
    folder: Path,
    records: object,
    flat_rows: Sequence[Mapping[str, Any]],
    table: Cells,
    caption: str,
) -> list[Path]:
    """`records` as JSON, `flat_rows` as CSV, and `table` as Markdown and LaTeX."""
    folder.mkdir(parents=True, exist_ok=True)
    json_path, csv_path, markdown_path, latex_path = paths = [folder / name for name in TABLE_FILES]
    json_path.write_text(json.dumps(records, indent=1), "utf-8")
    write_table(csv_path, list(flat_rows[0]), [list(row.values()) for row in flat_rows])
    markdown_path.write_text(markdown_table(table, caption), "utf-8", "backslashreplace")
    latex_path.write_text(latex_table(table, caption), "utf-8", "backslashreplace")
    return paths
