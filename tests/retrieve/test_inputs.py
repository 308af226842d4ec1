import numpy as np
import torch

from retrieve.inputs import MOST_STEPS, common_words, item_inputs, text_inputs

CPU = torch.device("cpu")


def unit(rows):
    return rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)


def test_mean_and_max_are_taken_over_blocks_of_unit_length():
    rows = np.random.default_rng(0).normal(size=(6, 7)).astype(np.float16)
    inputs = item_inputs(rows, np.array([0, 1, 6]), [slice(0, 3), slice(5, 7)], ("mean", "max"))
    scaled = np.hstack([unit(rows[:, :3]), unit(rows[:, 5:])])
    expected = [np.hstack([part.mean(0), part.max(0)]) for part in (scaled[:1], scaled[1:])]
    np.testing.assert_allclose(inputs.fixed, expected, atol=1e-3)
    assert not len(inputs.steps)


def test_a_gru_gets_every_row_of_a_short_item_and_evenly_spaced_ones_of_a_long_one():
    rows = np.random.default_rng(0).normal(size=(3 + 2 * MOST_STEPS, 4)).astype(np.float16)
    inputs = item_inputs(rows, np.array([0, 3, len(rows)]), [slice(0, 4)], ("gru",))
    swapped = inputs.take(torch.tensor([1, 0]), CPU)
    assert swapped.lengths.tolist() == [MOST_STEPS, 3]
    np.testing.assert_allclose(swapped.steps, unit(np.vstack([rows[3::2], rows[:3]])), atol=1e-3)


def test_words_are_numbered_by_frequency_and_unknown_ones_skipped():
    assert common_words(["A dog.", "The DOG, the dog"]) == ["dog", "the", "a"]
    inputs = text_inputs(["the zebra dog", "zebra"], [], {"dog": 0, "the": 1})
    assert (inputs.steps.tolist(), inputs.lengths.tolist()) == ([1, 0], [2, 0])
