"""AdamW for a stack of heads, with a running average of their weights."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adamw import adamw  # The classes in torch.optim import the compiler: over 1 s.

from milhead.heads import Head

R_LIMITS = (0.1, 100.0)
_AVERAGED_SHARE = 0.4  # The average's memory, as a share of the steps so far.


@dataclass
class _State:
    tensor: Tensor
    average: Tensor
    moments: tuple[Tensor, Tensor]
    step: Tensor


class Optimiser:
    """Rates are constant and the weights are averaged, so every step is a good one to stop at."""

    def __init__(self, heads: list[Head], feature_dim: int, steps_per_epoch: int) -> None:
        self.step_count = 0
        self.averages = {head: head.to(head.parameter.device) for head in heads}
        # A step moves a logit by about rate × dim, so this rate suits features of any width.
        # A large set takes smaller steps: it has more of them, and their noise would dominate.
        self._weight_rate = 10 / max(feature_dim, 64) * min(13 / steps_per_epoch, 1) ** 0.75
        # Weights fade over a fixed number of epochs, which holds back small sets the most.
        self._weight_decay = 0.05 / max(steps_per_epoch, 12) / self._weight_rate
        self._states = {
            (head, name): _State(
                tensor.requires_grad_(),
                self.averages[head].tensors[name],
                (torch.zeros_like(tensor), torch.zeros_like(tensor)),
                tensor.new_zeros(()),
            )
            for head in heads
            for name, tensor in head.tensors.items()
            if name != "log_parameter" or head.pooling.learned
        }

    @torch.no_grad()
    def step(self) -> None:
        """Use up the gradients. A head that has none, because it has stopped, is left alone."""
        self.step_count += 1
        schedules = {  # Rate and weight decay.
            "weight": (self._weight_rate, self._weight_decay),
            "bias": (0.02, 0.0),
            # r must rise early, or the layer learns to spread a tag over the whole video.
            "log_parameter": (0.037 / (1 + self.step_count / 50), 0.0),
            "attention_hidden": (self._weight_rate / 10, self._weight_decay),
            "attention_out": (0.01, 0.0),
        }
        for wanted, (rate, decay) in schedules.items():
            states = [
                state
                for (_, name), state in self._states.items()
                if name == wanted and state.tensor.grad is not None
            ]
            if not states:
                continue
            adamw(
                [state.tensor for state in states],
                [state.tensor.grad for state in states],  # type: ignore[misc]
                [state.moments[0] for state in states],
                [state.moments[1] for state in states],
                [],
                [state.step for state in states],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )
            for state in states:
                state.tensor.grad = None
                if wanted == "log_parameter":
                    state.tensor.clamp_(*map(math.log, R_LIMITS))
                state.average.lerp_(state.tensor, 1 / (1 + _AVERAGED_SHARE * (self.step_count - 1)))
