"""A hub model's tokenizer, and the judgement whether a string of its pieces is a word."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from extract.errors import InputError
from retrieve import hub

if TYPE_CHECKING:
    from tokenizers import Tokenizer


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
    def __init__(self, tokenizer: "Tokenizer") -> None:
        self.tokenizer = tokenizer

    def knows(self, word: str) -> bool:
        pieces = self.tokenizer.encode(word, add_special_tokens=False).ids
        if not pieces or self._special.intersection(pieces):
            return False
        return len(pieces) == 1 or len(word) / len(pieces) > 2.2

    @cached_property
    def _special(self) -> set[int]:
        added = self.tokenizer.get_added_tokens_decoder()
        return {number for number, token in added.items() if token.special}
