"""The parts of the speed benchmark that encode."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

import featurestore as fs
from featurestore.encoders.identity import Identity, Preprocessing
from featurestore.images import samples
from featurestore.images.preparing import prepare
from workspace import best_seconds, featurestore, header, process, released, row


def _peer(kind, path, *more):
    return process(sys.executable, Path(__file__).with_name("peers.py"), kind, path, *more).seconds


def _embed(space, source, *options):
    """Into a store that has the built-in sentences, as every store has after its first use."""
    store = space.fresh("speed.zarr")
    featurestore("embed-text", store, *options)
    return featurestore("embed", store, source, "--name", "set").seconds


def _clip_retrieval(space, source):
    if not (program := space.work / "clip-retrieval/bin/clip-retrieval").exists():
        subprocess.run([sys.executable, "-m", "venv", program.parents[1]], check=True)
        subprocess.run([program.with_name("pip"), "install", "-q", "clip-retrieval", "setuptools<80"], check=True)
    options = ["--input_dataset", source, "--output_folder", out := space.fresh("clip-retrieval-output")]
    options += ["--clip_model", "open_clip:ViT-B-32-quickgelu/openai", "--enable_text", "False"]
    seconds = process(program, "inference", *options, "--num_prepro_workers", os.cpu_count()).seconds
    fs.import_vectors(space.work / "speed.zarr", out, name="theirs")
    return seconds


def _cosines(space, source):
    """Between the last store's vectors and the last open_clip loop's."""
    cosines = (fs.read(space.work / "speed.zarr", "set").vectors * np.load(source.with_suffix(".npy"))).sum(axis=1)
    print(f"\nCosine to open_clip in fp32: mean {cosines.mean():.6f}, least {cosines.min():.6f}")


def photos(space):
    """Into a new store, so the built-in texts are encoded too. Ours and the release take turns, best of three."""
    source = space.images("planted")
    header("2,000 photos", "Seconds", "÷ embed's")
    turns = [
        (
            released(space, "embed", space.fresh("released.zarr"), source, "--name", "set").seconds,
            featurestore("embed", space.fresh("speed.zarr"), source, "--name", "set").seconds,
        )
        for _ in range(3)
    ]
    release, ours = np.min(turns, axis=0).tolist()
    row("embed", ours, 1.0)
    row("release 0.1.0", release, release / ours)
    for name, run in {
        "embed again": lambda: featurestore("embed", space.work / "speed.zarr", source, "--name", "set").seconds,
        "embed --precision exact": lambda: (
            featurestore("embed", space.fresh("exact.zarr"), source, "--name", "set", "--precision", "exact").seconds
        ),
        "open_clip with a DataLoader, and bf16 if the CPU has it": lambda: _peer("tuned", source),
        "open_clip, a plain fp32 loop": lambda: _peer("plain", source),
    }.items():
        row(name, seconds := run(), seconds / ours)
    _cosines(space, source)


def clip_retrieval(space):
    source = space.images("planted")
    header("2,000 photos", "Seconds", "÷ embed's")
    row("embed", ours := featurestore("embed", space.fresh("speed.zarr"), source, "--name", "set").seconds, 1.0)
    row("clip-retrieval inference", theirs := _clip_retrieval(space, source), theirs / ours)


def _tolerance(space, name, exact):
    """`fast` against `exact`, which the tests hold to open_clip."""
    run = featurestore("embed", store := space.fresh("speed.zarr"), space.images(name), "--name", name)
    cosines = np.vecdot(fs.read(store, name).vectors, fs.read(exact, name).vectors)
    compute = fs.info(store).cache["images"].runtimes[0]["compute"]
    header("Cosine to fp32", "Computed in", "Seconds", "Mean", "Least")
    row(name, compute, run.seconds, f"{cosines.mean():.5f}", f"{cosines.min():.5f}")


def photos_tolerance(space):
    exact = space.work / "planted-exact.zarr"
    fs.embed(exact, space.images("planted"), name="planted", precision="exact")
    _tolerance(space, "planted", exact)


def eurosat_tolerance(space):
    _tolerance(space, "eurosat", space.eurosat())


def ten_more(space):
    files, seconds = sorted(space.images("planted").rglob("*.jpg")), {}
    for name, run in {"embed": featurestore, "release 0.1.0": partial(released, space)}.items():
        store, source, times = space.fresh("speed.zarr"), space.fresh("growing"), []
        source.mkdir()
        for start in range(0, 40, 10):
            for file in files[start : start + 10]:
                shutil.copy(file, source)
            times.append(run("embed", store, source, "--name", "set").seconds)
        seconds[name] = min(times[1:])
    header("Ten more photos", "Seconds", "÷ the release's")
    for name, own in seconds.items():
        row(name, own, own / seconds["release 0.1.0"])


def _large(kind, files, rng):
    """No data set here has such photos. A mosaic has real detail, and an enlargement is smooth under its grain."""
    if kind == "detailed":
        tiles = [Image.open(file).convert("RGB").resize((500, 375)) for file in rng.choice(files, 64)]
        return np.reshape(tiles, (8, 8, 375, 500, 3)).swapaxes(1, 2).reshape(3000, 4000, 3)
    enlarged = np.asarray(Image.open(rng.choice(files)).convert("RGB").resize((4000, 3000)))
    return (enlarged + rng.integers(-3, 4, (3000, 4000, 1), np.int16)).clip(0, 255).astype(np.uint8)


def large_photos(space):
    files, rng = sorted(space.images("voc").rglob("*.jpg")), np.random.default_rng(0)
    for kind in ("detailed", "smooth"):
        if not (source := space.work / f"large-{kind}").exists():
            source.mkdir()
            for number in range(50):
                Image.fromarray(_large(kind, files, rng)).save(jpeg := io.BytesIO(), "JPEG", quality=90)
                for copy in range(4):  # Bytes after a JPEG's end make it a new file to the cache.
                    (source / f"{copy}-{number:02}.jpg").write_bytes(jpeg.getvalue() + bytes([copy]))
        header(f"200 {kind} JPEGs of 12 megapixels", "Seconds", "÷ embed's")
        row("embed", ours := _embed(space, source), 1.0)
        row("open_clip with a DataLoader", theirs := _peer("tuned", source), theirs / ours)
        _peer("plain", source)
        _cosines(space, source)


def new_texts(space):
    """Best of five, each with a text that the store hasn't seen."""
    store, options = space.eurosat().address, space.eurosat_options
    concepts, file = json.loads(options["concepts"].read_text()), space.work / "edited.json"

    def score(word):
        first = next(iter(concepts))
        file.write_text(json.dumps(concepts | {first: [word, *concepts[first][1:]]}))
        more = ["--label-map", options["label_map"], "--prompt", options["prompt"]]
        return featurestore("score", store, "eurosat", "--concepts", file, *more)

    header("EuroSAT", "Cached, seconds", "One new text", "Ratio", "GB")
    for name, run in {"score": score, "search": lambda word: featurestore("search", store, "eurosat", word)}.items():
        words = [f"field number {number}" for number in np.random.default_rng().integers(10**9, size=5)]
        new, cached = [run(word) for word in words], min(run(word).seconds for word in words)
        seconds = min(one.seconds for one in new)
        row(name, cached, seconds, seconds / cached, max(one.gigabytes for one in new))


