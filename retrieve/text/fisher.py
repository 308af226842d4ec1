"""The paper's text feature: word vectors → ICA → HGLMM → Fisher vector → power, L2 → PCA."""

import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from extract.errors import InputError
from retrieve.text.features import Stored, checked, restoring
from retrieve.text.hglmm import Mixture, fit_mixture
from retrieve.text.ica import fit_unmixing, unmix
from retrieve.text.pca import Projection, fit_projection
from retrieve.text.vectors import OPTION, WordVectors, load_vectors, restore_vectors
from retrieve.text.words import split_words

logger = logging.getLogger(__name__)

VERSION = 1
MOST_FITTED_WORDS = 100_000
MOST_PCA_SENTENCES = 30_000
_BATCH_SENTENCES = 2048


def fisher_vectors(mixture: Mixture, points: Tensor, sentences: Sequence[Sequence[int]]) -> Tensor:
    """[sentences, 2KD], for sentences that list their N words as rows of points [words, D].

    Each value is a gradient of the log-likelihood over the root of its Fisher information F.
    With z = (x − location) / scale, and sums over the words:

        μ:  ΣT z / √(Nτ)         σ:  ΣT (z² − 1) / √(2Nτ)
        m:  ΣT sgn z / √(Nτ)     s:  ΣT (|z| − 1) / √(Nτ)       sgn 0 = +1

    Locations come first, then scales. A sentence of no words gives zeros.
    """
    components, dimensions = mixture.location.shape
    words = torch.tensor([word for sentence in sentences for word in sentence], dtype=torch.long)
    bounds = torch.tensor([0, *accumulate(map(len, sentences))])
    weights = mixture.posteriors(points) / mixture.weight.sqrt()  # [words, K]: T/√τ
    vectors = points.new_empty(len(sentences), 2, components, dimensions)
    for k, b in enumerate(mixture.is_laplacian):
        z = (points - mixture.location[k]) / mixture.scale[k]  # [words, D]
        of_location = torch.where(b, 1 - 2 * (z < 0).to(z.dtype), z)
        of_scale = torch.where(b, z.abs() - 1, (z.square() - 1) / 2**0.5)
        for part, terms in enumerate([of_location, of_scale]):
            vectors[:, part, k] = embedding_bag(
                words, terms * weights[:, k, None], bounds[:-1], mode="sum"
            )
    return vectors.flatten(1).div_(bounds.diff().clamp(min=1).to(points.dtype).sqrt()[:, None])


def power_normalise(vectors: Tensor) -> Tensor:
    """sign(v)√|v|, then unit length."""
    roots = vectors.abs().sqrt_().copysign_(vectors)
    return normalize(roots, out=roots)


@dataclass(frozen=True)
class FisherEncoder:
    """Sentences to normalised Fisher vectors, before PCA."""

    words: WordVectors
    unmixing: Tensor  # [D, width]
    mixture: Mixture

    @property
    def dim(self) -> int:
        return 2 * self.mixture.location.numel()

    def batches(self, sentences: Sequence[str]) -> Iterator[tuple[slice, Tensor]]:
        """Rows of the sentences and their vectors. Unknown words are skipped."""
        for start in range(0, len(sentences), _BATCH_SENTENCES):
            rows = slice(start, start + _BATCH_SENTENCES)
            split = [split_words(sentence) for sentence in sentences[rows]]
            known = sorted(filter(self.words.knows, set().union(*split)))
            places = {word: place for place, word in enumerate(known)}
            numbered = [[places[word] for word in words if word in places] for words in split]
            points = unmix(self.words.vectors(known), self.unmixing)
            yield rows, power_normalise(fisher_vectors(self.mixture, points, numbered))


