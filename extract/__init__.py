"""Videos to frames to features to a cache. Nothing here knows of tags."""
