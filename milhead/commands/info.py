"""milhead info"""

from pathlib import Path
from typing import Any

import click

from milhead.commands.options import PATH, json_option
from milhead.commands.printing import fraction, print_json, print_table, printable


@click.command("info")
@click.argument("path", type=PATH)
@json_option
def command(path: Path, as_json: bool) -> None:
    """Describe a feature cache or a model."""
    from milhead.information import describe

    facts = describe(path)
    if as_json:
        print_json(facts)
        return
    tags = facts.pop("tags", [])
    del facts["settings"]  # "features" has them in words.
    width = max(map(len, facts))
    for name, value in facts.items():
        click.echo(f"{name.replace('_', ' '):{width}}  {printable(_in_words(value))}")
    if tags:
        click.echo()
        rows = [
            [
                each["tag"],
                "-" if each["r"] is None else f"{each['r']:.1f}",
                fraction(each["threshold"]),
                fraction(each["moment_threshold"]),
                "" if each["has_own_threshold"] else "too rare for a threshold of its own",
            ]
            for each in tags
        ]
        print_table(["tag", "r", "threshold", "moment threshold", ""], rows, "<>>><")


def _in_words(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{round(value, 3):,}"
        case dict():
            return ", ".join(f"{_in_words(count)} {name}" for name, count in value.items())
        case list():
            return ", ".join(map(_in_words, value)) or "-"
    return "-" if value is None else str(value)
