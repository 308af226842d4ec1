import os
import sys
from pathlib import Path

import pytest

from extract.errors import InputError
from extract.video.discovery import find_videos

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's names and links")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def names_in(*sources):
    return [file.name for file in find_videos(sources).files]


def test_folder_gives_its_videos_sorted_with_folder_and_suffix(tmp_path, monkeypatch):
    names = ["-é x.MOV", "a/0.mkv", "a/0.mp4", "b/0.mp4", "c.mp4/d/1.gif"]
    touch(tmp_path / "clips", *reversed(names))
    monkeypatch.chdir(tmp_path)
    found = find_videos([Path("clips")])
    assert found.root == tmp_path / "clips"
    assert [(file.name, file.path) for file in found.files] == [(n, found.root / n) for n in names]


def test_hidden_files_thumbnails_and_stills_are_ignored_but_audio_is_reported(tmp_path):
    touch(tmp_path, "a.mp4", "._a.mp4", ".git/b.mp4", "a.jpg", "a.THM", "Thumbs.db", "labels.csv")
    touch(tmp_path, "@eaDir/a.mp4/preview.mp4", "__MACOSX/a.mp4", "b/song.MP3", "mp4")
    assert names_in(tmp_path) == ["a.mp4"]
    assert find_videos([tmp_path]).passed_over == ["b/song.MP3"]


def test_files_are_named_from_their_common_parent_and_taken_once(tmp_path):
    touch(tmp_path, "x/a/0.mp4", "x/b/0.data")
    first, second = tmp_path / "x/a/0.mp4", tmp_path / "x/b/0.data"
    assert find_videos([first]).root == first.parent
    assert names_in(first) == ["0.mp4"]
    assert names_in(second, first, first.parent) == ["a/0.mp4", "b/0.data"]


def test_list_takes_paths_from_its_own_folder_or_the_current_one(tmp_path, monkeypatch):
    touch(tmp_path, "lists/a.mp4", "b.mp4", "c d.mp4", "more/e.mp4")
    monkeypatch.chdir(tmp_path)
    lines = ["# comment", "a.mp4", "", "./b.mp4 ", str(tmp_path / "c d.mp4"), "../more", "gone.mp4"]
    Path("lists/all.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    expected = ["b.mp4", "c d.mp4", "lists/a.mp4", "lists/gone.mp4", "more/e.mp4"]
    assert names_in(Path("lists/all.txt")) == expected


@linux_only
def test_links_are_followed_and_named_as_found_and_loops_end(tmp_path):
    touch(tmp_path, "store/a.mp4", "clips/x/b.mp4")
    links = {"cats": "../store", "dogs": "../store", "x/up": "..", "out": "..", "self": "self"}
    for name, target in (links | {"c.mp4": "../store/a.mp4", "gone.mp4": "nowhere"}).items():
        (tmp_path / "clips" / name).symlink_to(target)
    (tmp_path / "store/back").symlink_to("../clips")
    expected = ["c.mp4", "cats/a.mp4", "dogs/a.mp4", "gone.mp4", "x/b.mp4"]
    assert names_in(tmp_path / "clips") == expected


@linux_only
def test_names_that_are_not_utf8_become_distinct_text(tmp_path):
    touch(tmp_path, os.fsdecode(b"caf\xe9.mp4"), os.fsdecode(b"caf\xe8.mp4"))
    assert names_in(tmp_path) == ["caf\\xe8.mp4", "caf\\xe9.mp4"]
    assert all(file.path.exists() for file in find_videos([tmp_path]).files)


@linux_only
def test_pipes_and_devices_are_never_opened(tmp_path):
    touch(tmp_path, "a.mp4")
    os.mkfifo(tmp_path / "pipe.mp4")
    os.mkfifo(tmp_path / "pipe.txt")
    assert names_in(tmp_path) == ["a.mp4"]
    for path in (tmp_path / "pipe.txt", Path(os.devnull)):
        with pytest.raises(InputError, match="pipe or a device"):
            find_videos([path])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone", "gone: "),
        ("music", "No videos in .*music .*audio"),
        ("a.jpg", "still picture"),
        ("empty.txt", "No videos in"),
        ("prose.txt", "none of its lines"),
        ("wide.txt", "not UTF-8"),
    ],
)
def test_sources_without_videos_are_clear_errors(tmp_path, source, message):
    touch(tmp_path, "music/a.mp3", "a.jpg", "empty.txt")
    (tmp_path / "prose.txt").write_text("Dear reader,\n" + "x" * 9999)
    (tmp_path / "wide.txt").write_text("a.mp4", encoding="utf-16")
    with pytest.raises(InputError, match=message):
        find_videos([tmp_path / source])
