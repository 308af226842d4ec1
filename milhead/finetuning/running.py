"""A fine-tuning run, from its start or its checkpoint to a stored model."""

import hashlib
import logging
import math
import shutil
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from extract.errors import InputError
from extract.networks.backbones import Checkpoint as Weights
from extract.networks.weights import digest_tensors
from extract.pipeline import VideoFailure
from extract.video.discovery import VideoFile
from milhead.finetuning.feeding import Feeder, read_durations
from milhead.finetuning.learning import Learner
from milhead.finetuning.planning import Plan
from milhead.finetuning.processes import Processes, join_processes
from milhead.finetuning.recipes import Recipe, default_epochs
from milhead.finetuning.resuming import RunState
from milhead.finetuning.starting import Request, Start, prepare_start
from milhead.finetuning.validation import Validator, choose_epoch
from milhead.labels.wording import counted
from milhead.memory import feature_budget_bytes
from milhead.model import Model, OnProgress
from milhead.model_files import save_model
from milhead.options import FinetuneOptions, LabelOptions
from milhead.stopping import Checkpoint
from milhead.stored_folders import MODEL

logger = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 60.0
_MOST_SAVING_SHARE = 0.05
_MOST_FRAME_BYTES = 4 << 30
_STAND_IN_VIDEOS = 200


@dataclass(frozen=True)
class StepProgress:
    epoch: int
    """From 1."""
    epoch_count: int
    frames_done: int
    """Since the run began or resumed, as is `frames_expected`."""
    frames_expected: int
    loss: float


@dataclass(frozen=True)
class Finetuned:
    model: Model
    """Its `training.history` has the start and every epoch."""
    failures: list[VideoFailure]


def finetune_e2e(
    videos: str | Path | None = None,
    labels: str | Path | None = None,
    init: str | Path | None = None,
    out: str | Path = "model-e2e",
    options: FinetuneOptions = FinetuneOptions(),
    *,
    pooling: str | None = None,
    loss: Literal["bil", "bl"] | None = None,
    backbone: str | None = None,
    weights: str | None = None,
    label_options: LabelOptions = LabelOptions(),
    device: str | None = None,
    workers: int | None = None,
    on_extraction: OnProgress | None = None,
    on_step: Callable[[StepProgress], None] | None = None,
) -> Finetuned | None:
    """Train a backbone and its head together, and store them as a model in the folder `out`.

    Whatever is not given comes from the model `init`, by default the one in `model`. Without one,
    or with a `backbone`, a head is first trained on `videos`. A call that was cut short goes on
    from its checkpoint when repeated. Under torchrun, all processes but the first give None.
    """
    init, videos, labels = (None if each is None else Path(each) for each in (init, videos, labels))
    request = Request(
        init, videos, labels, Path(out), backbone, weights, pooling, loss, label_options, options
    )
    with join_processes(device) as processes:
        workers = workers or processes.cores
        processes.from_first(partial(MODEL.require_room, request.out))
        start = processes.from_first(
            partial(prepare_start, request, str(processes.device), workers, on_extraction)
        )
        run = _Run(request, start, processes, workers)
        run.train(on_step if processes.is_first else None)
        return run.finish() if processes.is_first else None


