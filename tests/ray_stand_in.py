"""`python -m tests.ray_stand_in ARGS` is `tests.stand_in` on two Ray actors of one core each.

For each batch, an actor adds its process id to the file that the BATCH_LOG variable names.
"""

import os
import sys
import time

import pytest

from extract import recording
from extract.cluster.ray_worker import Extractor
from tests import stand_in


class StandInExtractor(Extractor):
    def __init__(self, *arguments):
        def before_batch():
            with open(os.environ["BATCH_LOG"], "a") as log:  # noqa: PTH123
                print(os.getpid(), file=log)
            time.sleep(0.02)

        stand_in.install(pytest.MonkeyPatch(), before_batch=before_batch)
        recording.SAVE_SECONDS = float(os.environ["SAVE_SECONDS"])
        super().__init__(*arguments)


if __name__ == "__main__":
    from milhead.commands import main

    patch = pytest.MonkeyPatch()
    stand_in.install(patch)
    patch.setattr("extract.cluster.ray_driver.Extractor", StandInExtractor)
    patch.setattr("extract.cluster.ray_driver.MOST_CORES_A_CPU_ACTOR", 1)
    patch.setattr("extract.cluster.ray_session.usable_cores", lambda: 2)
    main(["extract", "--device", "cpu", *sys.argv[1:]])
