"""Finds videos, stills and people by a sentence."""
