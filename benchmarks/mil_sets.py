"""Ten-fold accuracy on the classic multiple-instance sets, brought in as own features.

python -m benchmarks.mil_sets musk1.npz elephant.npz fox.npz

Each file has `features` [instances, dim], `bag` [instances] and `label` [bags].
"""

import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

import milhead
from milhead.ablation.tables import to_markdown
from milhead.labels import write_table

VARIANTS = [
    milhead.Variant(),
    *(
        milhead.Variant(pooling, "bl", negatives="bag")
        for pooling in ("learned", "max", "mean", "attention")
    ),
]


def cross_validate(path: Path, folder: Path) -> str:
    stored = np.load(path)
    lengths = np.bincount(stored["bag"])
    names = [f"bag{number:03}" for number in range(len(lengths))]
    with h5py.File(folder / "bags.h5", "w") as shard:
        shard["features"] = stored["features"][np.argsort(stored["bag"], kind="stable")]
        shard["times"] = np.zeros(lengths.sum())
        shard["offsets"], shard["videos"] = np.append(0, lengths.cumsum()), names
    tags = np.where(stored["label"] > 0, path.stem, "")
    write_table(folder / "labels.csv", ["video", "tags"], zip(names, tags, strict=True))
    ablation = milhead.ablate(
        folder / "bags.h5",
        folder / "labels.csv",
        VARIANTS,
        milhead.TrainOptions(context_seconds=0),  # Instances have no order.
        folds=10,
        label_options=milhead.LabelOptions(blank="negative"),
    )
    return to_markdown(ablation)


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as name:
            print(file.stem, cross_validate(file, Path(name)), sep="\n", flush=True)
