"""The feature cache on disk: its format, readers, writers and upkeep."""
