"""Which network and weights the options name, and what identifies their features.

Once a weights file has been seen, nothing here imports torch for VGG, ResNet or DINOv2.
"""

import difflib
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from extract.errors import InputError
from extract.networks.calibration import Calibration, calibrate
from extract.networks.layers import ARCHITECTURES, Architecture
from extract.networks.memo import file_version, remembered
from extract.networks.model_folder import read_model_folder
from extract.networks.weights import (
    Tensors,
    digest_tensors,
    hub_file,
    random_tensors,
    read_tensors,
    shape_mismatch,
)
from extract.settings import (
    FLOAT_PRECISIONS,
    ExtractOptions,
    FeatureSettings,
    Geometry,
    Preprocessing,
    Sampling,
)

RANDOM = "random"
_IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TORCHVISION_RECIPE = Preprocessing(Geometry(224, 256, "bilinear"), *_IMAGENET_STATISTICS)
_TIMM_RESNET_RECIPE = Preprocessing(Geometry(224, 235, "bicubic"), *_IMAGENET_STATISTICS)
_DINOV2_RECIPE = Preprocessing(Geometry(224, 224, "bicubic"), *_IMAGENET_STATISTICS)


@dataclass(frozen=True)
class Backbone:
    name: str
    timm_name: str
    recipe: Preprocessing
    """The published weights' own preprocessing, with its centre crop."""
    repository: str | None
    filename: str = "model.safetensors"
    classifier: str | None = None
    """The last layer's name in timm, for networks that run there."""

    @property
    def architecture(self) -> Architecture | None:
        """Our own description of the layers. Without one, timm runs the network."""
        return ARCHITECTURES.get(self.timm_name.partition(".")[0])


def _published(name: str, timm_name: str, recipe: Preprocessing) -> Backbone:
    return Backbone(name, timm_name, recipe, f"timm/{timm_name}", classifier="head")


BACKBONES = (
    _published("vgg19", "vgg19.tv_in1k", _TORCHVISION_RECIPE),
    _published("vgg16", "vgg16.tv_in1k", _TORCHVISION_RECIPE),
    _published("resnet18", "resnet18.a1_in1k", _TIMM_RESNET_RECIPE),
    _published("resnet50", "resnet50.a1_in1k", _TIMM_RESNET_RECIPE),
    _published("dinov2-small", "vit_small_patch14_dinov2.lvd142m", _DINOV2_RECIPE),
)

# A ResNet's file does not say who trained it. A copy of these weights keeps their recipe.
_RECIPES_BY_DIGEST = {
    "c388b2ffb36e19ed": _TIMM_RESNET_RECIPE,  # resnet18.a1_in1k
    "09c4b3a8bb877641": _TIMM_RESNET_RECIPE,  # resnet50.a1_in1k
}


def find_backbone(name: str) -> Backbone:
    for backbone in BACKBONES:
        if name in (backbone.name, backbone.timm_name):
            return backbone

    import timm

    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # A known architecture with an unknown tag.
        config = None
    if config is None:
        ours = [backbone.name for backbone in BACKBONES]
        known = ours + timm.list_models() + timm.list_pretrained()
        closest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)[0]
        raise InputError(
            f'no backbone is named "{name}"; the closest is "{closest}". '
            f"--backbone takes {', '.join(ours)} or any timm name"
        )
    channels, height, width = config.input_size
    if channels != 3 or height != width:
        raise InputError(
            f"{name} takes {channels} channels of {width}x{height}. "
            "Choose a --backbone for square RGB pictures"
        )
    geometry = Geometry(
        width,
        None if config.crop_mode == "squash" else max(width, int(width / config.crop_pct)),
        "bilinear" if config.interpolation == "bilinear" else "bicubic",
    )
    mean, std = [(float(r), float(g), float(b)) for r, g, b in (config.mean, config.std)]
    classifier = config.classifier
    return Backbone(
        name,
        f"{name.partition('.')[0]}.{config.tag}" if config.tag else name,
        Preprocessing(geometry, mean, std),
        config.hf_hub_id,
        config.hf_hub_filename or "model.safetensors",
        classifier if isinstance(classifier, str | None) else classifier[0],
    )


