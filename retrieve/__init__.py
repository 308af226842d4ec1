"""Find clips and people by describing them. Names are imported on first use."""

from typing import TYPE_CHECKING

from milhead.lazy_names import lazy_names

if TYPE_CHECKING:
    from retrieve.evaluation.ablating import ablate_retrieval as ablate_retrieval
    from retrieve.evaluation.ablation_results import (
        write_retrieval_ablation as write_retrieval_ablation,
    )
    from retrieve.evaluation.evaluating import evaluate_retrieval as evaluate_retrieval
    from retrieve.options import RetrievalOptions as RetrievalOptions
    from retrieve.people.finding import find_people as find_people
    from retrieve.people.options import PeopleOptions as PeopleOptions
    from retrieve.people.stored import read_tubes as read_tubes
    from retrieve.retriever_files import load_retriever as load_retriever
    from retrieve.searching.page import write_hits_page as write_hits_page
    from retrieve.searching.searcher import Searcher as Searcher
    from retrieve.searching.searcher import search as search
    from retrieve.training import train_retrieval as train_retrieval

_NAMES_IN_MODULES = {
    "retrieve.evaluation.ablating": "ablate_retrieval",
    "retrieve.evaluation.ablation_results": "write_retrieval_ablation",
    "retrieve.evaluation.evaluating": "evaluate_retrieval",
    "retrieve.options": "RetrievalOptions",
    "retrieve.people.finding": "find_people",
    "retrieve.people.options": "PeopleOptions",
    "retrieve.people.stored": "read_tubes",
    "retrieve.retriever_files": "load_retriever",
    "retrieve.searching.page": "write_hits_page",
    "retrieve.searching.searcher": "Searcher search",
    "retrieve.training": "train_retrieval",
}
__getattr__, __dir__ = lazy_names(__name__, _NAMES_IN_MODULES)
