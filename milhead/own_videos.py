"""Where the videos that a model was trained with are now."""

from pathlib import Path

from extract.errors import InputError
from extract.video.discovery import VideoFile, find_videos
from milhead.known_videos import Collection
from milhead.model import Model
from milhead.model_files import load_known_videos


def own_videos(model: Model) -> tuple[list[VideoFile], Collection]:
    """The model's labelled videos, where they were last seen. One that has gone fails when read."""
    if model.settings and model.settings.sampling.stills:
        raise InputError(
            f"The model in {model.folder} was trained on still pictures, so it has no videos of "
            "its own. Give videos with --videos"
        )
    known, roots = load_known_videos(model), model.training.video_roots
    names = known.labels.videos
    paths = [
        next((root / name for root in roots if (root / name).exists()), None) for name in names
    ]
    if any(path is None and "\\x" in name for path, name in zip(paths, names, strict=True)):
        # Such a name spells out bytes that are not UTF-8, and only a listing gives them back.
        listed = _listing(roots)
        paths = [path or listed.get(name) for path, name in zip(paths, names, strict=True)]
    if not any(paths):
        raise InputError(
            f"The videos of {model.folder} are no longer in "
            f"{', '.join(map(str, roots)) or 'a known place'}. Give their folder with --videos"
        )
    files = [
        VideoFile(path or roots[0] / name, name) for path, name in zip(paths, names, strict=True)
    ]
    return files, Collection(names, known.fingerprints, roots, names_identify=True)


def _listing(roots: list[Path]) -> dict[str, Path]:
    present = [root for root in roots if root.is_dir()]
    return {file.name: file.path for root in present for file in find_videos([root]).files}
