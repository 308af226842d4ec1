import csv
import json

import numpy as np
import pytest

from extract.errors import InputError
from milhead.labels import Segment, read_segments, resolve_labels
from tests.milhead.labels.conftest import tags_by_video

# The files of each set, then each cached video's tags and split. None: it stays unlabelled.
SETS = {
    "ucf101": (
        {
            "classInd.txt": "1 Run\r\n2 Sit\r\n",
            "trainlist01.txt": "Run/v_Run_g08_c01.avi 1\r\nSit/v_Sit_g08_c01.avi 2\r\n",
            "testlist01.txt": "Sit/v_Sit_g01_c01.avi\r\n",
        },
        {"v_Run_g08_c01.mp4": ({"Run"}, "train"), "v_Sit_g01_c01.mp4": ({"Sit"}, "test")},
    ),
    "ccv": (
        {
            "categoryName.txt": "Cat\nDog",
            "trainVidID.txt": "-aaaaaaaaaa\nbbbbbbbbbbb\n",
            "trainLabel.txt": "1 1 \n0 0 \n",
            "testVidID.txt": "ccccccccccc\n",
            "testLabel.txt": "0 0 \n",
        },
        {
            "-aaaaaaaaaa.flv": ({"Cat", "Dog"}, "train"),
            "Title [bbbbbbbbbbb].webm": (set(), "train"),
            "ccccccccccc.mp4": (set(), "test"),
        },
    ),
    "fcvid": (
        {
            "FCVID_VideoName_TrainTestSplit.txt": "cat/x.flv\ttrain\ndog/y.flv\ttest\n",
            "FCVID_Label.txt": "1\t0\t\n1\t1\t\n",
            "FCVID_ClassName.txt": "cat\ndog\n",
        },
        {"cat/x.mp4": ({"cat"}, "train"), "dog/y.mp4": ({"cat", "dog"}, "test")},
    ),
    "kinetics": (
        {
            "k400_train.csv": "label,youtube_id,time_start,time_end,split\n"
            "ice climbing,-aaaaaaaaaa,417,427,train\nrunning,ddddddddddd,0,10,train\n",
            "k400_validate.csv": "label,youtube_id,time_start,time_end,split\n"
            "running,bbbbbbbbbbb,5,15,validate\n",
            "k400_test.csv": "youtube_id,time_start,time_end,split\nccccccccccc,1,11,test\n",
        },
        {
            "-aaaaaaaaaa_000417_000427.mp4": ({"ice climbing"}, "train"),
            "bbbbbbbbbbb.mp4": ({"running"}, "val"),
            "ccccccccccc_000001_000011.mp4": None,
            "ddddddddddd_000050_000060.mp4": None,
        },
    ),
    "charades": (
        {
            "Charades_v1_train.csv": "id,subject,script,actions,length\n"
            'AB12C,S1,"Sits, eats",c001 1.5 8.0;c042 0.0 3.2;c042 9 4,30\nDE34F,S1,,,9\n',
            "Charades_v1_test.csv": "id,subject,script,actions,length\nGH56I,S2,,c042 1 2,9\n",
            "Charades_v1_classes.txt": "c001 Sitting down\nc042 Eating\n",
        },
        {
            "AB12C.mp4": ({"Sitting down", "Eating"}, "train"),
            "DE34F.mp4": (set(), "train"),
            "GH56I.mp4": ({"Eating"}, "test"),
        },
    ),
}


@pytest.fixture
def lay_out(write, tmp_path):
    def lay_out(name):
        files, expected = SETS[name]
        return [tmp_path, *(write(text, file) for file, text in files.items())], list(expected)

    return lay_out


@pytest.mark.parametrize("name", SETS)
def test_a_set_is_read_from_its_folder_or_any_of_its_files(lay_out, name):
    paths, videos = lay_out(name)
    expected = {video: labels for video, labels in SETS[name][1].items() if labels}
    for path in paths:
        labels = resolve_labels(videos, path)
        assert tags_by_video(labels) == {video: tags for video, (tags, _) in expected.items()}
        assert labels.splits == tuple(split for _, split in expected.values())


