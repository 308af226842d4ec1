"""A hub model's tokenizer, and the judgement whether a string of its pieces is a word."""

import math
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from extract.errors import InputError
from retrieve import hub
from retrieve.text.words import split_words

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_LEAST_LETTERS_A_PIECE = 3
_LEAST_LOG_PROBABILITY = -3.5
_WORD_STARTS = ("▁", "Ġ")  # Of SentencePiece and of byte-level BPE.


def read_tokenizer(folder: Path, option: str) -> "Tokenizer":
    """The model's tokenizer, with no padding or truncation."""
    hub.require_extra()
    from tokenizers import Tokenizer

    try:
        if (folder / "tokenizer.json").is_file():  # Saves importing transformers.
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        else:
            tokenizer = (
                hub.transformers()
                .AutoTokenizer.from_pretrained(
                    folder, trust_remote_code=False, local_files_only=True
                )
                .backend_tokenizer
            )
    except Exception as error:  # The library raises the base class.
        raise InputError(
            f"{folder} has no tokenizer that can be read. Give {option} a model of text, "
            "with its tokenizer.json"
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class WordPieces:
    """Every string can be cut into pieces, so a word is known by how it is cut and spelled.

    Stored Fisher vectors skip the words that this refuses, so the rule must not change.
    """

    def __init__(self, tokenizer: "Tokenizer") -> None:
        self.tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self._special = {number for number, token in added.items() if token.special}
        self._occurrences = cache(lambda letters: self._spellings.count(letters))

    def of(self, word: str) -> list[int]:
        """The word's pieces as inside a sentence; none if the tokenizer lacks a character of it."""
        pieces = self.tokenizer.encode(f" {word}", add_special_tokens=False).ids
        return [] if self._special.intersection(pieces) else pieces

    def readable_share(self, text: str) -> float:
        """Of the characters that it cuts into pieces, those for which it has a piece."""
        encoded = self.tokenizer.encode(text, add_special_tokens=False)
        lengths = [end - start for start, end in encoded.offsets]
        is_read = [piece not in self._special for piece in encoded.ids]
        return sum(compress(lengths, is_read)) / max(1, sum(lengths))

    def knows(self, word: str) -> bool:
        """True for one piece, for long pieces, and for a spelling like the vocabulary's."""
        count = len(self.of(word))
        return count > 0 and (
            count == 1
            or len(word) >= _LEAST_LETTERS_A_PIECE * count
            or self._log_probability(word) > _LEAST_LOG_PROBABILITY
        )

    @cached_property
    def whole_words(self) -> list[str]:
        """The words that the vocabulary has as one piece, as `split_words` would give them."""
        vocabulary = self.tokenizer.get_vocab()
        pieces = sorted(vocabulary, key=vocabulary.__getitem__)
        starts = [piece for piece in pieces if piece.startswith(_WORD_STARTS)]
        if len(starts) > len(pieces) // 10:
            numbers = [[vocabulary[piece]] for piece in starts]
            pieces = [text.strip() for text in self.tokenizer.decode_batch(numbers)]
        return list(dict.fromkeys(piece for piece in pieces if split_words(piece) == [piece]))

    @cached_property
    def _spellings(self) -> str:
        return "".join(f"^{word}$" for word in self.whole_words)

    def _log_probability(self, word: str) -> float:
        """The mean over letters of ln p(letter | two before), backing off to one before."""
        if self.tokenizer.normalizer:  # It may strip accents.
            word = self.tokenizer.normalizer.normalize_str(word).strip(" ▁")
        text, count = f"^{word}$", self._occurrences
        logs = []
        for a, b, c in zip(text, text[1:], text[2:], strict=False):
            after_one = (count(b + c) + 0.1) / (count(b) + 10)
            logs.append(math.log((count(a + b + c) + 3 * after_one) / (count(a + b) + 3)))
        return sum(logs) / len(logs) if logs else -math.inf
