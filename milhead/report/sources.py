"""Finds the files of scored videos, as long as they still hold what was scored."""

import time
from pathlib import Path

from extract.errors import InputError
from extract.store.cache import FeatureCache
from extract.store.fingerprints import file_state, fingerprint
from milhead.evaluation import Evaluation
from milhead.model import Model


def suitable_cache(model: Model, path: str | Path | None) -> FeatureCache | None:
    """The cache at `path`, by default the model's own, if it is there and suits the model."""
    try:
        return model.open_cache(path)
    except InputError:
        return None


class Sources:
    """Scores came from `cache` or, without one, from files that were read since `started_ns`."""

    def __init__(
        self,
        evaluation: Evaluation,
        cache: FeatureCache | None,
        moved_to: Path | None,
        started_ns: int,
    ) -> None:
        self._names, self._paths = evaluation.labels.videos, evaluation.paths
        self._fingerprints = (
            dict(zip(cache.names, cache.fingerprints, strict=True)) if cache else None
        )
        self._moved_to, self._started_ns = moved_to, started_ns

    def find(self, video: int) -> Path | str:
        """The video's file, or why it cannot be shown."""
        name = self._names[video]
        path = self._moved_to / name if self._moved_to else self._paths[video]
        if path is None:
            return "not found"
        try:
            state = file_state(path)
            if self._fingerprints is None:
                stamps_ns = state.modified_ns, state.changed_ns
                is_same = not any(self._started_ns <= ns <= time.time_ns() for ns in stamps_ns)
            else:
                is_same = fingerprint(path, state.size_bytes) == self._fingerprints.get(name)
        except OSError:
            return "not found"
        return path if is_same else "changed since scoring"
