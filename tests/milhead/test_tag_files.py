import csv

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.errors import InputError
from milhead.labels import resolve_labels
from milhead.output_paths import mirrored, safe_name
from milhead.tag_files import require_room_for_csv, write_tags_csv, write_webvtt
from milhead.tagging import FoundTag, Moment, VideoTags

CAT = FoundTag("cat", 0.9, True, [Moment(1, 2.5, 0.9), Moment(3661.0004, 3719.9996, 0.5)])
FORMULA = FoundTag("=<b>A&B --> C", 0.8, True, [Moment(0, 0, 0.8), Moment(7, 8, 0.7)])
WEAK = FoundTag("dog", 0.1, False, [Moment(0, 1, 0.1)])
RESULTS = [
    VideoTags("a/0.mp4", None, [CAT, FORMULA]),
    VideoTags("a/0.mkv", None, [WEAK]),
    VideoTags("b/0.mp4", None, [CAT], damage="cut short"),
    VideoTags("c.mp4", None, [], failure="it is empty"),
]


def test_the_csv_has_a_row_a_video_with_the_tags_that_pass(tmp_path):
    write_tags_csv(RESULTS, tmp_path / "tags.csv")
    assert list(csv.reader((tmp_path / "tags.csv").read_text().splitlines())) == [
        ["video", "tags", "scores", "status"],
        ["a/0.mp4", "cat;'=<b>A&B --> C", "0.9000;0.8000", "tagged"],
        ["a/0.mkv", "", "", "no tag"],
        ["b/0.mp4", "cat", "0.9000", "tagged, partial: cut short"],
        ["c.mp4", "", "", "failed: it is empty"],
    ]


def test_the_csv_reads_back_as_labels_and_a_failure_is_no_negative(tmp_path):
    write_tags_csv(RESULTS, tmp_path / "tags.csv")
    labels = resolve_labels([result.video for result in RESULTS], tmp_path / "tags.csv")
    assert (labels.tags, labels.unlabelled) == ((FORMULA.tag, "cat"), ("c.mp4",))
    assert labels.targets.tolist() == [[True, True], [False, False], [False, True]]


def test_the_csv_replaces_an_empty_file_and_an_earlier_result(tmp_path):
    (path := tmp_path / "tags.csv").touch()
    write_tags_csv(RESULTS, path)
    write_tags_csv(RESULTS[:1], path)
    assert len(path.read_text().splitlines()) == 2


@pytest.mark.parametrize(
    "content",
    [
        b"video,tags\na.mp4,cat\n",
        b"\0\0\0\x20ftypisom\xff\xfe",
        b"video,tags,scores,status\na.mp4,cat,,no tag\n",
        b"video,tags,scores,status\na.mp4,cat;dog,0.9000,tagged\n",
        b"video,tags,scores,status\na.mp4,cat,0.9000,tagged,checked\n",
        b"video,tags,scores,status\na.mp4,dog,0.9,tagged\n",
    ],
    ids=["labels", "video", "corrected", "extended", "annotated", "saved by a spreadsheet"],
)
def test_the_csv_never_replaces_a_file_of_the_users(tmp_path, content):
    (path := tmp_path / "mine").write_bytes(content)
    with pytest.raises(InputError, match="is kept"):
        write_tags_csv(RESULTS, path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "source"), [("labels.csv", ""), ("x.csv", "a/x.csv, with val held out automatically")]
)
def test_a_result_that_has_become_the_labels_is_kept(tmp_path, name, source):
    write_tags_csv(RESULTS, tmp_path / name)
    with pytest.raises(InputError, match="may hold your labels"):
        require_room_for_csv(tmp_path / name, source)


def test_cues_are_in_order_escaped_and_read_by_ffmpeg(tmp_path):
    with av.open(str(write_webvtt(RESULTS, tmp_path)[0])) as container:
        cues = [(p.pts, p.pts + p.duration, bytes(p).decode()) for p in container.demux() if p.size]
    assert cues == [
        (0, 1, "=&lt;b&gt;A&amp;B --&gt; C (0.80)"),
        (1000, 2500, "cat (0.90)"),
        (7000, 8000, "=&lt;b&gt;A&amp;B --&gt; C (0.70)"),
        (3_661_000, 3_720_000, "cat (0.50)"),
    ]


def test_each_video_has_its_own_subtitles_which_a_second_run_replaces(tmp_path):
    expected = [tmp_path / name for name in ("a/0.mp4.vtt", "a/0.mkv.vtt", "b/0.mp4.vtt")]
    assert write_webvtt(RESULTS, tmp_path) == write_webvtt(RESULTS, tmp_path) == expected
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(expected)


def test_subtitles_of_the_user_and_of_the_same_run_are_kept(tmp_path):
    (own := tmp_path / "a.mp4.vtt").write_text("WEBVTT\n")
    paths = write_webvtt([VideoTags("a.mp4", None, [CAT])] * 2, tmp_path)
    assert [path.name for path in paths] == ["a.mp4 (2).vtt", "a.mp4 (3).vtt"]
    assert own.read_text() == "WEBVTT\n"


def test_any_cached_name_is_written_inside_the_folder(tmp_path):
    names = ["../x", "/x", "a/../../x", "..\\x", "C:x", "a//x", "..", "", "a\0", "é" * 300, "nul.a"]
    paths = write_webvtt([VideoTags(name, None, []) for name in names], tmp_path / "in/out")
    assert len(paths) == len(names)
    assert all(path.resolve().is_relative_to(tmp_path / "in/out") for path in paths)


@given(st.lists(st.text("a./\\:_ ", max_size=4), min_size=2, max_size=20, unique=True))
def test_different_names_get_different_paths(tmp_path_factory, names):
    folder = tmp_path_factory.getbasetemp()
    assert len({mirrored(folder, name, ".vtt") for name in names}) == len(names)


def test_ordinary_names_are_not_changed():
    assert safe_name("-my clip é (1).MP4") == "-my clip é (1).MP4"
