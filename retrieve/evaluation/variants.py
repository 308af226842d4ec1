"""Which recipes an ablation compares: each is one change from the default, as in the paper."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from retrieve.items import Kind
from retrieve.options import AGGREGATIONS, TEXTS, RetrievalOptions, concatenated
from retrieve.recipes import Recipe, choose_recipe, refuse_unused_options

GROUPS = ("text", "aggregation", "alpha4")
_TEXTS = ("fv", "sentence", "gru", "fv+sentence", "fv+gru", "words", "sentence+words")
_AGGREGATIONS = ("mean", "max", "gru", "mean+max", "mean+gru")
_ALPHA_4_FACTORS = (0, 0.1, 1, 10)  # The paper's 0, 5, 50 and 500, around its own 50.


@dataclass(frozen=True)
class Variant:
    group: str
    """One of `GROUPS`, or "default"."""
    name: str
    recipe: Recipe


def choose_variants(
    options: RetrievalOptions, kind: Kind, groups: Collection[str]
) -> list[Variant]:
    default = choose_recipe(options, kind)
    built = default.architecture
    variants = [Variant("default", "default", default)]
    for name in _TEXTS if "text" in groups else ():
        changed = replace(built, text=concatenated("--text", name, TEXTS))
        variants.append(Variant("text", f"text {name}", replace(default, architecture=changed)))
    for name in _AGGREGATIONS if "aggregation" in groups else ():
        changed = replace(built, aggregation=concatenated("--aggregation", name, AGGREGATIONS))
        recipe = replace(default, architecture=changed)
        variants.append(Variant("aggregation", f"aggregation {name}", recipe))
    usual = default.alpha_4 or choose_recipe(replace(options, alpha_4=None), kind).alpha_4
    for factor in _ALPHA_4_FACTORS if "alpha4" in groups else ():
        recipe = replace(default, loss="dspe++", alpha_4=usual * factor)
        name = f"DSPE++, α₄={recipe.alpha_4:g}" if factor else "DSPE, α₄=0"
        variants.append(Variant("alpha4", name, recipe))
    _refuse_options_that_no_row_uses(options, [variant.recipe for variant in variants])
    return [replace(variant, recipe=_plain(variant.recipe)) for variant in variants]


def _plain(recipe: Recipe) -> Recipe:
    """DSPE is DSPE++ with α₄ = 0. One spelling lets equal rows be trained once."""
    is_dspe = recipe.loss == "dspe" or (recipe.loss == "dspe++" and not recipe.alpha_4)
    return replace(recipe, loss="dspe", alpha_4=0.0) if is_dspe else recipe


def _refuse_options_that_no_row_uses(options: RetrievalOptions, recipes: Sequence[Recipe]) -> None:
    texts = {name for recipe in recipes for name in recipe.architecture.text}
    if any(recipe.loss == "dspe++" for recipe in recipes):
        options = replace(options, margin=None, alpha_4=None)
    if "fv" in texts:
        options = replace(options, word_vectors=None)
    if "sentence" in texts:
        options = replace(options, sentence_model=None)
    refuse_unused_options(options, recipes[0])
