"""Options of training a retriever. Light to import, so that `--help` can show the defaults."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from extract.errors import InputError, require_choice

Loss = Literal["infonce", "dspe", "dspe++"]
RecipeName = Literal["best", "paper"]
TEXTS = ("sentence", "words", "fv", "gru")
AGGREGATIONS = ("mean", "max", "gru")


@dataclass(frozen=True)
class RetrievalOptions:
    """How a retriever is trained. What is None is left to the recipe."""

    recipe: RecipeName = "best"
    loss: Loss | None = None
    text: str | None = None
    """Names from `TEXTS`, joined by + to concatenate them."""
    aggregation: str | None = None
    """How an item's rows become one vector: names from `AGGREGATIONS`, joined by +."""
    blocks: str | None = None
    """Which features of a tube to use: box, frame, or by default box+frame."""
    margin: float | None = None
    """m in DSPE and DSPE++."""
    alpha_4: float | None = None
    """The weight of the distance within matching pairs in DSPE++."""
    word_vectors: str | None = None
    """For fv: a word2vec or GloVe file, or a hub model whose embedding table serves."""
    sentence_model: str | None = None
    """For sentence: a sentence-transformers model's name or folder."""
    epochs: int | None = None
    """Exactly this many, and the last is kept."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("--recipe", self.recipe, get_args(RecipeName))
        if self.loss is not None:
            require_choice("--loss", self.loss, get_args(Loss))
        if self.text is not None:
            concatenated("--text", self.text, TEXTS)
        if self.aggregation is not None:
            concatenated("--aggregation", self.aggregation, AGGREGATIONS)
        if self.margin is not None and not 0 <= self.margin <= 2:
            raise InputError(
                f"--margin is {self.margin}: give 0 to 2, which is as far as unit vectors lie apart"
            )
        if self.alpha_4 is not None and not 0 <= self.alpha_4 < math.inf:
            raise InputError(f"--alpha4 is {self.alpha_4}: give 0 or more")
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"--epochs is {self.epochs}: give 1 or more")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"--seed is {self.seed}: give a whole number from 0 to {2**32 - 1}")


def concatenated(option: str, value: str, choices: tuple[str, ...]) -> tuple[str, ...]:
    """The names that `value` joins with +, in the order of `choices`."""
    names = {name.strip() for name in value.lower().split("+")}
    if not names <= set(choices):
        raise InputError(
            f"{option} is {value!r}: choose from {', '.join(choices)}, or join several with +"
        )
    return tuple(name for name in choices if name in names)
