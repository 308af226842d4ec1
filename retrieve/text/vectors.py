"""Word vectors, from a user's file or from the embedding table of a hub model."""

from collections.abc import Mapping, Sequence, Set
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn.functional import embedding_bag

from extract.errors import InputError
from retrieve import hub
from retrieve.text.features import Stored, checked
from retrieve.text.pieces import WordPieces, read_tokenizer
from retrieve.text.vector_files import read_vector_file

DEFAULT_VECTORS = "sentence-transformers/all-MiniLM-L6-v2"
OPTION = "--word-vectors"

_FILE_SUFFIXES = (".bin", ".txt", ".vec", ".gz", ".zip", ".kv", ".model", ".w2v")
_TABLE_NAMES = ("word_embeddings", "tok_embeddings", "embed_tokens", "wte", "shared")


class WordTable:
    """One vector for each word of a list."""

    def __init__(self, source: str, vocabulary: list[str], table: Tensor) -> None:
        self.source, self.vocabulary, self.table = source, vocabulary, table
        self._rows = {word: row for row, word in enumerate(vocabulary)}

    def knows(self, word: str) -> bool:
        return word in self._rows

    def vectors(self, words: Sequence[str]) -> Tensor:
        """[words, width] float32, for known words."""
        return self.table[[self._rows[word] for word in words]].float()

    def stored(self) -> Stored:
        tensors = {"words": _pack("\n".join(self.vocabulary)), "word_table": self.table}
        return {"kind": "words", "source": self.source}, tensors


class PieceTable:
    """A word's vector is the sum of its pieces', so words that no caption used have one too."""

    def __init__(
        self, source: str, pieces: WordPieces, table: Tensor, caption_words: Set[str]
    ) -> None:
        self.source, self.table, self._pieces = source, table, pieces
        self._caption_words = caption_words

    @property
    def vocabulary(self) -> list[str]:
        words = dict.fromkeys([*self._pieces.whole_words, *sorted(self._caption_words)])
        return list(filter(self._pieces.of, words))

    def knows(self, word: str) -> bool:
        return word in self._caption_words or self._pieces.knows(word)

    def vectors(self, words: Sequence[str]) -> Tensor:
        """[words, width] float32, for known words."""
        pieces = [self._pieces.of(word) for word in words]
        rows = self.table[[piece for word in pieces for piece in word]].float()
        starts = torch.tensor([0, *accumulate(map(len, pieces))])[:-1]
        return embedding_bag(torch.arange(len(rows)), rows, starts, mode="sum")

    def stored(self) -> Stored:
        return {"kind": "pieces", "source": self.source}, {
            "words": _pack("\n".join(sorted(self._caption_words))),
            "word_table": self.table,
            "tokenizer": _pack(self._pieces.tokenizer.to_str()),
        }


WordVectors = WordTable | PieceTable


def load_vectors(source: str | None, caption_words: Set[str]) -> WordVectors:
    """From a word2vec or GloVe file, or a model's name or folder. None is the default model."""
    source = source or DEFAULT_VECTORS
    path = Path(source).expanduser()
    if not path.is_dir() and (path.exists() or path.suffix.lower() in _FILE_SUFFIXES):
        words, vectors = read_vector_file(path, caption_words, OPTION)
        return WordTable(path.name, words, torch.from_numpy(vectors))
    folder = hub.model_folder(source, OPTION)
    pieces, table = WordPieces(read_tokenizer(folder, OPTION)), _embedding_table(folder)
    if table is None or len(table) < pieces.tokenizer.get_vocab_size():
        raise InputError(
            f"{source} has no table of word embeddings that fits its tokenizer. "
            f"Give {OPTION} a model such as {DEFAULT_VECTORS}, or a word2vec or GloVe file"
        )
    return PieceTable(source, pieces, table.half(), set(filter(pieces.of, caption_words)))


def restore_vectors(settings: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> WordVectors:
    """The vectors that gave this stored form. ValueError or KeyError if it is damaged."""
    source, words = str(settings["source"]), _unpack(tensors["words"]).split("\n")
    if settings["kind"] == "words":
        return WordTable(source, words, checked(tensors, "word_table", len(words), None))
    if settings["kind"] != "pieces":
        raise ValueError(f"its word vectors are of an unknown kind, {settings['kind']!r}")
    hub.require_extra()
    from tokenizers import Tokenizer

    description, table = _unpack(tensors["tokenizer"]), checked(tensors, "word_table", None, None)
    try:
        tokenizer = Tokenizer.from_str(description)
    except Exception as error:  # The library raises the base class.
        raise ValueError(f"its tokenizer is damaged ({error})") from error
    if len(table) < tokenizer.get_vocab_size():
        raise ValueError("its tokenizer has more pieces than its table")
    return PieceTable(source, WordPieces(tokenizer), table, set(words))


def _embedding_table(folder: Path) -> Tensor | None:
    for path in sorted(folder.glob("model*.safetensors")):
        try:
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118 (not a dict)
                    if name.removesuffix(".weight").rpartition(".")[2] in _TABLE_NAMES:
                        return file.get_tensor(name)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path} cannot be read ({error}). Fetch it again") from error
    return None


def _pack(text: str) -> Tensor:
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def _unpack(tensor: Tensor) -> str:
    return tensor.numpy().tobytes().decode()
