import pytest

from milhead.labels import LabelOptions, resolve_labels

VIDEOS = ["a/0.mp4", "b/café.mp4", "b/clip 2.mp4", "c/17.mp4"]


def tags_by_video(labels):
    return {
        video: {tag for tag, has in zip(labels.tags, row, strict=True) if has}
        for video, row in zip(labels.videos, labels.targets, strict=True)
    }


@pytest.fixture
def write(tmp_path):
    def write(content, name="labels.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    def read(content, videos=VIDEOS, name="labels.csv", blank=None, group_by=None, **keywords):
        options = LabelOptions(blank=blank, group_by=group_by)
        return resolve_labels(videos, write(content, name), options=options, **keywords)

    return read
