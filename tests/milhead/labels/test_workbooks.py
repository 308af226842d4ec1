import io
import zipfile
from datetime import time, timedelta

import openpyxl
import pytest

from extract.errors import InputError
from milhead.labels import read_segments
from tests.milhead.labels.conftest import VIDEOS, tags_by_video

SHEET = "xl/worksheets/sheet1.xml"


def workbook(*sheets, number_formats=()):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    for cell, number_format in number_formats:
        sheet[cell].number_format = number_format
    book.save(data)
    return data.getvalue()


def edited(data, old, new):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source:
        assert old in source.read(SHEET)
        with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as target:
            for name in source.namelist():
                part = source.read(name)
                target.writestr(name, part.replace(old, new) if name == SHEET else part)
    return result.getvalue()


SIMPLE = workbook([["video", "tags"], [17, 3], ["a/0.mp4", "cat"]])


def test_the_table_is_found_behind_a_cover_sheet_and_a_title(read):
    data = workbook([["About"]], [["Pets"], [], [None, "Video", "Cat"], [None, 17, True]])
    assert tags_by_video(read(data, name="a.xlsx")) == {"c/17.mp4": {"Cat"}}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"<v>17</v>", b"<v>17.0</v>"),
        (b"<v>3</v>", b"<f>1+2</f><v>3.0</v>"),
        (b'ref="A1:B3"', b'ref="A1:A1"'),
    ],
)
def test_cells_are_read_as_a_spreadsheet_shows_them(read, old, new):
    labels = read(edited(SIMPLE, old, new), name="a.xlsx")
    assert tags_by_video(labels) == {"a/0.mp4": {"cat"}, "c/17.mp4": {"3"}}


def test_a_formula_with_no_result_is_not_taken_for_a_blank(read):
    with pytest.raises(InputError, match="cell B3: a formula"):
        read(workbook([["video", "tags"], [0, "cat"], [17, "=B2"]]), name="a.xlsx")


def test_time_cells_are_read_as_shown(write):
    rows = [
        ["video", "tag", "start", "end"],
        [17, "cat", time(0, 1, 15, 500_000), timedelta(hours=25)],
        [17, "dog", 2.5, time(1, 15)],
    ]
    path = write(workbook(rows, number_formats=[("D3", "h:mm")]), "a.xlsx")
    assert [segment[2:] for segment in read_segments(path, VIDEOS)] == [(75.5, 90_000), (2.5, 75)]


def test_a_zip_bomb_is_refused(read):
    with pytest.raises(InputError, match="unpacks to 20 MB"):
        read(edited(SIMPLE, b"<sheetData>", b"<sheetData>" + b" " * 20_000_000), name="a.xlsx")


def test_xml_entities_are_not_expanded(read):
    data = edited(SIMPLE, b"<worksheet", b'<!DOCTYPE a [<!ENTITY three "3">]><worksheet')
    with pytest.raises(InputError, match="not a readable xlsx"):
        read(edited(data, b"<v>3</v>", b"<v>&three;</v>"), name="a.xlsx")


def test_a_cut_off_workbook_is_refused(read):
    with pytest.raises(InputError, match="not a readable xlsx"):
        read(SIMPLE[:2000], name="a.xlsx")
