"""Labels from the folders that videos lie in."""

from collections import defaultdict
from collections.abc import Sequence

from milhead.labels.listing import Entry, split_named


def folder_entries(video_names: Sequence[str]) -> list[Entry]:
    """For each video, its parent folder as the tag and a train, val or test above as the split."""
    folders = [name.rpartition("/")[0] for name in video_names]
    meanings = _meanings({tuple(folder.split("/")) for folder in set(folders) if folder})
    return [
        Entry(name, *meanings.get(folder, (None, "")))
        for name, folder in zip(video_names, folders, strict=True)
    ]


def _meanings(folders: set[tuple[str, ...]]) -> dict[str, tuple[tuple[str], str]]:
    """The tag and split of each folder that holds labelled videos."""
    children: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for parts in folders:
        for depth, part in enumerate(parts):
            children[parts[:depth]].add(part)
    splits_inside_classes = all(split_named(parts[-1]) for parts in folders if len(parts) > 1) and (
        len({parts[-2] for parts in folders if len(parts) > 1 and not split_named(parts[-2])}) > 1
    )

    def is_vehicle(parts: tuple[str, ...]) -> bool:
        """A lone `train` among `bus` and `car`, with no folders in it, is a class."""
        siblings = children[parts[:-1]]
        return (
            parts[-1].casefold() == "train"
            and parts not in children
            and len(siblings) > 1
            and sum(bool(split_named(sibling)) for sibling in siblings) == 1
        )

    meanings = {}
    for parts in folders:
        above = next(filter(None, map(split_named, reversed(parts[:-1]))), "")
        own = split_named(parts[-1])
        if above or not own or is_vehicle(parts):
            meanings["/".join(parts)] = (parts[-1],), above
        elif splits_inside_classes and len(parts) > 1:
            meanings["/".join(parts)] = (parts[-2],), own
    return meanings
