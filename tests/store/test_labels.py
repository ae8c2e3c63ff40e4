"""A label belongs to a picture: it follows the bytes, and never passes unasked to others that took the same id."""

import numpy as np
import pytest

import featurestore as fs
from fakes import picture, random_vectors, write
from featurestore.errors import FeaturestoreError
from stores import cells, folder, import_rows

LABELS = {"id": ["0.png", "1.png", "2.png", "3.png"], "label": ["a", "b", "c", "d"]}


@pytest.fixture
def labelled(empty):
    fs.embed(empty, folder("set", range(4)), name="set", labels=LABELS)
    return empty


def test_labels_follow_renumbered_files(labelled):
    fs.embed(labelled, folder("set", {"0.png": 1, "1.png": 2, "2.png": 3}), name="set")
    assert cells(labelled) == {"0.png": "b", "1.png": "c", "2.png": "d"}


def test_other_pictures_with_the_same_names_get_no_labels(labelled):
    first = fs.info(labelled).datasets[0].version
    result = fs.embed(labelled, folder("other", {f"{n}.png": 10 + n for n in range(4)}), name="set")
    assert set(cells(labelled).values()) == {None}
    assert "--keep-labels" in " ".join(result.notices)
    assert f"set@{first}" in " ".join(result.notices)


def test_labels_follow_the_vectors_of_a_reordered_array():
    np.save("vectors.npy", random_vectors(3))
    fs.import_vectors("store", "vectors.npy", name="set", model="a/b", labels={"id": list("012"), "label": list("abc")})
    np.save("vectors.npy", random_vectors(3)[::-1])
    fs.import_vectors("store", "vectors.npy", name="set")
    assert cells("store") == {"0": "c", "1": "b", "2": "a"}


@pytest.mark.parametrize("labelled_ids", ["0", "210"])
def test_an_unusable_vector_is_named_in_its_own_file_and_not_in_the_labels(labelled_ids):
    np.save("vectors.npy", random_vectors(3) * [[1], [1], [0]])
    labels = {"id": list(labelled_ids), "label": list(labelled_ids)}
    with pytest.raises(FeaturestoreError, match=r"vectors\.npy, row 2: the vector of 2 is zero"):
        fs.import_vectors("store", "vectors.npy", name="set", model="a/b", labels=labels)


@pytest.mark.parametrize("at_once", [True, False])
def test_an_edit_in_place_keeps_its_label_on_the_users_word(labelled, at_once):
    write("set/1.png", picture("red", 50))
    if not at_once:
        fs.embed(labelled, "set", name="set")
        assert cells(labelled)["1.png"] is None
    fs.embed(labelled, "set", name="set", keep_labels=True)
    assert list(cells(labelled).values()) == LABELS["label"]


def test_appending_other_pictures_with_the_same_ids_is_refused(labelled):
    other = folder("other", {"0.png": 10, "9.png": 11})
    with pytest.raises(FeaturestoreError, match=r"0\.png.*--id-prefix.*--force"):
        fs.embed(labelled, other, name="set", append=True)
    assert list(cells(labelled).values()) == LABELS["label"]

    fs.embed(labelled, other, name="set", append=True, id_prefix="new/")
    assert cells(labelled) == dict(zip(*LABELS.values(), strict=True)) | {"new/0.png": None, "new/9.png": None}
    assert not fs.cluster(labelled, "set", k=1, report="page.html").notices

    fs.embed(labelled, other, name="set", append=True, force=True)
    assert cells(labelled)["0.png"] is None


def test_importing_other_vectors_with_the_same_ids_is_refused():
    import_rows("store", range(3))
    np.savez("other.npz", ids=["1"], vectors=random_vectors(1, seed=5))
    with pytest.raises(FeaturestoreError, match="--id-prefix"):
        fs.import_vectors("store", "other.npz", name="set", append=True)
    assert fs.import_vectors("store", "other.npz", name="set", append=True, id_prefix="b-").rows == 4


@pytest.mark.parametrize("name", ["3.png", "renamed.png"])
def test_files_that_were_away_get_their_labels_back(labelled, name):
    for seeds in (range(3), range(2)):
        fs.embed(labelled, folder("set", seeds), name="set")
    fs.embed(labelled, folder("set", {"0.png": 0, "1.png": 1, name: 3}), name="set")
    assert cells(labelled) == {"0.png": "a", "1.png": "b", name: "d"}


def test_dropped_labels_do_not_come_back_with_a_file(labelled):
    fs.embed(labelled, folder("set", range(3)), name="set")
    fs.embed(labelled, "set", name="set", no_labels=True)
    assert fs.embed(labelled, folder("set", range(4)), name="set").columns == ()


