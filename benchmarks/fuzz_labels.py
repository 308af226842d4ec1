"""Feed the label readers damaged files of every format. Each must give a result or an InputError.

    python benchmarks/fuzz_labels.py --seconds 600 --seed 0

Needs a system with SIGALRM (Linux or macOS). Exits non-zero and keeps the files of each failure.
"""

import argparse
import io
import json
import logging
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from datetime import timedelta
from pathlib import Path

import openpyxl

from extract.errors import InputError
from milhead.labels import LabelOptions, read_segments, resolve_labels
from milhead.splits import complete_splits

CASE_LIMIT_SECONDS = 10
VIDEOS = [
    *("-0n50a7seNI.mp4", "007.mp4", "Run/v_Run_g01_c01.mp4", "Run/v_Run_g08_c01.mp4"),
    *("a/0.mp4", "abcdefghijk_000017_000027.mp4", "b/0.mp4", "b/café.mov", "v_bYUmtLBL7W4.mkv"),
]
TOKENS = [
    *(bytes([byte]) for byte in b",;\t|\"'\n\r\0 /\\.:[]{}=-<>&\xff\x81"),
    *b"video tags split group start end train test scores status null true NaN 1e999 -1".split(),
    *b"annotations segment database label actions id ../ C:\\ \\ud800 [] {} 0 1".split(),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"9" * 400, b"[" * 600, b"a" * 140_000, "²٣é".encode()),
]
JSON_VALUES = [
    None,
    True,
    -1,
    1.5,
    float("nan"),
    10**400,
    "",
    "test",
    "a/0.mp4",
    [],
    {},
    [[]],
    [{}],
]

Files = dict[str, bytes]


def workbook(*rows: list[object]) -> bytes:
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(data)
    return data.getvalue()


def samples() -> list[Files]:
    annotations = [{"segment": [1.5, 8], "label": "cat"}]
    texts: list[dict[str, str]] = [
        {"a.csv": 'video,tags,split,group\na/0.mp4,cat;dog,train,1\ncafé,"a, b",test,2\n7,,val,\n'},
        {"a.csv": "Title\n\nVideo;Tags;Split\r\na\\0.mp4;cat;dog;Train\r\n/v/b/0.avi;dog;test\r\n"},
        {"a.tsv": "file\tcat\tdog\tnote\na/0.mp4\t1\t0\thi\nb/0.mp4\t0\tx\t\n"},
        {"a.csv": "video,tags,scores,status\n'-0n50a7seNI.mp4,'=a,0.9,ok\na/0.mp4,,,failed\n"},
        {"a.csv": "a/0.mp4,cat,train\nb/0.mp4,\"['cat', 'dog']\",test\n"},
        {"a.txt": "a/0.mp4 1 2\nb/0.mp4 2\n"},
        {"a.csv": "video;tag;start;end\na/0.mp4;cat;1,5;1:15\nb/0.mp4;dog;0;0:01:02.5\n"},
        {"a.json": '{"a/0.mp4": ["cat"], "7": "cat;dog", "café": {"tags": [], "split": "val"}}'},
        {"a.json": '{"train": {"cat": ["a/0.mp4"]}, "test": [{"video": "7", "dog": 1}]}'},
        {"a.jsonl": '{"video": "a/0.mp4", "tags": ["cat"], "group": 1}\n{"id": 7, "label": 2}\n'},
        {
            "activity_net.json": json.dumps(
                {"database": {"bYUmtLBL7W4": {"subset": "training", "annotations": annotations}}}
            )
        },
        {
            "classInd.txt": "1 Run\n",
            "trainlist01.txt": "Run/v_Run_g08_c01.avi 1\r\n",
            "testlist01.txt": "Run/v_Run_g01_c01.avi\r\n",
        },
        {
            "categoryName.txt": "A\nB",
            "trainVidID.txt": "-0n50a7seNI\nx\n",
            "trainLabel.txt": "0 1 \n0 0 \n",
        },
        {
            "FCVID_VideoName_TrainTestSplit.txt": "a/0.flv\ttrain\nb/0.flv\ttest\n",
            "FCVID_Label.txt": "1\t0\n0\t1\n",
        },
        {
            "k_val.csv": "label,youtube_id,time_start,time_end,split\nrun,abcdefghijk,17,27,val\n",
            "k_test.csv": "youtube_id,time_start,time_end,split\n-0n50a7seNI,1,11,test\n",
        },
        {
            "Charades_v1_train.csv": "id,subject,actions\n7,S,c001 1.5 8.0;c002 0 3\ncafé,S,\n",
            "Charades_v1_classes.txt": "c001 Sitting down\nc002 Eating\n",
        },
    ]
    return [
        *({name: text.encode() for name, text in files.items()} for files in texts),
        {"a.csv": "video,tags\ncafé,crème\n".encode("utf-16")},
        {"a.xlsx": workbook(["Title"], ["video", "tags"], [7, "cat;dog"], ["a/0.mp4", 2.0])},
        {"a.xlsx": workbook(["video", "tag", "start", "end"], [7, "a", 1, timedelta(seconds=9)])},
    ]


