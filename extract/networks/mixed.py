"""Keeping in float32 the few layers that a narrower type would spoil."""

from collections.abc import Sequence
from typing import Any

from extract.networks.fused import FusedOperators
from extract.networks.layers import Architecture, Convolution, Residual
from extract.networks.quantised import QuantisedOperators


def fragile_layers(architecture: Architecture) -> list[Convolution]:
    """A bottleneck ResNet's stem and first block, in the order that they run.

    They hold large, nearly constant channels, whose rounding drowns the small ones.
    """
    stem, _, block, *_ = architecture.trunk
    if isinstance(stem, Convolution) and isinstance(block, Residual) and block.shortcut:
        return [stem, block.shortcut, *block.branch]
    return []


class MixedOperators:
    """`exact` operators for the network's first layers, and `narrow` ones for the rest."""

    def __init__(
        self,
        exact: FusedOperators,
        first_layers: Sequence[Convolution],
        narrow: FusedOperators | QuantisedOperators,
    ) -> None:
        self._exact, self._first_layers, self._narrow = exact, first_layers, narrow
        self.enter, self.pool, self.leave = exact.enter, exact.pool, narrow.leave

    def prepare(self, layer: Convolution) -> None:
        self._operators(layer).prepare(layer)

    def correct_bias(self, layer: Convolution, maps: Any) -> None:
        self._operators(layer).correct_bias(layer, maps)

    def convolve(self, layer: Convolution, maps: Any, shortcut: Any = None) -> Any:
        maps = self._operators(layer).convolve(layer, maps, shortcut)
        return self._narrow.narrow(layer, maps) if layer == self._first_layers[-1] else maps

    def _operators(self, layer: Convolution) -> FusedOperators | QuantisedOperators:
        return self._exact if layer in self._first_layers else self._narrow
