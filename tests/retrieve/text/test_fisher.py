import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Laplace, Normal

from extract.errors import InputError
from retrieve.text import fisher
from retrieve.text.fisher import FisherText, fisher_vectors, power_normalise
from retrieve.text.hglmm import Mixture
from retrieve.text.vectors import load_vectors

CPU = torch.device("cpu")
WORDS = [f"w{number}" for number in range(120)]
SENTENCES = [" ".join(np.random.default_rng(seed).choice(WORDS[:60], 5)) for seed in range(50)]


def write_vectors(folder, vectors):
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(WORDS, vectors, strict=False)]
    (folder / "vectors.txt").write_text("\n".join(lines))
    return str(folder / "vectors.txt")


def fit(sentences, vectors, dim=12):
    return FisherText.fit(sentences, vectors=str(vectors), dim=dim, seed=0, device=CPU)


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    values = np.random.default_rng(0).laplace(size=(120, 6))
    return write_vectors(tmp_path_factory.mktemp("vectors"), values)


@pytest.fixture(scope="module")
def fitted(vectors):
    return fit(SENTENCES, vectors)


@given(st.integers(0, 2**16), st.lists(st.integers(0, 5), min_size=1, max_size=8))
def test_fisher_vectors_are_autograds_gradients_after_normalising(seed, sentence):
    random = np.random.default_rng(seed)
    points, b = torch.tensor(random.normal(size=(6, 4))), torch.tensor(random.random((3, 4)) < 0.5)
    weight = torch.tensor(random.dirichlet([2, 2, 2]))
    location = torch.tensor(random.normal(size=(3, 4)), requires_grad=True)
    scale = torch.tensor(random.uniform(0.5, 2, (3, 4)), requires_grad=True)
    x = points[sentence, None]
    logs = torch.where(b, Laplace(location, scale).log_prob(x), Normal(location, scale).log_prob(x))
    (weight.log() + logs.sum(2)).logsumexp(1).sum().backward()
    information = len(sentence) * weight[:, None] / scale.detach() ** 2
    of_scale = scale.grad / torch.where(b, information, 2 * information).sqrt()
    expected = torch.cat([location.grad / information.sqrt(), of_scale]).flatten().numpy()

    mixture = Mixture(weight, b, location.detach(), scale.detach())
    found = fisher_vectors(mixture, points, [[0, 1], [], sentence])
    assert np.allclose(found[2], expected)
    roots = np.sign(expected) * np.sqrt(abs(expected))
    normalised = power_normalise(found)
    assert np.allclose(normalised[2], roots / np.linalg.norm(roots), atol=1e-7)
    assert not normalised[1].any()


def test_the_sign_of_zero_is_plus_one():
    one = torch.ones(1, 1)
    assert fisher_vectors(Mixture(one[0], one.bool(), one, one), one, [[0]]).tolist() == [[1, -1]]


def test_a_sentence_does_not_depend_on_its_batch(fitted, monkeypatch):
    monkeypatch.setattr(fisher, "_BATCH_SENTENCES", 7)
    together = fitted(SENTENCES[:20])
    assert (together.shape, together.dtype) == ((20, 12), torch.float32)
    alone = torch.cat([fitted([sentence]) for sentence in SENTENCES[:20]])
    assert torch.allclose(alone, together, atol=0.002)
    assert fitted([]).shape == (0, 12)


def test_unknown_words_are_skipped(fitted):
    assert fitted.knows("w119")
    assert not fitted.knows("zebra")
    plain, noisy, empty, unknown = fitted(["w1 w2", "W2, zebra w1!", "", "zebra"])
    assert torch.allclose(plain, noisy, atol=1e-5)
    assert torch.allclose(empty, unknown)
    assert not torch.allclose(plain, empty, atol=0.01)


def test_a_seed_gives_one_result_and_the_stored_form_keeps_it(fitted, vectors, reopen):
    assert torch.equal(reopen(fit(SENTENCES, vectors))(SENTENCES), fitted(SENTENCES))