def mutated(data: bytes, rng: random.Random) -> bytes:
    """Most damage to a workbook or to JSON goes inside it, or no parser would get far."""
    if data.startswith(b"PK") and rng.random() < 0.8:
        packed = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed, "w") as new:
            victim = rng.choice(old.namelist() + ["xl/worksheets/sheet1.xml"] * 8)
            for name in old.namelist():
                part = old.read(name)
                new.writestr(name, mutated_bytes(part, rng) if name == victim else part)
        return packed.getvalue()
    if data.startswith(b"{") and b"\n" not in data and rng.random() < 0.7:
        return json.dumps(mutated_json(json.loads(data), rng)).encode()
    return mutated_bytes(data, rng)


def mutated_json(value: object, rng: random.Random) -> object:
    if rng.random() < 0.12:
        return rng.choice([*JSON_VALUES, [value], {"tags": value}])
    if isinstance(value, dict):
        return {key: mutated_json(item, rng) for key, item in value.items()}
    return [mutated_json(item, rng) for item in value] if isinstance(value, list) else value


def mutated_bytes(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start = rng.randint(0, len(data))
        end = start + rng.choice([0, 0, 1, 1, 3, 10, 60, 10_000])
        elsewhere = rng.randint(0, len(data))
        replacements = [
            b"",
            rng.choice(TOKENS),
            rng.choice(TOKENS),
            rng.randbytes(rng.randint(1, 4)),
            data[elsewhere : elsewhere + rng.randint(1, 40)],
            data[start:end][:60] * rng.choice([2, 50, 3000]),
        ]
        data = data[:start] + rng.choice(replacements) + data[end:]
    return data


class Hang(BaseException):
    """Not an Exception, so that no handler in a reader can swallow it."""


def raise_hang(*_: object) -> None:
    raise Hang


def outcomes_of(path: Path, rng: random.Random) -> list[str]:
    options = LabelOptions(blank=rng.choice([None, None, "negative", "unlabelled"]))

    def read_labels() -> None:
        labels = resolve_labels(VIDEOS, path, roots=[Path("/v")], options=options)
        complete_splits(labels, seed=0).describe().encode()

    outcomes = []
    for name, read in (("labels", read_labels), ("segments", lambda: read_segments(path, VIDEOS))):
        signal.alarm(CASE_LIMIT_SECONDS)
        try:
            read()
            outcomes.append(f"{name} read")
        except InputError:
            outcomes.append(f"{name} refused")
        except (Exception, Hang):
            traceback.print_exc(limit=-3)
            outcomes.append("FAILED")
        finally:
            signal.alarm(0)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.disable()
    signal.signal(signal.SIGALRM, raise_hang)
    rng, originals = random.Random(args.seed), samples()
    counts: Counter[str] = Counter()
    deadline = time.monotonic() + args.seconds
    while time.monotonic() < deadline and counts["FAILED"] < 10:
        files = dict(rng.choice(originals))
        victim = rng.choice(list(files))
        files[victim] = mutated(files[victim], rng)
        folder = Path(tempfile.mkdtemp(prefix="fuzz-labels-"))
        for name, data in files.items():
            (folder / name).write_bytes(data)
        outcomes = outcomes_of(rng.choice([folder, *[folder / name for name in files] * 4]), rng)
        counts.update(["cases", *outcomes])
        if "FAILED" in outcomes:
            print(f"The files are in {folder}", file=sys.stderr)
        else:
            shutil.rmtree(folder)
    print(dict(sorted(counts.items())))
    sys.exit(1 if counts["FAILED"] else 0)


if __name__ == "__main__":
    main()
