"""Backbones whose last blocks learn. Batch-norm statistics stay as they are, so that a frame's
features never depend on its batch, which holds only a few videos."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from extract.networks.backbones import Checkpoint
from extract.networks.devices import has_fused_operators
from extract.networks.fused import FusedOperators
from extract.networks.layers import (
    NORM_TENSORS,
    Architecture,
    Convolution,
    MaxPool,
    Step,
    run_trunk,
)
from extract.networks.mixed import MixedOperators, fragile_layers
from extract.networks.operators import Normaliser, PlainOperators
from extract.networks.threads import CoreThreads

_NORM_EPSILON = 1e-5
_FROZEN_FRAMES = 64
_LINEAR_KINDS = "weight", "bias"

CountBlocks = Callable[[int], int]
"""From the number of blocks that a network has to the number that learn."""


class LayeredBackbone:
    """VGG or ResNet. Its frozen blocks run on the operators of extraction."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        architecture: Architecture,
        count_blocks: CountBlocks,
        size_pixels: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        stages = _stages(architecture)
        self._linear = list(architecture.hidden)
        self._is_flattened = bool(architecture.hidden)
        if checkpoint.options.layer == "logits":
            self._linear.append(architecture.classifier)
        blocks = [_parameter_names(architecture, stage) for stage in stages]
        if self._linear:
            blocks.append(
                [f"{each.name}.{kind}" for each in self._linear for kind in _LINEAR_KINDS]
            )
        first = len(blocks) - count_blocks(len(blocks))
        self.blocks = blocks[first:]
        self._frozen = tuple(step for stage in stages[:first] for step in stage)
        self._learning = architecture.trunk[len(self._frozen) :]
        learned = {name for block in self.blocks for name in block}
        self.tensors = {name: torch.from_numpy(each) for name, each in checkpoint.tensors.items()}
        for name, tensor in self.tensors.items():
            if name in learned:
                layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
                self.tensors[name] = Parameter(tensor.to(device, copy=True, memory_format=layout))
            elif tensor.ndim == 1:
                self.tensors[name] = tensor.to(device)

        geometry = replace(checkpoint.preprocessing.geometry, size_pixels=size_pixels)
        recipe = replace(checkpoint.preprocessing, geometry=geometry)
        plain = PlainOperators(checkpoint.tensors, recipe, device, dtype)
        self._operators: PlainOperators | MixedOperators = plain
        self._threads, self._dtype = None, dtype
        if self._frozen and device.type == "cpu" and has_fused_operators():
            self._threads = CoreThreads()
            self._operators = fused = FusedOperators(checkpoint.tensors, recipe, dtype)
            if fragile := fragile_layers(architecture):
                exact = FusedOperators(checkpoint.tensors, recipe, torch.float32)
                self._operators = MixedOperators(exact, fragile, fused)
        layers = [
            replace(layer, in_pixels=layer.in_pixels * size_pixels // 224)
            for layer in replace(architecture, trunk=self._frozen).convolutions()
        ]
        list((self._threads.map if self._threads else map)(self._operators.prepare, layers))

    @torch.no_grad()
    def run_frozen(self, pixels: Tensor) -> Tensor:
        def run(frames: Tensor) -> Tensor:
            maps = run_trunk(self._frozen, self._operators.enter(frames), self._operators)
            return maps.to(self._dtype)

        if self._threads:
            return torch.cat(list(self._threads.map(run, pixels.split(1))))
        return torch.cat([run(frames) for frames in pixels.split(_FROZEN_FRAMES)])

    def run_learning(self, maps: Tensor) -> Tensor:
        maps = run_trunk(self._learning, maps, self)
        rows = maps.flatten(1) if self._is_flattened else maps.float().mean((2, 3))
        for layer in self._linear:
            weight, bias = (self.tensors[f"{layer.name}.{kind}"] for kind in _LINEAR_KINDS)
            rows = functional.linear(rows, weight, bias)
            rows = rows.relu() if layer.relu else rows
        return rows

    def convolve(self, layer: Convolution, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        weight = self.tensors[f"{layer.name}.weight"]
        if layer.norm:  # Folded into the weights, the norm costs no pass over the maps.
            gain, shift, mean, variance = (self.tensors[f"{layer.norm}.{n}"] for n in NORM_TENSORS)
            gain = gain * (variance + _NORM_EPSILON).rsqrt()
            weight, bias = weight * gain[:, None, None, None], shift - mean * gain
        else:
            bias = self.tensors[f"{layer.name}.bias"]
        maps = functional.conv2d(maps, weight, bias, layer.stride, layer.padding)
        if shortcut is not None:
            maps += shortcut
        return maps.relu_() if layer.relu else maps

    def pool(self, layer: MaxPool, maps: Tensor) -> Tensor:
        return functional.max_pool2d(maps, layer.kernel, layer.stride, layer.padding)


class TimmBackbone:
    """Any other network, in the blocks that timm groups its parameters by."""

    def __init__(
        self, checkpoint: Checkpoint, count_blocks: CountBlocks, device: torch.device
    ) -> None:
        from timm.models import group_parameters

        from extract.networks.timm_modules import load_module

        self._module = load_module(checkpoint).to(device)
        for layer in self._module.modules():
            if type(layer) is torch.nn.Conv2d:
                layer.to(memory_format=torch.channels_last)
        self.run_frozen = Normaliser(checkpoint.preprocessing, device)
        self.run_learning = torch.nn.Sequential(self._module, torch.nn.Flatten())
        model, size = self._module.model, checkpoint.preprocessing.geometry.size_pixels
        state = model.state_dict(keep_vars=True)
        self.tensors = {name: each for name, each in state.items() if each.is_floating_point()}

        # Some parameters, such as the classifier's, have no part in the chosen layer.
        self._module(torch.zeros(1, 3, size, size, device=device)).sum().backward()
        groups = group_parameters(model, model.group_matcher(coarse=True))
        used = [[n for n in groups[key] if state[n].grad is not None] for key in sorted(groups)]
        blocks = [block for block in used if block]
        self.blocks = blocks[len(blocks) - count_blocks(len(blocks)) :]
        model.requires_grad_(False).zero_grad()
        for name in (name for block in self.blocks for name in block):
            state[name].requires_grad_()


Backbone = LayeredBackbone | TimmBackbone
"""`tensors` is the whole state dict, and `blocks` names those that learn, from input to output.
`run_learning(run_frozen(pixels))` takes uint8 [n, size, size, 3] to features [n, dim]."""


def _stages(architecture: Architecture) -> list[list[Step]]:
    """VGG's five runs of convolutions, or a ResNet's stem and four layers."""
    if not architecture.hidden:
        stem, blocks = architecture.trunk[:2], architecture.trunk[2:]
        layers = groupby(blocks, lambda block: block.branch[-1].out_channels)  # type: ignore[union-attr]
        return [list(stem), *(list(layer) for _, layer in layers)]
    ends = [at + 1 for at, step in enumerate(architecture.trunk) if isinstance(step, MaxPool)]
    return [list(architecture.trunk[part]) for part in map(slice, [0, *ends], ends)]


def _parameter_names(architecture: Architecture, stage: Sequence[Step]) -> list[str]:
    shapes = replace(architecture, trunk=tuple(stage), hidden=()).tensor_shapes(class_count=0)
    return [name for name in shapes if name.endswith(_LINEAR_KINDS)]
