import re

import numpy as np
import pytest

from benchmarks import speed
from benchmarks.timing.races import EXPERT, NOT_COMPARABLE, OURS, USUAL, Result, compare

TIMES, FEATURES = np.arange(4.0), np.eye(4)


def rows_for(ours, targets=None, same_times=True):
    work = [(TIMES, FEATURES)]
    results = {USUAL: Result(10, work), EXPERT: Result(3, work), OURS: ours}
    return list(compare("clips", results, targets or {}, same_times=same_times))


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(speed, "describe_machine", lambda device: f"a {device}")
    monkeypatch.setattr(speed.compileall, "compile_dir", lambda *_, **__: None)
    path = tmp_path / "page.md"
    path.write_text(speed.PAGE.read_text("utf-8"), "utf-8")
    return path


def test_each_ratio_stands_beside_its_target():
    rows = rows_for(Result(2, [(TIMES, FEATURES)]), {(OURS, USUAL): 4, (OURS, EXPERT): 2})
    verdicts = "4x: met; 2x the expert's script (is 1.5x): **missed**"
    assert rows[2] == ["", OURS, "4", "2.0", "2.0", "1.0000", "5.0x", verdicts]


@pytest.mark.parametrize(
    "work",
    [(TIMES[:3], FEATURES[:3]), (TIMES + 0.5, FEATURES), (TIMES, FEATURES[::-1])],
    ids=["fewer frames", "other times", "other features"],
)
def test_other_work_gets_neither_a_ratio_nor_a_verdict(work):
    assert rows_for(Result(1, [work]), {(OURS, USUAL): 4})[2][-2:] == [NOT_COMPARABLE, ""]


def test_as_many_frames_at_other_times_are_compared_where_they_coincide():
    work = np.array([0, 1.5, 2.5, 3.5]), FEATURES[[0, 0, 0, 0]]
    assert rows_for(Result(1, [work]), same_times=False)[2][-3:-1] == ["1.0000", "10.0x"]


def test_an_outside_command_is_timed_and_marked_as_unchecked():
    assert rows_for(Result(5))[2][2:7] == ["", "5.0", "", "not checked", "2.0x"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_section_rewrites_its_own_table_and_nothing_else(page, monkeypatch, device):
    before, _, end = re.split(rf"<!-- /?{device} long -->", page.read_text("utf-8"))
    for cell in "first", r"a|\1":
        monkeypatch.setitem(speed.SECTIONS, "long", lambda _, cell=cell: [["A", "B"], [cell, "2"]])
        speed.main(["--only", "long", "--device", device, "--scale", "3", "--page", str(page)])
    table = f"| A | B |\n|---|---|\n| a\\|\\1 | 2 |\n\n<sub>a {device}; `--scale 3`</sub>"
    written = f"<!-- {device} long -->\n\n{table}\n\n<!-- /{device} long -->"
    assert page.read_text("utf-8") == before + written + end


def test_the_page_has_a_place_for_every_table():
    places = re.findall(r"<!-- (\w+) ([\w-]+) -->", speed.PAGE.read_text("utf-8"))
    expected = [(device, name) for device in ("cpu", "cuda") for name in speed.SECTIONS]
    assert sorted(places) == sorted(expected)


def test_a_crash_or_unequal_work_fails_the_run_after_the_other_sections(page, monkeypatch):
    monkeypatch.setitem(speed.SECTIONS, "vgg", lambda _: 1 / 0)
    monkeypatch.setitem(speed.SECTIONS, "long", lambda _: [["Speed-up"], [NOT_COMPARABLE]])
    monkeypatch.setitem(speed.SECTIONS, "head", lambda _: [["What"], ["the last table"]])
    with pytest.raises(SystemExit, match=r": vgg, long$"):
        speed.main(["--only", "vgg", "long", "head", "--page", str(page)])
    assert "| the last table |" in page.read_text("utf-8")
