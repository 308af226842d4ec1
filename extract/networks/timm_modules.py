"""Backbones as timm modules: those we have no description of, and any that is to be trained."""

from typing import Any

import timm
import torch

from extract.networks.backbones import Backbone, Checkpoint
from extract.networks.weights import Shapes
from extract.settings import Layer


class FeatureModule(torch.nn.Module):
    """Normalised images [n, 3, size, size] to the chosen layer [n, dim]."""

    def __init__(self, model: Any, layer: Layer) -> None:
        super().__init__()
        self.model = model
        self.layer = layer

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.layer == "logits":
            return self.model(images)
        return self.model.forward_head(self.model.forward_features(images), pre_logits=True)


def load_module(checkpoint: Checkpoint) -> FeatureModule:
    """The network in float32 on the CPU, in evaluation mode, with trainable parameters."""
    state = {name: torch.from_numpy(value) for name, value in checkpoint.tensors.items()}
    # Loading as "pretrained" lets timm convert older layouts and resize position embeddings.
    source = {
        "state_dict": state,
        "num_classes": checkpoint.class_count,
        "label_offset": 0,
        "custom_load": False,
    }
    try:
        model = _create(
            checkpoint.backbone,
            pretrained=True,
            pretrained_cfg_overlay=source,
            num_classes=checkpoint.class_count,
        )
    except (RuntimeError, KeyError) as error:
        reason = " ".join(str(error).split())
        raise checkpoint.misfit(reason[:200]) from error
    return FeatureModule(model, checkpoint.options.layer).eval()


def tensor_shapes(backbone: Backbone) -> Shapes:
    state = _create(backbone).state_dict()
    return {name: tuple(value.shape) for name, value in state.items() if value.is_floating_point()}


def _create(backbone: Backbone, **arguments: Any) -> torch.nn.Module:
    size_pixels = backbone.recipe.geometry.size_pixels
    config = timm.get_pretrained_cfg(backbone.timm_name)
    if config and config.fixed_input_size and config.input_size[-1] != size_pixels:
        arguments["img_size"] = size_pixels
    with torch.random.fork_rng(devices=[]):  # Initialisation must not move the caller's seed.
        return timm.create_model(backbone.timm_name, **arguments)
