"""From a sentence to ranked videos, stills or tubes."""

import logging
import time
from dataclasses import replace
from pathlib import Path

from extract.errors import InputError
from extract.store.cache import open_cache
from milhead.labels.wording import first_few
from retrieve.items import open_items
from retrieve.retriever import Retriever
from retrieve.retriever_files import load_retriever
from retrieve.searching.embedding import WINDOW_SECONDS, embed_in_parts
from retrieve.searching.hits import Hit
from retrieve.searching.index import OnProgress, open_index
from retrieve.searching.matching import Match, best_matches, narrowed
from retrieve.searching.queries import query_words, unknown_words

logger = logging.getLogger(__name__)


class Searcher:
    """Loaded once, it answers any number of sentences about the cache as it was then.

    `keep_tubes` is the paper's N_c. `device` runs the networks; the ranking is done on the CPU.
    """

    def __init__(
        self,
        model: str | Path | Retriever,
        features: str | Path,
        *,
        keep_tubes: int | None = None,
        device: str | None = None,
        sentence_model: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.retriever = load_retriever(model, device=device, sentence_model=sentence_model)
        opened_ns = time.time_ns()
        every = open_items(open_cache(features))
        kept = every.best(keep_tubes)
        self._index, entries = open_index(self.retriever, every, opened_ns, on_progress)
        self.items, self._entries = every.select(kept), entries[kept]
        self.retriever.embed_texts(["a"])  # Or the first query would wait for its network.

    def search(self, text: str, top: int = 10) -> list[Hit]:
        """The `top` best items, the best first. InputError if no word of `text` is known."""
        _require_top(top)
        if unknown := unknown_words(text, self.retriever.knows):
            logger.warning("The retriever does not know %s", first_few(unknown))
        if not len(self.items):
            what = "features" if self.items.tubes is None else "tubes"
            logger.warning("%s holds no %s, so nothing can be found", self.items.cache.path, what)
            return []
        embedded = self.retriever.embed_texts([text])[0].cpu()
        matches = list(best_matches(self._index, self._entries, embedded, top))
        if self.retriever.kind == self.items.kind == "videos":  # Ranked whole, so not yet in time.
            found = self.items.select([match.item for match in matches])
            windows = embed_in_parts(self.retriever, found, WINDOW_SECONDS)
            matches = list(narrowed(matches, windows, embedded))
        return list(map(self._hit, matches))

    def _hit(self, match: Match) -> Hit:
        cache, tubes, video = self.items.cache, self.items.tubes, int(self.items.videos[match.item])
        hit = Hit(
            cache.names[video],
            match.start_seconds,
            match.end_seconds,
            match.score,
            cache.video_path(video),
            cache.catalogue.records["fingerprint"][video].decode(),
            is_still=bool(cache.settings and cache.settings.sampling.stills),
        )
        if tubes is None:
            return hit
        tube = tubes.tube(match.item)
        return replace(
            hit,
            start_seconds=tube.start_seconds,
            end_seconds=tube.end_seconds,
            tube=tube,
            shown_size_pixels=tubes.shown_size_pixels(video),
        )


def search(
    text: str,
    model: str | Path | Retriever = "retriever",
    *,
    features: str | Path,
    top: int = 10,
    keep_tubes: int | None = None,
    device: str | None = None,
    sentence_model: str | None = None,
    on_progress: OnProgress | None = None,
) -> list[Hit]:
    """One query. A useless one is refused before the cache is opened."""
    query_words(text)
    _require_top(top)
    retriever = load_retriever(model, device=device, sentence_model=sentence_model)
    unknown_words(text, retriever.knows)
    searcher = Searcher(retriever, features, keep_tubes=keep_tubes, on_progress=on_progress)
    return searcher.search(text, top)


def _require_top(top: int) -> None:
    if top < 1:
        raise InputError(f"--top is {top}. Give 1 or more")
