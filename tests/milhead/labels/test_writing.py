import csv
import re

import pytest

from extract.errors import InputError
from milhead.labels import resolve_labels, write_table
from tests.milhead.labels.conftest import tags_by_video

HEADER = ["video", "tags", "scores", "status"]
TAGS = {"-a.mp4": ["=1+1", "@b"], "'=b.mp4": ["+c", '"é", d'], "'c.mp4": ["-"], "d.mp4": []}


@pytest.fixture
def written(tmp_path):
    rows = [[video, ";".join(tags), -0.5, "ok"] for video, tags in TAGS.items()]
    write_table(tmp_path / "tags.csv", HEADER, [*rows, ["e.mp4", "", "", "failed: no picture"]])
    return tmp_path / "tags.csv"


def test_no_text_starts_a_formula_even_where_semicolons_separate_cells(written):
    rows = list(csv.reader(written.read_text(encoding="utf-8").splitlines()))
    assert rows[1] == ["'-a.mp4", "'=1+1;'@b", "-0.5", "ok"]
    assert not any(re.search(r"(^|;)[=+\-@]", cell) for row in rows for cell in row[:2])


def test_written_tags_read_back_as_labels_and_failures_stay_unlabelled(written):
    labels = resolve_labels([*TAGS, "e.mp4"], written)
    assert tags_by_video(labels) == {video: set(tags) for video, tags in TAGS.items()}
    assert labels.unlabelled == ("e.mp4",)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(written):
    def rows():
        yield ["a"]
        raise KeyboardInterrupt

    before = written.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_table(written, HEADER, rows())
    assert (written.read_bytes(), list(written.parent.iterdir())) == (before, [written])


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        write_table(tmp_path, HEADER, [])
