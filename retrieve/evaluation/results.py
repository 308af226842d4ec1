"""What an evaluation found."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from retrieve.evaluation.actions import Actions
from retrieve.evaluation.candidates import TubeRecall
from retrieve.evaluation.recall import Questions, Ranks


@dataclass(frozen=True)
class RetrievalEvaluation:
    """What the given files cannot measure is None."""

    text_to_item: Ranks | None = None
    item_to_text: Ranks | None = None
    split: str | None = None
    """Of the captions."""
    questions: Questions | None = field(default=None, repr=False)
    tubes: TubeRecall | None = None
    actions: Actions | None = None
    plots: list[Path] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        undefined = dict.fromkeys(measure.name for measure in fields(Ranks))
        asked = self.questions
        return {
            "text_to_item": self.text_to_item.to_json() if self.text_to_item else undefined,
            "item_to_text": self.item_to_text.to_json() if self.item_to_text else undefined,
            "captions": asked and asked.captions.source,
            "split": self.split,
            "kind": asked and asked.items.kind,
            "s_loc": asked and asked.s_loc,
            "counts": asked
            and {
                "captions": len(asked.captions.texts),
                "subjects": len(asked.captions.subjects),
                "subjects_without_item": asked.lost_count,
                "items": len(asked.items),
            },
            "tubes": self.tubes and self.tubes.to_json(),
            "actions": self.actions and self.actions.to_json(),
        }
