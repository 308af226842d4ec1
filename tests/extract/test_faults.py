"""Kills, signals, full disks and rivals, with real processes and the stand-in network."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from extract.errors import InputError
from extract.store.compaction import compact_cache
from extract.store.indexes import read_folder
from tests.shards import contents
from tests.videos import render_video

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and /proc")


@pytest.fixture
def start():
    """Starts the command in a process that is killed, at the latest, when the test ends."""
    processes = []

    def start(*arguments, **steering):
        processes.append(start_command(*arguments, **steering))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def start_command(videos, out, *options, **steering):
    arguments = ["--videos", videos, "--out", out, "--fps", "25", "--workers", "2", *options]
    return subprocess.Popen(
        [sys.executable, "-m", "tests.stand_in", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"STAND_IN": json.dumps(steering)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate(timeout=120)
    assert "Traceback" not in errors, errors
    return process.returncode, output, errors


def wait_for_batches(process, count):
    for _ in range(count):
        assert process.stdout.readline() == "batch\n", process.stderr.read()


def children_of(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [pid for task in tasks for pid in task.read_text().split()]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def contents_so_far(out):
    try:
        return contents(out)
    except InputError as error:
        assert "no feature" in str(error)
        return {}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for number in range(40):
        frame_count = 500 if number in (5, 20) else 8 + number
        render_video(folder / f"{number:02}.mp4", frame_count=frame_count, seed=number)
    return folder


@pytest.fixture(scope="module")
def undisturbed(videos, tmp_path_factory):
    out = tmp_path_factory.mktemp("cache")
    assert finish(start_command(videos, out))[0] == 0
    return contents(out)


def test_twenty_kills_lose_nothing_finished_and_end_in_the_undisturbed_cache(
    start, videos, undisturbed, tmp_path
):
    moments, saved, left_behind = random.Random(0), {}, set()
    for _ in range(20):
        process = start(videos, tmp_path, batch_seconds=0.015, save_seconds=0.04, sync_seconds=0.01)
        wait_for_batches(process, max(0, moments.randint(-3, 30)))
        time.sleep(moments.uniform(0, 0.05))
        process.kill()
        assert finish(process)[0] == -signal.SIGKILL  # The workers hold the pipes until they end.
        before, saved = saved, contents_so_far(tmp_path)
        assert before.keys() <= saved.keys()
        assert all(undisturbed[name] == saved[name] for name in saved)
        left_behind |= {path.suffix for path in tmp_path.iterdir()}
    assert {".h5", ".spool"} <= left_behind

    status, output, _ = finish(start(videos, tmp_path))
    assert (status, f"{len(saved)} already done" in output) == (0, True)
    assert contents(tmp_path) == undisturbed
    assert {path.suffix for path in tmp_path.iterdir()} == {".h5"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_all_computed_frames_and_leaves_no_process(
    start, videos, undisturbed, tmp_path, number
):
    process = start(videos, tmp_path, batch_seconds=0.02, save_seconds=1000)
    wait_for_batches(process, 40)
    workers = children_of(process)
    process.send_signal(number)
    assert process.wait(timeout=60) == 128 + number
    assert workers
    assert not any(map(is_running, workers))
    finish(process)
    assert "00.mp4" in contents(tmp_path)

    frame_count = sum(len(times) for _, times, _ in undisturbed.values())
    assert finish(start(videos, tmp_path))[1].count("batch") < frame_count / 4 - 30
    assert contents(tmp_path) == undisturbed


def test_a_full_disk_is_a_clear_error_and_finished_shards_stay(
    start, videos, undisturbed, tmp_path
):
    assert finish(start(videos / "00.mp4", tmp_path))[0] == 0
    status, _, errors = finish(start(videos, tmp_path, file_limit_bytes=100_000))
    assert (status, f"Cannot write to {tmp_path}" in errors) == (1, True)
    assert contents(tmp_path)["00.mp4"] == undisturbed["00.mp4"]
    assert not list(tmp_path.glob("*.tmp"))
    assert finish(start(videos, tmp_path))[0] == 0
    assert contents(tmp_path) == undisturbed


def test_a_folder_that_takes_no_files_is_refused_before_any_work(start, videos, tmp_path):
    if os.geteuid() == 0:  # Permissions do not bind root, but a dangling link does.
        (tmp_path / "share").symlink_to(tmp_path / "unmounted")
    else:
        (tmp_path / "share").mkdir(mode=0o555)
    status, output, errors = finish(start(videos, tmp_path / "share/cache"))
    assert (status, output, "Cannot write to" in errors) == (1, "", True)


def test_three_concurrent_shards_store_every_video_once(start, videos, undisturbed, tmp_path):
    runs = [start(videos, tmp_path, "--shard", f"{i}/3", save_seconds=0.03) for i in (1, 2, 3)]
    assert [finish(run)[0] for run in runs] == [0, 0, 0]
    assert contents(tmp_path) == undisturbed
    stored = [name for index in read_folder(tmp_path) for name in index.names]
    assert sorted(stored) == sorted(undisturbed)


def test_two_runs_with_a_reader_and_compaction_beside_them_are_safe(
    start, videos, undisturbed, tmp_path
):
    runs = [start(videos, tmp_path, batch_seconds=0.001, save_seconds=0.03) for _ in range(2)]
    while any(run.poll() is None for run in runs):
        if contents_so_far(tmp_path):
            compact_cache(tmp_path)
        assert all(undisturbed[name] == found for name, found in contents_so_far(tmp_path).items())
        time.sleep(0.05)
    assert [finish(run)[0] for run in runs] == [0, 0]
    assert contents(tmp_path) == undisturbed


def test_of_two_incompatible_runs_that_start_at_once_one_is_refused(
    start, videos, undisturbed, tmp_path
):
    runs = [start(videos, tmp_path, "--layer", layer) for layer in ("fc7", "logits")]
    (won, *_), (lost, _, errors) = sorted(map(finish, runs))
    assert (won, lost, "layer: " in errors) == (0, 1, True)
    assert contents(tmp_path) == undisturbed
