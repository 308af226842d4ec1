"""VGG and ResNet as lists of layers over a state dict, under torchvision's tensor names.

Every precision and device runs these descriptions, so neither timm nor torchvision is imported.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

IMAGENET_CLASS_COUNT = 1000
NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Convolution:
    name: str
    in_pixels: int
    """The side of its input, for a picture of 224."""
    in_channels: int
    out_channels: int
    kernel: int = 3
    stride: int = 1
    norm: str | None = None
    """The batch norm that follows. Without one, the convolution has a bias."""
    relu: bool = True

    @property
    def padding(self) -> int:
        return self.kernel // 2


@dataclass(frozen=True)
class MaxPool:
    kernel: int
    padding: int = 0
    stride: int = 2


@dataclass(frozen=True)
class Residual:
    """The shortcut is added to the branch's last convolution, before its ReLU."""

    branch: tuple[Convolution, ...]
    shortcut: Convolution | None


@dataclass(frozen=True)
class Linear:
    name: str
    in_features: int
    out_features: int
    relu: bool = True


Step = Convolution | MaxPool | Residual


@dataclass(frozen=True)
class Architecture:
    trunk: tuple[Step, ...]
    hidden: tuple[Linear, ...]
    """Linear layers over the flattened trunk. With none, the trunk is averaged over positions."""
    classifier: Linear

    def convolutions(self) -> Iterator[Convolution]:
        for step in self.trunk:
            if isinstance(step, Convolution):
                yield step
            elif isinstance(step, Residual):
                yield from step.branch
                if step.shortcut:
                    yield step.shortcut

    def tensor_shapes(self, class_count: int = IMAGENET_CLASS_COUNT) -> dict[str, tuple[int, ...]]:
        """What a state dict must hold. With no classes it has no classifier."""
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in self.convolutions():
            width = layer.out_channels
            shapes[f"{layer.name}.weight"] = (width, layer.in_channels, layer.kernel, layer.kernel)
            if layer.norm:
                shapes |= {f"{layer.norm}.{tensor}": (width,) for tensor in NORM_TENSORS}
            else:
                shapes[f"{layer.name}.bias"] = (width,)
        widths = {linear: linear.out_features for linear in self.hidden}
        if class_count:
            widths[self.classifier] = class_count
        for linear, width in widths.items():
            shapes[f"{linear.name}.weight"] = (width, linear.in_features)
            shapes[f"{linear.name}.bias"] = (width,)
        return shapes


Maps = TypeVar("Maps")


class Operators(Protocol[Maps]):
    """One way to compute the trunk's steps on feature maps."""

    def convolve(self, layer: Convolution, maps: Maps, shortcut: Maps | None = None) -> Maps:
        """Convolve, add the shortcut (which may be overwritten), and apply the layer's ReLU."""

    def pool(self, layer: MaxPool, maps: Maps) -> Maps: ...


def run_trunk(trunk: Sequence[Step], maps: Maps, operators: Operators[Maps]) -> Maps:
    for step in trunk:
        if isinstance(step, Convolution):
            maps = operators.convolve(step, maps)
        elif isinstance(step, MaxPool):
            maps = operators.pool(step, maps)
        else:
            shortcut = operators.convolve(step.shortcut, maps) if step.shortcut else maps
            maps = run_trunk(step.branch[:-1], maps, operators)
            maps = operators.convolve(step.branch[-1], maps, shortcut)
    return maps


@dataclass
class Watched(Generic[Maps]):
    """Operators that show each convolution's input or output to a callback."""

    operators: Operators[Maps]
    on_input: Callable[[Convolution, Maps], None] | None = None
    on_output: Callable[[Convolution, Maps], None] | None = None

    def convolve(self, layer: Convolution, maps: Maps, shortcut: Maps | None = None) -> Maps:
        if self.on_input:
            self.on_input(layer, maps)
        maps = self.operators.convolve(layer, maps, shortcut)
        if self.on_output:
            self.on_output(layer, maps)
        return maps

    def pool(self, layer: MaxPool, maps: Maps) -> Maps:
        return self.operators.pool(layer, maps)


def _vgg(*depths: int) -> Architecture:
    trunk: list[Step] = []
    channels, position = 3, 0  # torchvision numbers its ReLUs and poolings too.
    for stage, depth in enumerate(depths):
        width = min(64 << stage, 512)
        for _ in range(depth):
            trunk.append(Convolution(f"features.{position}", 224 >> stage, channels, width))
            channels, position = width, position + 2
        trunk.append(MaxPool(2))
        position += 1
    hidden = Linear("classifier.0", 512 * 7 * 7, 4096), Linear("classifier.3", 4096, 4096)
    classifier = Linear("classifier.6", 4096, IMAGENET_CLASS_COUNT, relu=False)
    return Architecture(tuple(trunk), hidden, classifier)


def _residual(name: str, stage: int, channels: int, stride: int, bottleneck: bool) -> Residual:
    width, side = 64 << stage, 56 >> stage
    shapes = [(side * stride, channels, width, 3, stride), (side, width, width, 3, 1)]
    if bottleneck:
        shapes = [
            (side * stride, channels, width, 1, 1),
            (side * stride, width, width, 3, stride),
            (side, width, 4 * width, 1, 1),
        ]
    branch = tuple(
        Convolution(f"{name}.conv{number}", *shape, norm=f"{name}.bn{number}")
        for number, shape in enumerate(shapes, start=1)
    )
    if stride == 1 and channels == branch[-1].out_channels:
        return Residual(branch, None)
    shape = (side * stride, channels, branch[-1].out_channels, 1, stride)
    shortcut = Convolution(f"{name}.downsample.0", *shape, f"{name}.downsample.1", relu=False)
    return Residual(branch, shortcut)


def _resnet(*depths: int, bottleneck: bool) -> Architecture:
    trunk: list[Step] = [Convolution("conv1", 224, 3, 64, 7, 2, "bn1"), MaxPool(3, padding=1)]
    channels = 64
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage and not index else 1
            block = _residual(f"layer{stage + 1}.{index}", stage, channels, stride, bottleneck)
            trunk.append(block)
            channels = block.branch[-1].out_channels
    return Architecture(tuple(trunk), (), Linear("fc", channels, IMAGENET_CLASS_COUNT, relu=False))


ARCHITECTURES = {
    "vgg16": _vgg(2, 2, 3, 3, 3),
    "vgg19": _vgg(2, 2, 4, 4, 4),
    "resnet18": _resnet(2, 2, 2, 2, bottleneck=False),
    "resnet34": _resnet(3, 4, 6, 3, bottleneck=False),
    "resnet50": _resnet(3, 4, 6, 3, bottleneck=True),
    "resnet101": _resnet(3, 4, 23, 3, bottleneck=True),
}
