"""Every verb that works from the cache, through each interface and on each form of store."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import featurestore as fs
from analysis import like_real
from workspace import featurestore, flags, header, row

FUNCTIONS = {"import": "import_vectors", "embed-text": "embed_text"}
WRITING = ("import", "annotate", "compact", "remove", "embed-text")


def write_inputs(space, count):
    """Rows like EuroSAT's, a tenth as many more, and two models' predictions."""
    real, rng = fs.read(space.eurosat(), "eurosat"), np.random.default_rng(0)
    vectors, parents = like_real(real.vectors, count + count // 10, 7)
    labels = np.array(real.table["label"].to_pylist())[parents]
    ids, classes = np.char.add(np.arange(len(labels)).astype(str), ".jpg"), np.unique(labels)
    for name, rows in (("rows", slice(count)), ("batch", slice(count, None))):
        np.savez(space.work / f"{name}.npz", ids=ids[rows], vectors=vectors[rows], label=labels[rows])
    for name, errors in (("a", 0.1), ("b", 0.2)):
        wrong = rng.random(count) < errors * (1 + 2 * (labels[:count] == classes[0]))
        table = {
            "id": ids[:count],
            "prediction": np.where(wrong, rng.choice(classes, count), labels[:count]),
            "confidence": rng.random(count) ** (1 + wrong),
        }
        pq.write_table(pa.table(table).take(rng.permutation(count)), space.work / f"{name}.parquet")
    pq.write_table(pa.table({"id": ids[:100], "note": ["seen"] * 100}), space.work / "notes.parquet")


def _calls(space, store):
    """For each job: the verb, its arguments and its options."""
    work, concepts = space.work, space.eurosat_options
    own, rows = {"predictions": work / "a.parquet"}, [store, "set"]
    return {
        "import": ("import", [store, work / "rows.npz"], {"name": "set", "model": "ViT-B-32/openai"}),
        "import a tenth": ("import", [store, work / "batch.npz"], {"name": "batch"}),
        "embed-text": ("embed-text", rows, {"concepts": concepts["concepts"], "prompt": concepts["prompt"]}),
        "info": ("info", [store], {}),
        "versions": ("versions", rows, {}),
        "verify": ("verify", [store], {}),
        "score --concepts": ("score", rows, concepts),
        "score --predictions": ("score", rows, own),
        "why": ("why", [*rows, "7.jpg"], concepts),
        "calibrate": ("calibrate", rows, own | {"risk": 0.2}),
        "explain": ("explain", rows, own),
        "compare": ("compare", [*rows, work / "a.parquet", work / "b.parquet"], {}),
        "drift": ("drift", [*rows, "batch"], {}),
        "audit a tenth": ("audit", [store, "batch"], {}),
        "cluster": ("cluster", rows, {}),
        "search": ("search", [*rows, "a river"], {}),
        "search again": ("search", [*rows, "a river"], {}),
        "export": ("export", [*rows, space.fresh("verbs.npz")], {}),
        "sync": ("sync", [store, space.fresh("verbs-copy.zarr")], {}),
        "annotate": ("annotate", [*rows, work / "notes.parquet"], {}),
        "compact": ("compact", [store], {}),
        "remove": ("remove", [store, "batch"], {}),
    }


def _by_command(verb, arguments, options):
    return featurestore(verb, *arguments, *flags(options)).seconds


def _by_function(verb, arguments, options):
    start = time.perf_counter()
    getattr(fs, FUNCTIONS.get(verb, verb))(*arguments, **options)
    return time.perf_counter() - start


@contextmanager
def _bucket(space):
    minio = runpy.run_path(str(Path(__file__).parents[1] / "tests/servers.py"))["Minio"]
    server = minio(shutil.which("minio"), space.fresh("minio"))
    os.environ.update(AWS_ENDPOINT_URL=server.url, AWS_ACCESS_KEY_ID=server.KEY, AWS_SECRET_ACCESS_KEY=server.SECRET)
    os.environ.update(AWS_DEFAULT_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
    server.start()
    try:
        boto3.client("s3").create_bucket(Bucket="verbs")
        yield "s3://verbs"
    finally:
        server.stop()
        space.fresh("minio")


@contextmanager
def listening(*arguments):
    """The address and the process of a command that serves."""
    command = [Path(sys.executable).with_name("featurestore"), *map(str, arguments), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"], server
        finally:
            server.terminate()


def _timed(space, store, run, *, reads_only=False):
    os.environ["FEATURESTORE_CACHE"] = str(space.fresh("verbs-cache"))
    jobs = {name: call for name, call in _calls(space, store).items() if not (reads_only and call[0] in WRITING)}
    return {name: run(*call) for name, call in jobs.items()}


def _matrix(space, count, interfaces):
    write_inputs(space, count)
    columns = {}
    with _bucket(space) as bucket:
        for interface, (run, forms) in interfaces.items():
            stores = {
                "folder": space.fresh("verbs.zarr"),
                "bucket": f"{bucket}/{interface}",
                "HDF5": space.fresh("verbs.h5"),
            }
            for form in (form for form in stores if form in forms):
                columns[f"{interface}, {form}"] = _timed(space, stores[form], run)
            if "service" in forms:
                fs.import_vectors(stores["folder"], space.work / "batch.npz", name="batch")
                with listening("serve", stores["folder"]) as (url, _):
                    columns[f"{interface}, service"] = _timed(space, url, run, reads_only=True)
    header(f"{count:,} rows, seconds", *columns)
    for job in _calls(space, ""):
        row(job, *(column.get(job, "") for column in columns.values()))


FORMS = ("folder", "bucket", "HDF5", "service")


def verbs_small(space):
    _matrix(space, 1000, {"Command": (_by_command, FORMS), "Python": (_by_function, FORMS)})


def verbs_large(space):
    _matrix(space, 10**6, {"Command": (_by_command, FORMS), "Python": (_by_function, ["folder"])})
