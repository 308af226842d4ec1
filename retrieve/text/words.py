"""Sentences into words. Stored retrievers hold these words, so the rule must never change."""

import re
import unicodedata
from functools import cache

# Scripts that put no spaces between words. Each letter of these counts as a word.
_UNSPACED = (
    "\u0e00-\u0eff"  # Thai, Lao
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar, Khmer
    "\u3005-\u3007\u3040-\u309f"  # Ideographic marks, hiragana
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
)
_KATAKANA = "\u30a0-\u30ff\u31f0-\u31ff"
# Characters that NFKC would turn into letters or digits, or that Unicode files under letters.
_SEPARATORS = dict.fromkeys(map(ord, "\u02b9\u02bc\u200b©®™℠¼½¾"), " ")
# Soft hyphens, joiners, direction marks, variation selectors and the Arabic stretching stroke.
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u0640\u200c-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
    "\U000e0100-\U000e01ef]"
)
# On the kinds of `_kind`. A point or comma stays inside a number.
_WORD = re.compile(r"[a0](?:[a0m]|(?<=0)\.(?=0))*|k[km]*|um*")


def split_words(text: str) -> list[str]:
    """The words of the text in NFKC form, case-folded, without punctuation or symbols.

    Apostrophes and hyphens separate words, so "man's" and the tokenised "man 's" are both
    "man", "s", and "T-shirt" is "t shirt". "4x4" and "3.5" are one word each. Accents stay.
    In Chinese, Japanese and Thai each character is a word, except that katakana runs are one.
    """
    if text.isascii():
        text = text.lower()
    else:  # Folding can undo the normal form, and gives Turkish İ a second dot.
        text = _normalise(_normalise(text).casefold().replace("i\u0307", "i"))
    kinds = "".join(map(_kind, text))
    return [text[match.start() : match.end()] for match in _WORD.finditer(kinds)]


def _normalise(text: str) -> str:
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text.translate(_SEPARATORS)))


@cache
def _kind(character: str) -> str:
    """a: letter, 0: digit, m: mark, k: katakana, u: unspaced letter, .: point, else a space."""
    category = unicodedata.category(character)
    if character in ".,":
        return "."
    if category[0] == "M":
        return "m"
    if category == "Nd":
        return "0"
    if category[0] not in "LN":
        return " "
    if re.match(f"[{_KATAKANA}]", character):
        return "k"
    return "u" if re.match(f"[{_UNSPACED}]", character) else "a"


def stop_words() -> frozenset[str]:
    """scikit-learn's English stop words, and what `split_words` leaves of contractions."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS | {"s", "t", "n", "d", "m", "ll", "re", "ve"}
