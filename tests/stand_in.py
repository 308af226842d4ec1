"""A network that costs nothing, for tests of everything around it.

`python -m tests.stand_in ARGS` is `milhead extract ARGS` with it, steered by the JSON in the
STAND_IN variable.
"""

import json
import os
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from extract.settings import Geometry
from tests.shards import SETTINGS


def resolve_settings(options):
    recipe = SETTINGS.preprocessing
    if options.crop == "ten":
        recipe = replace(recipe, geometry=Geometry(32, 40, ten_crops=True))
    return replace(SETTINGS, layer=options.layer, preprocessing=recipe, sampling=options.sampling)


class StandInNetwork:
    """A frame's features are its red channel, repeated or cut to `feature_dim`."""

    def __init__(self, settings=SETTINGS, batch_frames=4, feature_dim=1024, before_batch=None):
        self.settings, self.batch_frames, self.feature_dim = settings, batch_frames, feature_dim
        self.before_batch = before_batch
        self.batch_sizes = []

    def __call__(self, pixels):
        if self.before_batch:
            self.before_batch()
        self.batch_sizes.append(len(pixels))
        red = pixels[..., 0].reshape(len(pixels), -1).astype(np.float16)
        return np.tile(red, self.feature_dim // red.shape[1] + 1)[:, : self.feature_dim].copy()


def install(monkeypatch, **network_options):
    """Put the stand-in in place; gives the list of the networks that get loaded."""
    loaded = []

    def load_network(options, device=None):
        loaded.append(StandInNetwork(resolve_settings(options), **network_options))
        return loaded[-1]

    monkeypatch.setitem(
        sys.modules, "extract.networks.network", SimpleNamespace(load_network=load_network)
    )
    monkeypatch.setattr("extract.extraction.resolve_settings", resolve_settings)
    monkeypatch.setattr("extract.pipeline.resolve_settings", resolve_settings)
    return loaded


def _main(batch_seconds=0, save_seconds=None, sync_seconds=0, file_limit_bytes=None):
    from extract import recording
    from milhead.commands import main

    def set_attribute(target, value):
        module, _, name = target.rpartition(".")
        setattr(__import__(module, fromlist=[name]), name, value)

    def before_batch():
        print("batch", flush=True)
        time.sleep(batch_seconds)

    install(
        SimpleNamespace(setitem=dict.__setitem__, setattr=set_attribute), before_batch=before_batch
    )
    recording.SAVE_SECONDS = save_seconds or recording.SAVE_SECONDS
    sync = os.fsync
    os.fsync = lambda descriptor: (time.sleep(sync_seconds), sync(descriptor))
    if file_limit_bytes:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit_bytes, file_limit_bytes))
    sys.argv.insert(1, "extract")
    main()


if __name__ == "__main__":
    _main(**json.loads(os.environ.get("STAND_IN", "{}")))
