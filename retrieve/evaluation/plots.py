"""Pictures of a set of captions and people, and of the recall of true tubes."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from milhead.labels.wording import counted
from milhead.output_paths import write_beside_others
from milhead.plots import COLOURS, plot_style
from retrieve.captions import Subject
from retrieve.evaluation.candidates import TubeRecall
from retrieve.evaluation.s_loc_kinds import S_LOC_KINDS
from retrieve.pairing import HIT_S_LOC
from retrieve.text.words import split_words, stop_words

_MAKER = "milhead evaluate-retrieval"
_TOP_WORDS, _WORDS_A_COLUMN, _LONGEST_WORD = 100, 25, 20
_MOST_BARS = 80


def save_plots(
    folder: Path, texts: Sequence[str], subjects: Sequence[Subject], tubes: TubeRecall | None
) -> list[Path]:
    """Those that there is data for, as PNG. Only an earlier plot is ever replaced."""
    lengths, word_counts = [], Counter[str]()
    for words in map(split_words, texts):
        lengths.append(len(words))
        word_counts.update(words)
    clips = Counter((one.video, one.clip_seconds) for one in subjects if one.person or one.track)
    with plot_style():
        figures = {}
        if lengths:
            figures["caption-lengths"] = _histogram(lengths, "Words in a caption", "caption")
            if frequent := frequent_words(word_counts):
                figures["frequent-words"] = _word_bars(frequent, len(texts))
        if clips:
            people = list(clips.values())
            figures["people-per-clip"] = _histogram(people, "Labelled people in a clip", "clip")
        if tubes and tubes.found_count:
            figures["tube-recall"] = _recall_curve(tubes)
        return [_save(figure, folder / f"{name}.png") for name, figure in figures.items()]


def frequent_words(counts: Counter[str]) -> list[tuple[str, int]]:
    stops = stop_words()
    return [pair for pair in counts.most_common() if pair[0] not in stops][:_TOP_WORDS]


def _save(figure: Figure, path: Path) -> Path:
    def is_earlier(old: Path, _: Path) -> bool:
        with old.open("rb") as file:
            return f"Software\0{_MAKER}".encode() in file.read(256)

    return write_beside_others(
        path,
        lambda partial: figure.savefig(
            partial, format="png", dpi=130, metadata={"Software": _MAKER}
        ),
        is_earlier,
    )


def _one_panel(title: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return figure, axes


def _histogram(values: Sequence[int], label: str, noun: str) -> Figure:
    title = (
        f"{counted(len(values), noun)}: mean {np.mean(values):.1f}, "
        f"median {np.median(values):g}, most {max(values):,}"
    )
    figure, axes = _one_panel(title, label, f"{noun.capitalize()}s")
    least, width = min(1, *values), math.ceil(max(1, *values) / _MOST_BARS)
    edges = np.arange(least, max(values) + width + 1, width) - 0.5
    axes.hist(np.array(values), edges.tolist(), rwidth=0.85, color=COLOURS[0])
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    return figure


def _word_bars(frequent: list[tuple[str, int]], caption_count: int) -> Figure:
    starts = range(0, len(frequent), _WORDS_A_COLUMN)
    figure = Figure((max(7, 3.2 * len(starts)), 6.5), layout="constrained")
    figure.suptitle(
        f"The most frequent words in {counted(caption_count, 'caption')}, without stop words"
    )
    columns = figure.subplots(1, len(starts), sharex=True, squeeze=False)[0]
    for axes, start in zip(columns, starts, strict=True):
        words, counts = zip(*frequent[start : start + _WORDS_A_COLUMN], strict=True)
        names = [word[:_LONGEST_WORD] + "…" * (len(word) > _LONGEST_WORD) for word in words]
        bars = axes.barh(range(len(words)), counts, tick_label=names, color=COLOURS[0])
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8, color="#555555")
        axes.set(ylim=(_WORDS_A_COLUMN - 0.4, -0.6), xlim=(0, 1.25 * frequent[0][1]), xticks=[])
        axes.spines["bottom"].set_visible(False)
        axes.grid(False)
    return figure


def _recall_curve(tubes: TubeRecall) -> Figure:
    figure, axes = _one_panel(
        f"{counted(tubes.true_count, 'true tube')} in {counted(tubes.video_count, 'video')}",
        "Candidate tubes kept (N_c)",
        f"Recall at S_loc > {HIT_S_LOC}",
    )
    for (kind, coverage), colour, line in zip(
        tubes.by_kind.items(), COLOURS, ("-", "--"), strict=False
    ):
        rises = coverage.needed_counts[np.isfinite(coverage.needed_counts)].astype(np.int64)
        counts = np.union1d(rises, [1, tubes.found_count])
        recalls = coverage.recall_at(counts)
        label = f"S_loc {S_LOC_KINDS[kind]}: {recalls[-1]:.3f} with all {tubes.found_count:,}"
        axes.step(counts, recalls, line, where="post", color=colour, linewidth=2, label=label)
        axes.plot(counts[-1], recalls[-1], "o", color=colour)
    if tubes.candidate_count < tubes.found_count:
        label = f"--keep-tubes {tubes.candidate_count}"
        axes.axvline(tubes.candidate_count, color="#777777", linestyle=":", label=label)
    if tubes.found_count > 30:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylim(0, 1.02)
    axes.legend(loc="best", frameon=False)
    return figure
