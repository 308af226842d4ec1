"""All that a run needs to go on after a kill, in one file that is replaced whole."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from extract.errors import InputError
from milhead.finetuning.validation import Verdict
from milhead.output_paths import write_whole
from milhead.stopping import Checkpoint

_FILE = "state.safetensors"


@dataclass
class RunState:
    identity: str
    """A digest of all that decides the result."""
    videos: list[int]
    """The training videos that could be opened."""
    durations_seconds: list[float]
    failures: dict[str, str]
    """Reasons, by the video's name."""
    step_count: int = 0
    epoch_loss: float = 0.0
    """Summed over the steps of the present epoch."""
    history: list[Checkpoint] = field(default_factory=list)
    verdicts: list[Verdict | None] = field(default_factory=list)
    """Of the start, and then of each epoch."""
    best_epoch: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)
    """The tensors that differ from the start's."""
    learner: dict[str, Tensor] = field(default_factory=dict)

    def save(self, folder: Path, learner: dict[str, Tensor]) -> None:
        facts: dict[str, object] = vars(self) | {"best": {}, "learner": {}}
        tensors = {f"best:{name}": tensor for name, tensor in self.best.items()}
        tensors |= {f"learner:{name}": tensor for name, tensor in learner.items()}
        data = safetensors.torch.save(tensors, {"run": json.dumps(facts, default=asdict)})
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write_whole(folder / _FILE, data)
        except OSError as error:
            raise InputError(
                f"Cannot write a checkpoint to {folder}: {error.strerror}. "
                "Make room, and run the same command to go on from the last one"
            ) from error

    @classmethod
    def load(cls, folder: Path, identity: str) -> "RunState | None":
        if not (folder / _FILE).exists():
            return None
        try:
            with safetensors.safe_open(folder / _FILE, "pt") as file:
                state = cls(**json.loads(file.metadata()["run"]))
                for key in file.keys():  # noqa: SIM118
                    part, _, name = key.partition(":")
                    tensors = state.best if part == "best" else state.learner
                    tensors[name] = file.get_tensor(key).clone()  # Or the file stays mapped.
            state.history = [Checkpoint(**point) for point in vars(state)["history"]]
            state.verdicts = [each and Verdict(**each) for each in vars(state)["verdicts"]]
        except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(
                f"The checkpoint in {folder} cannot be read: {error}. "
                "Delete that folder to start again"
            ) from error
        if state.identity != identity:
            raise InputError(
                f"{folder} holds an unfinished run with other options, labels or starting weights. "
                "Repeat its command to finish it, give another --out, or delete that folder"
            )
        return state
