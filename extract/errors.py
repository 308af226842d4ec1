"""The one kind of error that is the user's to fix."""


class InputError(Exception):
    """Bad input or a bad environment. The message names the file, the value and the way out."""


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}: choose from {', '.join(choices)}.")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
