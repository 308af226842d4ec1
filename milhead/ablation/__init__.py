"""Compare poolings and losses on one cache."""

from milhead.ablation.results import Ablation, Row
from milhead.ablation.running import ablate
from milhead.ablation.tables import write_ablation
from milhead.ablation.variants import PAPER_VARIANTS, ablation_variants

__all__ = ["PAPER_VARIANTS", "Ablation", "Row", "ablate", "ablation_variants", "write_ablation"]
