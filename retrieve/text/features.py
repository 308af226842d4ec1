"""What every fixed text feature offers to a retriever."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from extract.errors import InputError

Stored = tuple[dict[str, Any], dict[str, Tensor]]


class TextFeatures(Protocol):
    """Turns sentences into vectors. It is not trained with the branches."""

    @property
    def dim(self) -> int: ...

    def __call__(self, sentences: Sequence[str]) -> Tensor:
        """[sentences, dim] float32 on the CPU. A row depends on the others only in rounding."""

    def knows(self, word: str) -> bool:
        """Whether a word from `split_words` means anything to these features."""

    def stored(self) -> Stored:
        """Settings for JSON and tensors for safetensors. Every later release must open them."""

    @classmethod
    def restore(
        cls, settings: Mapping[str, Any], tensors: Mapping[str, Tensor], device: torch.device
    ) -> Self:
        """The features that gave this stored form. InputError if it is damaged."""


@contextmanager
def restoring(what: str, settings: Mapping[str, Any], newest_version: int) -> Iterator[None]:
    """Check the version of a stored form, and report faults in reading it as the user's."""
    try:
        if settings["version"] > newest_version:
            raise InputError(
                f"the retriever's {what} has format version {settings['version']}, and this "
                f"milhead reads up to version {newest_version}. Upgrade milhead"
            )
        yield
    except (ValueError, LookupError, TypeError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"the retriever's {what} cannot be read: {reason}. Copy it again, or train it again"
        ) from error


def checked(tensors: Mapping[str, Tensor], name: str, *shape: int | None) -> Tensor:
    """The named tensor, if it has this shape (None for any size) and is finite."""
    tensor = tensors[name]
    fits = tensor.ndim == len(shape) and all(
        size == wanted or (wanted is None and size > 0)
        for size, wanted in zip(tensor.shape, shape, strict=True)
    )
    if not fits:
        raise ValueError(f"{name} has the wrong shape, {list(tensor.shape)}")
    if tensor.is_floating_point() and not all(end.isfinite() for end in tensor.aminmax()):
        raise ValueError(f"{name} holds values that are not finite")
    return tensor
