"""Options of labelling and training. Light to import, so that `--help` can show the defaults."""

from dataclasses import dataclass
from typing import Literal

from extract.errors import InputError


@dataclass(frozen=True)
class LabelOptions:
    """How to read labels."""

    blank: Literal["negative", "unlabelled"] | None = None
    """What an empty tags cell means. None takes it as no tag, unless most cells are empty."""
    group_by: Literal["folder"] | None = None
    """Keep the videos of one folder on one side of every automatic split."""


@dataclass(frozen=True)
class Variant:
    """What a head pools with and learns from: one row of an ablation."""

    pooling: str = "learned"
    """A name in `milhead.pooling.POOLINGS`, with an optional `:VALUE` for its parameter."""
    loss: Literal["bil", "bl"] = "bil"
    bil_weight: float = 1.0
    """λ in BIL."""
    negatives: Literal["instance", "bag"] = "instance"
    """A negative video's loss: that of its frames, or the plain cross-entropy of the bag."""
    softmax: bool = False
    """A softmax over the tags of each frame, for sets with exactly one class a video."""

    def __post_init__(self) -> None:
        if self.loss not in ("bil", "bl") or self.negatives not in ("instance", "bag"):
            raise InputError(f"{self}: the loss is bil or bl, and negatives are instance or bag")
        if not 0 <= self.bil_weight <= 1000:
            raise InputError(f"λ is {self.bil_weight}: give a number from 0 to 1000")
        if self.pooling == "max" and self.loss == "bil":
            raise InputError(
                "max pooling trains one frame a video, so the instance loss has nothing to add. "
                "Use --loss bl with --pooling max"
            )

    @property
    def instance_weight(self) -> float:
        """λ as the loss uses it."""
        return self.bil_weight if self.loss == "bil" else 0.0

    def describe(self) -> str:
        loss = self.loss.upper()
        if self.instance_weight not in (0, 1) or (self.loss == "bil" and not self.bil_weight):
            loss += f" (λ={self.bil_weight:g})"
        notes = ["bag negatives"] * (self.negatives == "bag") + ["softmax"] * self.softmax
        return ", ".join([f"{self.pooling} + {loss}", *notes])


@dataclass(frozen=True)
class TrainOptions:
    """How heads are trained, whatever their variant."""

    epochs: int | None = None
    """Exactly this many, with no early stop and no refit. None stops on validation."""
    seed: int = 0
    context_seconds: float = 3.5
    """Frames this close share their scores, as far as they look alike. 0 scores each alone."""

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"--epochs is {self.epochs}: give 1 or more")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"--seed is {self.seed}: give a whole number from 0 to 2^63")
        if not 0 <= self.context_seconds <= 3600:
            raise InputError(f"--context is {self.context_seconds}: give 0 to 3600 seconds")


@dataclass(frozen=True)
class FinetuneOptions:
    """How a backbone is trained together with its head. None leaves a choice to the recipe."""

    recipe: Literal["best", "paper"] = "best"
    epochs: int | None = None
    unfreeze: int | Literal["all"] | None = None
    """How many of the backbone's last blocks learn."""
    batch_frames: int | None = None
    """The most frames in one step, over all processes. A bag is never split between steps."""
    rate_factor: float = 1.0
    """Multiplies every learning rate."""
    precision: Literal["auto", "fp32"] = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        TrainOptions(self.epochs, self.seed)
        if self.recipe not in ("best", "paper") or self.precision not in ("auto", "fp32"):
            raise InputError(f"{self}: the recipe is best or paper, and the precision auto or fp32")
        is_count = isinstance(self.unfreeze, int) and self.unfreeze >= 1
        if not is_count and self.unfreeze not in (None, "all"):
            raise InputError(f"--unfreeze is {self.unfreeze}: give 1 or more, or all")
        if self.batch_frames is not None and self.batch_frames < 1:
            raise InputError(f"--batch-frames is {self.batch_frames}: give 1 or more")
        if not 0 < self.rate_factor <= 1e6:
            raise InputError(f"--rate-factor is {self.rate_factor}: give above 0, and up to 1e6")


@dataclass(frozen=True)
class ReadOptions:
    """Where and how a model reads videos. Everything else comes from the model."""

    device: str | None = None
    workers: int | None = None
    frames_per_second: float | None = None
    """Look at an exact grid of frames, in place of the sampling of training."""
    weights: str | None = None
    """Where the backbone's weights file is now, if it has moved since extraction."""


@dataclass(frozen=True)
class TagOptions:
    """Which tags to report. By default, those that pass their thresholds."""

    only: str | None = None
    """Just this tag."""
    top: int | None = None
    """So many of each video's best tags or, with `only`, of that tag's best moments in all the
    videos, whether they pass their thresholds or not."""

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise InputError(f"--top is {self.top}: give 1 or more")


@dataclass(frozen=True)
class ReportOptions:
    """How much a report shows."""

    pictures: int = 720
    """The most examples that get frames, as far as the size limit allows. Each takes decoding."""

    def __post_init__(self) -> None:
        if self.pictures < 0:
            raise InputError(f"--pictures is {self.pictures}: give 0 or more")
