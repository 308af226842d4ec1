import pytest

from extract.errors import InputError
from milhead.labels import resolve_labels
from tests.milhead.labels.conftest import tags_by_video

MOSTLY_EMPTY = "video,tags\n0,cat\ncafé,\n17,\n"


def test_videos_keep_the_order_of_the_cache_and_the_rest_is_counted(read):
    labels = read("video,tags,split\n17,dog,test\nclip_2.mp4,bird,train\n0,cat,train\n")
    assert (labels.videos, labels.tags) == (("a/0.mp4", "c/17.mp4"), ("cat", "dog"))
    assert labels.describe().partition(".csv: ")[2].splitlines() == [
        "2 videos (1 train, 1 test), 2 tags",
        '1 labelled video with no features: "clip_2.mp4" (the closest is "b/clip 2.mp4")',
        '2 cached videos with no label, left out: "b/café.mp4", "b/clip 2.mp4"',
    ]


def test_no_match_at_all_is_an_error_that_shows_both_sides(read):
    with pytest.raises(InputError, match=r'"other\.mp4"; the cache has "a/0\.mp4"'):
        read("video,tags\nother.mp4,cat\n")


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*nowhere\.csv"):
        resolve_labels(["a.mp4"], tmp_path / "nowhere.csv")


@pytest.mark.parametrize(
    "content", [MOSTLY_EMPTY, "video,cat\n0,1\ncafé,\n17,\n", "video,tags\n0,cat\ncafé,N/A\n17,-\n"]
)
def test_doubtful_blanks_need_the_users_word(read, content):
    with pytest.raises(InputError, match=r"--blank negative.*--blank unlabelled"):
        read(content)
    assert read(content, blank="negative").targets.tolist() == [[True], [False], [False]]
    assert read(content, blank="unlabelled").videos == ("a/0.mp4",)


def test_written_zeros_are_not_blanks(read):
    for blank in (None, "unlabelled"):
        assert len(read("video,cat\n0,1\ncafé,0\n17,0\n", blank=blank).videos) == 3


def test_repeated_rows_are_united(read):
    labels = read("video,tags,split\n17,cat,\nc/17.mp4,dog,test\n17.mp4,,\n")
    assert (tags_by_video(labels), labels.splits) == ({"c/17.mp4": {"cat", "dog"}}, ("test",))


def test_the_spelling_of_a_tag_does_not_depend_on_row_order(read):
    rows = ["0,Ice  Cream", "17,ice cream", "café,ICE CREAM."]
    for order in (rows, rows[::-1]):
        assert read("\n".join(["video,tags", *order])).tags == ("ice cream",)


@pytest.mark.parametrize("other", ["test", "val"])
def test_one_video_in_two_splits_is_refused(read, other):
    with pytest.raises(InputError, match=rf"both train \(row 2\) and {other} \(row 3\)"):
        read(f"video,tags,split\n17,cat,train\nc/17.mp4,cat,{other}\n")


@pytest.mark.parametrize("training", ["train", ""])
def test_one_content_in_two_splits_is_refused(read, training):
    content = f"video,tags,split\n0,cat,{training}\n17,cat,test\n"
    with pytest.raises(InputError, match=r"a/0\.mp4.*c/17\.mp4.*same content"):
        read(content, fingerprints=["x", "", "", "x"])
    assert read(content, fingerprints=[""] * 4).groups == ("", "")


def test_a_stray_copy_in_a_large_split_is_left_out_of_training(tmp_path, caplog):
    names = [f"{number:03}.mp4" for number in range(200)]
    rows = [f"{name},cat,{'train' if at < 100 else 'test'}" for at, name in enumerate(names)]
    (tmp_path / "labels.csv").write_text("\n".join(["video,tags,split", *rows]))
    labels = resolve_labels(names, tmp_path / "labels.csv", fingerprints=[*names[:-1], names[7]])
    assert labels.videos == (*names[:7], *names[8:])
    assert labels.splits.count("test") == 100
    assert "007.mp4" in caplog.text


def test_copies_join_their_groups(read):
    content = "video,tags,group\n0,cat,A\ncafé,cat,B\nclip 2,cat,B\n17,cat,C\n"
    groups = read(content, fingerprints=["x", "x", "y", "z"]).groups
    assert groups[0] == groups[1] == groups[2] != groups[3]


def test_folders_can_be_the_groups(read):
    groups = read("video,tags\n0,cat\ncafé,cat\nclip 2,dog\n17,dog\n", group_by="folder").groups
    assert groups == ("a/", "b/", "b/", "c/")
