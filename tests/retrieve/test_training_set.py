"""Captions and features from which a retriever would learn nothing, or the wrong thing."""

from dataclasses import replace

import numpy as np
import pytest

from extract.errors import InputError
from retrieve.options import RetrievalOptions
from retrieve.training import train_retrieval
from tests.retrieve.planted import QUICK, write_csv
from tests.shards import write_own_shard


def train(folder, rows, texts, options=QUICK):
    cache = write_own_shard(folder / "own.h5", dict(zip("abc", rows[:, None], strict=True)))
    table = [("video", "caption", "split"), *zip("abc", texts, ["train"] * 3, strict=True)]
    captions = write_csv(folder / "captions.csv", table)
    return train_retrieval(cache, captions, folder / "retriever", replace(options, epochs=1))


@pytest.mark.parametrize("aggregation", ["mean", "gru"])
@pytest.mark.parametrize("rows", [np.zeros((3, 4)), np.array([[1], [2], [3]])])
def test_features_that_are_alike_at_unit_length_are_refused(tmp_path, rows, aggregation):
    with pytest.raises(InputError, match="all the training stills have the same features"):
        train(tmp_path, rows, ["red", "green", "blue"], replace(QUICK, aggregation=aggregation))


def test_captions_that_are_all_alike_are_refused(tmp_path):
    with pytest.raises(InputError, match='every training caption is "A dog"'):
        train(tmp_path, np.eye(3), ["A dog", "a dog.", "a dog"])


def test_a_sentence_encoder_is_not_used_on_a_script_that_it_cannot_read(tmp_path, caplog):
    thai = ["สุนัขวิ่ง", "แมวนอน", "เด็กว่ายน้ำ"]
    retriever = train(tmp_path, np.eye(3), thai, RetrievalOptions())
    assert retriever.architecture.text == ("words",) and not retriever.knows("dog")
    assert "cannot read captions" in caplog.text
    with pytest.raises(InputError, match="Give --sentence-model one for their language"):
        train(tmp_path, np.eye(3), thai, RetrievalOptions(text="sentence"))
