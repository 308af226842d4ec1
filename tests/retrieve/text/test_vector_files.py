import gzip
import pickle

import numpy as np
import pytest

from extract.errors import InputError
from retrieve.text import vector_files
from retrieve.text.vector_files import read_vector_file
from retrieve.text.vectors import load_vectors

WORDS = ["the", "café", "3.5", "dog"]
VALUES = np.random.default_rng(0).normal(size=(4, 5)).astype("<f4")
UNITS = VALUES / np.linalg.norm(VALUES, axis=1, keepdims=True)


def text(words=WORDS, end="\n", gap=" "):
    lines = (
        gap.join([word, *map(str, row)]) + end for word, row in zip(words, VALUES, strict=True)
    )
    return "".join(lines).encode()


def binary(end=b"\n", values=VALUES):
    pairs = zip(WORDS, values, strict=True)
    return b"4 5\n" + b"".join(word.encode() + b" " + row.tobytes() + end for word, row in pairs)


@pytest.fixture
def read(tmp_path):
    def from_bytes(content, wanted=frozenset()):
        (tmp_path / "vectors").write_bytes(content)
        return read_vector_file(tmp_path / "vectors", wanted, "--word-vectors")

    return from_bytes


FORMS = {
    "glove": text(),
    "word2vec text": b"4 5\n" + text(),
    "fasttext": b"4 5\n" + text(end=" \n"),
    "windows": b"\xef\xbb\xbf4 5\r\n" + text(end="\r\n") + b"\r\n",
    "tabs": text(gap="\t").rstrip(),
    "word2vec binary": binary(),
    "gensim binary": binary(end=b""),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_vectors(read, form, pack):
    words, vectors = read(pack(FORMS[form]))
    assert words == WORDS
    assert np.allclose(vectors, UNITS, atol=1e-3)


@pytest.mark.parametrize("start", [b"\n", b"7\n", b" \n "])
def test_binary_values_may_look_like_the_end_of_a_line(read, start):
    values = np.frombuffer(start + VALUES.tobytes()[len(start) :], "<f4").reshape(4, 5)
    assert read(binary(end=b"", values=values))[0] == WORDS


def test_binary_records_cross_the_ends_of_buffers(read, monkeypatch):
    monkeypatch.setattr(vector_files, "_LONGEST_WORD_BYTES", 8)
    monkeypatch.setattr(vector_files, "_BUFFER_BYTES", 37)
    assert np.allclose(read(binary())[1], UNITS, atol=1e-3)


@pytest.mark.parametrize(
    ("entries", "rows"),
    [
        (["Dog", "PARIS", "dog", "Paris"], {"dog": 2, "paris": 1}),
        (["dog", "dog", "New_York", "</s>"], {"dog": 0}),
        ([". . .", "at name@domain.com", "at", "route 66"], {"at": 2}),
        (["dog", "", "cat.", "Straße"], {"dog": 0, "strasse": 3}),
    ],
)
def test_entries_are_matched_to_the_words_of_sentences(read, entries, rows):
    words, vectors = read(text(entries))
    assert words == list(rows)
    assert np.allclose(vectors, UNITS[list(rows.values())], atol=1e-3)


def test_only_frequent_words_and_the_captions_are_kept(read, monkeypatch):
    monkeypatch.setattr(vector_files, "FREQUENT_WORDS", 2)
    assert read(binary(), {"dog", "zebra"})[0] == ["the", "café", "dog"]


def test_a_vector_of_zeros_is_no_word(read):
    assert read(b"pad 0 0\ndog 1 2\n")[0] == ["dog"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"video,caption\n", "does not start with a word and its numbers"),
        (text() + b"cat 0.1 0.2", "line 5 has 2 values, not 5"),
        (text() + b"cat 0.1 0.2 0.3 0.4 0.5 0.6", "line 5 has 6 values, not 5"),
        (b"4 6\n" + text(), "line 2 has 5 values, not 6"),
        (b"9 5\n" + text(), "states 9 words, and 4 follow"),
        (text() + b"cat 1 2 nan 4 5", "'cat' has a value that is not a number"),
        (text() + b"cat 1 2 x 4 5", "'cat' has a value that is not a number"),
        (binary()[:-9], "cut short or damaged after 3 of its 4"),
        (binary() + b"more", "more than the 4 words"),
        (gzip.compress(binary(), mtime=0)[:-20], "ended before"),
        (b"1 99999999999\n", "the limit is 4096"),
        (pickle.dumps({"dog": [1.0]}), "save_word2vec_format"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", r"\.vec file that goes with it"),
        (b"PK\x03\x04", "Unpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_explained(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_vectors(str(tmp_path / "glove.txt"), set())
