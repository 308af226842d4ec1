"""Which sentences describe which cached video, or which person in it."""

from retrieve.captions.captionset import Captions, Subject
from retrieve.captions.reading import read_captions, read_tracks
from retrieve.captions.splits import complete_splits

__all__ = ["Captions", "Subject", "complete_splits", "read_captions", "read_tracks"]
