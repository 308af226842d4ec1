import numpy as np
import pytest

from extract.settings import Geometry
from milhead.finetuning.augmenting import crop_and_mirror, zoom_and_mirror
from milhead.finetuning.feeding import Feeder
from milhead.finetuning.planning import Plan
from milhead.finetuning.recipes import BEST, PAPER
from milhead.finetuning.validation import Verdict, choose_epoch
from tests.videos import frame_number, render_video

DURATIONS = np.array([0.5, 3, 7, 7, 7, 12, 12, 20, 30, 30, 41, 600] * 3)


def plan(recipe):
    return Plan(np.arange(len(DURATIONS)), DURATIONS, recipe, seed=0)


def draws(steps):
    return {(s.epoch, s.number, d.video): d.times_seconds.tolist() for s in steps for d in s.draws}


@pytest.mark.parametrize("recipe", [BEST, PAPER])
def test_each_epoch_draws_every_video_once_with_fresh_frames(recipe):
    drawn = draws(plan(recipe).steps(2))
    by_epoch = [{key[2]: times for key, times in drawn.items() if key[0] == at} for at in (0, 1)]
    assert len(drawn) == 2 * len(DURATIONS)
    for video, seconds in enumerate(DURATIONS):
        first, second = (each[video] for each in by_epoch)
        assert len(first) == min(max(round(seconds / recipe.seconds_per_frame), 5), 41)
        assert min(first) >= 0 and max(first) < seconds and not set(first) & set(second)


def test_the_papers_batches_hold_equal_bags_up_to_60_frames_shuffled_once():
    steps = list(plan(PAPER).steps(2))
    for step in steps:
        sizes = [len(draw.times_seconds) for draw in step.draws]
        assert len(set(sizes)) == 1 and sum(sizes) <= 60
    orders = [[d.video for s in steps if s.epoch == at for d in s.draws] for at in (0, 1)]
    assert orders[0] == orders[1] != sorted(orders[0])


def test_processes_share_out_the_draws_of_one_process():
    shares = [draws(plan(BEST).steps(2, rank=rank, ranks=3)) for rank in range(3)]
    assert all(shares) and sum(map(len, shares)) == 2 * len(DURATIONS)
    assert shares[0] | shares[1] | shares[2] == draws(plan(BEST).steps(2))


def test_a_plan_resumes_at_any_step():
    whole = list(plan(BEST).steps(3))
    for skipped in range(len(whole) + 1):
        assert draws(plan(BEST).steps(3, skipped)) == draws(whole[skipped:])


@pytest.mark.parametrize("budget_bytes", [0, 10**9])
def test_bags_hold_the_frames_at_their_times_however_far_decoding_looks_ahead(
    tmp_path, budget_bytes
):
    paths = {at: render_video(tmp_path / f"{at}.mp4", first_number=100 * at) for at in range(2)}
    paths[2], failed = tmp_path / "gone.mp4", set()
    feeder = Feeder(
        paths, Geometry(48), lambda pixels, _: pixels, budget_bytes, 1, lambda at, _: failed.add(at)
    )
    with feeder.feed(Plan(np.arange(3), np.full(3, 2.0), BEST, 0).steps(3)) as fed:
        steps = list(fed)
    assert len(steps) == 3 and failed == {2}
    for step, bags in steps:
        assert {bag.video: list(map(frame_number, bag.pixels)) for bag in bags} == {
            draw.video: [100 * draw.video + int(25 * time) for time in draw.times_seconds]
            for draw in step.draws
            if draw.video != 2
        }


@pytest.mark.parametrize("view", [crop_and_mirror, zoom_and_mirror])
def test_views_are_cropped_at_random_and_mirrored_half_the_time(view):
    ramp = np.broadcast_to(np.arange(64, 192, 2, dtype=np.uint8)[None, :, None], (64, 64, 3))
    random = np.random.default_rng(0)
    views = np.stack([view(ramp, 56, random) for _ in range(200)])
    assert views.shape == (200, 56, 56, 3) and len(set(views[:, 0, 0, 0])) > 10
    assert 70 < (views[:, 0, 0, 0] > views[:, 0, -1, 0]).sum() < 130


@pytest.mark.parametrize(
    ("scores", "chosen"),
    [
        ([(0.8, 1), (0.79, 0.1), (0.799, 0.1)], 0),
        ([(0.8, 1), (0.9, 1), (0.85, 1)], 1),
        ([(0.8, 1), (0.9, 1), (0.895, 1)], 2),
        ([(1.0, 1), (1.0, 0.5), (1.0, 1.5)], 1),
    ],
)
def test_the_kept_epoch_is_never_worse_than_the_start(scores, chosen):
    verdicts = [Verdict(100, *score, [], [], []) for score in scores]
    assert choose_epoch([*verdicts, None], np.eye(100, dtype=bool)) == chosen
