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


@pytest.mark.parametrize("curve", [lambda step: 1 / step, lambda _: None])
def test_nothing_before_the_least_number_of_steps_is_kept(curve):
    assert run(curve)[0] >= SCHEDULE.min_steps
