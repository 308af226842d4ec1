"""Finds videos, stills and people by a sentence.

Nothing is imported here, so that an empty query is refused without the wait for torch.
"""
