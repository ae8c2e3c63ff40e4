"""The parts of the speed benchmark that work from the cache."""

import json
import sys

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import featurestore as fs
from featurestore.keys import text_keys
from featurestore.scoring.methods import PAPER_METHODS
from featurestore.sentences import built_in_sentences
from featurestore.store.text_cache import text_vectors
from featurestore.vectors import unit, widen
from featurestore.view.neighbours import warm_neighbours
from featurestore.view.view import open_view
from workspace import best_seconds, featurestore, flags, header, process, row

PAPER = ",".join(method.name for method in PAPER_METHODS)


def _best(*arguments):
    return min((featurestore(*arguments) for _ in range(3)), key=lambda run: run.seconds)


def startup(space):
    numpy = min(process(sys.executable, "-c", "import numpy").seconds for _ in range(5))
    header("Command", "Seconds", "÷ importing NumPy")
    for command in (["--help"], ["info", space.eurosat().address]):
        row(command[0], seconds := _best(*command).seconds, seconds / numpy)


def eurosat(space):
    store, given = space.eurosat(), flags(space.eurosat_options)
    fs.score(store, "eurosat", **space.eurosat_options)
    header("EuroSAT", "Seconds")
    for name, (verb, *more) in {
        "embed again": ["embed", space.images("eurosat"), "--name", "eurosat"],
        "score, the paper's 11 methods": ["score", "eurosat", *given, "--method", PAPER],
        "score, with consensus": ["score", "eurosat", *given],
        "score --report": ["score", "eurosat", *given, "--report", report := space.work / "eurosat.html"],
        "explain": ["explain", "eurosat", *given],
        "cluster": ["cluster", "eurosat"],
    }.items():
        row(name, _best(verb, store.address, *more).seconds)
    print(f"\nThe report has {report.stat().st_size / 1e6:.2f} MB.")


def like_real(real, count, seed):
    """Mixtures of real vectors, with noise that has their covariance. Also gives each one's main parent."""
    rng, centred = np.random.default_rng(seed), real - real.mean(axis=0)
    parents, vectors = rng.integers(len(real), size=count), np.empty((count, real.shape[1]), np.float16)
    for start in range(0, count, 50_000):
        own = real[parents[start : start + 50_000]]
        for _ in range(4):
            own += (
                0.25 * rng.choice(np.float32([-1, 1]), (len(own), 1)) * centred[rng.integers(len(real), size=len(own))]
            )
        vectors[start : start + len(own)] = unit(own)
    return vectors, parents


def _with_texts(space, name):
    """A new store that holds CIFAR-100's texts."""
    fs.embed_text(cifar := space.cifar(), "cifar", **space.cifar_options)
    fs.sync(cifar, store := space.fresh(name), ["cifar"])
    return fs.Store(store)


def imagenet(space):
    """The vectors only have the right sizes and structure, so they are put straight into the cache."""
    store = _with_texts(space, "imagenet.zarr")
    images = like_real(fs.read(store, "cifar").vectors, 50_000, 0)[0]
    np.save(file := space.work / "imagenet.npy", images)
    fs.import_vectors(store, file, name="set")
    concepts = {f"class {c}": [f"concept {k}" for k in range(25)] for c in range(1000)}
    texts = [f"a photo of a {name}, {concept}" for name, own in concepts.items() for concept in own]
    vectors = widen(like_real(text_vectors(store, built_in_sentences()).vectors, len(texts), 1)[0])
    store.cache("texts").add(text_keys(texts), vectors)
    (file := space.work / "imagenet.json").write_text(json.dumps(concepts))
    images, product = widen(images), np.empty((2000, len(texts)), np.float32)
    bare = best_seconds(lambda: [np.matmul(block, vectors.T, out=product) for block in np.split(images, 25)], 2)
    run = featurestore("score", store.address, "set", "--concepts", file, "--method", "orca-r")
    header("50,000 images, 25,000 concepts", "Seconds", "÷ the bare product", "GB")
    row("score --method orca-r", run.seconds, run.seconds / bare, run.gigabytes)


def _commands(space, count):
    store, rng = _with_texts(space, "large.zarr"), np.random.default_rng(0)
    real = fs.read(store, "cifar")
    vectors, parents = like_real(real.vectors, count + 1000, 0)
    ids, labels = (np.char.add(np.arange(count + 1000).astype(str), ".jpg"), np.array(real.table["label"].to_pylist()))
    for name, rows in (("large", slice(count)), ("more", slice(count, None))):
        np.savez(space.work / f"{name}.npz", ids=ids[rows], vectors=vectors[rows], label=labels[parents[rows]])
    table = {"id": ids, "confidence": rng.random(len(ids)), "correct": rng.random(len(ids)) > parents % 100 / 200}
    pq.write_table(pa.table(table), predictions := space.work / "large.parquet")
    address, concepts = store.address, flags(space.cifar_options)
    return {
        "import": ["import", address, space.work / "large.npz", "--name", "set"],
        "import 1,000 more": ["import", address, space.work / "more.npz", "--name", "set", "--append"],
        "info": ["info", address],
        "verify": ["verify", address],
        "score, 100 classes × 20 concepts": ["score", address, "set", *concepts, "--method", PAPER],
        "score --method consensus": ["score", address, "set", *concepts, "--method", "consensus"],
        "score --predictions": ["score", address, "set", "--predictions", predictions],
        "explain": ["explain", address, "set", "--predictions", predictions],
        "cluster": ["cluster", address, "set"],
        "search": ["search", address, "set", "--id", "7.jpg"],
        "search again": ["search", address, "set", "--id", "7.jpg"],
        "export": ["export", address, "set", space.fresh("exported.zarr")],
        "sync": ["sync", address, space.fresh("copy.zarr")],
    }


