"""Finding videos, choosing their frames and decoding them. Nothing here imports torch."""
