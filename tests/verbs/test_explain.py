"""explain, cluster and search."""

from pathlib import Path

import numpy as np
import pytest

import featurestore as fs
from fakes import COLOURS, CONCEPTS, mixture, picture, write
from featurestore.errors import FeaturestoreError
from featurestore.view import neighbours as search_module

SENTENCES = [f"something {colour}" for colour in COLOURS] + ["a boat", "a cloud"]
IDS = [f"{colour}/{at}.png" for colour in COLOURS for at in range(40)]


@pytest.fixture
def table(empty):
    """A model that fails on most blue images, and on a few others."""
    for seed, id in enumerate(IDS):
        write(f"set/{id}", picture(id.split("/")[0], seed))
    fs.embed(empty, "set", name="set")
    correct = np.array([(at % 10 < 2) if id.startswith("blue") else (at % 10 > 0) for at, id in enumerate(IDS)])
    return {"id": IDS, "correct": correct, "confidence": 0.4 + 0.4 * correct + np.arange(120) % 7 / 100}


def explain(store, table, **options):
    return fs.explain(store, "set", predictions=table, **{"sentences": SENTENCES, "clusters": 3} | options)


def test_verified_finds_the_mode_and_comes_first(empty, table):
    result = explain(empty, table, relevance={"id": IDS, "sentence": [f"something {id.split('/')[0]}" for id in IDS]})
    assert list(result.methods) == ["verified", "tops", "pdiff", "setdiff", "fpdiff"]
    assert result.failure_sentences == result.methods["verified"].sentences == ["something blue"]
    assert (result.methods["verified"].ji, result.methods["tops"].tpr, result.basis) == (1, 1, "performance")
    [mode] = result.methods["verified"].modes
    assert (mode.size, mode.performance) == (40, 0.2)
    assert 0 < mode.low < mode.gap <= 2 / 3 - 0.2 + 1e-6 < mode.high
    assert all(id.startswith("blue") for id in mode.examples)


def test_row_order_changes_nothing(empty, table):
    order = np.random.default_rng(0).permutation(120)
    shuffled = {name: np.array(cells)[order] for name, cells in table.items()}
    assert explain(empty, shuffled, seed=4) == explain(empty, table, seed=4)


def test_confidence_alone_is_not_called_failure(empty, table, cli):
    write(
        "model.csv", "id,confidence\n" + "".join(f"{id},{c}\n" for id, c in zip(IDS, table["confidence"], strict=True))
    )
    fs.embed_text(empty, sentences=write("sentences.txt", "\n".join(SENTENCES)))
    out = cli("explain", "store.zarr", "set", "--predictions", "model.csv", "--sentences", "sentences.txt").out
    assert "low confidence" in out
    assert "fails" not in out


def test_a_segmentation_table(empty, table):
    result = explain(empty, {"id": IDS, "entropy": 1 - table["confidence"], "performance": 0.3 + table["correct"] / 2})
    assert result.methods["verified"].sentences == ["something blue"]
    assert result.methods["fpdiff"].modes[0].performance == pytest.approx(0.3)


def test_splitting_by_performance_finds_confident_mistakes(empty, table):
    result = explain(empty, table | {"confidence": 1 - table["confidence"]}, split="performance")
    assert sum(mode.size for mode in result.methods["tops"].modes) == (~table["correct"]).sum()


def test_each_group_is_explained_on_its_own(empty, table):
    result = explain(empty, table, by="label")
    assert sorted(result.by) == sorted(COLOURS)
    assert all(id.startswith(mode.by) for mode in result.methods["tops"].modes for id in mode.examples)
    assert result.methods["verified"].modes == []


def test_a_groups_gap_is_shown_beside_the_groups_own_mean(empty, table, cli):
    write(
        "model.csv",
        "id,correct,half\n"
        + "".join(
            f"{id},{ok and (at % 2 or at < 80)},{at % 2}\n"
            for at, (id, ok) in enumerate(zip(IDS, table["correct"], strict=True))
        ),
    )
    fs.embed_text(empty, sentences=write("sentences.txt", "\n".join(SENTENCES)))
    command = [
        "explain",
        "store.zarr",
        "set",
        "--predictions",
        "model.csv",
        "--sentences",
        "sentences.txt",
        "--by",
        "half",
    ]
    found = cli(*command, "--json").json
    assert found["means"] == pytest.approx({"0": 32 / 60, "1": 44 / 60})
    assert {mode["by"]: mode["mean"] for mode in found["methods"]["verified"]["modes"]} == found["means"]
    shown = cli(*command, "--report", "page.html").out
    assert all(mean in text for mean in ("0.533", "0.733") for text in (shown, Path("page.html").read_text()))