class Checkpoint:
    """A backbone with its weights, which are read only if they are needed."""

    def __init__(self, options: ExtractOptions) -> None:
        self._model_folder: Path | None = None
        self._model_settings: FeatureSettings | None = None
        if options.weights and options.weights != RANDOM:
            folder = Path(options.weights).expanduser().absolute()
            if os.path.isdir(folder):  # noqa: PTH112
                options = self._take_from_model(folder, options)
        self.options = options
        self.backbone = find_backbone(options.backbone)
        if options.precision == "8bit" and not self.backbone.architecture:
            raise InputError(
                f"--precision 8bit works with {', '.join(ARCHITECTURES)}, not {options.backbone}. "
                "Use --precision auto, or another --backbone"
            )
        self.path = self._locate()
        self.digest, self.class_count = self._identify()
        if self._model_settings and self.digest != self._model_settings.weights_digest:
            raise InputError(
                f"{self._label} does not hold the weights that its model was trained with. "
                "Copy the model again"
            )
        if options.layer == "logits" and not self.class_count:
            raise InputError(
                f"{self._label} has no classifier, so it gives no logits. Use --layer fc7"
            )

    @cached_property
    def tensors(self) -> Tensors:
        if self.path:
            return read_tensors(self.path)
        if self.backbone.architecture:
            return random_tensors(self.backbone.architecture.tensor_shapes())
        from extract.networks.timm_modules import tensor_shapes

        return random_tensors(tensor_shapes(self.backbone))

    @property
    def preprocessing(self) -> Preprocessing:
        if self._model_settings:
            return self._model_settings.preprocessing
        recipe = self.backbone.recipe
        names_a_recipe = "." in self.options.backbone
        if self.options.weights and self.backbone.architecture and not names_a_recipe:
            recipe = _RECIPES_BY_DIGEST.get(self.digest, _TORCHVISION_RECIPE)
        if self.options.crop == "centre":
            return recipe
        if self.options.crop == "ten":
            return replace(recipe, geometry=replace(recipe.geometry, ten_crops=True))
        return replace(recipe, geometry=replace(recipe.geometry, short_side_pixels=None))

    @cached_property
    def calibration(self) -> Calibration | None:
        architecture = self.backbone.architecture
        in_8_bits = self.options.precision == "8bit"
        return calibrate(self, architecture) if architecture and in_8_bits else None

    def settings(self, float_precision: str) -> FeatureSettings:
        options, place = self.options, self._model_folder or self.path
        return FeatureSettings(
            backbone=options.backbone,
            weights=str(place) if options.weights and place else options.weights,
            weights_digest=self.digest,
            layer=options.layer,
            preprocessing=self.preprocessing,
            sampling=options.sampling,
            precision=self.calibration.name if self.calibration else float_precision,
        )

    def misfit(self, reason: object) -> InputError:
        return InputError(
            f"{self.path} cannot be the weights of {self.backbone.name}: {reason}. "
            "Check --weights, and name the network that they belong to with --backbone"
        )

    @property
    def _label(self) -> str:
        return str(self.path) if self.options.weights and self.path else self.backbone.name

    def _take_from_model(self, folder: Path, options: ExtractOptions) -> ExtractOptions:
        """A model fixes the network and its input. Precision and sampling stay the caller's."""
        self._model_settings, path = read_model_folder(folder)
        self._model_folder = folder if path else None
        own = options_for(self._model_settings, str(path) if path else None)
        for name in "backbone", "layer", "crop":
            given, needed = getattr(options, name), getattr(own, name)
            if given not in (needed, getattr(ExtractOptions, name)):
                raise InputError(
                    f"--{name} is {given}, but the model in {folder} has {needed}. "
                    f"Leave --{name} out"
                )
        if own.weights and os.path.isdir(own.weights) and not path:  # noqa: PTH112
            raise InputError(
                f"{folder} holds no weights of its own. Give those of its features: "
                f"--weights {own.weights}"
            )
        return replace(own, precision=options.precision, sampling=options.sampling)

    def _locate(self) -> Path | None:
        backbone, weights = self.backbone, self.options.weights
        if weights == RANDOM:
            return None
        if weights is None:
            if backbone.repository is None:
                raise InputError(
                    f"{backbone.name} has no weights on the model hub. "
                    "Give a state dict with --weights FILE, or choose another --backbone"
                )
            return hub_file(backbone.name, backbone.repository, backbone.filename)
        path = Path(weights).expanduser().absolute()
        if not path.is_file():
            raise InputError(
                f"there is no weights file at {path}. "
                "--weights takes a .pth, .pt or .safetensors state dict, a fine-tuned model, "
                f'or "{RANDOM}"'
            )
        return path

    def _identify(self) -> tuple[str, int]:
        if self.path is None:
            return self._inspect()
        key = ["weights", self.backbone.timm_name, str(self.path), file_version(self.path)]
        digest, class_count = remembered(key, self._inspect)
        return digest, class_count

    def _inspect(self) -> tuple[str, int]:
        """Check the tensors, and give their digest and the number of classes (0 for none)."""
        architecture = self.backbone.architecture
        classifiers = [self.backbone.classifier, "classifier.6"]  # VGG's has torchvision's name.
        if architecture:
            classifiers = [architecture.classifier.name]
        heads = (self.tensors.get(f"{name}.weight") for name in classifiers)
        class_count = next((len(head) for head in heads if head is not None and head.ndim), 0)
        if architecture:
            reason = shape_mismatch(self.tensors, architecture.tensor_shapes(class_count))
            if reason:
                raise self.misfit(reason)
        try:
            return digest_tensors(self.tensors), class_count
        except ValueError as error:
            raise self.misfit(error) from error


def resolve_settings(options: ExtractOptions) -> FeatureSettings:
    """The settings that these options give, finding or downloading the weights.

    No device is looked at, so `auto` is given as "fp32", which is of the same kind.
    """
    return Checkpoint(options).settings("fp32")


def options_for(settings: FeatureSettings, weights: str | None = None) -> ExtractOptions:
    """Options that make compatible features of videos. `weights` says where a moved file is."""
    return ExtractOptions(
        backbone=settings.backbone,
        weights=weights or settings.weights,
        layer=settings.layer,
        crop=settings.preprocessing.geometry.crop,
        precision="auto" if settings.precision in FLOAT_PRECISIONS else "8bit",
        sampling=Sampling() if settings.sampling.stills else settings.sampling,
    )