class _Run:
    def __init__(self, request: Request, start: Start, processes: Processes, workers: int) -> None:
        self._request, self._start, self._processes = request, start, processes
        self._options, self._recipe = request.options, Recipe.of(request.options)
        self._failures: dict[str, str] = {}
        # A head that was refit has seen the val videos, so its twin is the one to train and judge.
        model, targets = start.model, start.known.labels.targets
        self._head = model.validated_head or model.head

        folder, identity = request.work_folder, self._identity()
        state = processes.from_first(partial(RunState.load, folder, identity))
        self._state = state = state or self._new_state(identity, workers)
        videos, durations_seconds = np.array(state.videos), np.array(state.durations_seconds)
        self._plan = Plan(videos, durations_seconds, self._recipe, self._options.seed)
        self._epochs = self._options.epochs or default_epochs(int(self._plan.frame_counts.sum()))

        weights = Weights(start.extract_options)
        self._learner = Learner(
            weights, self._head, model.normaliser, targets, self._options, processes
        )
        self._learner.restore(state.learner)
        state.learner = {}

        free_bytes = feature_budget_bytes(torch.device("cpu")) // processes.count_on_machine
        budget_bytes = min(free_bytes // 3, _MOST_FRAME_BYTES)
        self._validation = start.paths_of("val")
        judged = self._validation or {at: start.paths[at] for at in self._stand_in_videos()}
        self._validator = Validator(
            weights, judged, targets, processes, workers, budget_bytes // 3, self._fail
        )
        geometry = self._recipe.decoded_geometry(weights.preprocessing.geometry)
        augment = self._learner.augment
        self._feeder = Feeder(start.paths, geometry, augment, budget_bytes, workers, self._fail)

    def train(self, on_step: Callable[[StepProgress], None] | None) -> None:
        state, processes, epochs = self._state, self._processes, self._epochs
        self._announce()
        if not state.verdicts:
            self._judge()
        steps = self._plan.steps(epochs, state.step_count, processes.rank, processes.count)
        frames_done, frames_expected = 0, 0
        save_at = time.monotonic() + SAVE_EVERY_SECONDS
        with self._feeder.feed(steps) as fed:
            for step, bags in fed:
                progress = (step.epoch + (step.number + 0.5) / step.steps_in_epoch) / epochs
                loss = sum(processes.gather(self._learner.step(bags, step.video_count, progress)))
                if not math.isfinite(loss):
                    logger.warning("Training has diverged, and ends here. Lower --rate-factor.")
                    break
                if not state.step_count:
                    state.history[0] = replace(state.history[0], loss=loss / step.video_count)
                state.step_count += 1
                state.epoch_loss += loss
                frames_done += step.frame_count
                frames_expected = frames_expected or round(
                    (epochs - step.epoch - step.number / step.steps_in_epoch)
                    * int(self._plan.frame_counts.sum())
                )
                ends_epoch = step.number + 1 == step.steps_in_epoch
                if ends_epoch:
                    self._judge()
                if processes.is_first and (ends_epoch or time.monotonic() >= save_at):
                    began = time.monotonic()
                    state.save(self._request.work_folder, self._learner.state())
                    wait_seconds = (time.monotonic() - began) / _MOST_SAVING_SHARE
                    save_at = time.monotonic() + max(SAVE_EVERY_SECONDS, wait_seconds)
                if on_step:
                    expected, mean_loss = max(frames_expected, frames_done), loss / step.video_count
                    on_step(StepProgress(step.epoch + 1, epochs, frames_done, expected, mean_loss))
        self._gather_failures()

    def finish(self) -> Finetuned:
        state, start, out = self._state, self._start, self._request.out
        tensors, head = self._learner.assemble(state.best)
        model, verdict = start.model, state.verdicts[state.best_epoch]
        if model.validated_head:  # What the val videos taught the refit head carries over.
            changed = {
                name: tensor + (head.tensors[name] - self._head.tensors[name])
                for name, tensor in model.head.tensors.items()
            }
            model = replace(model, head=replace(head, tensors=changed), validated_head=head)
        else:
            model = replace(model, head=head)
        if verdict and (state.best_epoch or self._recipe.is_paper):
            model = replace(
                model,
                thresholds=np.array(verdict.thresholds),
                has_own_threshold=np.array(verdict.has_own_threshold) & bool(self._validation),
                moment_thresholds=np.array(verdict.moment_thresholds),
            )
        if not state.best_epoch:
            logger.warning("No epoch did better on validation, so the starting weights are kept.")
        labels, named = start.known.labels, out.resolve()
        training = replace(
            model.training,
            history=state.history,
            chosen_step=state.history[state.best_epoch].step,
            split_sizes=dict(sorted(Counter(labels.splits).items())),
            cache_path=named.with_name(f"{named.name}-features"),
            finetuning=self._options,
        )
        digest = digest_tensors(tensors)
        settings = model.settings and replace(model.settings, weights=None, weights_digest=digest)
        model = replace(model, settings=settings, training=training, folder=out)
        model = save_model(model, start.known, tensors)
        shutil.rmtree(self._request.work_folder, ignore_errors=True)
        files = [VideoFile(path, labels.videos[at]) for at, path in start.paths.items()]
        reasons = state.failures
        return Finetuned(
            model, [VideoFailure(f, reasons[f.name]) for f in files if f.name in reasons]
        )

    def _judge(self) -> None:
        """Validate the start or the epoch that has just ended, and keep it if it is the best."""
        state, epoch = self._state, len(self._state.verdicts)
        result = self._learner.result() if epoch else {}
        tensors, head = self._learner.assemble(result)
        verdict = self._validator.judge(tensors, replace(self._start.model, head=head))
        if verdict is None and not epoch:
            raise InputError(
                "None of the val videos can be scored, so training could not be judged. "
                "Check the videos, or mark others as val in --labels"
            )
        state.verdicts.append(verdict)
        targets = self._start.known.labels.targets[list(self._validation)]
        if verdict and (not self._validation or choose_epoch(state.verdicts, targets) == epoch):
            state.best_epoch, state.best = epoch, result
        val_map = verdict.map if verdict and self._validation else None
        loss, state.epoch_loss = state.epoch_loss / len(state.videos), 0.0
        r = head.parameter.nan_to_num().tolist()
        state.history.append(Checkpoint(state.step_count, epoch, loss, val_map, r))
        self._gather_failures()
        if self._processes.is_first:
            when = f"Epoch {epoch} of {self._epochs}: loss {loss:.3f}, " if epoch else "Start: "
            logger.info("%svalidation mAP %s", when, "-" if val_map is None else f"{val_map:.3f}")

    def _announce(self) -> None:
        if not self._processes.is_first:
            return
        counts, state = self._plan.frame_counts, self._state
        logger.info(
            "Training the backbone's last %s for %s of %s from %s.",
            counted(len(self._learner.loss.backbone.blocks), "block"),
            counted(self._epochs, "epoch"),
            counted(int(counts.sum()), "frame"),
            counted(len(counts), "video"),
        )
        if state.step_count:
            logger.info("Resuming after step %d, from the checkpoint.", state.step_count)
        if not self._validation:
            logger.warning("With no validation videos, the last epoch is kept unchecked.")
        if self._recipe.batch_frames < counts.mean() * self._processes.count > counts.mean():
            logger.warning(
                "A batch has fewer videos than there are processes. Raise --batch-frames."
            )

    def _new_state(self, identity: str, workers: int) -> RunState:
        processes, paths = self._processes, self._start.paths_of("train")
        mine = dict(islice(paths.items(), processes.rank, None, processes.count))
        shares = processes.gather(read_durations(mine, workers, self._fail))
        found = sorted(item for share in shares for item in share.items())
        if not found:
            raise InputError("None of the training videos can be read. Check them, or --videos")
        return RunState(identity, [at for at, _ in found], [seconds for _, seconds in found], {})

    def _stand_in_videos(self) -> list[int]:
        """Training videos to take thresholds from, where there are no others."""
        return np.random.default_rng(0).permutation(self._state.videos)[:_STAND_IN_VIDEOS].tolist()

    def _identity(self) -> str:
        start, model, labels = self._start, self._start.model, self._start.known.labels
        settings = model.settings and replace(model.settings, weights=None)
        facts = self._options, settings, model.head.variant, labels.splits, start.known.fingerprints
        digest = hashlib.sha256(repr((facts, list(start.paths))).encode())
        digest.update(np.ascontiguousarray(labels.targets).data)
        if start.head_is_given:  # One that is trained anew may differ in its last bits.
            digest.update(model.head.tensors["weight"].numpy().tobytes())
        return digest.hexdigest()

    def _fail(self, video: int, reason: str) -> None:
        name = self._start.known.labels.videos[video]
        if name not in self._failures:
            self._failures[name] = reason
            logger.warning("%s is skipped: %s", name, reason)

    def _gather_failures(self) -> None:
        for failures in self._processes.gather(dict(self._failures)):
            self._state.failures |= failures
