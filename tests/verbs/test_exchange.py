import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, random_vectors, write
from featurestore.errors import FeaturestoreError


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".zarr", ".parquet"])
def test_export_and_import_keep_ids_vectors_and_columns(store, suffix):
    assert fs.export(store, "photos", f"out{suffix}").rows == 18
    fs.import_vectors("copy", f"out{suffix}", name="photos", model="colours/1", precision="exact")
    before, after = fs.read(store, "photos"), fs.read("copy", "photos")
    assert after.table == before.table
    np.testing.assert_allclose(after.vectors, before.vectors, atol=1e-6)
    assert fs.info("copy").datasets[0].imported


def test_import_needs_no_torch_and_the_first_load_completes_the_record(store, torchless):
    fs.export(store, "photos", "out.npz")
    options = ["--name", "photos", "--model", "colours/1", "--precision", "exact", "--json"]
    assert torchless("import", "copy", "out.npz", *options).json["rows"] == 18
    assert fs.info("copy").encoder is None
    with pytest.raises(FeaturestoreError, match="imported with the model colours/1"):
        fs.score(fs.Store("copy", encoder=ColourEncoder(model="other/2")), "photos", concepts=CONCEPTS)
    assert fs.score(fs.Store("copy", encoder=ColourEncoder()), "photos", concepts=CONCEPTS).methods["orca-r"].auroc == 1
    assert fs.info("copy").encoder == store.encoder.identity


def test_twelve_clip_retrieval_shards_keep_their_ids(tmp_path):
    vectors = random_vectors(24).astype(np.float16)
    for folder in ("img_emb", "metadata"):
        (tmp_path / "out" / folder).mkdir(parents=True)
    for shard in range(12):
        np.save(f"out/img_emb/img_emb_{shard}.npy", vectors[2 * shard : 2 * shard + 2])
        paths = [f"{row}.jpg" for row in (2 * shard, 2 * shard + 1)]
        pq.write_table(pa.table({"image_path": paths}), f"out/metadata/metadata_{shard}.parquet")
    fs.import_vectors("store", "out", name="set", model="any/model")
    rows = fs.read("store", "set")
    assert rows.table["id"].to_pylist() == [f"{row}.jpg" for row in range(24)]
    np.testing.assert_allclose(rows.vectors, vectors, atol=1e-3)


def test_an_array_takes_ids_from_a_file_and_is_scaled():
    np.save("vectors.npy", 1e30 * random_vectors(2))
    fs.import_vectors("store", "vectors.npy", name="set", model="any/model", ids=write("ids.txt", "007\r\nb\r\n"))
    rows = fs.read("store", "set")
    assert rows.table["id"].to_pylist() == ["007", "b"]
    np.testing.assert_allclose(rows.vectors, random_vectors(2), atol=1e-3)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"vectors": random_vectors(2, width=5)}, "width 5"),
        ({"vectors": random_vectors(2) * [[1], [np.nan]]}, "vector of b is zero or not finite"),
        ({"vectors": random_vectors(2) * [[0], [1]]}, "vector of a is zero"),
        ({"vectors": random_vectors(3)}, "one value for each"),
        ({"ids": ["a", "a"]}, "repeated"),
        ({"ids": np.array(["a", "b"], object)}, "needs pickle"),
    ],
)
def test_bad_vectors_are_refused_and_nothing_is_stored(store, arrays, message):
    np.savez("bad.npz", **{"ids": ["a", "b"], "vectors": random_vectors(2)} | arrays)
    with pytest.raises(FeaturestoreError, match=message):
        fs.import_vectors(store, "bad.npz", name="bad")
    assert fs.info(store).cache["imported"].vectors == 0


def test_an_hdf5_link_is_refused():
    with h5py.File("vectors.h5", "w") as file:
        file["vectors"] = h5py.ExternalLink("other.h5", "vectors")
    with pytest.raises(FeaturestoreError, match="link"):
        fs.import_vectors("store", "vectors.h5", name="set", model="any/model")


def test_export_never_overwrites_a_store(store):
    fs.sync(store, "copy.h5")
    for out in ("store.zarr", "copy.h5"):
        with pytest.raises(FeaturestoreError, match="would be overwritten"):
            fs.export(store, "photos", out)


@pytest.mark.parametrize("form", ["array", "dict", "frame"])
def test_vectors_in_memory(form):
    vectors, columns = random_vectors(2), {"id": ["0", "1"], "label": ["a", "b"]}
    data = {
        "array": vectors,
        "dict": columns | {"vectors": vectors},
        "frame": pa.table(columns | {"vector": list(vectors)}),
    }
    fs.import_vectors("store", data[form], name="set", model="any/model", labels=columns if form == "array" else None)
    rows = fs.read("store", "set")
    assert rows.table.to_pydict() == columns
    np.testing.assert_allclose(rows.vectors, vectors, atol=1e-3)
