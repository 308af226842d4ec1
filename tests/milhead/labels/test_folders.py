import pytest

from extract.errors import InputError
from milhead.labels import LabelOptions, resolve_labels
from tests.milhead.labels.conftest import tags_by_video


@pytest.mark.parametrize(
    "expected",
    [
        {"cat/0.mp4": ("cat", ""), "pets/dog/0.mp4": ("dog", ""), "0.mp4": None},
        {"train/cat/0.mp4": ("cat", "train"), "Valid/x/Cat/0.mp4": ("cat", "val")},
        {"train/cat/0.mp4": ("cat", "train"), "train/0.mp4": None, "test/0.mp4": None},
        {"cat/0.mp4": ("cat", ""), "test/0.mp4": None},
        {"bus/0.mp4": ("bus", ""), "train/0.mp4": ("train", "")},
        {"test/train/0.mp4": ("train", "test"), "train/bus/0.mp4": ("bus", "train")},
        {"cat/train/0.mp4": ("cat", "train"), "dog/test/0.mp4": ("dog", "test")},
    ],
)
def test_the_parent_folder_is_the_tag_and_a_split_folder_the_split(expected):
    labels = resolve_labels(list(expected), None)
    labelled = {video: meaning for video, meaning in expected.items() if meaning}
    assert tags_by_video(labels) == {video: {tag} for video, (tag, _) in labelled.items()}
    assert labels.splits == tuple(split for _, split in labelled.values())
    assert set(labels.unlabelled) == expected.keys() - labelled.keys()


@pytest.mark.parametrize("videos", [["a.mp4", "b.mp4"], ["train/a.mp4", "test/b.mp4"]])
def test_a_flat_folder_is_an_error_that_shows_a_csv_that_works(videos, write, tmp_path):
    with pytest.raises(InputError, match="video,tags") as error:
        resolve_labels(videos, None, roots=[tmp_path])
    write(str(error.value).partition("\n")[2])
    assert resolve_labels(videos, None, roots=[tmp_path]).videos == tuple(videos)


def test_labels_csv_in_a_root_wins_over_folders(write, tmp_path):
    write("video,tags\ncat/0.mp4,dog\n")
    assert resolve_labels(["cat/0.mp4"], None, roots=[tmp_path / "gone", tmp_path]).tags == ("dog",)


def test_grouping_by_folder_is_refused_when_folders_are_tags():
    with pytest.raises(InputError, match="a folder is a tag"):
        resolve_labels(["cat/0.mp4"], None, options=LabelOptions(group_by="folder"))