@dataclass(frozen=True)
class FisherText:
    """Fisher vectors after PCA. The stored form needs neither the vectors' file nor the hub."""

    encoder: FisherEncoder
    projection: Projection
    device: torch.device

    @classmethod
    def fit(
        cls,
        sentences: Sequence[str],
        *,
        vectors: str | None,
        dim: int,
        seed: int,
        device: torch.device,
    ) -> Self:
        """Fit on training sentences. `dim` is held to the number of directions that they span.

        `vectors` is a word2vec or GloVe file, or a hub model; None is the default model.
        """
        if dim < 1:
            raise InputError(f"Fisher vectors cannot be reduced to {dim} values. Give 1 or more")
        distinct = list(dict.fromkeys(sentences))
        used = {word for sentence in distinct for word in split_words(sentence)}
        words = load_vectors(vectors, used)
        known = sum(map(words.knows, used))
        if not known:
            raise InputError(
                f"{words.source} has none of the captions' {len(used)} words. "
                f"Give {OPTION} word vectors in the captions' language"
            )
        level = logging.INFO if 2 * known >= len(used) else logging.WARNING
        logger.log(level, "%s has %d of the captions' %d words", words.source, known, len(used))
        encoder = _fit_encoder(words, seed)
        sample = _sample(distinct, MOST_PCA_SENTENCES, seed)
        logger.info("Fitting PCA to the Fisher vectors of %d captions", len(sample))
        full = torch.empty(len(sample), encoder.dim, dtype=torch.float16)
        for rows, batch in encoder.batches(sample):
            full[rows] = batch
        projection = fit_projection(full, dim, seed, device)
        if not len(projection.axes):
            raise InputError(
                f"the training captions all have the same words, of those in {words.source}. "
                "Give captions that tell the items apart"
            )
        return cls(encoder, projection, device)

    @property
    def dim(self) -> int:
        return len(self.projection.axes)

    def knows(self, word: str) -> bool:
        return self.encoder.words.knows(word)

    def __call__(self, sentences: Sequence[str]) -> Tensor:
        features = torch.empty(len(sentences), self.dim)
        for rows, batch in self.encoder.batches(sentences):
            features[rows] = self.projection(batch, self.device)
        return features

    def stored(self) -> Stored:
        settings, tensors = self.encoder.words.stored()
        mixture = self.encoder.mixture
        tensors |= {
            "unmixing": self.encoder.unmixing,
            "mixture_weight": mixture.weight,
            "mixture_is_laplacian": mixture.is_laplacian,
            "mixture_location": mixture.location,
            "mixture_scale": mixture.scale,
            "pca_mean": self.projection.mean,
            "pca_axes": self.projection.axes,
        }
        return {"version": VERSION, "vectors": settings}, {
            name: tensor.contiguous() for name, tensor in tensors.items()
        }

    @classmethod
    def restore(
        cls, settings: Mapping[str, Any], tensors: Mapping[str, Tensor], device: torch.device
    ) -> Self:
        with restoring("Fisher vector model", settings, VERSION):
            words = restore_vectors(settings["vectors"], tensors)
            unmixing = checked(tensors, "unmixing", None, words.table.shape[1])
            weight = checked(tensors, "mixture_weight", None).float()
            shape = len(weight), len(unmixing)
            mixture = Mixture(
                weight,
                checked(tensors, "mixture_is_laplacian", *shape).bool(),
                checked(tensors, "mixture_location", *shape).float(),
                checked(tensors, "mixture_scale", *shape).float(),
            )
            if weight.min() <= 0 or mixture.scale.min() <= 0:
                raise ValueError("a weight or scale of its mixture is not positive")
            encoder = FisherEncoder(words, unmixing, mixture)
            projection = Projection(
                checked(tensors, "pca_mean", encoder.dim).float(),
                checked(tensors, "pca_axes", None, encoder.dim).half(),
            )
        return cls(encoder, projection, device)


def _fit_encoder(words: WordVectors, seed: int) -> FisherEncoder:
    vectors = words.vectors(_sample(words.vocabulary, MOST_FITTED_WORDS, seed))
    logger.info("Fitting ICA and the mixture to %d word vectors", len(vectors))
    try:
        unmixing = fit_unmixing(vectors, seed)
    except ValueError as error:
        raise InputError(f"{words.source}: {error}. Give other vectors with {OPTION}") from error
    return FisherEncoder(words, unmixing, fit_mixture(unmix(vectors, unmixing), seed))


def _sample(texts: list[str], most: int, seed: int) -> list[str]:
    return texts if len(texts) <= most else random.Random(seed).sample(texts, most)