def texts(space):
    """Stock open_clip takes the same time for every text, so two short runs give its time for all."""
    concepts = json.loads((space.data / "cifar100/concepts.json").read_text())
    names = [
        f"{kind} {name}"
        for kind in ["small", "large", "young", "old", "wild", "rare", "plain", "pale", "dark", "toy"]
        for name in concepts
    ]
    phrases = [phrase for own in concepts.values() for phrase in own]
    rng, file = np.random.default_rng(0), space.work / "texts.txt"
    lines = [
        f"a photo of a {name}, {phrase}" for name in names for phrase in rng.choice(sorted(set(phrases)), 25, False)
    ]
    header("25,000 concept texts", "Seconds", "÷ embed-text's")
    file.write_text("\n".join(lines))
    row("embed-text", ours := featurestore("embed-text", space.fresh("speed.zarr"), "--sentences", file).seconds, 1.0)
    release = released(space, "embed-text", space.fresh("speed.zarr"), "--sentences", file).seconds
    row("release 0.1.0", release, release / ours)
    seconds = []
    for count in (64, 1024):
        file.write_text("\n".join(lines[:count]))
        seconds.append(_peer("texts", file))
    theirs = seconds[0] + (seconds[1] - seconds[0]) * (len(lines) - 64) / 960
    row("open_clip, extrapolated from 1,024", theirs, theirs / ours)


