"""milhead info"""

from pathlib import Path
from typing import Any

import click

from milhead.commands.options import PATH, json_option
from milhead.commands.printing import fraction, print_json, print_table, printable


@click.command("info")
@click.argument("path", type=PATH)
@click.option("--check", is_flag=True, help="Read all of a cache, and test every checksum.")
@json_option
def command(path: Path, check: bool, as_json: bool) -> None:
    """Describe a feature cache, a model or a retriever.

    A cache is also checked: each shard's length and index, and with --check all its features.
    """
    from extract.store.checking import check_cache
    from extract.store.shards import DamagedShardError
    from milhead.information import describe

    try:
        facts = describe(path)
    except DamagedShardError:
        facts = {"kind": "cache", "path": str(path)}
    if facts["kind"] == "cache":
        # Describing has checked the indexes, and a large cache takes seconds to open again.
        is_clear = facts.get("suspect_shards") == 0 and not check
        facts["checked"] = "indexes and features" if check else "indexes"
        facts["faults"] = [] if is_clear else check_cache(path, every_video=check)
    if as_json:
        print_json(facts)
    else:
        _print_facts(facts)
    for fault in facts.get("faults", ()):
        click.echo(f"Fault: {printable(fault)}", err=True)
    if facts.get("faults"):
        raise SystemExit(1)


def _print_facts(facts: dict[str, Any]) -> None:
    tags = facts.get("tags", [])
    facts = {
        name: len(value) if name == "faults" else value
        for name, value in facts.items()
        if name not in ("tags", "settings")  # "features" has the settings in words.
    }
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
