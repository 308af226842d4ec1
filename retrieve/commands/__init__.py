"""The commands of the retrieve extra, which the command line loads by name."""
