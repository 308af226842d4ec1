"""Train the backbone too, through the pooling and the loss. See docs/finetuning.md."""

from milhead.finetuning.running import Finetuned, StepProgress, finetune_e2e

__all__ = ["Finetuned", "StepProgress", "finetune_e2e"]
