"""The videos that training may see, normalised once and served as batches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from extract.errors import InputError
from extract.networks.devices import fastest_float
from extract.networks.threads import keep_freed_memory
from extract.store.cache import FeatureCache
from milhead.bags import Bags
from milhead.blocks import BlockReader, feature_bytes, sample_frames
from milhead.heads import Head, Stack, product_rows
from milhead.memory import feature_budget_bytes
from milhead.normalising import Normaliser
from milhead.predictions import Predictions
from milhead.scoring import Reading, score_blocks


@dataclass(frozen=True)
class Batch:
    positions: Tensor
    """Each video's place among the training data."""
    features: Tensor
    """The bags' rows, and a few spare ones that save the product a copy."""
    bags: Bags
    targets: Tensor


class TrainingData:
    """Some videos of a cache with their tags, bool [videos, tags], for any number of runs."""

    def __init__(
        self,
        cache: FeatureCache,
        indices: np.ndarray,
        targets: np.ndarray,
        device: torch.device,
        context_seconds: float,
    ) -> None:
        self.cache, self.indices, self.targets, self.device = cache, indices, targets, device
        self.reading = Reading(context_seconds, int(cache.frame_counts[indices].max()))
        keep_freed_memory()
        # Gradients underflow in float16, so products use bfloat16 or else float32.
        has_bfloat16 = fastest_float(device) == torch.bfloat16 or (
            device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        self.product_dtype = torch.bfloat16 if has_bfloat16 else torch.float32
        self._storage_dtype = torch.bfloat16 if has_bfloat16 else torch.float16

        budget_bytes = feature_budget_bytes(device)
        sample = sample_frames(cache, indices, budget_bytes // 4).to(device)
        if len(sample) > 1 and torch.equal(sample[1:], sample[:-1]):
            raise InputError(
                f"{cache.path}: the training videos' frames all have the same features, so there "
                "is nothing to learn from. Check the videos or, for features of your own, that "
                "their values differ as float16, which takes anything under 3e-8 for zero"
            )
        self.normaliser = Normaliser.fit(sample)
        self.variances = self.normaliser(sample[:: 1 + len(sample) // 2000]).square().mean(0)

        own_bytes = min(int(feature_bytes(cache, indices).sum()), budget_bytes * 5 // 6)
        self.spare_bytes = budget_bytes - own_bytes
        self.own_reader = BlockReader(
            cache, indices, self.normaliser, self._storage_dtype, own_bytes
        )

    def reader(self, indices: np.ndarray) -> BlockReader:
        """Other videos of the cache, or some of these, normalised alike."""
        return BlockReader(
            self.cache, indices, self.normaliser, self._storage_dtype, self.spare_bytes
        )

    def predict(self, heads: Sequence[Head], indices: np.ndarray) -> list[Predictions]:
        """Each head's scores for these videos of the cache."""
        parts = self.predict_parts(heads, self.reader(indices))
        return [Predictions.join(of_head) for of_head in zip(*parts, strict=True)]

    def predict_parts(
        self, heads: Sequence[Head], reader: BlockReader
    ) -> Iterator[list[Predictions]]:
        """Each head's scores for the reader's videos, a few videos at a time."""
        durations_seconds = self.cache.durations_seconds[reader.indices]
        for scores in score_blocks(Stack(heads), reader.blocks(), self.reading):
            yield [Predictions.of(scores, durations_seconds, at) for at in range(len(heads))]

    def batches(
        self, is_used: np.ndarray, batch_videos: int, random: np.random.Generator
    ) -> Iterator[Batch]:
        """Shuffled epochs, without end. A batch's features last until the next is drawn."""
        # Reusing one buffer saves the page faults of a large allocation at every step.
        buffer = torch.empty(0, dtype=self._storage_dtype, device=self.device)
        targets = torch.as_tensor(self.targets, device=self.device)
        while True:
            for block in self.own_reader.blocks(random):
                order = random.permutation(np.flatnonzero(is_used[block.positions.cpu().numpy()]))
                if not len(order):
                    continue
                batch_count = math.ceil(len(order) / batch_videos)
                for chosen in torch.as_tensor(order, device=self.device).tensor_split(batch_count):
                    bags, rows = block.bags.select(chosen)
                    rows = pad(rows, (0, product_rows(len(rows)) - len(rows)))
                    features = torch.index_select(block.features, 0, rows, out=buffer.resize_(0))
                    positions = block.positions[chosen]
                    yield Batch(
                        positions, features.to(self.product_dtype), bags, targets[positions]
                    )
