"""DETR made faster in place: its ResNet on this project's operators, its products in 16 bits."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from extract.networks.devices import has_fused_operators
from extract.networks.fused import FusedOperators
from extract.networks.layers import ARCHITECTURES, Architecture, Convolution, run_trunk
from extract.networks.operators import PlainOperators
from extract.networks.weights import Tensors
from extract.settings import Geometry, Preprocessing

_UNUSED_RECIPE = Preprocessing(Geometry(1), (0, 0, 0), (1, 1, 1))  # Pictures come normalised.


def accelerate(model: Any, size_pixels: int, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the model is a DETR on a plain ResNet. Any other is left as it is."""
    if model.config.model_type != "detr":
        return False
    backbone = model.config.backbone_config
    name = getattr(backbone, "backbone", None)
    if name not in ARCHITECTURES or getattr(backbone, "output_stride", None) not in (None, 32):
        return False
    detr = model.model
    tensors = {key: value.numpy() for key, value in detr.backbone.model.state_dict().items()}
    if device.type == "cpu" and has_fused_operators():
        operators: PlainOperators = _OblongOperators(tensors, dtype, size_pixels)
    else:
        operators = PlainOperators(tensors, _UNUSED_RECIPE, device, dtype)
    detr.backbone.model = _Trunk(ARCHITECTURES[name], operators, dtype)
    if dtype != torch.float32:
        for module in [*detr.encoder.modules(), *detr.decoder.modules()]:
            for child_name, child in module.named_children():
                if type(child) is nn.Linear:
                    setattr(module, child_name, _NarrowLinear(child, dtype))
    return True


class _OblongOperators(FusedOperators):
    """Fused operators for large pictures of any shape. Winograd's here takes only squares."""

    def __init__(self, tensors: Tensors, dtype: torch.dtype, size_pixels: int) -> None:
        super().__init__(tensors, _UNUSED_RECIPE, dtype)
        self._multiplications_dominate = False
        self._size_pixels = size_pixels

    def prepare(self, layer: Convolution) -> None:
        super().prepare(replace(layer, in_pixels=layer.in_pixels * self._size_pixels // 224))


class _Trunk(nn.Module):
    def __init__(
        self, architecture: Architecture, operators: PlainOperators, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self._steps, self._operators, self._dtype = architecture.trunk, operators, dtype
        for layer in architecture.convolutions():
            operators.prepare(layer)

    def forward(self, pictures: Tensor) -> list[Tensor]:
        maps = pictures.to(self._dtype, memory_format=torch.channels_last)
        return [run_trunk(self._steps, maps, self._operators).float()]


class _NarrowLinear(nn.Module):
    """Only the product is narrow: in bfloat16 a position would have but 256 values."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.layer = layer.to(dtype)

    def forward(self, rows: Tensor) -> Tensor:
        return self.layer(rows.to(self.layer.weight.dtype)).float()