def decoding_rate(space):
    files = [file.read_bytes() for file in sorted(space.images("planted").rglob("*.jpg"))[:500]]
    recipe = Preprocessing((224, 224), "crop", "bicubic", (), ())
    seconds = best_seconds(lambda: [prepare(data, recipe) for data in files])
    print(f"\nOne core decodes and resizes {len(files) / seconds:.0f} JPEGs of 256 px a second.")


def _many_photos(space, count):
    """JPEGs of 341 × 256 pixels, in a folder and in four shards. They need no download and no data."""
    samples.write_samples(folder := space.fresh("samples"))
    jpegs = []
    for file in folder.rglob("*.jpg"):
        Image.open(file).resize((341, 256)).save(jpeg := io.BytesIO(), "JPEG", quality=90)
        jpegs.append(jpeg.getvalue())
    sources = {"A folder": space.fresh("many-photos"), "Shards": space.fresh("many-shards")}
    for source in sources.values():
        source.mkdir()
    for shard in range(4):
        with tarfile.open(sources["Shards"] / f"{shard}.tar", "w") as archive:
            for number in range(shard, count, 4):
                data = jpegs[number % len(jpegs)] + b"%d" % number  # Bytes after its end make it a new file.
                (sources["A folder"] / f"{number}.jpg").write_bytes(data)
                member = tarfile.TarInfo(f"{number}.jpg")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return sources


class _Idle:
    """Stands in for a GPU that takes no time, and reads the pixels by itself."""

    model, batch_size, resizes = "idle/1", 1024, True
    runtime: ClassVar = {"device": "cuda"}
    identity = Identity(512, "", "", "", Preprocessing((224, 224), "crop", "bicubic", (), ()), "", 100.0, "fast")
    _vectors = np.full((4096, 512), 512**-0.5, np.float32)

    def encode_images(self, pixels):
        return self._vectors[: len(pixels)]

    def encode_texts(self, texts):
        return self._vectors[: len(texts)], np.zeros(len(texts), bool)

    def encode_frames(self, uploads, frames, wanted):
        return self._vectors[: wanted.sum()], np.zeros((len(frames), 5))

    def siblings(self):
        return []

    def pin(self, memory):
        return nullcontext()

    def upload(self, pixels):
        return pixels


def main_process(space, count=50_000):
    """The share of `embed` that can't be spread over cores, which caps what a GPU can be fed."""
    header("With an encoder that does nothing", "µs of the main process's CPU an image", "Images a second")
    for name, source in _many_photos(space, count).items():
        fs.embed_text(store := fs.Store(space.fresh("speed.zarr"), encoder=_Idle()))
        wall, cpu = time.perf_counter(), time.process_time()
        fs.embed(store, source, name="set")
        row(name, 1e6 * (time.process_time() - cpu) / count, count / (time.perf_counter() - wall))
        shutil.rmtree(source)


def gpu(space, count=100_000):
    """With random weights, so that nothing is downloaded."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    from featurestore_jobs.clip_encoder import ClipEncoder

    if not torch.cuda.is_available():
        print("\nThere is no CUDA device.")
        return
    torch.manual_seed(0)
    save_file(open_clip.create_model("ViT-B-32-quickgelu").state_dict(), weights := space.work / "random.safetensors")
    encoder, sources = ClipEncoder(f"ViT-B-32-quickgelu/{weights}"), _many_photos(space, count)
    fs.embed_text(fs.Store(empty := space.fresh("empty.zarr"), encoder=encoder))
    header(f"{count:,} photos on {torch.cuda.get_device_name()}", "Seconds", "Images a second")

    def timed(name, embed, *arguments):
        shutil.copytree(empty, store := space.fresh("speed.zarr"))
        started = time.perf_counter()
        embed(store, *arguments)
        row(name, seconds := time.perf_counter() - started, count / seconds)

    def loaded(store, source):
        fs.embed(fs.Store(store, encoder=encoder), source, name="set")

    for name, source in sources.items():
        timed(f"{name}, with the model loaded", loaded, source)
    timed("A folder, as a whole process", lambda store: featurestore("embed", store, sources["A folder"], "--name=set"))
    timed("open_clip with a DataLoader and bf16", lambda _: _peer("tuned", sources["A folder"], weights))
    for source in sources.values():
        shutil.rmtree(source)
