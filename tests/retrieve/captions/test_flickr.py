import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from extract.errors import InputError
from extract.store.cache import open_cache
from retrieve.captions import read_captions
from tests.shards import write_own_shard

TOKENS = (
    'a.jpg#0\t" Free hugs , says a sign\na.jpg#1\tOne\ttwo "\nb.jpg#0\tA cat .\n'
    "c.jpg#0\tA dog .\nc.jpg.1#0\tA stray .\n"
)


def splits_of(captions):
    return {subject.video: subject.split for subject in captions.subjects}


@pytest.mark.parametrize("name", ["", "Flickr8k.token.txt", "Flickr_8k.testImages.txt"])
def test_the_token_file_takes_the_split_beside_it(cache, write, tmp_path, caplog, name):
    write(TOKENS, "Flickr8k.token.txt")
    for picture, split in zip("abc", ("train", "dev", "test"), strict=True):
        write(f"{picture}.jpg\n", f"Flickr_8k.{split}Images.txt")
    captions = read_captions(tmp_path / name, cache)
    assert captions.texts == ['" Free hugs , says a sign', 'One\ttwo "', "A cat .", "A dog ."]
    assert splits_of(captions) == {0: "train", 1: "val", 2: "test"}
    assert '"c.jpg.1"' in caplog.text


def test_a_picture_in_no_list_is_left_out(cache, write, caplog):
    write("a\n", "train.txt")
    write("c\n", "test.txt")
    text = "image_name| comment_number| comment\n"
    text += 'a.jpg| 0| " Hi " , he says\nb.jpg| 0| Two\nc.jpg| 0| Six'
    captions = read_captions(write(text, "results.csv"), cache)
    assert captions.texts == ['" Hi " , he says', "Six"]
    assert splits_of(captions) == {0: "train", 2: "test"}
    assert '1 cached picture in no list, left out: "b.jpg"' in caplog.text


def test_without_a_training_list_the_rest_is_said_to_train(cache, write, caplog):
    write("c.jpg\n", "Flickr_8k.testImages.txt")
    assert splits_of(read_captions(write(TOKENS, "t.txt"), cache)) == {0: "", 1: "", 2: "test"}
    assert "2 cached pictures in no list, will train" in caplog.text


def test_lists_do_not_apply_to_a_table_of_ones_own(cache, write):
    write("a.mp4\n", "train.txt")
    assert splits_of(read_captions(write("video,caption\na,One\nb,Two"), cache)) == {0: "", 1: ""}


@pytest.mark.parametrize(
    ("test_list", "more", "message"),
    [
        ("a.jpg", "", '"a" is in both'),
        ("", "", "should list the test pictures"),
        ("b.jpg", "on a new line", "row 6"),
    ],
)
def test_damaged_files_are_refused(cache, write, test_list, more, message):
    write("a.jpg", "train.txt")
    write(test_list, "test.txt")
    with pytest.raises(InputError, match=message):
        read_captions(write(TOKENS + more, "results_20130124.token"), cache)


def test_flickr8k_has_its_published_counts(real_data, tmp_path):
    with tarfile.open(real_data / "flickr8k/images.tar") as archive:
        names = [Path(member.name).name for member in archive if member.isfile()]
    cache = open_cache(write_own_shard(tmp_path / "a.h5", dict.fromkeys(names, np.ones((1, 2)))))
    captions = read_captions(real_data / "flickr8k", cache)
    assert Counter(splits_of(captions).values()) == {"train": 6000, "val": 1000, "test": 1000}
    assert set(np.bincount(captions.subject_of)) == {5}
