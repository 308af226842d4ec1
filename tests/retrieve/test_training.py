import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy.special import logsumexp

from extract.errors import InputError
from extract.store.cache import open_cache
from milhead.commands import main
from retrieve import recipes
from retrieve.evaluation.evaluating import evaluate_retrieval
from retrieve.items import open_items
from retrieve.options import RetrievalOptions
from retrieve.retriever_files import load_known_videos, load_retriever
from retrieve.training import train_retrieval
from tests.retrieve.people_caches import make_tube, write_people
from tests.retrieve.planted import DIM, KINDS, QUICK, captions_of, plant, rows_of, write_csv
from tests.shards import SETTINGS, write_own_shard, write_shard

QUERIES = [captions_of(*kind)[0] for kind in KINDS]


@pytest.fixture(autouse=True)
def narrow_branches(monkeypatch):
    for name in ("_BEST", "_PAPER_FLICKR", "_PAPER_PEOPLE"):
        recipe = getattr(recipes, name)
        narrow = replace(recipe.architecture, hidden_dim=64, embedding_dim=16)
        monkeypatch.setattr(recipes, name, replace(recipe, architecture=narrow))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("videos"), frames=3)


def scores_of_new_items(retriever, frames=3):
    """[queries, items], where the diagonal is right."""
    rng, blocks = np.random.default_rng(1), len(retriever.block_dims)
    rows = np.tile(np.vstack([rows_of(*kind, frames, rng) for kind in KINDS]), blocks)
    columns = [slice(DIM * block, DIM * (block + 1)) for block in range(blocks)]
    items = retriever.embed_rows(rows.astype(np.float16), np.arange(17) * frames, columns)
    return (retriever.embed_texts(QUERIES) @ items.T).numpy()


def accuracy(retriever):
    return np.mean(scores_of_new_items(retriever).argmax(1) == np.arange(16))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"loss": "dspe"},
        {"loss": "dspe++", "aggregation": "max"},
        {"text": "gru", "aggregation": "gru"},
        {"text": "sentence+words", "aggregation": "mean+max"},
    ],
)
def test_it_learns_what_captions_say_and_reads_back_the_same(videos, tmp_path, changes):
    trained = train_retrieval(*videos, tmp_path, replace(QUICK, **changes))
    assert accuracy(trained) > 0.9  # Chance is 1 in 16.
    loaded = load_retriever(tmp_path)
    np.testing.assert_allclose(scores_of_new_items(loaded), scores_of_new_items(trained), atol=1e-5)
    assert (loaded.training, loaded.digest) == (trained.training, trained.digest)


def test_the_papers_recipe_learns_from_a_users_word_vectors_and_then_needs_no_file(
    videos, tmp_path
):
    words = sorted(
        {word.strip(".,").lower() for k in KINDS for word in " ".join(captions_of(*k)).split()}
        - {"dressed"}
    )
    vectors = np.random.default_rng(0).normal(size=(len(words), 12))
    glove = tmp_path / "glove.txt"
    glove.write_text(
        "".join(f"{w} {' '.join(map(str, v))}\n" for w, v in zip(words, vectors, strict=True))
    )
    options = RetrievalOptions("paper", word_vectors=str(glove), epochs=100)
    train_retrieval(*videos, tmp_path / "retriever", options)
    glove.unlink()
    retriever = load_retriever(tmp_path / "retriever")
    assert (
        retriever.training.recipe
        == "recipe paper, DSPE++ (m=0.9, α₄=50), text fv, aggregation mean"
    )
    assert accuracy(retriever) > 0.9
    assert retriever.training.longest_seconds == 3
    assert retriever.knows("red") and "dressed" in retriever.words
    assert not retriever.knows("dressed")  # Its Fisher vector would be that of no word.


def test_test_captions_have_no_effect_and_a_seed_decides_all(videos, tmp_path):
    features, captions = videos
    lines = captions.read_text().splitlines()
    other = [line.replace("man", "zebra") if line.endswith(",test") else line for line in lines]
    (tmp_path / "other.csv").write_text("\n".join(other))
    state, brief = torch.get_rng_state(), replace(QUICK, epochs=3)
    first = train_retrieval(features, captions, tmp_path / "a", brief)
    second = train_retrieval(features, tmp_path / "other.csv", tmp_path / "b", brief)
    third = train_retrieval(features, captions, tmp_path / "c", replace(brief, seed=1))
    assert first.digest == second.digest != third.digest
    assert not second.knows("zebra")
    assert torch.equal(state, torch.get_rng_state())
    known = load_known_videos(first)
    assert all(map(str.startswith, known.names, known.splits)) and len(known.names) == 64


def test_a_retriever_is_not_scored_by_the_split_of_the_one_that_replaced_it(videos, tmp_path):
    first, second = (
        train_retrieval(*videos, tmp_path, replace(QUICK, epochs=1, seed=seed)) for seed in (0, 1)
    )
    assert evaluate_retrieval(second, *videos).split == "test"
    with pytest.raises(InputError, match="now holds another retriever"):
        evaluate_retrieval(first, *videos)