def test_the_stored_form_of_version_1_opens():
    tensors = {
        "words": torch.tensor(list(b"up\nright"), dtype=torch.uint8),
        "word_table": torch.eye(2).half(),
        "unmixing": torch.eye(2),
        "mixture_weight": torch.ones(1),
        "mixture_is_laplacian": torch.tensor([[True, False]]),
        "mixture_location": torch.tensor([[0.0, 3.0]]),
        "mixture_scale": torch.tensor([[2.0, 3.0]]),
        "pca_mean": torch.tensor([0.0, 0.0, 0.0, 1.0]),
        "pca_axes": torch.eye(4).half(),
    }
    settings = {"version": 1, "vectors": {"kind": "words", "source": "vectors.txt"}}
    # x = (10, 0), so z = (5, −1), the gradients are (1, −1, 4, 0) and their roots (1, −1, 2, 0).
    expected = np.array([1, -1, 2, 0]) / 6**0.5 - [0, 0, 0, 1]
    assert np.allclose(FisherText.restore(settings, tensors, CPU)(["Up"]), expected, atol=1e-3)


def test_a_damaged_or_newer_stored_form_is_refused(fitted):
    settings, tensors = fitted.stored()
    damaged = [{name: tensors[name] for name in tensors if name != gone} for gone in tensors]
    damaged += [tensors | {name: tensors[name][..., :2]} for name in tensors]
    damaged += [tensors | {"mixture_scale": tensors["mixture_scale"] * x} for x in (0, np.nan)]
    for each in damaged:
        with pytest.raises(InputError, match="train it again"):
            FisherText.restore(settings, each, CPU)
    with pytest.raises(InputError, match="Upgrade"):
        FisherText.restore(settings | {"version": 2}, tensors, CPU)


@pytest.mark.parametrize("table", [np.eye(3, 50), np.array([[1.0], [-2.0], [3.0]])])
def test_tiny_vocabularies_and_caption_sets_give_fewer_values(tmp_path, table):
    features = fit(["w0", "w1", "w0 w1", "w1"], write_vectors(tmp_path, table), dim=1000)
    assert features.dim == 2
    assert torch.pdist(features(["w0", "w1", "w0 w1"])).min() > 0.1


def test_pca_sees_a_bounded_sample(vectors, monkeypatch):
    monkeypatch.setattr(fisher, "MOST_PCA_SENTENCES", 6)
    assert fit(SENTENCES, vectors).dim == 5


def test_what_cannot_be_fitted_is_explained(vectors, tmp_path):
    with pytest.raises(InputError, match="none of the captions' 2 words"):
        fit(["ein Hund"], vectors)
    with pytest.raises(InputError, match="all have the same words"):
        fit(["w1 w2", "w2 w1 zebra"], vectors)
    with pytest.raises(InputError, match="all point the same way"):
        fit(SENTENCES[:9] + WORDS[:1], write_vectors(tmp_path, np.ones((4, 3))))


def test_a_word_of_several_pieces_is_their_sum(tiny_model):
    weights = safetensors.torch.load_file(tiny_model / "model.safetensors")
    table = weights["embeddings.word_embeddings.weight"]
    found = load_vectors(str(tiny_model), set()).vectors(["dog", "snowboarding"])
    assert torch.allclose(found, torch.stack([table[5], table[[12, 15, 14]].sum(0)]), atol=1e-4)


def test_vectors_from_a_model_need_it_no_more_once_stored(tiny_model, reopen):
    features = fit(["a dog runs", "a red ball", "asss cat zebra"], tiny_model)
    tiny_model.rename(tiny_model.with_name("gone"))
    restored, queries = reopen(features), ["snowboarding man", "asss", "zebra"]
    assert torch.equal(restored(queries), features(queries))
    known = [restored.knows(word) for word in ("snowboarding", "asss", "assss", "zebra")]
    assert known == [True, True, False, False]
