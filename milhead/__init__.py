"""Learn to tag videos, and to find when each tag appears, from video-level tags alone.

Names are imported on first use, so that `import milhead` does not wait for torch.
"""

from typing import TYPE_CHECKING

from milhead.lazy_names import lazy_names

if TYPE_CHECKING:
    from extract.errors import InputError as InputError
    from extract.extraction import extract_features as extract_features
    from extract.settings import ExtractOptions as ExtractOptions
    from extract.settings import Sampling as Sampling
    from extract.store.cache import open_cache as open_cache
    from extract.store.checking import check_cache as check_cache
    from extract.store.compaction import compact_cache as compact_cache
    from milhead.ablation import ablate as ablate
    from milhead.ablation import ablation_variants as ablation_variants
    from milhead.ablation import write_ablation as write_ablation
    from milhead.bags import Bags as Bags
    from milhead.clips import cut_clips as cut_clips
    from milhead.demo import run_demo as run_demo
    from milhead.evaluation import evaluate as evaluate
    from milhead.finetuning import finetune_e2e as finetune_e2e
    from milhead.information import describe as describe
    from milhead.label_errors import find_label_errors as find_label_errors
    from milhead.model_files import load_model as load_model
    from milhead.options import FinetuneOptions as FinetuneOptions
    from milhead.options import LabelOptions as LabelOptions
    from milhead.options import ReadOptions as ReadOptions
    from milhead.options import ReportOptions as ReportOptions
    from milhead.options import TagOptions as TagOptions
    from milhead.options import TrainOptions as TrainOptions
    from milhead.options import Variant as Variant
    from milhead.pooling import Pooling as Pooling
    from milhead.pooling import register_pooling as register_pooling
    from milhead.report import write_report as write_report
    from milhead.tag_files import write_tags_csv as write_tags_csv
    from milhead.tag_files import write_webvtt as write_webvtt
    from milhead.tagging import tag_cache as tag_cache
    from milhead.tagging import tag_videos as tag_videos
    from milhead.training import train_head as train_head

_NAMES_IN_MODULES = {
    "extract.store.cache": "open_cache",
    "extract.store.checking": "check_cache",
    "extract.store.compaction": "compact_cache",
    "extract.errors": "InputError",
    "extract.extraction": "extract_features",
    "extract.settings": "ExtractOptions Sampling",
    "milhead.ablation": "ablate ablation_variants write_ablation",
    "milhead.bags": "Bags",
    "milhead.clips": "cut_clips",
    "milhead.demo": "run_demo",
    "milhead.evaluation": "evaluate",
    "milhead.finetuning": "finetune_e2e",
    "milhead.information": "describe",
    "milhead.label_errors": "find_label_errors",
    "milhead.model_files": "load_model",
    "milhead.options": (
        "FinetuneOptions LabelOptions ReadOptions ReportOptions TagOptions TrainOptions Variant"
    ),
    "milhead.pooling": "Pooling register_pooling",
    "milhead.report": "write_report",
    "milhead.tag_files": "write_tags_csv write_webvtt",
    "milhead.tagging": "tag_cache tag_videos",
    "milhead.training": "train_head",
}
__getattr__, __dir__ = lazy_names(__name__, _NAMES_IN_MODULES)
