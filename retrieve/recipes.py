"""Everything that decides how a retriever is built and trained: the paper's setting, and ours."""

from dataclasses import dataclass, replace
from typing import Literal

from extract.errors import InputError
from retrieve.items import Kind
from retrieve.losses import HARDEST_NEGATIVES
from retrieve.options import AGGREGATIONS, TEXTS, Loss, RetrievalOptions, concatenated

TEMPERATURE = 0.05


@dataclass(frozen=True)
class Architecture:
    """What is needed to build the two branches again."""

    text: tuple[str, ...]
    aggregation: tuple[str, ...]
    hidden_dim: int
    embedding_dim: int
    norm_after: Literal["hidden", "output"]
    """The layer that batch norm follows."""
    has_shortcut: bool
    """A linear map runs beside each branch's two layers."""


@dataclass(frozen=True)
class Regularisers:
    dropout: float = 0.0
    """After the hidden layer."""
    item_noise: float = 0.0
    text_noise: float = 0.0
    """The deviation of Gaussian noise on inputs whose own is 1."""
    word_dropout: float = 0.0


@dataclass(frozen=True)
class Recipe:
    name: str
    architecture: Architecture
    regularisers: Regularisers
    loss: Loss
    margin: float
    alpha_4: float
    """Counts in DSPE++ alone."""
    fisher_dim: int
    batch_pairs: int
    optimiser: Literal["adamw", "sgd"]
    rate: float
    weight_decay: float
    rate_drops: tuple[float, ...] | None
    """The shares of the run after which the rate falls to a tenth. None is a cosine."""
    epochs: int
    least_steps: int
    """A run takes `epochs` or this many steps, whichever is longer."""
    keeps_best: bool
    """Keep the state that did best on validation, not the last."""
    corrects_hubs: bool
    """Mark down the items that lie close to many training captions."""

    def describe(self) -> str:
        loss = {
            "infonce": "InfoNCE",
            "dspe": f"DSPE (m={self.margin:g})",
            "dspe++": f"DSPE++ (m={self.margin:g}, α₄={self.alpha_4:g})",
        }[self.loss]
        text, aggregation = map("+".join, (self.architecture.text, self.architecture.aggregation))
        return f"recipe {self.name}, {loss}, text {text}, aggregation {aggregation}"


_BEST = Recipe(
    name="best",
    architecture=Architecture(
        ("sentence", "words"), ("mean",), 2048, 256, "hidden", has_shortcut=True
    ),
    regularisers=Regularisers(item_noise=0.7, text_noise=0.4, word_dropout=0.15),
    loss="infonce",
    margin=0.1,
    alpha_4=1.0,
    fisher_dim=1000,
    batch_pairs=1000,
    optimiser="adamw",
    rate=2e-3,
    weight_decay=0.05,
    rate_drops=None,
    epochs=10,
    least_steps=100,
    keeps_best=True,
    corrects_hubs=True,
)
_PAPER_FLICKR = Recipe(
    name="paper",
    architecture=Architecture(("fv",), ("mean",), 2048, 512, "output", has_shortcut=False),
    regularisers=Regularisers(dropout=0.5),
    loss="dspe++",
    margin=0.9,
    alpha_4=10.0,
    fisher_dim=6000,
    batch_pairs=1500,
    optimiser="sgd",
    # The paper's SGD, on the mean over a pair's negatives. On their sum it hardly learns.
    rate=0.1 / HARDEST_NEGATIVES,
    weight_decay=5e-4 * HARDEST_NEGATIVES,
    rate_drops=(1 / 3, 2 / 3),
    epochs=30,
    least_steps=0,
    keeps_best=False,
    corrects_hubs=False,
)
_PAPER_PEOPLE = replace(
    _PAPER_FLICKR,
    alpha_4=50.0,
    fisher_dim=1000,
    rate=0.01 / HARDEST_NEGATIVES,
    rate_drops=(5 / 6,),
    epochs=0,
    least_steps=600,
    keeps_best=True,
)


def choose_recipe(options: RetrievalOptions, kind: Kind) -> Recipe:
    """The named recipe with the user's changes. The paper has one for stills and one for people."""
    paper = _PAPER_FLICKR if kind == "stills" else _PAPER_PEOPLE
    recipe = paper if options.recipe == "paper" else _BEST
    built = recipe.architecture
    if options.text is not None:
        built = replace(built, text=concatenated("--text", options.text, TEXTS))
    if options.aggregation is not None:
        names = concatenated("--aggregation", options.aggregation, AGGREGATIONS)
        built = replace(built, aggregation=names)
    recipe = replace(
        recipe,
        architecture=built,
        loss=options.loss or recipe.loss,
        margin=recipe.margin if options.margin is None else options.margin,
        alpha_4=recipe.alpha_4 if options.alpha_4 is None else options.alpha_4,
    )
    if options.epochs is not None:
        recipe = replace(recipe, epochs=options.epochs, least_steps=0, keeps_best=False)
    return recipe


def refuse_unused_options(options: RetrievalOptions, recipe: Recipe) -> None:
    """An option that would change nothing is a mistake, and the user should hear of it."""
    text = recipe.architecture.text
    for option, value, is_used, needed in (
        ("--margin", options.margin, recipe.loss != "infonce", "--loss dspe or dspe++"),
        ("--alpha4", options.alpha_4, recipe.loss == "dspe++", "--loss dspe++"),
        ("--word-vectors", options.word_vectors, "fv" in text, "--text fv"),
        ("--sentence-model", options.sentence_model, "sentence" in text, "--text sentence"),
    ):
        if value is not None and not is_used:
            raise InputError(
                f"{option} {value} has no effect with {recipe.describe()}. "
                f"Leave it out, or add {needed}"
            )
