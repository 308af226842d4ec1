from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milhead.labels import Labels, resolve_labels
from milhead.splits import complete_splits, fold_indices, hold_out, warn_of_divided_groups


def labels_of(targets, groups=None, splits=None):
    targets = np.asarray(targets, bool)
    count, tag_count = targets.shape
    return Labels(
        "a file",
        tuple(f"tag{at}" for at in range(tag_count)),
        tuple(f"{at}.mp4" for at in range(count)),
        targets,
        tuple(splits or [""] * count),
        tuple(map(str, groups)) if groups is not None else ("",) * count,
    )


def classes(*sizes):
    return np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=0)


def positives(labels, split):
    return labels.targets[np.array(labels.splits) == split].sum(axis=0).tolist()


def test_with_no_split_given_each_class_is_shared_out_and_the_source_says_so():
    labels = complete_splits(labels_of(classes(100, 25, 200)), seed=3)
    assert positives(labels, "test") == [20, 5, 40]
    assert positives(labels, "val") == [12, 3, 24]
    assert labels.source == "a file, with test and val held out automatically (seed 3)"


def test_given_splits_are_kept_and_no_test_is_made_beside_them():
    labels = complete_splits(labels_of(classes(40), splits=["train", ""] * 20), seed=0)
    assert Counter(labels.splits) == {"train": 34, "val": 6}
    labels = complete_splits(labels_of(classes(4), splits=["val", "", "test", "train"]), seed=0)
    assert (labels.splits, labels.source) == (("val", "train", "test", "train"), "a file")


def test_a_group_that_the_given_splits_divide_is_named(caplog):
    warn_of_divided_groups(labels_of(classes(4), ["a", "a", "", ""], ["train", "test", "", "val"]))
    assert caplog.messages[0].endswith('flatter the model: "a"')


def test_six_videos_fill_all_three_splits():
    labels = complete_splits(labels_of(classes(3, 3)), seed=0)
    assert positives(labels, "test") == [1, 1]
    assert sorted(positives(labels, "train")) == [1, 2]
    assert "val" in labels.splits


def test_many_small_classes_still_give_a_fifth():
    _, held = hold_out(labels_of(classes(*[7] * 100)), range(700), 0.2, seed=0)
    assert abs(len(held) - 140) <= 1


def test_overlapping_tags_and_untagged_videos_each_get_their_share():
    targets = np.random.default_rng(0).random((3000, 30)) < np.geomspace(0.004, 0.3, 30)
    _, held = hold_out(labels_of(targets), range(3000), 0.2, seed=0)
    strata = np.column_stack([targets, ~targets.any(axis=1)])
    assert np.abs(strata[held].sum(axis=0) - 0.2 * strata.sum(axis=0)).max() <= 1


def test_val_is_capped_but_holds_every_tag_with_enough_positives():
    labels = labels_of(classes(60_000, 5, 1), splits=["train"] * 60_006)
    common, rare, single = positives(complete_splits(labels, seed=0), "val")
    assert (round(common, -1), rare, single) == (4000, 1, 0)


def test_the_split_depends_on_the_seed_and_not_on_row_order(tmp_path):
    videos = [f"{at:02}.mp4" for at in range(60)]
    rows = [f"{video},t{at % 3};u{at % 2},g{at // 2}" for at, video in enumerate(videos)]

    def split(rows, seed):
        (tmp_path / "a.csv").write_text("\n".join(["video,tags,group", *rows]))
        return complete_splits(resolve_labels(videos, tmp_path / "a.csv"), seed).splits

    assert split(rows, 0) == split(rows[::-1], 0) != split(rows, 1)


@pytest.mark.parametrize("seed", range(5))
def test_a_giant_group_trains_and_the_small_ones_are_held(seed):
    groups = [0] * 90 + [1] * 6 + [2] * 4
    labels = labels_of(np.tile(classes(1, 1), (50, 1)), groups)
    assert hold_out(labels, range(100), 0.2, seed)[1].tolist() == list(range(90, 100))


@pytest.mark.parametrize("groups", [[0] * 10, [0] * 5 + [1] * 5])
def test_groups_that_cannot_be_split_give_no_hold_out_and_say_why(groups, caplog):
    labels = complete_splits(labels_of(classes(5, 5), groups), seed=0)
    assert (set(labels.splits), labels.source) == ({"train"}, "a file")
    assert "Nothing can be held out" in caplog.text


def test_folds_are_even_in_size_and_in_each_class():
    targets = classes(50, 10, 23)
    folds = fold_indices(labels_of(targets), range(83), 5, seed=0)
    assert np.ptp([targets[fold].sum(axis=0) for fold in folds], axis=0).tolist() == [0, 0, 1]


videos = st.lists(
    st.tuples(st.tuples(*[st.booleans()] * 4), st.sampled_from(["", "", *"abcd"]), st.booleans()),
    min_size=1,
    max_size=30,
)


def case(rows):
    targets, groups, chosen = zip(*rows, strict=True)
    return labels_of(targets, groups), np.flatnonzero(chosen)


def assert_partition_with_whole_groups(labels, indices, parts):
    assert sorted(at for part in parts for at in part) == indices.tolist()
    seen = Counter(group for part in parts for group in {labels.groups[at] for at in part} if group)
    assert set(seen.values()) <= {1}


@given(videos, st.floats(0.01, 0.9), st.integers(-5, 5))
def test_a_hold_out_keeps_groups_whole_and_a_positive_of_every_tag(rows, fraction, seed):
    labels, indices = case(rows)
    kept, held = hold_out(labels, indices, fraction, seed)
    assert_partition_with_whole_groups(labels, indices, [kept, held])
    assert (labels.targets[kept].any(axis=0) == labels.targets[indices].any(axis=0)).all()
    assert len(kept) or not len(indices)


@given(videos, st.integers(1, 6), st.integers(0, 5))
def test_folds_keep_groups_whole_and_none_is_empty(rows, count, seed):
    labels, indices = case(rows)
    folds = fold_indices(labels, indices, count, seed)
    assert_partition_with_whole_groups(labels, indices, folds)
    assert len(folds) == min(count, len({labels.groups[at] or at for at in indices}))
    assert all(len(fold) for fold in folds)
