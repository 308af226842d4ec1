"""Extraction on Ray, an optional extra."""