def many_rows(space, count):
    """A store of imported rows and a predictions table, made a million at a time."""
    store, rng = _with_texts(space, "large.zarr"), np.random.default_rng(0)
    real, tables = fs.read(store, "cifar"), []
    labels = real.table["label"].combine_chunks()
    for start in range(0, count, 10**6):
        vectors, parents = like_real(real.vectors, 10**6, start)
        ids = np.char.add(np.arange(start, start + 10**6).astype(str), ".jpg")
        given = {"id": ids, "label": labels.take(parents)}
        fs.import_vectors(store, vectors, name="set", ids=ids, labels=given, append=True)
        correct = rng.random(len(ids)) > parents % 100 / 200
        tables.append(pa.table({"id": ids, "confidence": rng.random(len(ids)), "correct": correct}))
    pq.write_table(pa.concat_tables(tables).take(rng.permutation(count)), space.work / "large.parquet")
    return store.address


def ten_million(space):
    """The predictions are in another order than the dataset."""
    runs = {}
    for count in (10**6, 10**7):
        rows, given = [many_rows(space, count), "set"], ["--predictions", space.work / "large.parquet"]
        for name, command in {
            "score, 11 methods, 2,000 concepts": ["score", *rows, *flags(space.cifar_options), "--method", PAPER],
            "score --predictions": ["score", *rows, *given],
            "explain": ["explain", *rows, *given],
            "cluster": ["cluster", *rows],
            "search": ["search", *rows, "--id", "7.jpg"],
            "search again": ["search", *rows, "--id", "7.jpg"],
            "export": ["export", *rows, space.work / "exported.npz"],
        }.items():
            runs.setdefault(name, []).append(featurestore(*command))
        (space.work / "exported.npz").unlink()
    header("Ten million rows", "Seconds", "÷ a million", "GB")
    for name, (small, large) in runs.items():
        row(name, large.seconds, large.seconds / small.seconds, large.gigabytes)
    space.fresh("large.zarr")


def million(space):
    small, large = (
        {name: featurestore(*command) for name, command in _commands(space, count).items()} for count in (10**5, 10**6)
    )
    header("A million rows", "Seconds", "÷ 100,000 rows", "GB")
    for name, run in large.items():
        row(name, run.seconds, run.seconds / small[name].seconds, run.gigabytes)

    store = fs.Store(space.work / "large.zarr")
    index = warm_neighbours(store, "set")
    vectors = index.view.dataset.vectors()
    bare = zarr.create_array(space.fresh("bare.zarr"), data=vectors, chunks=(8192, vectors.shape[1]), compressors=None)
    header("Reading all vectors", "Seconds", "÷ the plain way")
    ours = best_seconds(lambda: open_view(fs.Store(store.address), "set").dataset.vectors())
    arrays = list((space.work / "large.zarr/cache/imported").glob("*/vectors"))
    stock = best_seconds(lambda: [zarr.open_array(array, mode="r")[:] for array in arrays])
    row("by id and checked, against stock Zarr on the same arrays", ours, ours / stock)
    row("the same, against one uncompressed Zarr array in large chunks", ours, ours / best_seconds(lambda: bare[:]))
    ours = best_seconds(lambda: widen(vectors))
    row("to float32, against NumPy's cast", ours, ours / best_seconds(lambda: vectors.astype(np.float32)))

    flat = faiss.IndexFlatIP(vectors.shape[1])
    flat.add(widen(vectors))
    concepts = json.loads((space.data / "cifar100/concepts.json").read_text())
    texts = text_vectors(store, [f"a photo of a {name}" for name in concepts]).vectors
    header("A warm search", "Milliseconds", "Flat index ÷ ours", "Recall@10")
    for kind, queries in (("image", widen(like_real(fs.read(store, "cifar").vectors, 100, 5)[0])), ("text", texts)):

        def search(queries=queries, kind=kind):
            return [index.nearest(query[None], 10, is_text=kind == "text").rows for query in queries]

        exact = flat.search(queries, 10)[1]
        recall = np.mean([np.isin(found, true) for found, true in zip(search(), exact, strict=True)])
        ours, theirs = (best_seconds(search) / len(queries), best_seconds(lambda q=queries: flat.search(q[:1], 10)))
        row(f"by {kind}", 1000 * ours, theirs / ours, f"{recall:.3f}")
    for name in ("large.zarr", "copy.zarr", "bare.zarr"):
        space.fresh(name)