def test_the_best_state_on_validation_is_kept_unless_epochs_are_given(tmp_path):
    features, captions = plant(tmp_path)
    # Validation captions name another colour, so learning more does not keep helping.
    lines = captions.read_text().splitlines()
    wrong = [line.replace(" red", " blue") if line.endswith(",val") else line for line in lines]
    captions.write_text("\n".join(wrong))
    record = train_retrieval(
        features, captions, tmp_path / "a", replace(QUICK, epochs=None)
    ).training
    assert record.kept.val["mrr"] == max(check.val["mrr"] for check in record.history)
    exact = train_retrieval(features, captions, tmp_path / "b", replace(QUICK, epochs=13)).training
    assert (exact.kept.epoch, exact.kept) == (13, exact.history[-1])


def test_the_hub_correction_is_the_soft_maximum_over_the_bank(videos, tmp_path):
    retriever = train_retrieval(*videos, tmp_path, replace(QUICK, epochs=3))
    rows = np.random.default_rng(0).normal(size=(5, DIM)).astype(np.float16)
    items, hubs = retriever.embed_rows(rows, np.arange(6), [slice(0, DIM)]).numpy(), retriever.hubs
    expected = 0.05 * logsumexp(items[:, :-1] @ hubs.sentences.numpy().T / 0.05, axis=1)
    np.testing.assert_allclose(items[:, -1], hubs.typical - expected, atol=1e-5)


@pytest.fixture
def people(tmp_path):
    """Each video has two people. The second tube is the surer, and the boxes say who is who."""
    rng, found = np.random.default_rng(0), {}
    captions, boxes = [("video", "person", "caption", "split")], []
    left, right = (0.1, 0.1, 0.4, 0.9), (0.6, 0.1, 0.9, 0.9)
    for number in range(32):
        name, kinds = f"{number}.mp4", [KINDS[number % 16], KINDS[(number * 3 + 5) % 16]]
        found[name] = []
        for person, (kind, box) in enumerate(zip(kinds, (left, right), strict=True)):
            rows = np.hstack([rows_of(*kind, 3, rng), rng.normal(size=(3, DIM))])
            found[name].append((make_tube(box, score=0.5 + person / 4), rows))
            captions += [(name, person, text, "train") for text in captions_of(*kind)]
            boxes += [(name, person, second, *box) for second in (0, 1, 2)]
    write_people(tmp_path / "people", found)
    header = ("video", "person", "time", "x1", "y1", "x2", "y2")
    return (
        tmp_path / "people",
        write_csv(tmp_path / "captions.csv", captions),
        write_csv(tmp_path / "boxes.csv", [header, *boxes]),
    )


def test_each_persons_captions_train_the_tube_that_their_boxes_fit(people, tmp_path):
    cache, captions, boxes = people
    options = replace(QUICK, blocks="box")
    retriever = train_retrieval(cache, captions, tmp_path / "r", options, boxes=boxes)
    assert (retriever.kind, retriever.block_dims) == ("tubes", {"box": DIM})
    assert accuracy(retriever) > 0.9


def test_several_people_in_a_video_need_boxes(people, tmp_path):
    with pytest.raises(InputError, match=r"describes 2 people in .* --boxes"):
        train_retrieval(*people[:2], tmp_path / "r", QUICK)


def test_what_a_retriever_reads_of_each_kind_of_cache(people, tmp_path):
    stills, brief = plant(tmp_path / "stills"), replace(QUICK, epochs=1)
    on_stills = train_retrieval(*stills, tmp_path / "a", brief)
    on_tubes = train_retrieval(*people[:2], tmp_path / "b", brief, boxes=people[2])
    tubes, frames = (open_items(open_cache(path)) for path in (people[0], stills[0]))
    assert on_stills.columns_in(tubes) == [tubes.blocks["box"]]
    assert on_tubes.columns_in(tubes) == [tubes.blocks["box"], tubes.blocks["frame"]]
    with pytest.raises(InputError, match=r"box\+frame features of tubes"):
        on_tubes.columns_in(frames)

    def items_with(name, settings):
        write_shard(tmp_path / name, {"a.mp4": np.ones((2, DIM))}, settings=settings)
        return open_items(open_cache(tmp_path / name))

    centre = replace(SETTINGS.preprocessing.geometry, short_side_pixels=40)
    cropped = replace(SETTINGS, preprocessing=replace(SETTINGS.preprocessing, geometry=centre))
    assert on_stills.columns_in(items_with("cropped", cropped)) == [slice(0, DIM)]
    with pytest.raises(InputError, match="weights"):
        on_stills.columns_in(items_with("other", replace(SETTINGS, weights_digest="f" * 16)))
    own = write_own_shard(tmp_path / "own.h5", {"a.mp4": np.ones((2, DIM))})
    with pytest.raises(InputError, match="other software"):
        on_stills.columns_in(open_items(open_cache(own)))


