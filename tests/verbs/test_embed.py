import io
import json
import lzma
import os
import tarfile
from pathlib import Path

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import featurestore as fs
from fakes import ColourEncoder, picture, vector_of, write
from featurestore.errors import FeaturestoreError
from featurestore.images import sources
from featurestore.plumbing import local_cache
from featurestore_jobs.pipeline import decoding, extraction


@pytest.fixture(autouse=True)
def _files_are_remembered_at_once(monkeypatch):
    monkeypatch.setattr(local_cache, "_SETTLE_NS", 0)


def column(store, name, dataset="photos"):
    table = fs.read(store, dataset).table
    return dict(zip(table["id"].to_pylist(), table[name].to_pylist(), strict=True))


def assert_holds(store, dataset, files):
    rows = fs.read(store, dataset)
    assert rows.table["id"].to_pylist() == sorted(files)
    np.testing.assert_allclose(rows.vectors, [vector_of(files[id]) for id in sorted(files)], atol=1e-6)


def on_disk(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.png")}


def test_only_added_and_edited_files_are_encoded(store, photos):
    write(photos / "red/new.png", picture("red", 901))
    write(photos / "red/0.png", picture("red", 902))
    (photos / "red/1.png").rename(photos / "red/renamed.png")
    write(photos / "red/copy.png", (photos / "red/2.png").read_bytes())
    first, second = (photos / "blue/0.png").read_bytes(), (photos / "green/0.png").read_bytes()
    write(photos / "blue/0.png", second)
    write(photos / "green/0.png", first)
    result = fs.embed(store, photos, name="photos")
    assert (result.rows, result.encoded, result.added, result.changed, result.removed) == (20, 2, 3, 3, 1)
    assert store.encoder.images == 20
    assert_holds(store, "photos", on_disk(photos))


def test_changed_bytes_with_the_same_size_and_mtime_are_encoded_again(empty):
    file = write("set/a.bmp", picture("red", form="BMP"))
    fs.embed(empty, "set", name="set")
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        write(file, picture("blue", form="BMP"))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fs.embed(empty, "set", name="set").encoded == 1
    assert_holds(empty, "set", {"a.bmp": file.read_bytes()})


def test_unchanged_files_are_not_even_read(store, photos, monkeypatch):
    monkeypatch.delattr(decoding, "read_pictures")
    assert fs.embed(store, photos, name="photos").cached == 18


def test_a_second_embed_needs_no_torch(store, photos, torchless):
    assert torchless("embed", "store.zarr", photos, "--name", "again", "--json").json["encoded"] == 0


def test_bad_files_are_listed_and_strays_are_not(empty, photos, tmp_path):
    good = on_disk(photos)
    bad = {
        "red/00.jpg": picture("red", form="JPEG")[:-20],
        "empty.jpg": b"",
        "page.jpg": b"<html>",
        "plan.svg": b"<svg>",
    }
    for name, data in (bad | dict.fromkeys([".DS_Store", "red/._0.png", "Thumbs.db", "labels.csv"], b"x")).items():
        write(photos / name, data)
    (photos / "dangling.png").symlink_to("nowhere")
    (photos / "red/loop").symlink_to(photos)
    (photos / "linked").symlink_to(write(tmp_path / "elsewhere/a.png", picture("red", 903)).parent)
    result = fs.embed(empty, photos, name="photos")
    assert [failure.id for failure in result.failed] == sorted([*bad, "dangling.png"])
    assert all(failure.reason for failure in result.failed)
    assert fs.info(empty).datasets[0].failed == result.failed
    assert_holds(empty, "photos", good | {"linked/a.png": picture("red", 903)})


def test_ids_are_whole_paths(empty):
    ids = ["a/1.jpg", "b/1.jpg", "a/1.png", "c/2.JPG", "données/猫.png"]
    files = {id: picture("red", seed) for seed, id in enumerate(ids)}
    for id, data in files.items():
        write(f"set/{id}", data)
    fs.embed(empty, "set", name="set")
    assert_holds(empty, "set", files)


def test_losing_or_failing_most_rows_needs_force(store, photos):
    with pytest.raises(FeaturestoreError, match=r"would lose 12 of its 18 rows"):
        fs.embed(store, photos / "red", name="photos")
    for number in range(19):
        write(photos / f"{number}.jpg", b"broken")
    with pytest.raises(FeaturestoreError, match=r"19 of 37 images"):
        fs.embed(store, photos, name="photos")
    assert len(fs.versions(store, "photos").versions) == 1
    assert len(fs.embed(store, photos, name="photos", force=True).failed) == 19


def test_labels_come_from_folders_a_layout_or_a_table(empty, photos):
    assert fs.embed(empty, photos / "red", name="flat").columns == ()
    assert fs.embed(empty, photos, name="bare", no_labels=True).columns == ()
    fs.embed(empty, photos.parent, name="deep", layout="{domain}/{label}", include="photos/*")
    assert (
        column(empty, "domain", "deep")["photos/red/0.png"],
        column(empty, "label", "deep")["photos/red/0.png"],
    ) == ("photos", "red")
    table = write("labels.csv", "ID;Label;Camera\nred\\1;NA;007\n")
    fs.embed(empty, photos, name="photos", labels=table, exclude=["blue"])
    assert {id: label for id, label in column(empty, "label").items() if label} == {"red/1.png": "NA"}


def test_columns_given_earlier_are_kept_also_across_a_rename(store, photos):
    fs.embed(store, photos, name="photos", labels={"id": ["red/0.png", "red/1.png"], "camera": ["a", "b"]})
    (photos / "red/1.png").rename(photos / "red/moved.png")
    fs.embed(store, photos, name="photos")
    assert {id: value for id, value in column(store, "camera").items() if value} == {
        "red/0.png": "a",
        "red/moved.png": "b",
    }


def test_append_keeps_the_other_rows(store):
    write("more/extra.png", picture("red", 904))
    result = fs.embed(store, "more", name="photos", append=True)
    assert (result.rows, result.added, result.removed) == (19, 1, 0)
    assert column(store, "label")["red/0.png"] == "red"


def test_a_nan_vector_is_never_stored(photos):
    broken = ColourEncoder()
    broken.encode_images = lambda pixels: np.full((len(pixels), broken.identity.width), np.nan)
    with pytest.raises(FeaturestoreError, match="NaN"):
        fs.embed(fs.Store("store", encoder=broken), photos, name="photos")
    assert fs.info("store").cache["images"].vectors == 0


def test_decoding_in_processes_equals_decoding_in_threads(empty, photos):
    for number in range(200):
        write(photos / f"more/{number}.png", picture("green", 2000 + number))
    job = extraction.Job("photos", extraction.Profile(), sources.Patterns())
    extraction.extract(empty, sources.find_images(photos, job.patterns).files, job, cores=2, processes=True)
    assert fs.embed(empty, photos, name="photos").encoded == 0
    assert_holds(empty, "photos", on_disk(photos))


def write_shard(path, seeds):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for seed in seeds:
            for suffix, content in (("png", picture("red", seed)), ("cls", b"%d" % (seed % 2))):
                member = tarfile.TarInfo(f"{seed}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return write(path, data.getvalue())


def test_tar_shards_are_read_incrementally(empty):
    write_shard("shards/0.tar", [1, 2])
    fs.embed(empty, "shards", name="set")
    write_shard("shards/1.tar", [3])
    assert fs.embed(empty, "shards", name="set").encoded == 1
    assert_holds(empty, "set", {f"{seed // 3}.tar/{seed}.png": picture("red", seed) for seed in (1, 2, 3)})
    assert list(column(empty, "label", "set").values()) == ["1", "0", "1"]


def test_a_shard_that_is_cut_short_is_an_error(empty):
    shard = write_shard("shards/0.tar", range(8))
    write(shard, shard.read_bytes()[:4096])
    with pytest.raises(FeaturestoreError, match=r"0\.tar can't be read"):
        fs.embed(empty, "shards", name="set")


def test_parquet_as_hugging_face_publishes_it(empty):
    features = {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}, "image": {"_type": "Image"}}
    table = pa.table(
        {"image": [{"bytes": picture("red", seed), "path": f"{seed}.png"} for seed in (0, 1)], "label": [1, 0]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pq.write_table(table, "train.parquet")
    fs.embed(empty, "train.parquet", name="set")
    assert_holds(empty, "set", {f"train.parquet/000000{seed}/{seed}.png": picture("red", seed) for seed in (0, 1)})
    assert list(column(empty, "label", "set").values()) == ["dog", "cat"]


def test_a_table_of_paths(empty, photos):
    table = write(photos / "list.csv", "path,label\nred/0.png,a\nblue\\1.png,b\ngone.png,c\n")
    assert [failure.id for failure in fs.embed(empty, table, name="photos").failed] == ["gone.png"]
    assert column(empty, "label") == {"blue/1.png": "b", "red/0.png": "a"}


def test_an_s3_prefix_is_read_incrementally(empty, photos, bucket):
    files, prefix, client = on_disk(photos), bucket.removeprefix("s3://tests/"), boto3.client("s3")
    for id, data in files.items():
        client.put_object(Bucket="tests", Key=f"{prefix}/{id}", Body=data)
    client.put_object(Bucket="tests", Key=f"{prefix}-other/a.png", Body=picture("red", 905))
    assert fs.embed(empty, bucket, name="photos").encoded == 18
    files["red/0.png"] = picture("red", 906)
    client.put_object(Bucket="tests", Key=f"{prefix}/red/0.png", Body=files["red/0.png"])
    assert fs.embed(empty, bucket, name="photos").encoded == 1
    assert_holds(empty, "photos", files)


def test_labels_follow_images_into_the_last_folder(store, photos):
    for file in list(photos.glob("*/*.png")):
        file.rename(photos / "red" / f"{file.parent.name}-{file.name}")
    fs.embed(store, photos, name="photos")
    assert set(column(store, "label").values()) == {"red"}


def test_a_changed_label_counts_as_a_change(store, photos):
    assert fs.embed(store, photos, name="photos", labels={"id": ["red/0.png"], "label": ["blue"]}).changed == 1


def test_appending_namesakes_from_elsewhere_says_how_to_undo_it(empty, photos, caplog):
    first = fs.embed(empty, photos / "red", name="set")
    fs.embed(empty, photos / "blue", name="set", append=True, force=True)
    assert f"settle {empty.address} set@{first.version}" in caplog.text


@pytest.mark.parametrize("form", ["tar.xz", "table", "parquet"])
def test_a_report_finds_the_pictures_of_every_source(empty, form):
    if form == "tar.xz":
        source = write("shards/0.tar.xz", lzma.compress(write_shard("0.tar", [1, 2]).read_bytes())).parent
    elif form == "table":
        write("in/x.png", picture("red", 1))
        write("in/y.png", picture("red", 2))
        source = write("in/list.csv", "id,path\nfirst,x.png\nsecond,y.png\n")
    else:
        source = "rows.parquet"
        pq.write_table(pa.table({"id": ["first", "second"], "image": [picture("red", 1), picture("red", 2)]}), source)
    fs.embed(empty, source, name="set")
    fs.cluster(empty, "set", k=1, report="page.html")
    assert Path("page.html").read_text().count("data:image/jpeg") == 2
