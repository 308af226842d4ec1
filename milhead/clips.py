"""Moments cut out of their videos, by the ffmpeg program, as H.264 MP4 files."""

import filecmp
import logging
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import ffmpeg
import numpy as np
from av.container import InputContainer

from extract.errors import InputError
from extract.store.fingerprints import file_state, fingerprint
from extract.video.decoding import VideoReader
from extract.video.scanning import NO_STAMP
from milhead.labels.wording import counted
from milhead.output_paths import mirrored, require_writable_folder, safe_name, write_beside_others
from milhead.tagging import Moment, VideoTags

logger = logging.getLogger(__name__)

# Some formats seek by decoding time or to any packet, and sound is stored a little off its picture.
_SEEK_MARGIN_SECONDS = 1.0
_FIRST_INTERLACED_FIELD_ORDER = 2  # FFmpeg's numbers: 0 is unknown and 1 progressive.


@dataclass
class Clips:
    paths: list[Path] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """The videos that could not be cut, and why."""


def cut_clips(
    results: Iterable[VideoTags], folder: str | Path, *, every_moment: bool = False
) -> Clips:
    """Cut the best moment of each reported tag, or every moment, with its sound.

    A clip is `folder/TAG/VIDEO_START-END.mp4`, and never replaces a file that differs from it.
    """
    require_room_for_clips(Path(folder))
    tagged = [result for result in results if result.tags]
    logger.info("Cutting clips from %s", counted(len(tagged), "video"))
    clips = Clips()
    for result in tagged:
        try:
            with _Source(_unchanged_path(result)) as source:
                for found in result.tags:
                    best = [max(found.moments, key=lambda moment: moment.score)]
                    for moment in found.moments if every_moment else best:
                        ending = _ending(moment)
                        path = mirrored(Path(folder, safe_name(found.tag)), result.video, ending)
                        cut = partial(source.cut, moment)
                        clips.paths.append(write_beside_others(path, cut, _are_equal))
        except InputError as error:
            clips.failures[result.video] = str(error)
    return clips


def require_room_for_clips(folder: Path) -> None:
    """Fail before any video is tagged, where no clip could be written."""
    if not shutil.which("ffmpeg"):
        raise InputError(
            "Cutting clips needs the ffmpeg program, which is not on the PATH. Install it with "
            "`apt install ffmpeg`, `brew install ffmpeg` or `winget install ffmpeg`"
        )
    if b" libx264 " not in _ask_ffmpeg("-encoders"):
        raise InputError(
            f"{shutil.which('ffmpeg')} cannot write H.264. Install an ffmpeg built with libx264"
        )
    require_writable_folder(folder)