def test_ucf101_split_two_is_read_when_its_list_is_named(lay_out, write):
    _, videos = lay_out("ucf101")
    write("Sit/v_Sit_g01_c01.avi 2\n", "trainlist02.txt")
    labels = resolve_labels(videos, write("Run/v_Run_g08_c01.avi\n", "testlist02.txt"))
    assert (labels.splits, labels.groups) == (("test", "train"), ("Run_g08", "Sit_g01"))


@pytest.mark.parametrize(
    ("matrix", "message"), [("1 1\n", "has 1 rows but .* names 2"), ("1 1\n1\n", "row 2")]
)
def test_a_matrix_that_does_not_fit_its_list_is_refused(lay_out, write, matrix, message):
    _, videos = lay_out("ccv")
    with pytest.raises(InputError, match=message):
        resolve_labels(videos, write(matrix, "trainLabel.txt"))


def test_a_missing_file_of_a_set_is_named(write):
    with pytest.raises(InputError, match=r"needs categoryName\.txt"):
        resolve_labels(["a.mp4"], write("a\n", "trainVidID.txt"))


def test_a_folder_of_unrelated_tables_is_not_guessed_at(write, tmp_path):
    for name in ("train.csv", "test.csv"):
        write("video,tags\na,cat\n", name)
    with pytest.raises(InputError, match=r'"test\.csv", "train\.csv"'):
        resolve_labels(["a.mp4"], tmp_path)


def test_charades_actions_are_segments_but_for_reversed_ones(lay_out):
    paths, videos = lay_out("charades")
    assert read_segments(paths[0], videos[:2]) == [
        Segment("AB12C.mp4", "Eating", 0, 3.2),
        Segment("AB12C.mp4", "Sitting down", 1.5, 8),
    ]


def test_kinetics_segments_count_from_the_start_of_the_cached_file(lay_out):
    paths, videos = lay_out("kinetics")
    assert [segment[2:] for segment in read_segments(paths[0], videos)] == [(0, 10), (5, 15)]


def test_real_ucf101_gives_its_known_counts(real_data):
    folder = real_data / "labels/ucf101"
    words = " ".join(path.read_text() for path in folder.glob("*list01.txt")).split()
    labels = resolve_labels(sorted(word[:-3] + "mp4" for word in words if "/" in word), folder)
    assert (labels.splits.count("train"), labels.splits.count("test")) == (9537, 3783)
    assert len(labels.tags) == 101


def test_real_ccv_gives_its_matrices_with_the_all_zero_rows(real_data):
    folder, splits = real_data / "labels/ccv", ("train", "test")
    ids = [word for split in splits for word in (folder / f"{split}VidID.txt").read_text().split()]
    matrix = np.vstack([np.loadtxt(folder / f"{split}Label.txt") for split in splits])
    labels = resolve_labels([f"{video}.mp4" for video in ids], folder)
    assert labels.splits == ("train",) * 4659 + ("test",) * 4658
    order = np.argsort((folder / "categoryName.txt").read_text().split())
    np.testing.assert_array_equal(labels.targets, matrix[:, order])


def test_real_kinetics_labels_val_and_withholds_test(real_data):
    folder = real_data / "labels/kinetics"
    rows = {
        f"{row['youtube_id']}_{row['time_start']:0>6}_{row['time_end']:0>6}.mp4": row.get("label")
        for path in folder.iterdir()
        for row in csv.DictReader(path.read_text().splitlines())
    }
    labels = resolve_labels(sorted(rows), folder)
    assert tags_by_video(labels) == {video: {tag} for video, tag in rows.items() if tag}
    assert (len(labels.videos), len(labels.unlabelled)) == (3000, 500)


def test_real_activitynet_labels_all_but_testing(real_data):
    folder = real_data / "labels/activitynet"
    database = json.loads((folder / "activity_net.v1-3.subset.json").read_text())["database"]
    labels = resolve_labels(sorted(f"v_{video}.mp4" for video in database), folder)
    assert tags_by_video(labels) == {
        f"v_{video}.mp4": {annotation["label"] for annotation in entry["annotations"]}
        for video, entry in database.items()
        if entry["subset"] != "testing"
    }
