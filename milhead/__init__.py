"""Learn to tag videos, and to find when each tag appears, from video-level tags alone."""
