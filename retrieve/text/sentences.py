"""A pretrained sentence encoder, in the place of the paper's skip-thought vectors."""

import copy
import gc
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from extract.errors import InputError
from extract.networks.devices import fastest_float
from extract.networks.memo import file_version, remembered
from extract.networks.weights import digest_tensors, read_tensors
from retrieve import hub
from retrieve.text.features import Stored, restoring
from retrieve.text.pieces import WordPieces, read_tokenizer
from retrieve.text.pooling import read_pooling

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
OPTION = "--sentence-model"
VERSION = 1

_CPU = torch.device("cpu")
# Sentences are padded to a divisor of this, so that every batch multiplies matrices of one shape:
# oneDNN keeps a kernel of several MB for each.
_BATCH_TOKENS = 1680
_LENGTHS = [size for size in range(1, _BATCH_TOKENS + 1) if _BATCH_TOKENS % size == 0]
_SORTED_SENTENCES = 65536
_BULK_SENTENCES = 256


class SentenceEncoder:
    """Unit vectors from a sentence-transformers model, or the mean state of any text encoder.

    The network is loaded at the first sentence, so that `knows` answers without the wait.
    """

    def __init__(self, name_or_folder: str = DEFAULT_ENCODER, device: torch.device = _CPU) -> None:
        self._folder = hub.model_folder(name_or_folder, OPTION)
        is_folder = Path(name_or_folder).expanduser().exists()
        self.name = str(self._folder.absolute()) if is_folder else name_or_folder
        self.device = device
        self.pooling = read_pooling(self._folder, OPTION)
        self._tokenizer = read_tokenizer(self._folder, OPTION)
        self._tokenizer.enable_truncation(self.pooling.max_tokens)
        self._pieces = WordPieces(self._tokenizer)

    @property
    def dim(self) -> int:
        return self.pooling.dim

    def knows(self, word: str) -> bool:
        return self._pieces.knows(word)

    def readable_share(self, text: str) -> float:
        """Of its characters, in known words or not. The network sees the rest as "unknown"."""
        return self._pieces.readable_share(text)

    def __call__(self, sentences: Sequence[str]) -> Tensor:
        features = torch.empty(len(sentences), self.dim)
        first_rows: dict[str, int] = {}
        sources = [first_rows.setdefault(text, row) for row, text in enumerate(sentences)]
        if not sources:
            return features
        network = self._network
        if len(first_rows) >= _BULK_SENTENCES and self.device.type == "cpu":
            network = self._fast_network
        for rows, tokens, mask in self._batches(first_rows):
            with torch.no_grad():
                states = network(input_ids=tokens, attention_mask=mask).last_hidden_state
            features[rows] = normalize(self.pooling(states.float(), mask)).cpu()
        for row, source in enumerate(sources):
            if row != source:
                features[row] = features[source]
        return features

    def _batches(self, rows: dict[str, int]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        """Rows, with their tokens and mask, both [batch, length]; long sentences first."""
        texts = list(rows)
        for start in range(0, len(texts), _SORTED_SENTENCES):
            part = texts[start : start + _SORTED_SENTENCES]
            waiting = sorted(
                ((self._tokens(text), rows[text]) for text in part), key=lambda pair: len(pair[0])
            )
            while waiting:
                length = max(1, len(waiting[-1][0]))
                if len(part) > 1:
                    padded = next((size for size in _LENGTHS if size >= length), length)
                    length = min(padded, self.pooling.max_tokens)
                count = min(len(waiting), max(1, _BATCH_TOKENS // length))
                batch = [waiting.pop() for _ in range(count)]
                tokens = np.full((count, length), self._network.config.pad_token_id or 0, np.int64)
                mask = np.zeros_like(tokens)
                for place, (numbers, _) in enumerate(batch):
                    tokens[place, : len(numbers)], mask[place, : len(numbers)] = numbers, 1
                yield (
                    [row for _, row in batch],
                    torch.from_numpy(tokens).to(self.device),
                    torch.from_numpy(mask).to(self.device),
                )

    def _tokens(self, text: str) -> list[int]:
        text = text.encode(errors="replace").decode()  # A command line can hold lone surrogates.
        text = text.strip().lower() if self.pooling.lower_case else text.strip()
        return self._tokenizer.encode(text).ids

    @cached_property
    def _network(self) -> Any:
        # Importing transformers sets off full collections that find nothing and take a while.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            network = hub.load_pretrained("AutoModel", self._folder, OPTION)
        finally:
            if was_collecting:
                gc.enable()
        return network.to(self.device, torch.float32)

    @cached_property
    def _fast_network(self) -> Any:
        dtype = fastest_float(self.device)
        return self._network if dtype == torch.float32 else copy.deepcopy(self._network).to(dtype)

    @cached_property
    def digest(self) -> str:
        """Identifies the values of the weights, however they are divided among files."""
        paths = sorted(self._folder.resolve().glob("model*.safetensors"))

        def compute() -> str:
            try:
                return digest_tensors(
                    {name: value for path in paths for name, value in read_tensors(path).items()}
                )
            except (InputError, ValueError) as error:
                raise InputError(
                    f"the weights in {self._folder} are damaged. Fetch them again, "
                    f"or give another model with {OPTION}"
                ) from error

        versions = list(map(file_version, paths))
        return remembered(["sentence weights", list(map(str, paths)), versions], compute)

    def stored(self) -> Stored:
        settings = {"version": VERSION, "name": self.name, "weights_digest": self.digest}
        return settings | {"pooling": list(self.pooling.modes)}, {}

    @classmethod
    def restore(
        cls,
        settings: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
        device: torch.device,
        moved_to: str | None = None,
    ) -> Self:
        """`moved_to` is the name or folder where the same model is now."""
        with restoring("sentence encoder", settings, VERSION):
            name, digest = str(settings["name"]), settings["weights_digest"]
            modes = tuple(settings["pooling"])
        encoder = cls(moved_to or name, device)
        if encoder.digest != digest or encoder.pooling.modes != modes:
            what = "weights" if encoder.digest != digest else "pooling"
            raise InputError(
                f"{encoder.name} has other {what} than the {name} that the retriever was trained "
                f"with. Give that model's folder with {OPTION}, or train the retriever again"
            )
        return encoder
