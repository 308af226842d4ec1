import pytest

from extract.errors import InputError
from milhead.labels import Segment, read_segments
from tests.milhead.labels.conftest import VIDEOS


@pytest.mark.parametrize(
    "content",
    [
        "video,tag,start,end\nc/17.mp4,cat,1.5,3675\nabsent.mp4,cat,0,1\na/0.mp4,,,\n",
        "Video;Label;Start (s);End (s)\r\n17;Cat;1,5;3675,0\r\n",
        "file,tag,start_time,end_time\n17,cat,0:01.5,61:15\n17,cat,1.5 s,1:01:15\n",
        'video,tag,from,to\n17,cat,"00:00:01,500",3.675e3\n',
    ],
)
def test_spellings_of_times_give_one_result(write, content):
    segments = read_segments(write(content), VIDEOS, tags=["cat"])
    assert segments == [Segment("c/17.mp4", "cat", 1.5, 3675)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("17,cat,5,2", "row 2: the end"),
        ("17,cat,-1,2", '"-1" is not a time'),
        ("17,cat,0,nan", '"nan" is not a time'),
        ("17,cat,0,1:75", '"1:75" is not a time'),
        ("17,cat,1,5,8", "more cells than headings"),
        ('17,cat,0,"1,234"', "thousands or decimals"),
        ("other,cat,0,1", "none of the cached videos"),
    ],
)
def test_a_bad_row_is_refused(write, row, message):
    with pytest.raises(InputError, match=message):
        read_segments(write(f"video,tag,start,end\n{row}\n"), VIDEOS)


def test_a_label_file_is_not_a_segments_file(write):
    with pytest.raises(InputError, match="holds no segments"):
        read_segments(write("video,tags\n17,cat\n"), VIDEOS)
