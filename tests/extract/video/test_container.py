import os
import socket
import sys
import wave

import pytest

from extract.errors import InputError
from extract.video.decoding import VideoReader
from tests.extract.video.test_decoding import ffmpeg, read
from tests.videos import render_video

HLS = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
CONCAT = "ffconcat version 1.0\nfile '{}'\n"
DASH = (
    '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"><Period>'
    '<AdaptationSet mimeType="video/mp2t"><Representation id="1"><BaseURL>{}</BaseURL>'
    "</Representation></AdaptationSet></Period></MPD>"
)


@pytest.mark.parametrize("playlist", [HLS, CONCAT, DASH], ids=["hls", "concat", "dash"])
@pytest.mark.parametrize("name", ["a.mp4", "a.m3u8"])
def test_playlist_opens_neither_another_file_nor_the_network(tmp_path, monkeypatch, playlist, name):
    monkeypatch.chdir(tmp_path)
    other = render_video(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in (other.name, other, f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"):
            (tmp_path / name).write_text(playlist.format(target))
            with pytest.raises(InputError, match="playlist"):
                VideoReader(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_mov_does_not_follow_a_reference_to_another_file(tmp_path):
    data = render_video(tmp_path / "other.mov").read_bytes()
    start = data.index(b"dref") - 4
    location = b"x:other.mov\0"
    alias = bytes(10) + b"\x01x".ljust(28, b"\0") + bytes(12) + b"\x09other.mov".ljust(64, b"\0")
    alias += bytes(16) + b"\0\1\0\1" + bytes(16) + b"\0\2\0\x0b" + location + b"\xff\xff\0\0"
    entry = (len(alias) + 12).to_bytes(4) + b"alis" + bytes(4) + alias
    changed = bytearray(data[: start + 16] + entry + data[start + 28 :])
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        place = data.rindex(box, 0, start + 8) - 4
        size = int.from_bytes(data[place : place + 4]) + len(entry) - 12
        changed[place : place + 4] = size.to_bytes(4)
    (tmp_path / "a.mov").write_bytes(changed)
    with pytest.raises(InputError, match="no frame"):
        VideoReader(tmp_path / "a.mov")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
@pytest.mark.parametrize(
    "name", ["concat:other.mp4", "pipe:0", "-i é .MP4", "%d.png", os.fsdecode(b"\xe9.\xff")]
)
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    render_video(tmp_path / "other.mp4", frame_count=3, first_number=100)
    render_video(tmp_path / "a.mp4", frame_count=3).rename(name)
    assert read(name)[1] == [0, 1, 2]


def test_files_that_are_no_videos_give_their_reason(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    (tmp_path / "notes.nfo").write_text("Some notes\n" * 100)
    (tmp_path / "cut.mp4").write_bytes(render_video(tmp_path / "a.mp4").read_bytes()[:999])
    with wave.open(str(tmp_path / "sound.avi"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    reasons = {
        "empty.mp4": "empty",
        "gone.mp4": "missing",
        "page.mp4": "not a video",
        "notes.nfo": "not a video",
        "cut.mp4": "header is damaged or missing",
        "sound.avi": "audio only",
    }
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.mp4")
        reasons["pipe.mp4"] = "pipe"
    for name, reason in reasons.items():
        with pytest.raises(InputError, match=reason):
            VideoReader(tmp_path / name)


@pytest.mark.ffmpeg
def test_cover_art_is_not_a_video(tmp_path):
    inputs = ["-f", "lavfi", "-i", "sine=d=0.2", "-f", "lavfi", "-i", "color=d=0.04"]
    cover = ["-map", 0, "-map", 1, "-c:v", "png", "-disposition:v", "attached_pic"]
    ffmpeg(*inputs, *cover, tmp_path / "a.mp4")
    with pytest.raises(InputError, match="audio only"):
        VideoReader(tmp_path / "a.mp4")