class _Source(VideoReader):
    """An open video, which knows what ffmpeg's clock reads at each of our frames."""

    def cut(self, moment: Moment, path: Path) -> None:
        """Write the frames that are on screen during the moment."""
        timeline, stream = self.timeline, self._container.stream
        times, slack = timeline.times_seconds, timeline.rounding_seconds + 1e-6
        first = max(int(times.searchsorted(moment.start_seconds + slack, "right")) - 1, 0)
        stop = max(int(times.searchsorted(moment.end_seconds - slack)), first + 1)
        edges = np.concatenate([[-1.0], times, [timeline.duration_seconds]])
        start, end = edges[first + 1], edges[stop + 1]
        # Cutting halfway between two frames leaves rounding no say.
        before, after = edges[first : first + 2].mean(), edges[stop : stop + 2].mean()

        reading, picture_origin, sound_origin = self._reading(first)
        picture = [
            "settb=AVTB",  # Some formats' clocks tick once a frame.
            f"setpts=PTS-{'STARTPTS' if picture_origin is None else f'({picture_origin:f})/TB'}",
            f"trim=start={before:f}:end={after:f}",
            "setpts=PTS-STARTPTS",
            "scale=2*ceil(iw/2):2*ceil(ih/2)",  # Players need 4:2:0, which needs even sides.
        ]
        if stream.codec_context.field_order >= _FIRST_INTERLACED_FIELD_ORDER:
            picture.append("yadif")
        sound = [
            f"asetpts=PTS-({sound_origin + start:f})/TB",
            f"atrim=start=0:end={end - start:f}",
            "aresample=async=1:first_pts=0",  # Silence, where the sound starts later.
        ]
        # With its format given, the file cannot turn out to be a playlist.
        source = ffmpeg.input(
            f"file:{self._container.path.absolute()}",
            format=self._container.family,
            protocol_whitelist="file",
            reinit_filter=0,  # A change of size must not restart the filters' clocks.
            **reading,
        )
        output = ffmpeg.output(
            source[str(stream.index)],
            source["a:0?"],
            f"file:{path.absolute()}",
            format="mp4",
            vf=",".join(picture),
            af=",".join(sound),
            **_encoding(),
        )
        try:
            output.global_args("-nostdin", "-loglevel", "error").run(quiet=True)
        except ffmpeg.Error as error:
            reason = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"ffmpeg failed: {reason}") from error
        try:
            VideoReader(path).close()
        except InputError as error:
            raise InputError(f"ffmpeg found no picture at {start:.1f} s") from error

    def _reading(self, first_frame: int) -> tuple[dict[str, Any], float | None, float]:
        """ffmpeg's input options, and what its picture and sound clocks then read at our 0 s.

        Where the file's timestamps are not our times, as in joined recordings and raw streams,
        it reads from the start, and the picture's clock counts from its first frame (None).
        """
        table, packets, stream = self._table, self._packets, self._container.stream
        stamps = table.stamps[packets]
        origins = stamps * table.tick_seconds - self.timeline.times_seconds
        if table.is_counted or (stamps == NO_STAMP).any() or np.ptp(origins) > 1e-4:
            file_start = cast(InputContainer, stream.container).start_time or 0
            return {}, None, (stream.start_time or 0) * table.tick_seconds - file_start / 1e6
        origin = float(origins[0])
        # One keyframe early: ffmpeg may drop frames just after one that starts an open group.
        keyframe = table.keyframes[max(table.keyframe_for(packets[[first_frame]])[0] - 1, 0)]
        seek_seconds = table.stamps[keyframe] * table.tick_seconds - _SEEK_MARGIN_SECONDS
        options: dict[str, Any] = {"copyts": None}
        if seek_seconds > origin:
            options |= {"seek_timestamp": 1, "noaccurate_seek": None, "ss": f"{seek_seconds:f}"}
        return options, origin, origin


def _ending(moment: Moment) -> str:
    """Rounded as the table of results is."""
    start, end = (round(each * 10) / 10 for each in (moment.start_seconds, moment.end_seconds))
    return f"_{start}-{end}s.mp4"


def _encoding() -> dict[str, Any]:
    has_fps_mode = b"-fps_mode" in _ask_ffmpeg("-h", "long")  # Its name since FFmpeg 5.1.
    return {
        "fps_mode" if has_fps_mode else "vsync": "vfr",
        "enc_time_base:v": "1:90000",
        "vcodec": "libx264",
        "preset": "veryfast",
        "crf": 20,
        "pix_fmt": "yuv420p",
        "acodec": "aac",
        "movflags": "+faststart",
        # Clips get passed on, and a phone's metadata says where it was.
        "map_metadata": -1,
        "map_chapters": -1,
    }


@cache
def _ask_ffmpeg(*arguments: str) -> bytes:
    return subprocess.run(["ffmpeg", *arguments], capture_output=True, check=False).stdout


def _unchanged_path(result: VideoTags) -> Path:
    if result.path is None:
        raise InputError("its features were made by other software, so its file is unknown")
    try:
        content = fingerprint(result.path, file_state(result.path).size_bytes)
    except OSError as error:
        raise InputError(
            f"{result.path}: {error.strerror}. If it has moved, run `milhead extract` on its new "
            "place, which keeps its features"
        ) from error
    if result.fingerprint not in ("", content):
        raise InputError(f"{result.path} has changed since it was cached. Run `milhead extract`")
    return result.path


def _are_equal(old: Path, new: Path) -> bool:
    return filecmp.cmp(old, new, shallow=False)
