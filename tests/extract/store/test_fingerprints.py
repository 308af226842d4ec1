import hashlib

import numpy as np
import pytest

from extract.store.fingerprints import fingerprint


def fingerprint_of(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    return fingerprint(tmp_path / "file", len(data))


@pytest.mark.parametrize("size", [0, 1000, 2 << 20, (5 << 20) + 3])
def test_the_fingerprint_is_what_the_format_page_says(tmp_path, size):
    data = np.random.default_rng(0).bytes(size)
    starts = (k * (size - 65536) // 31 for k in range(32))
    read = data if size <= 2 << 20 else b"".join(data[start : start + 65536] for start in starts)
    expected = hashlib.sha256(size.to_bytes(8, "little") + read).hexdigest()[:32]
    assert fingerprint_of(tmp_path, data) == expected


def test_large_files_of_equal_size_head_and_tail_are_told_apart(tmp_path):
    ends = bytes(4 << 20)
    one, other = (ends + filler * 400_000 + ends for filler in (b"1", b"2"))
    assert fingerprint_of(tmp_path, one) != fingerprint_of(tmp_path, other)
