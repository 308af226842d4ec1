import numpy as np
import pytest
import torch

from retrieve.searching.index import Index
from retrieve.searching.keys import find_keys
from retrieve.searching.matching import best_matches


def index_of(vectors, counts):
    starts = np.concatenate([np.arange(count, dtype=float) for count in counts])
    spans, keys = np.stack([starts, starts + 1], axis=1), np.arange(len(counts), dtype=np.uint64)
    return Index(keys, np.cumsum([0, *counts]), spans, np.asarray(vectors, np.float16))


@pytest.mark.parametrize("most_windows", [1, 3])
@pytest.mark.parametrize("top", [1, 50, 5000])
def test_scores_too_close_for_16_bits_rank_as_in_full_precision(most_windows, top):
    rng = np.random.default_rng(0)
    counts, text = rng.integers(1, most_windows + 1, 2000), rng.normal(0, 1 / 16, 257)
    index = index_of(text + rng.normal(0, 3e-4, (counts.sum(), 257)), counts)
    entries, text = rng.permutation(2000)[:1500], text.astype(np.float32)
    windows = np.split(index.vectors.astype(float) @ text, index.offsets[1:-1])
    expected = np.array([windows[entry].max() for entry in entries])
    matches = list(best_matches(index, entries, torch.from_numpy(text), top))
    best, found = np.sort(expected)[::-1][:top], [match.item for match in matches]
    assert len(set(found)) == len(best)
    np.testing.assert_allclose(expected[found], best, atol=1e-6)
    np.testing.assert_allclose([match.score for match in matches], best, atol=1e-6)


def test_a_stretch_is_the_run_of_good_windows_around_the_best():
    scores = [0.9, 0, 0.7, 1, 0.8, 0.5, 0.9, *[0] * 20, 0.6, 0.5, -0.2, -0.1]
    index = index_of(np.array(scores)[:, None], [7, 20, 2, 2])
    matches = best_matches(index, np.arange(4), torch.ones(1), 4)
    spans = [(match.item, match.start_seconds, match.end_seconds) for match in matches]
    assert spans == [(0, 2, 5), (2, 0, 2), (1, 0, 20), (3, 1, 2)]


def test_keys_are_found_as_by_a_dictionary():
    rng = np.random.default_rng(0)
    known, wanted = rng.permutation(90)[:40] + 5, rng.integers(0, 100, 300)
    places = {key: at for at, key in enumerate(known)}
    found = find_keys(known.astype(np.uint64), wanted.astype(np.uint64))
    assert found.tolist() == [places.get(key, -1) for key in wanted]
