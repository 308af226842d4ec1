import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import milhead
from extract import cores
from milhead import memory, model, training_data
from milhead.blocks import BlockReader, runs_within
from milhead.heads import product_rows
from milhead.normalising import Normaliser
from tests.shards import write_own_shard

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Videos sorted by tag, as class folders give them, so that a block in order has one tag."""
    folder, random = tmp_path_factory.mktemp("memory"), np.random.default_rng(0)
    looks, bags, rows = random.normal(size=(4, 64)) * 0.35, {}, ["video,tags,split"]
    for number in range(1200):
        bags[name := f"v{number:04}"] = random.normal(size=(random.integers(5, 15), 64))
        bags[name][:3] += looks[number // 300]
        rows.append(f"{name},tag{number // 300},{'test' if number % 3 == 0 else 'train'}")
    write_own_shard(folder / "features/own.h5", bags)
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


@given(st.lists(st.integers(1, 50), min_size=1), st.integers(1, 200))
def test_runs_cover_a_list_in_order_and_keep_to_the_limit(sizes, limit):
    runs = [sizes[run] for run in runs_within(np.array(sizes), limit)]
    assert [size for run in runs for size in run] == sizes
    assert all(run and sum(run[:-1]) <= limit for run in runs)


def test_products_have_few_shapes_and_few_spare_rows():
    counts = np.arange(1, 20_000)
    rounded = np.array([product_rows(count) for count in counts.tolist()])
    assert (counts <= rounded).all()
    assert (rounded - counts < np.maximum(counts / 16, 16)).all()
    assert len(set(rounded[4096:8192])) == 16


def test_shuffled_blocks_hold_each_video_once_with_its_own_frames(folder):
    cache, indices = milhead.open_cache(folder / "features"), np.arange(0, 1200, 2)
    normaliser = Normaliser(torch.zeros(64), torch.tensor(1.0))
    (whole,) = BlockReader(cache, indices, normaliser, torch.float16, 2**30).blocks()
    reader = BlockReader(cache, indices, normaliser, torch.float16, 200_000)
    blocks = list(reader.blocks(np.random.default_rng(0)))
    assert sorted(torch.cat([block.positions for block in blocks]).tolist()) == list(range(600))
    for block in blocks:
        assert block.features.nbytes < 200_000 / 3
        assert len(set((block.positions // 150).tolist())) == 4
        assert torch.equal(block.features, whole.features[whole.bags.select(block.positions)[1]])


def test_a_cache_four_times_the_budget_trains_and_scores_as_in_memory(
    folder, tmp_path, monkeypatch
):
    arguments = folder / "features", folder / "labels.csv"
    in_memory = milhead.evaluate(milhead.train_head(*arguments, tmp_path / "a"))
    budget_bytes = (folder / "features/own.h5").stat().st_size // 4
    for module in model, training_data:
        monkeypatch.setattr(module, "feature_budget_bytes", lambda _: budget_bytes)
    assert milhead.evaluate(tmp_path / "a").map == pytest.approx(in_memory.map, abs=1e-4)
    capped = milhead.evaluate(milhead.train_head(*arguments, tmp_path / "b"))
    assert 0.6 < in_memory.map < 0.99
    assert capped.map == pytest.approx(in_memory.map, abs=0.01)
    assert not np.array_equal(capped.predictions.log_p, in_memory.predictions.log_p)


@pytest.mark.parametrize(
    ("own", "limit_file", "usage"),
    [
        ("0::/job", "job/memory.max", "anon"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_containers_limit_bounds_the_budget(tmp_path, monkeypatch, own, limit_file, usage):
    (limit := tmp_path / limit_file).parent.mkdir(parents=True)
    limit.write_text(str(2**30))
    limit.with_name("memory.stat").write_text(f"file {2**29}\n{usage} {2**28}\n")
    (tmp_path / "own").write_text(own)
    monkeypatch.setattr(cores, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    assert memory.feature_budget_bytes(CPU) == int(0.7 * 3 * 2**27)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_budget_can_be_allocated_under_a_ulimit():
    script = """
import resource, numpy, psutil, torch
from milhead.memory import feature_budget_bytes
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**29,) * 2)
print(len(numpy.empty(feature_budget_bytes(torch.device("cpu")), numpy.uint8)))
"""
    assert 2**26 < int(subprocess.check_output([sys.executable, "-c", script])) < 2**29


@pytest.mark.gpu
def test_a_gpu_trains_repeatably_and_as_well_as_the_cpu(folder, tmp_path):
    def trained(device):
        paths = folder / "features", folder / "labels.csv", tmp_path
        return milhead.train_head(*paths, device=device)

    first, again = trained("cuda"), trained("cuda")
    assert torch.equal(first.head.tensors["weight"], again.head.tensors["weight"])
    on_gpu = milhead.evaluate(again).map
    assert on_gpu == pytest.approx(milhead.evaluate(trained("cpu")).map, abs=0.01)
