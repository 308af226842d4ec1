"""Learning curves, as picture files. Drawn without pyplot, so that no window or state is kept."""

import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from milhead.stopping import Checkpoint

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "font.size": 10,
}
_MEASURES: dict[str, Callable[[Checkpoint], float | None]] = {
    "Validation mAP": lambda point: point.val_map,
    "Training loss": lambda point: point.loss,
    "Median r": lambda point: float(np.median(point.r)) if point.r else None,
}

Run = tuple[np.ndarray, np.ndarray]
"""Steps, and the value at each."""


def save_learning_curves(
    curves: Mapping[str, Sequence[Sequence[Checkpoint]]], path: Path, title: str
) -> None:
    """Plot each method's histories, one a seed or fold, in the format that `path`'s suffix names.

    Thin lines are single runs. A thick one is their mean, for as long as all of them last.
    Many methods are spread over several rows, with the others in grey behind them.
    """
    with plot_style():
        _draw(curves, title).savefig(path, dpi=130)


@contextmanager
def plot_style() -> Iterator[None]:
    """Draw and save within this, and users' words are never read as markup."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _draw(curves: Mapping[str, Sequence[Sequence[Checkpoint]]], title: str) -> Figure:
    row_count = max(1, math.ceil(len(curves) / len(COLOURS)))
    rows = np.array_split(np.array(list(curves), object), row_count)
    figure = Figure((14, 0.7 + 3.3 * row_count), layout="constrained")
    figure.suptitle(textwrap.fill(title, 140))
    grid = figure.subplots(row_count, len(_MEASURES), sharex=True, sharey="col", squeeze=False)
    for column, (label, measure) in zip(grid.T, _MEASURES.items(), strict=True):
        runs = {name: _runs(histories, measure) for name, histories in curves.items()}
        for axes, names in zip(column, rows, strict=True):
            _draw_panel(axes, runs, dict(zip(names, COLOURS, strict=False)))
            axes.set_title(label, loc="left", fontsize=11)
            if label != "Validation mAP":
                _use_log_scale_if_wide(axes)
        column[-1].set_xlabel("Step")
    for axes, names in zip(grid[:, -1], rows, strict=True):
        axes.legend(
            [Line2D([], [], color=colour, linewidth=2) for colour in COLOURS[: len(names)]],
            [textwrap.fill(name, 34, max_lines=2) for name in names],
            loc="center left",
            bbox_to_anchor=(1.02, 0.5),
            frameon=False,
        )
    return figure


def _runs(
    histories: Sequence[Sequence[Checkpoint]], measure: Callable[[Checkpoint], float | None]
) -> list[Run]:
    runs = []
    for history in histories:
        steps = np.array([point.step for point in history])
        values = np.array([measure(point) for point in history], float)
        if (is_known := np.isfinite(values)).any():
            runs.append((steps[is_known], values[is_known]))
    return runs


def _mean_run(runs: Sequence[Run]) -> Run:
    """Only where all runs overlap: a mean that loses members would jump for no reason."""
    steps = np.unique(np.concatenate([steps for steps, _ in runs]))
    first, last = max(run[0][0] for run in runs), min(run[0][-1] for run in runs)
    steps = steps[(steps >= first) & (steps <= last)]
    return steps, np.mean([np.interp(steps, *run) for run in runs], axis=0)


def _draw_panel(axes: Axes, runs: Mapping[str, list[Run]], colours: Mapping[str, str]) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for name, own_runs in runs.items():
        if not own_runs:
            continue
        steps, mean = _mean_run(own_runs)
        if name not in colours:
            axes.plot(steps, mean, color="#d8d8d8", linewidth=0.8, zorder=1.6)
            continue
        for run in own_runs:
            axes.plot(*run, color=colours[name], linewidth=0.7, alpha=0.35)
        marker = "o" if len(steps) == 1 else None
        axes.plot(steps, mean, color=colours[name], linewidth=2, marker=marker, zorder=3)
    if not axes.lines:
        axes.text(0.5, 0.5, "not measured", ha="center", color="#777777", transform=axes.transAxes)
        axes.set_yticks([])


def _use_log_scale_if_wide(axes: Axes) -> None:
    low, high = axes.dataLim.intervaly
    if 0 < 20 * low < high < math.inf:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1e4 * low else (1,)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
