import csv
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.errors import InputError
from retrieve.captions import read_captions

PLAIN = [(0, "A dog runs, then sits.", "train"), (1, "Un café; noir", "test")]


def rows_of(captions):
    subjects = [captions.subjects[at] for at in captions.subject_of]
    return [
        (one.video, text, one.split) for one, text in zip(subjects, captions.texts, strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        'video,caption,split\na.mp4,"A dog runs, then sits.",train\nb.mp4,Un café; noir,test\n',
        "Mine\r\n\r\nFile;Text;Subset\r\n"
        "a;A dog runs, then sits.;Train\r\n;;\r\nb;Un café; noir;test",
        "part\tSentence\tImage\r"
        "train\tA dog runs, then sits.\ta.avi\rtest\tUn café; noir\t/videos/b",
        'video, caption, split\na.mp4, "A dog runs, then sits." , train\nb, Un café; noir, test',
        "a.mp4,A dog runs, then sits.,train\nb.mp4,Un café;\xa0noir,test\n",
        "video,caption,split,,\na.mp4,A dog runs, then sits.,train,\nb.mp4,Un café; noir,test,,",
        "video,caption_id,caption,comment,set\na,1,A dog runs, then sits.,ok,train\n"
        "b,2,Un café; noir,,test",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_ways_to_save_one_table_give_the_same_captions(cache, write, text, encoding):
    assert rows_of(read_captions(write(text, encoding=encoding), cache)) == PLAIN


def test_a_workbook_may_have_several_caption_columns(cache, tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in (["Video", "Caption 1", "Caption 2"], ["a.mp4", "One, two", "Three"], ["b", "Four"]):
        book.active.append(row)
    book.save(tmp_path / "mine.xlsx")
    captions = read_captions(tmp_path, cache)
    assert rows_of(captions) == [(0, "One, two", ""), (0, "Three", ""), (1, "Four", "")]
    assert not caplog.records


@given(
    st.lists(st.text(' ab,;|\t"\n', max_size=8).map(lambda text: f"x{text}y"), min_size=2),
    st.sampled_from(",;|\t"),
    st.sampled_from(["", '"']),
)
def test_whatever_the_csv_module_writes_is_read_back(cache, tmp_path_factory, texts, mark, quote):
    texts = [quote + text + quote for text in texts]
    written = io.StringIO()
    rows = [["a.mp4", text, "note"] for text in texts]
    csv.writer(written, delimiter=mark).writerows([["video", "caption", "notes"], *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(written.getvalue(), newline="")
    assert read_captions(path, cache).texts == texts


@pytest.mark.parametrize(
    "caption",
    [
        "A dog, a cat, and 1,000 birds",
        '"Stop" says the sign',
        'He says, "stop", and goes',
        '"Stop, he says',
        'A 12" record',
        "One\ttwo; three | four",
    ],
)
@pytest.mark.parametrize("mark", ",;|\t")
@pytest.mark.parametrize("split", [[], ["train"]])
def test_a_caption_typed_without_quoting_survives(cache, write, caption, mark, split):
    rows = [["video", "caption"] + ["split"] * len(split), ["a", caption, *split], ["b", 'A "cat"']]
    path = write("\n".join(map(mark.join, rows)))
    assert read_captions(path, cache).texts == [caption, 'A "cat"']


def test_the_space_after_a_comma_tells_captions_apart(cache, write, caplog):
    captions = read_captions(
        write("video,caption1,caption2,group\na,One, two,Three, four,g"), cache
    )
    assert (captions.texts, captions.subjects[0].group) == (["One, two", "Three, four"], "g")
    assert "in 1 row, first in row 2" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,caption,group\na.mp4,A dog, running", "row 2: cannot tell where the caption ends"),
        ("video,caption,notes\na.mp4,1,000 dogs,ok", "cannot tell where"),
        ("video,caption1,caption2\na.mp4,One,two,three", "cannot tell where"),
        ('video,caption\na.mp4,"One","Two"', "cannot tell where"),
        ("video,caption\na.mp4,A dog,test", "cannot tell where"),
        ("video,caption,split\na.mp4,A dog, running", 'unknown split "running"'),
        ('video,caption\na.mp4,"A dog\nb.mp4,It is 12"\n', 'swallows "b.mp4,It is 12"'),
        ('video,caption\na.mp4,"Two\nlines"\n,A dog', "row 4: no video is named"),
        ("video,tags\na.mp4,cat", 'no captions among the columns "video", "tags"'),
        ("a.mp4,cat\nb.mp4,dog", "no header row"),
        ("video,caption\n", "holds no captions"),
        ("video,caption\na.mp4,\nz.mp4,A dog", "all the cached videos are empty"),
        ("video,caption\nz.mp4,A dog", "names none of the cached videos"),
        ("video,caption,split\na.mp4,One,train\na,Two,test", r"train \(row 2\) and test \(row 3\)"),
        ("video,person,caption,split\na,1,One,val\na,2,Two,test", "is in both val"),
    ],
)
def test_a_doubtful_table_is_refused(cache, write, text, message):
    with pytest.raises(InputError, match=message):
        read_captions(write(text), cache)


def test_what_is_left_out_is_counted(cache, write, caplog):
    text = "video,caption\nb.mp4,One\nb,Two\na.mp4,\na.mp4,N/A\nz.mp4,Three\nz.mp4,Four\ny.mp4,Five"
    captions = read_captions(write(text), cache)
    assert rows_of(captions) == [(1, "One", ""), (1, "Two", "")]
    assert captions.describe().endswith("captions.csv: 2 captions of 1 video")
    absent, empty = caplog.messages
    assert '3 captions of 2 videos with no features: "z.mp4", "y.mp4"' in absent
    assert "skipped 2 empty captions" in empty


def test_selecting_subjects_keeps_each_text_with_its_own(cache, write):
    text = "video,caption,split\nc,One,test\na,Two,test\nb,Three,val\nc,Four,"
    captions = read_captions(write(text), cache)
    tested = [(2, "One", "test"), (0, "Two", "test"), (2, "Four", "test")]
    assert rows_of(captions.in_split("test")) == rows_of(captions.select([2, 0])) == tested
    assert [subject.video for subject in captions.select([2, 0]).subjects] == [2, 0]
    assert captions.in_split("train").texts == []


def test_a_folder_must_say_which_file_is_meant(cache, write, tmp_path):
    with pytest.raises(InputError, match="holds no table"):
        read_captions(tmp_path, cache)
    for name in ("one.csv", "two.csv"):
        write("video,caption\na,Other", name)
    with pytest.raises(InputError, match="several tables"):
        read_captions(tmp_path, cache)
    write("video,caption\na,Meant")
    assert read_captions(tmp_path, cache).texts == ["Meant"]


def test_a_caption_without_a_word_is_empty(cache, write, caplog):
    rows = "video,caption\na.mp4,?!…\na.mp4,🐕\nb.mp4,---------------\nb.mp4,犬!"
    assert read_captions(write(rows), cache).texts == ["犬!"]
    assert "skipped 3 empty captions" in caplog.text
