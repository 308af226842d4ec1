"""Backbones, their weights, and running them in each precision."""
