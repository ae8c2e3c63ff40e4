"""Folders and tables in the shapes that other tools give them."""

import io
import json
import tarfile
import unicodedata

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import featurestore as fs
from fakes import picture, write
from featurestore.tables.two_columns import read_class_names

TRUTH = ["cat", "cat", "dog", "dog"]


def embedded(store, paths, **options):
    for seed, path in enumerate(paths):
        write(f"in/{path}", picture("red", seed))
    fs.embed(store, "in", name="set", **options)
    return fs.read(store, "set").table.to_pydict()


@pytest.mark.parametrize(
    ("paths", "labels", "splits"),
    [
        (["test/1.png", "train/1.png", "val/1.png"], None, ["test", "train", "val"]),
        (["train/cat/1.png", "train/train/1.png", "val/cat/1.png"], ["cat", "train", "cat"], ["train", "train", "val"]),
        (["cat/train/1.png", "dog/val/1.png"], ["cat", "dog"], ["train", "val"]),
        (["coco/images/train2017/1.png", "coco/images/val2017/1.png"], None, ["train2017", "val2017"]),
        (["cat/images/1.png", "dog/images/1.png"], ["cat", "dog"], None),
        (["00000/000000001.png", "00001/000010001.png"], None, None),
        (["00000/00000_00001.png", "00001/00000_00001.png"], ["00000", "00001"], None),
        (["bus/1.png", "test_tube/1.png", "train/1.png"], ["bus", "test_tube", "train"], None),
        (["test/test/1.png", "train/train/1.png"], None, ["test", "train"]),
        (["eval/1.png", "trainA/1.png"], None, ["eval", "trainA"]),
        (["drawings/1.png", "photos/1.png"], ["drawings", "photos"], None),
    ],
)
def test_only_class_folders_are_labels(empty, paths, labels, splits):
    rows = embedded(empty, paths)
    assert (rows.get("label"), rows.get("split")) == (labels, splits)


def test_a_split_that_was_once_taken_for_a_label_is_taken_back(empty, cli):
    embedded(empty, ["train/1.png", "val/1.png", "val/2.png"])
    fs.annotate(empty, "set", {"id": ["train/1.png", "val/1.png", "val/2.png"], "label": ["train", "val", "cat"]})
    assert "Labels: cat (1)." in cli("embed", "store.zarr", "in", "--name", "set").out
    assert fs.read(empty, "set").table["label"].to_pylist() == [None, None, "cat"]


@pytest.mark.parametrize("remote", [False, True])
def test_files_beside_the_images_give_columns(empty, request, tmp_path, remote):
    files = {
        "train/metadata.csv": "file_name,label\n1.png,cat\n2.png,dog\n",
        "val/metadata.jsonl": '{"file_name": "1.png", "label": "cow"}',
        "train/1.txt": "a cat\n",
        "train/2.txt": "0 0.5 0.5 0.1 0.1",
        "val/1.json": '{"site": "dock"}',
    } | {name: picture("red", seed) for seed, name in enumerate(["train/1.png", "train/2.png", "val/1.png"])}
    source = request.getfixturevalue("bucket") if remote else "in"
    for name, content in files.items():
        file = write(f"in/{name}", content)
        if remote:
            boto3.client("s3").upload_file(file, "tests", f"{source.rpartition('/')[2]}/{name}")
    fs.embed(empty, source, name="set")
    rows = fs.read(empty, "set").table.to_pydict()
    assert rows["label"] == ["cat", "dog", "cow"]
    assert (rows["caption"], rows["site"]) == (["a cat", None, None], [None, None, "dock"])


