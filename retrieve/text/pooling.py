"""How a sentence-transformers model asks for its token states to become one vector."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from extract.errors import InputError

_USUAL_MAX_TOKENS = 512


def _mean(states: Tensor, weights: Tensor, power: float = 1) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1) ** power


# From states [batch, tokens, width] and mask [batch, tokens, 1]. In the order that they are joined.
_POOLS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -1e9).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: _mean(states, mask, 0.5),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: _mean(states, mask * (mask.flip(1).cumsum(1).flip(1) == 1)),
}
_FLAGS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens")
_MODES_BY_FLAG = dict(zip((*_FLAGS, "lasttoken"), _POOLS, strict=True))


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...]
    width: int
    max_tokens: int
    lower_case: bool

    @property
    def dim(self) -> int:
        return self.width * len(self.modes)

    def __call__(self, states: Tensor, mask: Tensor) -> Tensor:
        """[batch, tokens, width] and [batch, tokens] to [batch, dim]."""
        return torch.cat([_POOLS[mode](states, mask[..., None]) for mode in self.modes], 1)


def read_pooling(folder: Path, option: str) -> Pooling:
    """The model's own settings. A plain transformers model has none, and gets the mean."""

    def read(name: str) -> Any:
        return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}

    try:
        config, own = read("config.json"), read("sentence_bert_config.json")
        if config.get("is_encoder_decoder"):
            raise ValueError("it has a decoder")
        modes = ["mean"]
        for module in read("modules.json"):
            kind = module["type"].rpartition(".")[2]
            if kind == "Pooling":
                modes = _modes(read(f"{module['path']}/config.json"))
            elif kind not in ("Transformer", "Normalize"):
                raise ValueError(f"it has a {kind} module, which milhead does not run")
        limit = own.get("max_seq_length") or min(
            read("tokenizer_config.json").get("model_max_length") or math.inf,
            config.get("max_position_embeddings") or math.inf,
            _USUAL_MAX_TOKENS,
        )
        width = config.get("hidden_size") or config.get("dim") or config["n_embd"]
        return Pooling(tuple(modes), int(width), int(limit), bool(own.get("do_lower_case")))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        reason = f"its settings lack {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{folder} cannot encode sentences: {reason}. Give {option} a model that is an "
            "encoder followed by pooling, such as sentence-transformers/all-mpnet-base-v2"
        ) from error


def _modes(config: dict[str, Any]) -> list[str]:
    """Older models have a flag for each mode, newer ones a name or a list of names."""
    flagged = [mode for flag, mode in _MODES_BY_FLAG.items() if config.get(f"pooling_mode_{flag}")]
    named = config.get("pooling_mode") or flagged
    modes = [named] if isinstance(named, str) else list(named)
    if not modes or not _POOLS.keys() >= set(modes):
        raise ValueError(f"its pooling, {modes}, is unknown")
    return modes
