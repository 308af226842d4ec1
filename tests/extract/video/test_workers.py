import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest

from extract.errors import InputError
from extract.settings import Geometry, Sampling
from extract.video import workers
from extract.video.decoding import VideoReader
from extract.video.workers import DecodeJob, DecoderPool, Failed, Finished, Frames
from tests.videos import frame_number, render_video

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
PROJECT = Path(__file__).parents[3]
SMALL = Geometry(48)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return render_video(tmp_path_factory.mktemp("workers") / "clip.mp4")


@pytest.fixture
def short_job(clip):
    return DecodeJob(clip, Sampling(), SMALL)


@pytest.fixture
def long_job(clip):
    """Far more frames than the queue and the pipe hold."""
    return DecodeJob(clip, Sampling(frames_per_second=500), Geometry(96))


def endings(events):
    return {event.job_index: event for event in events if not isinstance(event, Frames)}


def wait_until(condition):
    for _ in range(1000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def start_script(folder, body, clip):
    """A user's script, with no main guard, that has `pool` and `job`."""
    script = folder / "script.py"
    script.write_text(
        "from extract.settings import *\nfrom extract.video.workers import *\n"
        f"job = DecodeJob({str(clip)!r}, Sampling(500), Geometry(96))\n"
        "with DecoderPool(2) as pool:\n" + "".join(f"    {line}\n" for line in body)
    )
    environment = os.environ | {"PYTHONPATH": str(PROJECT)}
    return subprocess.Popen(
        [sys.executable, script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    )


@pytest.mark.parametrize("worker_count", [1, 3])
def test_pool_gives_what_the_reader_gives_and_names_failures(tmp_path, worker_count):
    paths = [render_video(tmp_path / f"{seed}.mp4", seed=seed) for seed in range(3)]
    jobs = [DecodeJob(path, Sampling(10), SMALL, after) for path in paths for after in (None, 0.7)]
    by_job = defaultdict(list)
    with DecoderPool(worker_count) as pool:
        for event in pool.decode([*jobs, DecodeJob(tmp_path / "gone.mp4", Sampling(), SMALL)]):
            by_job[event.job_index].append(event)
    assert by_job[6] == [Failed(6, "the file is missing")]
    for index, job in enumerate(jobs):
        *chunks, ending = by_job[index]
        with VideoReader(job.path) as video:
            frames = list(video.frames(job.sampling, SMALL))[8 if job.after_seconds else 0 :]
        times, pixels = zip(*frames, strict=True)
        assert ending == Finished(index, 2.0, None)
        assert np.array_equal(np.concatenate([chunk.times_seconds for chunk in chunks]), times)
        assert np.array_equal(np.concatenate([chunk.pixels for chunk in chunks]), pixels)
        assert {chunk.planned_count for chunk in chunks} == {len(times)}


def test_no_more_processes_start_than_there_are_jobs(short_job):
    with DecoderPool(16) as pool:
        assert list(pool.decode([])) == []
        assert len(endings(pool.decode([short_job] * 2))) == 2
        wait_until(lambda: len(pool.process_ids) == 2)


def test_endless_jobs_are_read_lazily_and_can_be_abandoned(short_job, long_job):
    taken = count()
    with DecoderPool(1) as pool:
        events = pool.decode(long_job for _ in taken)
        assert len(list(islice(events, 3))) == 3
        assert next(taken) <= workers.READ_AHEAD_JOBS
        events.close()
        frames, ending = pool.decode([short_job])
    assert (frame_number(frames.pixels[0]), ending) == (0, Finished(0, 2.0, None))


@linux_only
@pytest.mark.parametrize(
    ("fault", "reason"), [("SIGKILL", "crashed on it (Killed)"), ("SIGSTOP", "hung")]
)
def test_crash_or_hang_costs_one_video(monkeypatch, short_job, long_job, fault, reason):
    with DecoderPool(1) as pool:
        events = pool.decode([long_job, short_job, short_job])
        next(events)
        [victim] = pool.process_ids
        os.kill(victim, signal.Signals[fault])
        monkeypatch.setattr(workers, "HANG_SECONDS", 0.3)
        wait_until(lambda: isinstance(event := next(events), Failed) and reason in event.reason)
        monkeypatch.undo()
        assert [type(event) for event in endings(events).values()] == [Finished, Finished]
    assert not is_running(victim)


@linux_only
def test_process_that_dies_between_jobs_costs_nothing(short_job):
    with DecoderPool(1) as pool:
        list(pool.decode([short_job]))
        os.kill(pool.process_ids[0], signal.SIGKILL)
        wait_until(lambda: not pool.process_ids)
        assert isinstance(endings(pool.decode([short_job]))[0], Finished)


def test_broken_installation_is_one_error_not_a_failure_of_every_video(
    tmp_path, monkeypatch, short_job
):
    (tmp_path / "av.py").write_text("raise ImportError('no libavcodec')")
    monkeypatch.syspath_prepend(tmp_path)
    with DecoderPool(1) as pool, pytest.raises(InputError, match="cannot be loaded"):
        list(pool.decode([short_job] * 3))


def test_waiting_for_a_slow_caller_is_no_hang(monkeypatch, long_job):
    with DecoderPool(1) as pool:
        events = pool.decode([long_job])
        next(events)
        monkeypatch.setattr(workers, "HANG_SECONDS", 0.8)
        time.sleep(1.2)
        assert isinstance(endings(events)[0], Finished)


def test_scanning_and_long_groups_report_progress(tmp_path):
    path = render_video(tmp_path / "a.mp4", frame_count=200, keyframe_interval=999)
    calls = count()
    with VideoReader(path, lambda: next(calls)) as video:
        assert next(calls) >= 200
        assert len(list(video.frames(Sampling(1 / 7), SMALL, after_seconds=0))) == 1
        assert next(calls) >= 200 + 175


@linux_only
def test_leaving_the_pool_ends_busy_and_hung_processes(long_job):
    with DecoderPool(2) as pool:
        events = pool.decode([long_job] * 5)
        next(events)
        wait_until(lambda: len(pool.process_ids) == 2)
        process_ids = pool.process_ids
        os.kill(process_ids[0], signal.SIGSTOP)
    assert not any(map(is_running, process_ids))


@linux_only
@pytest.mark.parametrize("ending", ["kill", "ctrl-c"])
def test_no_process_outlives_its_parent_even_when_hung(tmp_path, clip, ending):
    body = [
        "events, seen = pool.decode([job] * 2), set()",
        "while len(seen) < 2: seen.add(next(events).job_index); __import__('time').sleep(0.02)",
        "print(*pool.process_ids, flush=True)",
        "__import__('time').sleep(60)",
    ]
    with start_script(tmp_path, body, clip) as parent:
        process_ids = list(map(int, parent.stdout.readline().split()))
        assert len(process_ids) == 2
        os.kill(process_ids[0], signal.SIGSTOP)
        os.killpg(parent.pid, signal.SIGKILL if ending == "kill" else signal.SIGINT)
        wait_until(lambda: not any(map(is_running, process_ids)))
        assert parent.stderr.read().count(b"Traceback") == (ending == "ctrl-c")


@linux_only
def test_workers_import_neither_torch_nor_the_users_files(tmp_path, monkeypatch, short_job):
    for name in ("extract/__init__.py", "av.py", "numpy/__init__.py", "queue.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    with DecoderPool(1) as pool:
        assert isinstance(endings(pool.decode([short_job]))[0], Finished)
        libraries = Path(f"/proc/{pool.process_ids[0]}/maps").read_text()
    assert "libavcodec" in libraries
    assert "libtorch" not in libraries


@linux_only
@pytest.mark.ffmpeg
def test_an_hour_takes_no_more_memory_than_six_minutes(tmp_path):
    part = render_video(tmp_path / "part.mp4", frame_count=250, keyframe_interval=125)
    body = [
        "job = DecodeJob(job.path, Sampling(), Geometry(224))",
        "events = pool.decode([job]); __import__('time').sleep(1)",
        "print(sum(len(getattr(event, 'pixels', ())) for event in events))",
        "for each in ('self', *pool.process_ids):",
        "    print(open(f'/proc/{each}/status').read().split('VmHWM:')[1].split()[0])",
    ]
    peaks = []
    for minutes, frame_count in ((6, 41), (60, 360)):
        path = tmp_path / f"{minutes}.mp4"
        loop = ["ffmpeg", "-v", "error", "-stream_loop", str(6 * minutes - 1), "-i", part]
        subprocess.run([*loop, "-c", "copy", path], check=True)
        frames, *kilobytes = map(int, start_script(tmp_path, body, path).communicate()[0].split())
        assert frames == frame_count
        peaks.append(sum(kilobytes))
    assert peaks[1] < 1.2 * peaks[0]
