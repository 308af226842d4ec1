"""Extraction on Ray: a real local cluster, and the actor and the layout without one."""

import asyncio
import ipaddress
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from extract.cluster.ray_driver import Layout, choose_layout
from extract.cluster.ray_worker import Assignment, Extractor
from extract.errors import InputError
from extract.extraction import extract_features
from extract.planning import plan_extraction
from extract.settings import ExtractOptions, Sampling
from extract.store.cache import FeatureCache
from extract.store.catalogue import merge
from extract.store.indexes import read_folder
from extract.video.discovery import find_videos
from tests import stand_in
from tests.shards import contents
from tests.videos import render_video

OPTIONS = ExtractOptions(sampling=Sampling(25))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for number in range(30):
        render_video(folder / f"{number:02}.mp4", frame_count=21 + 3 * number, seed=number)
    (folder / "10 broken.mp4").write_text("no video")
    return folder


@pytest.fixture(scope="module")
def undisturbed(videos, tmp_path_factory):
    out = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        stand_in.install(patch)
        extract_features(videos, out, OPTIONS, workers=1)
    return contents(out)


def stored_names(out):
    """How often each name is stored, superseded entries included."""
    return Counter(name for index in read_folder(out) for name in index.names)


class Run:
    """The command on a real cluster, with every process that it has been seen to start."""

    def __init__(self, videos, folder, save_seconds):
        self.out, self._log, self.seen = folder / "cache", folder / "batches", set()
        self._log.touch()
        arguments = ["--videos", videos, "--out", self.out, "--fps", "25", "--ray", "local"]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.ray_stand_in", *arguments],
            cwd=Path(__file__).parents[3],
            env=os.environ | {"BATCH_LOG": str(self._log), "SAVE_SECONDS": str(save_seconds)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def batches(self):
        """By actor process."""
        return Counter(map(int, self._log.read_text().split()))

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert self.process.poll() is None, self.process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        driver = psutil.Process(self.process.pid)
        self.seen |= {driver, *driver.children(recursive=True)}

    def living(self):
        found = []
        for process in self.seen:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def finish(self):
        output, errors = self.process.communicate(timeout=120)
        assert "Traceback" not in errors, errors
        deadline = time.monotonic() + 5
        while self.living() and time.monotonic() < deadline:
            time.sleep(0.02)
        assert not self.living()
        return self.process.returncode, output, errors


@pytest.fixture
def start(videos, tmp_path):
    if sys.platform != "linux":
        pytest.skip("uses signals and other processes' sockets")
    if find_spec("ray") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the ray extra")
    runs = []
    yield lambda save_seconds: runs.append(Run(videos, tmp_path, save_seconds)) or runs[-1]
    for run in runs:
        with run.process:
            for process in [run.process, *run.living()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def assert_confined(processes):
    sockets, commands = [], ""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets += process.net_connections("inet")
            commands += " ".join(process.cmdline()) + "\n"
    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) >= 4
    for end in (end for each in sockets for end in (each.laddr, each.raddr) if end):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback, end
    assert "raylet" in commands
    assert "dashboard.py" not in commands  # The process that asks cloud-metadata addresses.
    assert "monitor.py" not in commands


def test_a_cluster_on_loopback_that_loses_a_worker_stores_every_video_once(start, undisturbed):
    run = start(save_seconds=0.1)
    run.wait_until(lambda: len(run.batches()) == 2)
    assert_confined(run.living())
    run.wait_until(lambda: max(run.batches().values()) >= 40)
    [(victim, _)] = run.batches().most_common(1)
    os.kill(victim, signal.SIGKILL)
    run.wait_until(lambda: len(run.batches()) == 3)  # Ray has restarted it.
    status, output, errors = run.finish()

    assert (status, "30 new" in output, "1 failed" in output) == (1, True, True)
    assert (len(output.splitlines()), "Warning: Ray: " in errors) == (3, True)
    assert "Failed (1):\n  10 broken.mp4: " in errors
    assert contents(run.out) == undisturbed
    assert stored_names(run.out) == Counter(undisturbed.keys())
    assert {path.suffix for path in run.out.iterdir()} == {".h5"}


def test_ctrl_c_keeps_finished_videos_and_leaves_no_process(start, undisturbed):
    run = start(save_seconds=1000)
    run.wait_until(lambda: max(run.batches().values(), default=0) >= 30)
    assert not list(run.out.glob("*.h5"))
    os.killpg(run.process.pid, signal.SIGINT)
    status, _, errors = run.finish()
    assert (status, "Warning: Ray" in errors) == (130, False)
    saved = contents(run.out)
    assert 0 < len(saved) < len(undisturbed)
    assert saved.items() <= undisturbed.items()


@pytest.fixture
def actor(videos, tmp_path, monkeypatch):
    """Starts an actor in this process, and gives it some calls at once."""
    settings = stand_in.resolve_settings(OPTIONS)
    assignment = Assignment(tmp_path, OPTIONS, settings, None, 1, 0, [])
    tasks = plan_extraction(find_videos([videos]), FeatureCache(tmp_path, merge([]))).to_decode
    networks = stand_in.install(monkeypatch, batch_frames=16)

    async def call(parts, proof, assignment):
        extractor = Extractor(assignment, "0123abcd", proof)
        try:
            return await asyncio.gather(*(extractor.extract(tasks[part]) for part in parts))
        finally:
            await extractor.stop()

    def run(*parts, proof=tmp_path, **changes):
        return asyncio.run(call(parts, proof, replace(assignment, **changes))), networks[-1]

    return run


def test_an_actors_batches_and_shards_span_its_calls(actor, tmp_path):
    outcomes, network = actor(slice(0, 1), slice(1, 2), slice(2, 3))
    assert [[each.frame_count for each in call] for call in outcomes] == [[21], [24], [27]]
    assert network.batch_sizes == [16, 16, 16, 16, 8]
    assert len(list(tmp_path.glob("*.h5"))) == 1


def test_a_call_that_arrives_twice_is_done_once(actor, tmp_path, monkeypatch):
    monkeypatch.setattr("extract.pipeline.BATCH_WAIT_SECONDS", 0.01)
    [first, again], network = actor(slice(0, 1), slice(0, 1))
    assert (first, sum(network.batch_sizes), stored_names(tmp_path)) == (again, 21, {"00.mp4": 1})


def test_a_restarted_actor_does_not_redo_what_it_had_stored(actor, tmp_path, monkeypatch):
    monkeypatch.setattr("extract.pipeline.BATCH_WAIT_SECONDS", 0.01)
    [before], _ = actor(slice(0, 2))
    [after], network = actor(slice(0, 3))
    assert (set(before) < set(after), sum(network.batch_sizes)) == (True, 27)
    assert stored_names(tmp_path) == {"00.mp4": 1, "01.mp4": 1, "02.mp4": 1}


def test_an_actor_with_another_disk_or_other_weights_writes_nothing(actor, tmp_path):
    with pytest.raises(InputError, match="not the same folder"):
        actor(slice(0, 1), proof=tmp_path / "only on the driver's machine")
    other = replace(stand_in.resolve_settings(OPTIONS), weights_digest="f" * 16)
    with pytest.raises(InputError, match="would make other features"):
        actor(slice(0, 1), settings=other)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("nodes", "use_gpus", "expected"),
    [
        ([{"CPU": 4}, {"CPU": 96, "GPU": 8}, {"CPU": 32, "GPU": 4}], True, Layout(12, 8, 1)),
        ([{"CPU": 32, "GPU": 4}], False, Layout(2, 16, 0)),
        ([{"CPU": 2}], True, Layout(1, 2, 0)),
        ([{}, {"CPU": 24}, {"CPU": 24}], True, Layout(4, 12, 0)),
        ([{"CPU": 2}, {"CPU": 64}], True, Layout(4, 16, 0)),
    ],
)
def test_there_is_one_actor_a_gpu_or_else_few_on_nearly_all_cores(nodes, use_gpus, expected):
    assert choose_layout(nodes, use_gpus) == expected


@pytest.mark.parametrize(
    ("is_installed", "arguments", "message"),
    [
        (False, {"ray": "local"}, r"pip install '\.\[ray\]'"),
        (True, {"ray": "lcoal"}, "HOST:PORT"),
        (True, {"ray": "local", "device": "cuda:1"}, "Ray assigns the GPUs"),
    ],
)
def test_what_cannot_work_is_refused_at_once(
    videos, tmp_path, monkeypatch, is_installed, arguments, message
):
    monkeypatch.setattr("extract.cluster.ray_session.find_spec", lambda _: is_installed or None)
    with pytest.raises(InputError, match=message):
        extract_features(videos, tmp_path / "cache", **arguments)
    assert not (tmp_path / "cache").exists()
