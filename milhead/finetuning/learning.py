"""One step: from bags of pixels, through backbone, head, pooling and loss, to new weights."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint as recomputed

from extract.networks.backbones import Checkpoint
from extract.networks.devices import fastest_float
from milhead.bags import Bags
from milhead.finetuning.augmenting import crop_and_mirror, zoom_and_mirror
from milhead.finetuning.backbones import Backbone, LayeredBackbone, TimmBackbone
from milhead.finetuning.feeding import Bag
from milhead.finetuning.processes import Processes
from milhead.finetuning.recipes import Recipe
from milhead.heads import Head, Stack
from milhead.memory import feature_budget_bytes
from milhead.normalising import Normaliser
from milhead.optimiser import R_LIMITS
from milhead.options import FinetuneOptions

_HEAD = "milhead."  # No backbone has such a tensor.
_BACKBONE_RATE = 3e-3  # As a share of each tensor's root mean square.
_HEAD_RATE = 0.5  # Over the features' width.
_SCALAR_RATE = 3e-3
_ROOT_SOFTENING = 0.05


class BagLoss(torch.nn.Module):
    """The summed loss of some whole bags. Its parameters are those that learn."""

    def __init__(
        self,
        backbone: Backbone,
        head: Head,
        normaliser: Normaliser,
        recipe: Recipe,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.backbone, self._normaliser, self._recipe = backbone, normaliser, recipe
        self.device, self._dtype = normaliser.centre.device, dtype
        self.learned = {name: backbone.tensors[name] for block in backbone.blocks for name in block}
        self.head = head.to(self.device)
        # A file's tensors come in any order, and the order of a sum decides its last bit.
        for name, tensor in sorted(self.head.tensors.items()):
            if name != "log_parameter" or head.pooling.learned:
                self.learned[_HEAD + name] = self.head.tensors[name] = torch.nn.Parameter(tensor)
        self.registered = torch.nn.ParameterList(self.learned.values())

    def features(self, pixels: Tensor, pass_frames: int) -> Tensor:
        """Beyond `pass_frames`, activations are not kept but computed again, a piece at a time."""
        inputs = self.backbone.run_frozen(pixels)
        with torch.autocast(self.device.type, self._dtype, enabled=self._dtype != torch.float32):
            if len(inputs) <= pass_frames:
                return self.backbone.run_learning(inputs).float()
            run, pieces = self.backbone.run_learning, inputs.split(pass_frames)
            return torch.cat(
                [recomputed(run, each, use_reentrant=False) for each in pieces]
            ).float()

    def forward(self, bags: Sequence[Bag], targets: np.ndarray, pass_frames: int) -> Tensor:
        pixels = torch.from_numpy(np.concatenate([bag.pixels for bag in bags]))
        raw = self.features(pixels.to(self.device), pass_frames)
        if not self._recipe.is_paper:
            # The normaliser's square root is steep near 0, where features say the least.
            sizes = raw.detach().abs()
            damping = (sizes / (sizes + _ROOT_SOFTENING * sizes.mean(1, True) + 1e-12)).sqrt()
            raw.register_hook(lambda gradient: gradient * damping)
        features = self._normaliser(raw)
        if dropout := self._recipe.dropout:
            chances = [
                np.random.default_rng(bag.dropout_seed).random((len(bag.pixels), raw.shape[1]), "f")
                for bag in bags
            ]
            is_kept = torch.from_numpy(np.concatenate(chances) >= dropout).to(self.device)
            features = features * is_kept / (1 - dropout)
        stack = Stack([self.head])
        lengths = torch.tensor([len(bag.pixels) for bag in bags], device=self.device)
        logits = stack.frame_logits(stack.linear(features))
        tags = torch.from_numpy(targets[[bag.video for bag in bags]]).to(self.device)
        return stack.loss(logits, features, Bags(lengths), tags).sum()


class Learner:
    """The network being trained, with its optimiser. `targets` is bool [videos, tags]."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        head: Head,
        normaliser: Normaliser,
        targets: np.ndarray,
        options: FinetuneOptions,
        processes: Processes,
    ) -> None:
        self._recipe = recipe = Recipe.of(options)
        self._targets, self._processes, self._rate_factor = targets, processes, options.rate_factor
        device, architecture = processes.device, checkpoint.backbone.architecture
        dtype = torch.float32 if options.precision == "fp32" else _training_float(device)
        self.size_pixels = checkpoint.preprocessing.geometry.size_pixels
        if architecture and not architecture.hidden:
            self.size_pixels = max(32, round(self.size_pixels * recipe.resnet_size_share))

        def count_blocks(block_count: int) -> int:
            return recipe.unfrozen_blocks(block_count, options)

        backbone: Backbone = (
            LayeredBackbone(checkpoint, architecture, count_blocks, self.size_pixels, device, dtype)
            if architecture
            else TimmBackbone(checkpoint, count_blocks, device)
        )
        self.loss = BagLoss(backbone, head, normaliser.to(device), recipe, dtype)
        self._start = {name: _copy(tensor) for name, tensor in self.loss.learned.items()}
        self._optimiser = self._make_optimiser()
        self._rates = [group["lr"] for group in self._optimiser.param_groups]
        self._scaler = torch.amp.GradScaler("cuda", enabled=dtype == torch.float16)
        self.pass_frames = self._frames_that_fit()
        """The most frames whose activations are held at once."""
        self._shared = DistributedDataParallel(self.loss) if processes.count > 1 else None

    def augment(self, pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        view = crop_and_mirror if self._recipe.is_paper else zoom_and_mirror
        return view(pixels, self.size_pixels, random)

    def step(self, bags: Sequence[Bag], video_count: int, progress: float) -> float:
        """Learn from this process's share of a batch of `video_count`. Gives its summed loss."""
        weight = self._processes.count / (1 if self._recipe.is_paper else video_count)
        # A process with no bag must still join in the others' sum of gradients.
        passes, total = list(self._passes(bags)) or [[self._blank_bag(1)]], 0.0
        for some in passes:
            shared = self._shared
            with shared.no_sync() if shared and some is not passes[-1] else nullcontext():
                loss = (shared or self.loss)(some, self._targets, self.pass_frames) * bool(bags)
                self._scaler.scale(loss * weight).backward()
            total += loss.detach()

        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * self._rate_factor * self._recipe.rate_share(progress)
        self._scaler.unscale_(self._optimiser)
        if not self._recipe.is_paper:
            torch.nn.utils.clip_grad_norm_(self.loss.parameters(), 1.0, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        if self.loss.head.pooling.learned:
            self.loss.head.tensors["log_parameter"].data.clamp_(*map(math.log, R_LIMITS))
        return float(total)

    def result(self) -> dict[str, Tensor]:
        """What the tensors that learn would be, if training ended here."""
        learned, share = self.loss.learned, self._recipe.kept_share
        return {
            name: start.lerp(_copy(learned[name]), share) for name, start in self._start.items()
        }

    def assemble(self, result: dict[str, Tensor]) -> tuple[dict[str, np.ndarray], Head]:
        """The backbone's whole state dict, and the head, with a `result` in them."""
        result = self._start | result
        tensors = {
            name: result.get(name, tensor).detach().cpu().contiguous().numpy()
            for name, tensor in self.loss.backbone.tensors.items()
        }
        head = self.loss.head.to(torch.device("cpu"))
        changed = {name: result.get(_HEAD + name, each) for name, each in head.tensors.items()}
        return tensors, replace(head, tensors=changed)

    def state(self) -> dict[str, Tensor]:
        state = {f"weights/{name}": tensor for name, tensor in self.loss.learned.items()}
        for name, tensor in self.loss.learned.items():
            state |= {
                f"{kind}/{name}": each for kind, each in self._optimiser.state[tensor].items()
            }
        for name, value in self._scaler.state_dict().items():
            state[f"scaler/{name}"] = torch.tensor(value)
        return {name: each.detach().cpu().contiguous() for name, each in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        scaler = self._scaler.state_dict()
        for key, value in state.items():
            kind, _, name = key.partition("/")
            if kind == "scaler":
                scaler[name] = value.item()
                continue
            tensor = self.loss.learned[name]
            if kind == "weights":
                tensor.data.copy_(value)
            else:  # A fused optimiser needs its moments laid out as the weights are.
                room = tensor.new_empty(()) if kind == "step" else torch.empty_like(tensor)
                self._optimiser.state[tensor][kind] = room.copy_(value)
        self._scaler.load_state_dict(scaler)

    def _make_optimiser(self) -> torch.optim.Optimizer:
        learned = self.loss.learned
        if self._recipe.is_paper:
            groups = [
                {"params": [tensor], "weight_decay": 0 if name.endswith("log_parameter") else 5e-4}
                for name, tensor in learned.items()
            ]
            return torch.optim.SGD(groups, lr=1e-6, momentum=0.9)

        def rate(name: str, start: Tensor) -> float:
            if name.startswith(_HEAD):
                return _HEAD_RATE / max(start.shape[1], 64) if start.ndim == 2 else _SCALAR_RATE
            # Networks and their layers differ tenfold in scale, and Adam's steps do not.
            return _BACKBONE_RATE * float(start.square().mean().sqrt())

        groups = [
            {"params": [learned[n]], "lr": rate(n, start)} for n, start in self._start.items()
        ]
        return torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)

    def _passes(self, bags: Sequence[Bag]) -> Iterator[list[Bag]]:
        """Whole bags, as many at a time as fit."""
        some: list[Bag] = []
        for bag in bags:
            if some and sum(len(each.pixels) for each in (*some, bag)) > self.pass_frames:
                yield some
                some = []
            some.append(bag)
        if some:
            yield some

    def _blank_bag(self, frame_count: int) -> Bag:
        return Bag(0, np.zeros((frame_count, self.size_pixels, self.size_pixels, 3), np.uint8), 0)

    def _frames_that_fit(self) -> int:
        """From what autograd saves for one more frame, with as much again for its gradients."""

        def saved_bytes(frame_count: int) -> int:
            sizes: list[int] = []
            pixels = torch.from_numpy(self._blank_bag(frame_count).pixels).to(self.loss.device)
            with torch.autograd.graph.saved_tensors_hooks(
                lambda tensor: sizes.append(tensor.nbytes), lambda _: torch.empty(0)
            ):
                self.loss.features(pixels, frame_count)
            return sum(sizes)

        free_bytes = feature_budget_bytes(self.loss.device)
        if (
            self.loss.device.type == "cpu"
        ):  # Shared with other processes, and with frames in waiting.
            free_bytes //= 2 * self._processes.count_on_machine
        # Gradients, two moments, and the rounded weights with theirs, are yet to be allocated.
        free_bytes -= 4 * sum(tensor.nbytes for tensor in self._start.values())
        return max(1, free_bytes // max(1, 2 * (saved_bytes(2) - saved_bytes(1))))


def _training_float(device: torch.device) -> torch.dtype:
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float32 if device.type == "mps" else fastest_float(device)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