def write_tar(path, members):
    with tarfile.open(write(path, b""), "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def test_webdataset_samples_and_patterns(empty):
    for at in range(3):
        write_tar(f"in/shard-{at:02}.tar", {"0.jpg": picture("red", at), "0.seg.png": picture("blue"), "0.CLS": b"7"})
    fs.embed(empty, "in/shard-{00..01}.tar", name="set")
    assert fs.read(empty, "set").table.to_pylist() == [{"id": f"shard-0{at}.tar/0.jpg", "label": "7"} for at in (0, 1)]
    with pytest.raises(fs.FeaturestoreError, match=r"shard-03\.tar does not exist"):
        fs.embed(empty, "in/shard-{00..03}.tar", name="set")
    write("in/teaser.png", picture("green"))
    with pytest.raises(fs.FeaturestoreError, match=r"shard-00\.tar.*teaser\.png"):
        fs.embed(empty, "in", name="set")


def test_the_image_column_of_parquet_is_declared_or_asked_for(empty, tmp_path):
    table = pa.table({"first": [b"RIFF"], "second": [picture("red")]})
    pq.write_table(table, write("in/0.parquet", b""))
    with pytest.raises(fs.FeaturestoreError, match=r"first, second.*--column image="):
        fs.embed(empty, "in", name="set")
    assert fs.embed(empty, "in", name="set", column="image=second").rows == 1
    assert "data:image/jpeg" in fs.search(empty, "set", "red")._repr_html_()
    features = {"first": {"_type": "Audio"}, "second": {"_type": "Image"}}
    declared = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(declared, "in/0.parquet")
    assert fs.embed(empty, "in", name="declared").rows == 1
    write("in/teaser.png", picture("green"))
    with pytest.raises(fs.FeaturestoreError, match=r"0\.parquet.*teaser\.png"):
        fs.embed(empty, "in", name="set")
    pq.write_table(pa.table({"path": ["a.png"]}), write("paths/0.parquet", b""))
    with pytest.raises(fs.FeaturestoreError, match="lists their paths"):
        fs.embed(empty, "paths", name="set")


def test_decomposed_names_match_composed_ones(empty):
    embedded(empty, [unicodedata.normalize("NFD", "café/1.png"), "bar/1.png"])
    assert len(fs.search(empty, "set", "red", where="label=café").hits) == 1
    assert fs.embed(empty, write("in/list.csv", "path\ncafé/1.png\n"), name="listed").failed == []


@pytest.fixture
def four(empty):
    embedded(empty, [f"{at}.jpg" for at in (1, 2, 3, 4)])
    return empty


LABELS = {
    **{name: f"{name},label\n1.jpg,cat\n2.jpg,cat\n3.jpg,dog\n4.jpg,dog" for name in ("file_name", "Image", "path")},
    "one-hot": "filename, cat, dog\n1.jpg, 1, 0\n2.jpg, 1, 0\n3.jpg, 0, 1\n4.jpg, 0, 1",
    "one-hot by id": "id;cat;dog\n1;1;0\n2;1;0\n3;0;1\n4;0;1",
    "tasks": "id,image,label\n1,/data/upload/3.jpg,dog\n2,/data/upload/7/0a1b2c3d-4.jpg,dog\n3,1.jpg,cat\n4,2.jpg,cat",
}


@pytest.mark.parametrize("case", LABELS)
def test_other_tools_labels(four, case):
    fs.embed(four, "in", name="embedded", labels=write("labels.csv", LABELS[case]))
    fs.annotate(four, "set", "labels.csv")
    assert [fs.read(four, name).table["label"].to_pylist() for name in ("set", "embedded")] == [TRUTH, TRUTH]


def test_flags_beside_folder_labels_stay_flags(store):
    ids = fs.read(store, "photos").table["id"].to_pylist()
    fs.annotate(store, "photos", {"id": ids, "day": [1, 0] * 9, "night": [0, 1] * 9})
    assert fs.read(store, "photos").table.to_pylist()[1] == {"id": ids[1], "day": "0", "label": "blue", "night": "1"}


def accuracy(store, text, **options):
    return fs.score(store, "set", predictions=write("model.csv", text), **options).methods["model"].accuracy


def test_other_tools_predictions(four):
    fs.annotate(four, "set", {"id": ["1", "2", "3", "4"], "label": TRUTH})
    rows = "\n1.jpg,cat,0.9\n2.jpg,dog,0.55\n3.jpg,dog,0.8\n4.jpg,dog,0.95"
    for heading in ("prob", "probability", "score"):
        assert accuracy(four, f"filepath,prediction,{heading}{rows}") == 0.75
    for header in ("id,cat,dog", "image,prob_cat,prob_dog"):
        assert accuracy(four, f"{header}\n1,0.9,0.1\n2,0.45,0.55\n3,0.2,0.8\n4,0.05,0.95") == 0.75
    for header in ("filename,label,prob", "id,label,confidence"):
        with pytest.raises(fs.FeaturestoreError, match="--column prediction=label"):
            accuracy(four, header + rows)
        assert accuracy(four, header + rows, column="prediction=label") == 0.75
    with pytest.raises(fs.FeaturestoreError, match="--column id=HEADING"):
        accuracy(four, f"photo,prediction,prob{rows}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("map.txt", "n01 cat, Felis catus\nn02 dog, hound\n"),
        ("map.txt", "n01\tcat, Felis catus\r\nn02\thound, dog\r\n"),
        ("map.csv", 'wnid,name\nn01,"cat, Felis catus"\nn02,dog\n'),
        ("map.csv", "n01,,cat,checked\nn02,,dog,new\n"),
        ("map.csv", "n01;cat\nn02;dog\n"),
        ("map.txt", "n01: cat\nn02: [dog]\n"),
    ],
)
def test_a_two_column_file_is_a_label_map(four, name, text):
    fs.annotate(four, "set", {"id": ["1", "2", "3", "4"], "label": ["n01", "n01", "n02", "n02"]})
    assert accuracy(four, "id,cat,dog\n1,0.9,0.1\n2,0.4,0.6\n3,0.2,0.8\n4,0,1", label_map=write(name, text)) == 0.75


