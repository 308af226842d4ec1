"""The training loop of the two branches."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from extract.errors import InputError
from extract.networks.devices import fastest_float
from retrieve.branches import Branches, WordBag
from retrieve.hubs import HubBank
from retrieve.inputs import Inputs
from retrieve.losses import dspe, info_nce
from retrieve.ranking import first_hit_ranks, recalls
from retrieve.recipes import TEMPERATURE, Recipe

_WARM_UP_STEPS = 20
_LEAST_STEPS_BETWEEN_CHECKS = 10
_WORD_RATE_FACTOR = 10  # A word's vector is in few of the batches.


@dataclass(frozen=True, eq=False)
class Examples:
    items: Inputs
    texts: Inputs
    owners: Tensor
    """For each text its item, never decreasing. Every item has one."""


@dataclass(frozen=True)
class Check:
    """The state of training after an epoch, or after a few short ones."""

    step: int
    epoch: float
    loss: float
    val: dict[str, float] | None
    """From sentence to item: r1, r5, r10, and the mean reciprocal rank as mrr."""


OnCheck = Callable[[Check, int], None]
"""Is also told how many steps the run has."""


def fit(
    branches: Branches,
    recipe: Recipe,
    train: Examples,
    val: Examples | None,
    device: torch.device,
    on_check: OnCheck | None = None,
) -> tuple[list[Check], Check]:
    """Train in place, drawing on torch's random state. Gives all checks, and the one kept."""
    batches = _Batches(train.owners, recipe.batch_pairs)
    epoch_steps = math.ceil(len(train.owners) / len(batches.owners))
    step_count = max(recipe.epochs * epoch_steps, recipe.least_steps)
    check_steps = epoch_steps * math.ceil(_LEAST_STEPS_BETWEEN_CHECKS / epoch_steps)
    optimiser = _optimiser(branches, recipe)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: _rate_factor(recipe, step, step_count)
    )
    owners = batches.owners.to(device)
    is_bfloat16 = fastest_float(device) == torch.bfloat16
    history: list[Check] = []
    losses, best_mrr, best_state = [], -1.0, None
    for step, (items, texts) in zip(range(1, step_count + 1), batches, strict=False):
        branches.train()
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bfloat16):
            x = branches.item(train.items.take(items, device))
            y = branches.text(train.texts.take(texts, device))
        loss = _loss(recipe, x, y, owners)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.detach())
        if step % check_steps and step < step_count:
            continue
        mean_loss, losses = float(torch.stack(losses).mean()), []
        if not math.isfinite(mean_loss):
            raise InputError(
                f"Training diverged by step {step} with {recipe.describe()}. "
                "Try another --loss, or a lower --alpha4"
            )
        scores = _validate(branches, recipe, train, val) if val else None
        check = Check(step, step / epoch_steps, mean_loss, scores)
        history.append(check)
        if not (recipe.keeps_best and check.val):
            kept = check
        elif check.val["mrr"] >= best_mrr:
            kept, best_mrr = check, check.val["mrr"]
            best_state = copy.deepcopy(branches.state_dict())
        if on_check:
            on_check(check, step_count)
    if best_state:
        branches.load_state_dict(best_state)
    branches.eval()
    return history, kept


class _Batches:
    """Batches of one size without end. Each has distinct items, and two texts of each where it can,
    so that the loss between sentences has positives.
    """

    def __init__(self, owners: Tensor, batch_pairs: int) -> None:
        self._counts = owners.bincount()
        self._starts = self._counts.cumsum(0) - self._counts
        self._texts_each = min(int(self._counts.max()), 2)
        item_count = len(self._counts)
        self._size = item_count // math.ceil(item_count / (batch_pairs // self._texts_each))
        self.owners = torch.arange(self._size).repeat_interleave(self._texts_each)
        """For each text of a batch, its item's place in the batch."""

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            order = torch.randperm(len(self._counts))
            for items in order[len(order) % self._size :].split(self._size):
                counts = self._counts[items]
                draws = torch.randint(2**62, (2, self._size))
                first = draws[0] % counts
                second = (first + 1 + draws[1] % (counts - 1).clamp_min(1)) % counts
                places = torch.stack([first, second][: self._texts_each], dim=1)
                yield items, (self._starts[items, None] + places).flatten()


def _loss(recipe: Recipe, x: Tensor, y: Tensor, owners: Tensor) -> Tensor:
    if recipe.loss == "infonce":
        return info_nce(x, y, owners, TEMPERATURE)
    return dspe(x, y, owners, recipe.margin, recipe.alpha_4 if recipe.loss == "dspe++" else 0.0)


def _optimiser(branches: Branches, recipe: Recipe) -> torch.optim.Optimizer:
    rate, decay = recipe.rate, recipe.weight_decay
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(branches.parameters(), rate, 0.9, weight_decay=decay, fused=True)
    words = [each.vectors for each in branches.modules() if isinstance(each, WordBag)]
    others = [each for each in branches.parameters() if all(each is not word for word in words)]
    quicker = {"lr": rate * _WORD_RATE_FACTOR, "weight_decay": decay / _WORD_RATE_FACTOR}
    groups: list[dict[str, Any]] = [{"params": others}, {"params": words, **quicker}]
    return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)


def _rate_factor(recipe: Recipe, step: int, step_count: int) -> float:
    done = step / step_count
    if recipe.rate_drops is not None:
        return 0.1 ** sum(done >= share for share in recipe.rate_drops)
    warmth = min((step + 1) / min(_WARM_UP_STEPS, step_count / 5), 1)
    return warmth * (1 + math.cos(math.pi * done)) / 2


def _validate(
    branches: Branches, recipe: Recipe, train: Examples, val: Examples
) -> dict[str, float]:
    texts, items = branches.text.embed(val.texts), branches.item.embed(val.items)
    if recipe.corrects_hubs:
        hubs = HubBank.of_training(branches, train.items, train.texts)
        texts, items = hubs.extend_texts(texts), hubs.extend_items(items)
    ranks = first_hit_ranks(texts, items, (np.arange(len(val.owners)), val.owners.numpy()))
    return {**recalls(ranks), "mrr": float(np.mean(1 / ranks))}