def test_a_blanked_label_is_blank_and_stays_so(labelled):
    fs.embed(labelled, "set", name="set", labels={"id": ["0.png", "1.png"], "label": ["", "x"]})
    for _ in range(2):
        assert list(cells(labelled).values()) == [None, "x", "c", "d"]
        fs.embed(labelled, "set", name="set")


def test_copies_that_disagree_pass_on_no_label(empty):
    fs.embed(empty, folder("set", {"a.png": 1, "b.png": 1}), name="set", labels={"id": ["a", "b"], "label": ["x", "y"]})
    fs.embed(empty, folder("set", {"c.png": 1}), name="set")
    assert cells(empty) == {"c.png": None}


def test_a_corrected_label_survives_a_rename_but_not_a_move_to_another_class(empty):
    files = {"cat/1.png": 1, "cat/2.png": 2, "dog/3.png": 3}
    fixes = {"id": ["cat/1.png", "cat/2.png"], "label": ["fox", "fox"]}
    fs.embed(empty, folder("set", files), name="set", layout="{label}", labels=fixes)
    assert cells(empty)["dog/3.png"] == "dog"
    fs.embed(empty, folder("set", {"cat/9.png": 1, "dog/2.png": 2, "dog/3.png": 3}), name="set")
    assert cells(empty) == {"cat/9.png": "fox", "dog/2.png": "dog", "dog/3.png": "dog"}


def test_labels_for_another_folders_files_are_not_joined(empty):
    table = {"id": ["val/0.png", "train/1.png"], "label": ["right", "wrong"]}
    fs.embed(empty, folder("val", range(2)), name="set", labels=table)
    assert cells(empty) == {"0.png": "right", "1.png": None}


@pytest.mark.parametrize(("own", "other"), [("val", "train"), ("val2017", "/data/train2017"), ("monday", "tuesday")])
def test_a_table_of_another_folder_is_refused(empty, own, other):
    folder("tuesday", [7])
    table = {"id": [f"{other}/0.png"], "label": ["wrong"], "confidence": [1]}
    with pytest.raises(FeaturestoreError, match="another folder"):
        fs.embed(empty, folder(own, range(2)), name="set", labels=table)
    fs.embed(empty, own, name="set", labels=table | {"id": ["/an/earlier/name/0.png"]})
    with pytest.raises(FeaturestoreError, match="another folder"):
        fs.score(empty, "set", predictions=table)


def test_a_table_of_another_split_is_refused_for_imported_vectors():
    with pytest.raises(FeaturestoreError, match="another folder"):
        import_rows("store", range(2), name="val", labels={"id": ["train/0"], "label": ["wrong"]})


@pytest.mark.parametrize("append", [False, True])
def test_a_label_outlasts_the_first_of_two_copies(labelled, append):
    fs.embed(labelled, folder("set", {f"{n}.png": n for n in range(4)} | {"z.png": 0}), name="set", append=append)
    fs.embed(labelled, folder("set", {"z.png": 0, "1.png": 1, "2.png": 2}), name="set")
    assert cells(labelled)["z.png"] == "a"


def test_an_unlabelled_copy_does_not_dispute_a_label(empty):
    fs.embed(empty, folder("set", {"a.png": 1, "b.png": 1}), name="set", labels={"id": ["b"], "label": ["x"]})
    fs.embed(empty, folder("set", {"c.png": 1}), name="set")
    assert cells(empty) == {"c.png": "x"}


def test_labels_that_were_undone_stay_undone(labelled):
    without = fs.embed(labelled, folder("set", range(3)), name="set").version
    fs.embed(labelled, folder("set", range(4)), name="set", labels={"id": ["3.png"], "label": ["wrong"]})
    fs.settle(labelled, f"set@{without}")
    fs.embed(labelled, "set", name="set")
    assert cells(labelled)["3.png"] == "d"


def test_a_blanked_folder_label_stays_blank_through_a_rename(empty):
    fs.embed(empty, folder("set", {"cat/1.png": 1, "dog/2.png": 2}), name="set")
    fs.annotate(empty, "set", {"id": ["cat/1.png"], "label": [""]})
    fs.embed(empty, folder("set", {"cat/9.png": 1, "dog/2.png": 2, "cat/3.png": 3}), name="set")
    assert cells(empty) == {"cat/3.png": "cat", "cat/9.png": None, "dog/2.png": "dog"}


def test_an_append_without_labels_drops_no_others(labelled):
    fs.embed(labelled, folder("set", range(3)), name="set")
    fs.embed(labelled, folder("more", [9]), name="set", append=True, no_labels=True)
    fs.embed(labelled, folder("set", range(4)), name="set")
    assert cells(labelled)["3.png"] == "d"