@pytest.mark.parametrize(
    ("labels", "predicted", "expected"),
    [
        (["001.Sea_cat", "001.Sea_cat", "002.Dog", "002.Dog"], ["sea cat", "dog", "dog", "dog"], 0.75),
        (["2_wheeler", "2_wheeler", "4_wheeler", "4_wheeler"], ["2_wheeler"] * 4, 0.5),
        (["Cardigan", "Cardigan", "cardigan", "cardigan"], ["cardigan"] * 4, 0.5),
        (["Cardigan", "Cardigan", "cardigan", "cardigan"], ["cardigan", "Cardigan"] * 2, 0.5),
    ],
)
def test_which_spellings_are_one_class(four, labels, predicted, expected):
    table = {"id": ["1", "2", "3", "4"], "label": labels, "prediction": predicted, "confidence": [1, 2, 3, 4]}
    assert fs.score(four, "set", predictions=table).methods["model"].accuracy == expected


def test_concepts_may_have_classes_that_differ_in_case(four):
    scored = fs.score(four, "set", concepts={"Cardigan": ["red"], "cardigan": ["blue"]})
    assert set(scored.table["prediction"].to_pylist()) == {"Cardigan"}


@pytest.mark.parametrize(
    "text",
    [
        "sky\nroad\n",
        "name\nsky\nroad",
        "__ignore__\nsky\nroad",
        "128 128 128\tsky\n128 64 128\troad",
        "name,r,g,b\nsky,1,2,3\nroad,4,5,6",
        "# label:color_rgb:parts:actions\nsky:1,2,3::\nroad:4,5,6::",
        "id,name\n1,road\n0,sky",
        "road 1\nsky 0",
    ],
)
def test_lists_of_classes(text):
    assert read_class_names(write("classes.txt", text)) == {0: "sky", 1: "road"}


def test_names_that_begin_with_numbers_stay_whole():
    assert read_class_names(write("classes.txt", "10 kmh\n20 kmh")) == {0: "10 kmh", 1: "20 kmh"}


def test_one_record_with_a_label_leaves_the_others_their_folders(empty):
    write("in/cat/1.json", '{"label": "lynx"}')
    assert embedded(empty, ["cat/1.png", "dog/1.png"])["label"] == ["lynx", "dog"]


def test_dots_in_a_plain_archives_names_lose_no_image(empty):
    names = ["flower.sunflower.jpg", "flower.rose.jpg", "x.normal.1.jpg", "x.tumor.1.jpg"]
    write_tar("in/a.tar", {name: picture("red", at) for at, name in enumerate(names)})
    assert fs.embed(empty, "in", name="set").rows == 4


def test_class_columns_beside_other_numbers(four):
    fs.annotate(four, "set", write("labels.csv", "filename,cat,dog\n1,1,\n2,1,0\n3,,1\n4,0,1"))
    rows = "\n1,0.9,0.1,0,0.9\n2,0.4,0.6,1,0.6\n3,0.2,0.8,0,0.8\n4,0.3,0.7,1,0.7"
    for header in ("id,cat,dog,fold,score", "id,cat_prob,dog_prob,fold,confidence"):
        assert accuracy(four, header + rows) == 0.75
