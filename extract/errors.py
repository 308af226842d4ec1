"""The one kind of error that is the user's to fix."""


class InputError(Exception):
    """Bad input or a bad environment. The message names the file, the value and the way out."""