def test_the_command_trains_and_says_what_to_run_next(videos, tmp_path):
    arguments = ["--features", videos[0], "--captions", videos[1], "--out", tmp_path / "r"]
    result = CliRunner().invoke(main, ["train-retrieval", *map(str, arguments), "--text", "Words"])
    assert result.exit_code == 0, result.output
    assert "on 32 videos. Validation R@1/5/10 1.000/1.000/1.000 among 16 videos" in result.stdout
    facts = json.loads(CliRunner().invoke(main, ["info", str(tmp_path / "r"), "--json"]).stdout)
    assert (facts["kind"], facts["items"]) == ("retriever", {"train": 32, "val": 16})
    assert "128 captions of 64 videos (32 train, 16 val, 16 test)" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--text bert", "choose from sentence, words, fv, gru"),
        ("--aggregation mean+", "choose from mean, max, gru"),
        ("--blocks box", "choose from frame"),
        ("--margin 0.9", "no effect"),
        ("--loss dspe --alpha4 5", "add --loss dspe++"),
        ("--loss dspe --margin nan", "give 0 to 2"),
        ("--word-vectors glove.txt", "add --text fv"),
        ("--epochs 0", "1 or more"),
    ],
)
def test_a_bad_or_useless_option_is_named(videos, tmp_path, options, message):
    arguments = ["--features", videos[0], "--captions", videos[1], "--out", tmp_path / "r"]
    result = CliRunner().invoke(main, ["train-retrieval", *map(str, arguments), *options.split()])
    assert (result.exit_code, message in result.stderr) == (1, True), result.output
    assert not (tmp_path / "r").exists()


def test_one_item_is_too_few_and_a_users_folder_is_not_written_into(videos, tmp_path):
    captions = write_csv(tmp_path / "one.csv", [("video", "caption"), ("val2/red_runs.mp4", "Red")])
    with pytest.raises(InputError, match="1 item to train on"):
        train_retrieval(videos[0], captions, tmp_path / "r", QUICK)
    with pytest.raises(InputError, match=r'not a retriever: "one.csv" is in the way'):
        train_retrieval(*videos, tmp_path, QUICK)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 9', "Upgrade milhead"),
        ('"hidden_dim": 64', '"hidden_dim": 1000000000', "do not fit its architecture"),
        ('"kind": "videos"', '"kind": 3', "its kind is 3"),
        ('"branches": "branches-', '"branches": "../branches-', "not the name of a part"),
        ('"temperature": 0.05', '"temperature": 0', "hub correction"),
    ],
)
def test_a_damaged_or_newer_retriever_is_refused(videos, tmp_path, old, new, message):
    train_retrieval(*videos, tmp_path, replace(QUICK, epochs=1))
    index = tmp_path / "retriever.json"
    index.write_text(index.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_retriever(tmp_path)


@pytest.mark.gpu
def test_a_retriever_trained_on_a_gpu_scores_the_same_on_the_cpu(videos, tmp_path):
    options = replace(QUICK, text="words+gru", aggregation="mean+gru")
    on_gpu = train_retrieval(*videos, tmp_path, options, device="cuda")
    on_cpu = load_retriever(tmp_path, device="cpu")
    assert accuracy(on_cpu) > 0.9
    expected = on_cpu.embed_texts(QUERIES)
    np.testing.assert_allclose(on_gpu.embed_texts(QUERIES).cpu(), expected, atol=1e-3)


def test_tight_true_boxes_find_their_tubes_despite_the_margin(tmp_path, caplog):
    tight, loose = (0.4, 0.4, 0.5, 0.5), (0.365, 0.365, 0.535, 0.535)  # An IoU of 0.35.
    rng, names = np.random.default_rng(0), ["a.mp4", "b.mp4", "c.mp4"]
    found = {name: [(make_tube(loose), rng.normal(size=(3, 2 * DIM)))] for name in names}
    write_people(tmp_path / "people", found, margin=0.1)
    header = ("video", "person", "time", "x1", "y1", "x2", "y2")
    boxes = write_csv(tmp_path / "boxes.csv", [header, *((name, 0, 1, *tight) for name in names)])
    rows = [
        ("video", "caption", "split"),
        *zip(names, names, ("train", "train", "val"), strict=True),
    ]
    arguments = tmp_path / "people", write_csv(tmp_path / "captions.csv", rows), tmp_path / "r"
    retriever = train_retrieval(*arguments, replace(QUICK, epochs=1), boxes=boxes)
    assert retriever.training.item_counts == {"train": 2}
    assert (
        evaluate_retrieval(retriever, arguments[0], boxes=boxes).tubes.by_kind["span"].recall == 0
    )
    assert "recall would be 1.00, not 0.00" in caplog.text
