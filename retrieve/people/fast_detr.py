"""DETR made faster in place: its ResNet on this project's operators, its products in 16 bits."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from extract.networks.devices import has_fused_operators
from extract.networks.fused import FusedOperators
from extract.networks.layers import ARCHITECTURES, Architecture, run_trunk
from extract.networks.operators import PlainOperators
from extract.networks.weights import Tensors
from extract.settings import Geometry, Preprocessing

_KEPT_SHAPES = 6  # Each holds its own copy of the weights.
_UNUSED_RECIPE = Preprocessing(Geometry(1), (0, 0, 0), (1, 1, 1))  # Pictures come normalised.


def accelerate(model: Any, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the model is a DETR on a plain ResNet. Any other is left as it is."""
    if model.config.model_type != "detr":
        return False
    backbone = model.config.backbone_config
    name = getattr(backbone, "backbone", None)
    if name not in ARCHITECTURES or getattr(backbone, "output_stride", None) not in (None, 32):
        return False
    detr = model.model
    tensors = {key: value.numpy() for key, value in detr.backbone.model.state_dict().items()}
    detr.backbone.model = _Trunk(ARCHITECTURES[name], tensors, device, dtype)
    if dtype != torch.float32:
        for module in [*detr.encoder.modules(), *detr.decoder.modules()]:
            for child_name, child in module.named_children():
                if type(child) is nn.Linear:
                    setattr(module, child_name, _NarrowLinear(child, dtype))
    return True


class _Trunk(nn.Module):
    def __init__(
        self, architecture: Architecture, tensors: Tensors, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self._steps, self._dtype = architecture.trunk, dtype
        self._operators_for: Callable[[torch.Size], PlainOperators]
        if device.type == "cpu" and has_fused_operators():
            # oneDNN would repack at every call any weights that were packed for another shape.
            self._operators_for = lru_cache(_KEPT_SHAPES)(
                lambda shape: FusedOperators(tensors, _UNUSED_RECIPE, dtype)
            )
        else:
            plain = PlainOperators(tensors, _UNUSED_RECIPE, device, dtype)
            for layer in architecture.convolutions():
                plain.prepare(layer)
            self._operators_for = lambda shape: plain

    def forward(self, pictures: Tensor) -> list[Tensor]:
        maps = pictures.to(self._dtype, memory_format=torch.channels_last)
        return [run_trunk(self._steps, maps, self._operators_for(maps.shape)).float()]


class _NarrowLinear(nn.Module):
    """Only the product is narrow: in bfloat16 a position would have but 256 values."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.layer = layer.to(dtype)

    def forward(self, rows: Tensor) -> Tensor:
        return self.layer(rows.to(self.layer.weight.dtype)).float()
