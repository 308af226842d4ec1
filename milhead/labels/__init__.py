"""Which cached video has which tags, from label files or folder names."""

from milhead.labels.labelset import Labels
from milhead.labels.resolving import resolve_labels
from milhead.labels.segments import Segment, read_segments
from milhead.labels.tags import tag_key
from milhead.labels.writing import write_table
from milhead.options import LabelOptions

__all__ = [
    "LabelOptions",
    "Labels",
    "Segment",
    "read_segments",
    "resolve_labels",
    "tag_key",
    "write_table",
]
