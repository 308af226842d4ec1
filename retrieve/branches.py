"""The two branches, which bring items and sentences into one space."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag, normalize

from retrieve.gru import Gru
from retrieve.inputs import Inputs
from retrieve.recipes import Architecture, Regularisers

_NO_REGULARISERS = Regularisers()
_STATISTICS_ROWS = 16_384
_EMBEDDED_AT_ONCE = 4096


class Standardiser(nn.Module):
    """Centres each value, and gives each part of a concatenation a deviation of 1 as a whole."""

    centre: Tensor
    scale: Tensor

    def __init__(self, part_dims: Sequence[int]) -> None:
        super().__init__()
        self.part_dims = list(part_dims)
        self.register_buffer("centre", torch.zeros(sum(part_dims)))
        self.register_buffer("scale", torch.ones(sum(part_dims)))

    def fit(self, rows: Tensor) -> None:
        if not self.part_dims:
            return
        sample = rows[:: -(-len(rows) // _STATISTICS_ROWS)].float()
        self.centre.copy_(sample.mean(0))
        variances = sample.var(0, correction=0).split(self.part_dims)
        for scale, variance in zip(self.scale.split(self.part_dims), variances, strict=True):
            scale.fill_(float(variance.mean().clamp_min(1e-10).rsqrt()))

    def forward(self, rows: Tensor) -> Tensor:
        return rows.to(torch.float32, copy=True).sub_(self.centre).mul_(self.scale)


class RowGru(nn.Module):
    """The last state after an item's rows."""

    dim = 512

    def __init__(self, block_dims: Sequence[int]) -> None:
        super().__init__()
        self.standardise, self.gru = Standardiser(block_dims), Gru(sum(block_dims), self.dim)

    def forward(self, rows: Tensor, lengths: Tensor) -> Tensor:
        return self.gru(self.standardise(rows), lengths)


def _word_vectors(word_count: int, dim: int, deviation: float) -> nn.Parameter:
    vectors = torch.empty(word_count, dim)
    # On the meta device, where stored weights are about to come, drawing imports the compiler.
    return nn.Parameter(vectors if vectors.is_meta else vectors.normal_(0, deviation))


class WordGru(nn.Module):
    """The last state after a sentence's words."""

    dim = 256

    def __init__(self, word_count: int) -> None:
        super().__init__()
        self.vectors, self.gru = _word_vectors(word_count, 300, 1.0), Gru(300, self.dim)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        return self.gru(embedding(words, self.vectors), lengths)


class WordBag(nn.Module):
    """The sum of a sentence's learned word vectors, over the root of their number."""

    dim = 256

    def __init__(self, word_count: int, dropout: float) -> None:
        super().__init__()
        self.vectors, self.dropout = _word_vectors(word_count, self.dim, 0.1), dropout

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        chances = torch.rand(len(words), device=words.device) if self.training else None
        is_kept = None if chances is None else (chances >= self.dropout).float()
        sums = embedding_bag(
            words, self.vectors, lengths.cumsum(0) - lengths, mode="sum", per_sample_weights=is_kept
        )
        return sums * lengths.clamp_min(1).rsqrt()[:, None]


class Branch(nn.Module):
    """FC → ReLU → dropout → FC → unit length on the concatenated inputs, with one batch norm."""

    def __init__(
        self,
        fixed_dims: Sequence[int],
        readers: dict[str, RowGru | WordGru | WordBag],
        architecture: Architecture,
        noise: float,
        dropout: float,
    ) -> None:
        super().__init__()
        self.standardise, self.readers = Standardiser(fixed_dims), nn.ModuleDict(readers)
        self.noise = noise
        input_dim = sum(fixed_dims) + sum(reader.dim for reader in readers.values())
        hidden_dim, self.dim = architecture.hidden_dim, architecture.embedding_dim
        self.hidden, self.output = nn.Linear(input_dim, hidden_dim), nn.Linear(hidden_dim, self.dim)
        self.dropout, self.norm_is_last = nn.Dropout(dropout), architecture.norm_after == "output"
        self.norm = nn.BatchNorm1d(self.dim if self.norm_is_last else hidden_dim)
        self.shortcut = nn.Linear(input_dim, self.dim) if architecture.has_shortcut else None

    def fit_scales(self, inputs: Inputs) -> None:
        """Measure the training inputs' means and deviations."""
        self.standardise.fit(inputs.fixed)
        for reader in self.readers.values():
            if isinstance(reader, RowGru):
                reader.standardise.fit(inputs.steps)

    def forward(self, inputs: Inputs) -> Tensor:
        """float32 [n, dim]"""
        values = self.standardise(inputs.fixed)
        if read := [reader(inputs.steps, inputs.lengths) for reader in self.readers.values()]:
            values = torch.cat([values, *read], dim=1)
        if self.training and self.noise:
            values = values.add(torch.randn_like(values), alpha=self.noise)
        hidden = self.hidden(values) if self.norm_is_last else self.norm(self.hidden(values))
        embedded = self.output(self.dropout(hidden.relu_())).float()
        if self.norm_is_last:
            embedded = self.norm(embedded)
        return normalize(embedded + self.shortcut(values) if self.shortcut else embedded)

    @torch.no_grad()
    def embed(self, inputs: Inputs) -> Tensor:
        """Any number of inputs, on the branch's device, as after training."""
        device = self.hidden.weight.device
        self.eval()
        parts = torch.arange(len(inputs)).split(_EMBEDDED_AT_ONCE)
        embedded = [self(inputs.take(part, device)) for part in parts if len(part)]
        return torch.cat([torch.empty(0, self.dim, device=device), *embedded])


class Branches(nn.Module):
    def __init__(
        self,
        architecture: Architecture,
        block_dims: Sequence[int],
        fixed_text_dims: Sequence[int],
        word_count: int,
        regularisers: Regularisers = _NO_REGULARISERS,
    ) -> None:
        super().__init__()
        aggregation, text = architecture.aggregation, architecture.text
        pooled_dims = [dim for name in aggregation if name != "gru" for dim in block_dims]
        self.item = Branch(
            pooled_dims,
            {"gru": RowGru(block_dims)} if "gru" in aggregation else {},
            architecture,
            regularisers.item_noise,
            regularisers.dropout,
        )
        readers: dict[str, RowGru | WordGru | WordBag] = {}
        if "words" in text:
            readers["words"] = WordBag(word_count, regularisers.word_dropout)
        if "gru" in text:
            readers["gru"] = WordGru(word_count)
        self.text = Branch(
            fixed_text_dims, readers, architecture, regularisers.text_noise, regularisers.dropout
        )
