"""Which variants an ablation compares."""

from collections.abc import Sequence
from dataclasses import replace

from milhead.options import Variant
from milhead.pooling import POOLINGS, Pooling, find_pooling, register_pooling

PAPER_VARIANTS = (
    Variant("max", "bl"),
    Variant("mean", "bl"),
    Variant("learned", "bl"),
    Variant("mean", "bil"),
    Variant("learned", "bil"),
)


def ablation_variants(
    poolings: Sequence[str | Pooling] = (),
    bil_weights: Sequence[float] = (),
    *,
    bag_negatives: bool = False,
    softmax: bool = False,
) -> list[Variant]:
    """The paper's five, and the rows that the arguments add to them.

    Each of `poolings` (a name, "all", or your own `Pooling`) adds a row with BL, and each of
    `bil_weights` a row of learned pooling with that λ. `bag_negatives` and `softmax` repeat every
    row with that change.
    """
    names: list[str] = []
    for pooling in poolings:
        if isinstance(pooling, Pooling):
            register_pooling(pooling)
            names.append(pooling.name)
        else:
            names += POOLINGS if pooling == "all" else [find_pooling(pooling).name]
    variants = [
        *PAPER_VARIANTS,
        *(Variant(name, "bl") for name in names),
        *(Variant(bil_weight=weight) if weight else Variant(loss="bl") for weight in bil_weights),
    ]
    if bag_negatives:
        variants += [replace(variant, negatives="bag") for variant in variants]
    if softmax:
        variants += [replace(variant, softmax=True) for variant in variants]
    return list(dict.fromkeys(variants))