def test_frames_of_one_video_count_once(empty, table):
    videos = [id.split("/")[0] for id in IDS]
    result = explain(empty, table | {"video": videos}, group="video")
    assert (result.methods["verified"].modes, result.units, result.too_few_units) == ([], 3, True)
    assert "too few" in result.notices[0]


def test_rows_with_the_same_bytes_count_once(empty, table):
    for id in IDS[80:]:
        write(f"set/{id}", picture("blue", 1))
    fs.embed(empty, "set", name="set")
    assert explain(empty, table).methods["verified"].modes == []


def test_lbee_fails_no_run_that_did_not_ask_for_it(empty, table):
    flat = {"id": IDS, "confidence": [0.5] * 120, "correct": [True] * 120}
    assert fs.explain(empty, "set", predictions=flat).findings == []


def test_an_empty_hard_set_says_why(empty, table):
    with pytest.raises(FeaturestoreError, match="hard set is empty"):
        explain(empty, {"id": IDS, "confidence": [0.5] * 120})


@pytest.mark.parametrize(
    "command", [("explain", "--concepts", "concepts.json"), ("cluster",), ("search", "a photo of a red")]
)
def test_no_torch_is_needed_after_embed(store, torchless, command):
    assert torchless(command[0], "store.zarr", "photos", *command[1:], "--json").status == 0


def test_clusters_and_matching_to_saved_prototypes(empty, table, photos):
    found = fs.cluster(empty, "set", k=3, sentences=SENTENCES, save_prototypes="saved.npz", out="clusters.csv")
    assert [(c.size, c.sentences[0].split()[1]) for c in found.clusters] == [
        (40, c.exemplars[0].split("/")[0]) for c in found.clusters
    ]
    fs.embed(empty, photos / "red", name="reds", exclude="5.png")
    matched = fs.cluster(empty, "reds", prototypes="saved.npz")
    assert [c.size for c in matched.clusters] == [5 * (c.sentences[0] == "something red") for c in found.clusters]


def test_search_by_text_image_and_id(store, photos):
    assert {hit.id[:4] for hit in fs.search(store, "photos", "blue things", k=5).hits} == {"blue"}
    assert fs.search(store, "photos", image=write("query.png", picture("green", 55))).hits[0].id.startswith("green")
    by_id = fs.search(store, "photos", id="red/2.png")
    assert (by_id.hits[0].id, by_id) == ("red/2.png", fs.search(store, "photos", image=photos / "red/2.png"))
    assert (
        len(fs.search(store, "photos", "red", k=10, where={"id": ["red/0.png", "red/1.png", "blue/1.png"]}).hits) == 3
    )


def test_the_index_is_never_stale(store, photos):
    fs.search(store, "photos", "red")
    (photos / "red/0.png").rename(photos / "red/moved.png")
    fs.embed(store, photos, name="photos")
    assert fs.search(store, "photos", image=photos / "red/moved.png").hits[0].id == "red/moved.png"


def test_a_large_dataset_gets_an_approximate_index_that_teammates_reuse(monkeypatch):
    monkeypatch.setattr(search_module, "EXACT_UP_TO", 1000)
    vectors = mixture([100] * 30)[0]
    np.save("vectors.npy", vectors)
    fs.import_vectors("store", "vectors.npy", name="set", model="any/model")
    first = fs.search("store", "set", id="7")
    assert {hit.id for hit in first.hits} == set(np.argsort(-vectors @ vectors[7])[:10].astype(str))
    index = fs.info("store").datasets[0].index
    assert (index.kind, first.exact, index.recall >= 0.95) == ("approximate", False, True)
    monkeypatch.delattr(search_module.neighbours, "make_lists")
    assert fs.search("store", "set", id="7") == first


def test_explain_takes_its_confidence_from_orca(store):
    [mode] = fs.explain(store, "photos", concepts=CONCEPTS, clusters=1, method="tops").methods["tops"].modes
    assert sorted(mode.examples) == [f"{colour}/5.png" for colour in sorted(COLOURS)]


def test_a_tables_class_names_become_sentences_once_cached(empty, table, caplog):
    fs.embed(empty, "set", name="set", no_labels=True)
    table["label"] = [f"{id.split('/')[0]} bird" for id in IDS]
    fs.explain("store.zarr", "set", predictions=table)
    assert "embed-text store.zarr --predictions" in caplog.text
    fs.embed_text(empty, predictions=table)
    found = fs.explain("store.zarr", "set", predictions=table, per_cluster=30, method="tops")
    assert "a photo of a blue bird" in found.methods["tops"].sentences
