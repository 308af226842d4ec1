import numpy as np
import pytest

from milhead.stopping import Schedule, Stopper

SCHEDULE = Schedule(16, steps_per_epoch=10, steps_per_check=10, min_steps=30, max_steps=200)


def run(curve):
    """The step that is kept, and the one at which training ends."""
    stopper, kept = Stopper(SCHEDULE, np.ones((100, 1), bool)), None
    for step in range(10, 1000, 10):
        kept = step if stopper.prefers(step, curve(step)) else kept
        if stopper.is_done(step):
            return kept, step
    pytest.fail("training never ends")


def test_training_goes_on_while_validation_rises():
    assert run(lambda step: step / 200) == (200, 200)


def test_a_peak_is_kept_and_training_ends_soon_after():
    kept, last = run(lambda step: 1 - abs(step - 60) / 200)
    assert kept == 60 < last < 120


@pytest.mark.parametrize("curve", [lambda step: 0.9 - step / 2000, lambda _: None])
def test_an_early_checkpoint_that_is_barely_better_is_not_kept(curve):
    assert run(curve)[0] >= SCHEDULE.min_steps


def test_an_early_checkpoint_is_kept_where_training_soon_overfits():
    assert run(lambda step: 0.9 - step / 100)[0] == 10


def test_a_given_number_of_epochs_keeps_its_last_checkpoint():
    stopper = Stopper(Schedule(16, 10, 10, min_steps=30, max_steps=30), np.ones((100, 1), bool))
    assert [stopper.prefers(step, 1 - step / 40) for step in (10, 20, 30)] == [False, False, True]
