import numpy as np
import pytest

from benchmarks.agreement import shown_frame
from tests.videos import frame_number, render_video


@pytest.mark.ffmpeg
def test_the_reference_takes_the_frame_on_screen(tmp_path):
    video = render_video(tmp_path / "a.mkv", times_seconds=[5, 5.4, 5.7, 6.1, 7, 7.1, 8])
    numbers = [frame_number(np.asarray(shown_frame(video, seconds))) for seconds in (0, 1, 2)]
    assert numbers == [0, 2, 4]
