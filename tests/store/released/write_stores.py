"""Writes the archive that test_released.py reads: `write_stores.py PHOTOS ARCHIVE`.

Run it with a release's own code and tests on PYTHONPATH, and `minio` on the PATH. The stores record PHOTOS, so choose
a neutral path.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import boto3
import numpy as np

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, picture, random_vectors, write, write_photos
from servers import Minio


def fill(address, photos):
    """Gives what the release itself reads from the store."""
    shutil.rmtree(photos, ignore_errors=True)
    store = fs.Store(address, encoder=ColourEncoder())
    write_photos(photos / "main", count=12)
    write(photos / "main/broken.jpg", b"not a picture")
    fs.embed(store, photos / "main", name="photos", thumbnails=True)
    write(photos / "main/red/0.png", picture("red", 900))
    fs.embed(store, photos / "main", name="photos", thumbnails=True, labels={"id": ["red/1.png"], "site": ["north"]})
    write(photos / "more/extra.png", picture("blue", 901))
    fs.embed(store, photos / "more", name="photos", append=True, thumbnails=True)
    write(photos / "gone/secret.png", picture("green", 902))
    fs.embed(store, photos / "gone", name="gone", thumbnails=True)
    fs.remove(store, "gone")
    np.savez("vectors.npz", ids=[f"v{row}" for row in range(100)], vectors=random_vectors(100))
    fs.import_vectors(store, "vectors.npz", name="imported")
    fs.score(store, "photos", concepts=CONCEPTS, k=2, save="ours")
    fs.score(store, "photos", concepts=CONCEPTS, save="ours")
    assert fs.calibrate(store, "photos", concepts=CONCEPTS, risk=0.3).setup
    chosen = fs.select_concepts(store, "photos", concepts=CONCEPTS, k=1, holdout=0.5).concepts
    fs.search(store, "photos", "something red")

    versions = {}
    for name in ("photos", "gone", "imported"):
        for version in fs.versions(store, name).versions:
            if not version.removed:
                rows = fs.read(store, f"{name}@{version.version}")
                versions[f"{name}@{version.version}"] = [rows.table.to_pydict(), rows.vectors.tolist()]
    return {
        "versions": versions,
        "newest": {dataset.name: dataset.version for dataset in fs.info(store).datasets},
        "scores": {name: fs.score(store, "photos", setup=name).to_dict() for name in ("ours", "photos-calibrated")},
        "chosen": [chosen, fs.score(store, "photos", concepts=chosen).chose_concepts],
    }


def main(photos, archive):
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        minio = Minio(shutil.which("minio"), Path(work))
        minio.start()
        try:
            os.environ |= {"AWS_ACCESS_KEY_ID": Minio.KEY, "AWS_SECRET_ACCESS_KEY": Minio.SECRET}
            os.environ |= {"AWS_ENDPOINT_URL": minio.url, "AWS_EC2_METADATA_DISABLED": "true"}
            boto3.client("s3").create_bucket(Bucket="released")
            addresses = {"folder": "out/folder", "hdf5": "out/hdf5.h5", "bucket": "s3://released"}
            write("out/expected.json", json.dumps({form: fill(address, photos) for form, address in addresses.items()}))
            objects = fs.Store("s3://released").objects
            for path in objects.list(""):
                write(f"out/bucket/{path}", objects.read(path))
        finally:
            minio.stop()
        with tarfile.open(archive, "w:xz") as packed:
            for name in ("folder", "hdf5.h5", "bucket", "expected.json"):
                packed.add(f"out/{name}", name)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
