"""Results as people read them in a terminal."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import click


def printable(text: str) -> str:
    """A name may hold a newline or a terminal's control sequence. This spells them out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def fraction(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def clock(seconds: float) -> str:
    """Such as 0:07.5 or 1:02:03.0."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{hours}:{tenths / 10:04.1f}"


def command_line(*words: object) -> str:
    """A command to copy into this system's shell."""
    program = ["python", sys.argv[0]] if Path(sys.argv[0]).name == "cli.py" else ["milhead"]
    texts = [*program, *map(str, words)]
    return printable(subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], alignments: str) -> None:
    """Columns aligned to the left (<) or right (>). Nothing is cut or wrapped, so grep works."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for at, line in enumerate(lines):
        cells = [
            f"{cell:{side}{width + len(cell) - cell_len(cell)}}"
            for cell, side, width in zip(line, alignments, widths, strict=True)
        ]
        click.secho("  ".join(cells).rstrip(), bold=at == 0 or None)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, allow_nan=False))
