import pytest

from extract.errors import InputError
from milhead.labels import files, tables, tags
from tests.milhead.labels.conftest import tags_by_video

PLAIN = """video,tags,split
a/0.mp4,cat;crème,train
b/café.mp4,crème,train
b/clip 2.mp4,,val
c/17.mp4,cat,test
"""
EXPECTED = {
    "a/0.mp4": {"cat", "crème"},
    "b/café.mp4": {"crème"},
    "b/clip 2.mp4": set(),
    "c/17.mp4": {"cat"},
}
MATRIX = """video,cat,crème,split
a/0.mp4,1,1,train
b/café.mp4,0,1,train
b/clip 2.mp4,0,0,val
c/17.mp4,1,0,test
"""
SPELLINGS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "semicolons, also between tags": PLAIN.replace(",", ";"),
    "semicolons, quoted tags": PLAIN.replace(",", ";").replace("cat;crème", '"cat;crème"'),
    "semicolons, one after each row": PLAIN.replace(",", ";").replace("\n", ";\n"),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 with no mark": PLAIN.encode("utf-16-le"),
    "windows-1252": PLAIN.encode("cp1252"),
    "decomposed accents": PLAIN.replace("é", "e\u0301").replace("è", "e\u0300"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "spaces": PLAIN.replace(",", " , ").replace(";", "; "),
    "header case": PLAIN.replace("video,tags,split", "File Name,LABELS,Subset"),
    "unknown split heading": PLAIN.replace("split", "phase"),
    "split spellings": PLAIN.replace("train", "Training").replace("val", "dev"),
    "titles": "sep=,\nName,Pets; second try\n\n" + PLAIN,
    "empty rows": PLAIN.replace("\n", "\n\n,,\n"),
    "repeated header": PLAIN.replace("c/17", "video,tags,split\nc/17"),
    "no header": PLAIN.partition("\n")[2],
    "a row a tag": PLAIN.replace(";", ",train\na/0.mp4,"),
    "commas between tags": PLAIN.replace("cat;crème", '"cat, crème"'),
    "lines in a cell": PLAIN.replace("cat;crème", '"cat\ncrème"'),
    "a list from pandas": PLAIN.replace("cat;crème", "\"['cat', 'crème']\""),
    "tag case": PLAIN.replace("cat,test", "Cat,test"),
    "backslashes": PLAIN.replace("/", "\\"),
    "a column a tag": MATRIX,
    "true and false": MATRIX.replace(",1", ",TRUE").replace(",0", ",False"),
    "crosses": MATRIX.replace(",1", ",x").replace(",0", ","),
    "floats": MATRIX.replace(",1", ",1.0").replace(",0", ",0e0"),
    "notes beside the columns": MATRIX.replace("\n", ",note\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_everyday_spellings_give_one_result(read, spelling):
    labels = read(SPELLINGS[spelling])
    assert tags_by_video(labels) == EXPECTED
    assert labels.splits == ("train", "train", "val", "test")
    assert labels.missing == labels.unlabelled == ()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("tag", ["niño", "5€", "it’s", "blåbær", "ação", "Fußball", "œuf"])
def test_short_western_files_keep_their_letters(read, tag, encoding):
    assert read(f"video,tags\n17,{tag}\n".encode(encoding)).tags == (tag,)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("video,tag1,tag2\n17,cat,dog\n", {"cat", "dog"}),
        ("video,tag,present\n17,cat,1\n17,dog,0\n", {"cat"}),
        ("id,video,action,comedy\n1,17,1,0\n", {"action"}),
        ("video,label\n17,1\n0,0\n", {"1"}),
        ("video;tags;split\n17;cat;dog;\n", {"cat", "dog"}),
        ('video,tags\n17,"Bee, wasp"\n', {"Bee, wasp"}),
        ("c/17.mp4 3 12\n", {"3", "12"}),
    ],
)
def test_other_layouts_give_the_tags_meant(read, content, expected):
    assert tags_by_video(read(content))["c/17.mp4"] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("video,tags\n", "names no video"),
        ("video,notes\n17,fine\n", "no tags among"),
        ("video,tags\n17,cat,dog\n", 'row 2: "dog" is beyond the last heading'),
        ("video,tags\n17,cat\n,dog\n", "row 3: no video"),
        ("video,tags,split\n\n17,cat,tset\n", 'row 3: unknown split "tset"'),
        ("video,cat\n17,1\n0,2\n", 'row 3: "2" under "cat"'),
        ('video,tags,note\n17,cat,"open\n0,dog,\n', "from row 2.*quote"),
        ("video,video,tags\n17,0,cat\n", "two columns"),
        ("video,tags\n17,#REF!\n", "cannot be a tag"),
        (PLAIN.replace("cat,test", "\x1b[2Jcat,test"), r"\\u001b.*cannot be a tag"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (files, "MAX_FILE_BYTES", 50),
        (files, "MAX_ROWS", 3),
        (tables, "MAX_CELLS", 10),
        (tags, "MAX_TAGS", 1),
    ],
)
def test_input_past_a_limit_is_refused(read, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(InputError, match="limit"):
        read(PLAIN)
