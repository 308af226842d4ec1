"""Hands a run's videos to Ray actors. Ray places and restarts them, and retries their calls."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from extract.cluster.ray_session import ray_session
from extract.cluster.ray_worker import Assignment, Extractor
from extract.errors import InputError
from extract.networks.backbones import RANDOM
from extract.pipeline import VideoFailure
from extract.planning import Task
from extract.recording import Outcome
from extract.store.folder import new_working_path, new_writer_mark, writing_to
from extract.video.discovery import VideoFile

logger = logging.getLogger(__name__)

MOST_CORES_A_CPU_ACTOR = 16
"""An actor's threads share one interpreter lock, and each further actor loads the network."""
MAX_RESTARTS = 10
"""For each actor. Without a limit, a video that brings down its machine would do so for ever."""
MOST_VIDEOS_A_CALL = 32
STOP_SECONDS = 5.0
_TICK_SECONDS = 0.25
_REMINDER_SECONDS = 60.0


@dataclass(frozen=True)
class Layout:
    """Actors that are all alike, so that a lost one fits where any other has finished."""

    actor_count: int
    cores: int
    gpus: int


def choose_layout(nodes: Sequence[dict[str, float]], use_gpus: bool) -> Layout:
    """For nodes with these Ray resources: one actor a GPU, or else few actors on all cores."""
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    if use_gpus and (with_gpus := [(cores, gpus) for cores, gpus in sizes if gpus]):
        least_cores = min(cores // gpus for cores, gpus in with_gpus)
        return Layout(sum(gpus for _, gpus in with_gpus), least_cores, 1)
    total_cores = sum(cores for cores, _ in sizes)
    if not total_cores:
        raise InputError("The Ray cluster offers no cores. Start its workers first.")
    layouts = (
        Layout(sum(cores // each for cores, _ in sizes), each, 0)
        for each in range(MOST_CORES_A_CPU_ACTOR, 0, -1)
    )
    return next(each for each in layouts if each.actor_count * each.cores >= 0.95 * total_cores)


def extract_on_ray(
    address: str,
    assignment: Assignment,
    tasks: Sequence[Task],
    on_outcome: Callable[[Outcome], None],
) -> None:
    """Tell `on_outcome` of every task, once."""
    with (
        _proof_of_sharing(assignment.out) as proof,
        ray_session(address),
        _actors(assignment, len(tasks), proof) as actors,
    ):
        _Feed(actors, tasks, on_outcome, proof).run()


@contextmanager
def _proof_of_sharing(out: Path) -> Iterator[Path]:
    """A file that an actor must see, or it would write its shards to a disk of its own."""
    proof = new_working_path(out, ".tmp")
    with writing_to(out):
        proof.touch()
    try:
        yield proof
    finally:
        with suppress(OSError):
            proof.unlink()


@contextmanager
def _actors(assignment: Assignment, most: int, proof: Path) -> Iterator[list[Any]]:
    import ray

    options, device = assignment.options, assignment.device
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    layout = choose_layout(nodes, device != "cpu" and options.precision != "8bit")
    if device == "cuda" and not layout.gpus:
        raise InputError("--device cuda needs a Ray cluster with GPUs, and no --precision 8bit.")
    if options.weights not in (None, RANDOM):  # An actor has another current folder.
        options = replace(options, weights=assignment.settings.weights)
    assignment = replace(
        assignment,
        options=options,
        device=device if layout.gpus else "cpu",
        workers=assignment.workers or max(layout.cores, 1),
    )
    actor_count = min(layout.actor_count, most)
    logger.info(
        "Ray actors: %d (GPUs each: %d, cores: %d).", actor_count, layout.gpus, layout.cores
    )
    actor_class = ray.remote(Extractor).options(
        num_cpus=layout.cores,
        num_gpus=layout.gpus,
        max_restarts=MAX_RESTARTS,
        max_task_retries=-1,
        enable_task_events=False,
    )
    actors: list[Any] = [
        actor_class.remote(assignment, new_writer_mark(), proof) for _ in range(actor_count)
    ]
    try:
        yield actors
    except ray.exceptions.RayTaskError as error:
        _stop(actors)
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise
    except BaseException:
        _stop(actors)
        raise
    finally:
        for actor in actors:
            ray.kill(actor)


def _stop(actors: list[Any]) -> None:
    import ray

    stopped = [actor.stop.remote() for actor in actors]
    ray.wait(stopped, num_returns=len(stopped), timeout=STOP_SECONDS)


class _Feed:
    """Ray's pool gives the next few videos to whichever actor has room for them."""

    def __init__(
        self,
        actors: list[Any],
        tasks: Sequence[Task],
        on_outcome: Callable[[Outcome], None],
        proof: Path,
    ) -> None:
        self._actors, self._tasks, self._on_outcome, self._proof = actors, tasks, on_outcome, proof
        self._given_count = self._done_count = 0
        self._calls: dict[Any, tuple[Any, Sequence[Task]]] = {}
        self._collected_at = self._reminded_at = time.monotonic()

    def run(self) -> None:
        import ray
        from ray.util import ActorPool

        pool = ActorPool(self._actors)
        for _ in self._actors:  # An actor gets no videos until it is running.
            pool.submit(lambda actor, share: actor.wait_for_room.remote(share), 1)
        while self._given_count < len(self._tasks):
            try:
                pool.get_next_unordered(timeout=_TICK_SECONDS)
            except TimeoutError:
                pass
            except ray.exceptions.RayActorError as error:
                pool.pop_idle()
                logger.warning("Ray has given up on an actor: %s", error)
                if not pool.has_next():
                    raise InputError(
                        "Ray has given up on every actor. Finished work is kept: "
                        "run the same command to go on."
                    ) from error
            else:
                pool.submit(self._give, math.ceil(self._undone_count / len(self._actors)))
            if time.monotonic() - self._collected_at > _TICK_SECONDS:
                self._collect(0)
        running = set(self._actors)
        while self._calls:
            # An actor whose machine is gone for good restarts in the place of one that is done.
            busy = {actor for actor, _ in self._calls.values()}
            for actor in running - busy:
                ray.kill(actor)
            running = busy
            self._collect(_TICK_SECONDS)

    @property
    def _undone_count(self) -> int:
        return len(self._tasks) - self._done_count

    def _give(self, actor: Any, fair_share: int) -> Any:
        # Calls shrink towards the end, so that the actors finish together.
        left_count = len(self._tasks) - self._given_count
        count = min(math.ceil(left_count / (8 * len(self._actors))), MOST_VIDEOS_A_CALL)
        tasks = self._tasks[self._given_count : self._given_count + count]
        self._given_count += count
        self._calls[actor.extract.remote(tasks)] = actor, tasks
        return actor.wait_for_room.remote(fair_share)

    def _collect(self, wait_seconds: float) -> None:
        import ray

        calls = list(self._calls)
        for call in (
            ray.wait(calls, num_returns=len(calls), timeout=wait_seconds)[0] if calls else ()
        ):
            _, tasks = self._calls.pop(call)
            try:
                outcomes = ray.get(call)
            except ray.exceptions.RayActorError:
                reason = "its Ray actor was lost for good; run the same command again"
                files = (VideoFile(task.source.path, task.source.name) for task in tasks)
                outcomes = [VideoFailure(file, reason) for file in files]
            self._done_count += len(tasks)
            for outcome in outcomes:
                self._on_outcome(outcome)
        self._collected_at = time.monotonic()
        if self._collected_at - self._reminded_at > _REMINDER_SECONDS:
            self._reminded_at = self._collected_at
            with writing_to(self._proof.parent):
                self._proof.touch()  # Or another run would clear it away as abandoned.
            if not self._given_count:
                logger.info("Waiting for Ray to start an actor. Is the cluster busy?")
