import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieve.text.words import split_words, stop_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A dog, running!", "a dog running"),
        ("man's man ’s manʼs man´s", "man s man s man s man s"),
        ("T-shirt black—white snake_case", "t shirt black white snake case"),
        ("4x4 3.5 1,000 end.Next 2. 7", "4x4 3.5 1,000 end next 2 7"),
        ("Café CAFE\u0301 Straße ﬁsh ＤＯＧ İzmir", "café café strasse fish dog izmir"),
        ("soft\u00adhyphen zero\u200bwidth \ufeffmark", "softhyphen zero width mark"),
        ("Lego™ 1½ 🐕 ❤\ufe0f \udcff", "lego 1"),
        ("Собака ΣΚΎΛΟΣ कुत्ता 강아지", "собака σκύλοσ कुत्ता 강아지"),
        ("黑狗run。犬がボールを", "黑 狗 run 犬 が ボール を"),
        ("วิ่ง", "วิ่ ง"),
        (" ... ", ""),
    ],
)
def test_words_are_split_as_stored_retrievers_expect(text, words):
    assert split_words(text) == words.split()


@given(st.lists(st.integers(0, 0x3100).map(chr)).map("".join))
def test_a_word_splits_into_itself(text):
    words = split_words(text)
    assert split_words(" ".join(words)) == words


def test_stop_words_leave_the_content_of_a_caption():
    words = split_words("The man's dog is in a pool")
    assert [word for word in words if word not in stop_words()] == ["man", "dog", "pool"]
