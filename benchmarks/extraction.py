"""The parts of the speed benchmark that encode."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import featurestore as fs
from featurestore.encoders.identity import Preprocessing
from featurestore.images.preparing import prepare
from workspace import best_seconds, featurestore, header, process, row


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
    source = space.images("planted")
    header("2,000 photos", "Seconds", "÷ embed's")
    ours = featurestore("embed", space.fresh("speed.zarr"), source, "--name", "set").seconds
    row("embed", ours, 1.0)
    for name, run in {
        "embed again": lambda: featurestore("embed", space.work / "speed.zarr", source, "--name", "set").seconds,
        "embed --precision exact": lambda: (
            featurestore("embed", space.fresh("exact.zarr"), source, "--name", "set", "--precision", "exact").seconds
        ),
        "clip-retrieval inference": lambda: _clip_retrieval(space, source),
        "open_clip with a DataLoader, and bf16 if the CPU has it": lambda: _peer("tuned", source),
        "open_clip, a plain fp32 loop": lambda: _peer("plain", source),
    }.items():
        row(name, seconds := run(), seconds / ours)
    _cosines(space, source)


def large_photos(space):
    if not (source := space.work / "large-photos").exists():
        source.mkdir()
        grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)
        for file in sorted(space.images("planted").rglob("*.jpg"))[:200]:
            pixels = np.asarray(Image.open(file).convert("RGB").resize((4000, 3000))) + grain
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(source / file.name, quality=90)
    header("200 JPEGs of 12 megapixels", "Seconds", "÷ embed's")
    row("embed", ours := _embed(space, source), 1.0)
    row("open_clip with a DataLoader", theirs := _peer("tuned", source), theirs / ours)
    _cosines(space, source)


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
    seconds = []
    for count in (64, 1024):
        file.write_text("\n".join(lines[:count]))
        seconds.append(_peer("texts", file))
    theirs = seconds[0] + (seconds[1] - seconds[0]) * (len(lines) - 64) / 960
    row("open_clip, extrapolated from 1,024", theirs, theirs / ours)


def decoding_rate(space):
    files = [file.read_bytes() for file in sorted(space.images("planted").rglob("*.jpg"))[:500]]
    recipe = Preprocessing((224, 224), "crop", "bicubic", (), ())
    seconds = best_seconds(lambda: [prepare(data, recipe, "fast") for data in files])
    print(f"\nOne core decodes and resizes {len(files) / seconds:.0f} JPEGs of 256 px a second.")


def gpu(space):
    """The GPU tests, then 100,000 JPEGs with random weights. It needs no download and no data."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    from featurestore.images import samples

    if not torch.cuda.is_available():
        print("\nThere is no CUDA device.")
        return
    subprocess.run([sys.executable, "-m", "pytest", "-m", "gpu"], cwd=Path(__file__).parents[1], check=True)
    torch.manual_seed(0)
    save_file(open_clip.create_model("ViT-B-32-quickgelu").state_dict(), weights := space.work / "random.safetensors")
    samples.write_samples(folder := space.fresh("samples"))
    jpegs = []
    for file in folder.rglob("*.jpg"):
        Image.open(file).resize((341, 256)).save(file, quality=90)
        jpegs.append(file.read_bytes())
    (source := space.fresh("many-photos")).mkdir()
    for number in range(count := 100_000):  # Bytes after a JPEG's end make it a new file to the cache.
        (source / f"{number}.jpg").write_bytes(jpegs[number % len(jpegs)] + b"%d" % number)
    header(torch.cuda.get_device_name(), "Images a second")
    row("embed", count / _embed(space, source, "--model", f"ViT-B-32-quickgelu/{weights}"))
    row("open_clip with a DataLoader and bf16", count / _peer("tuned", source, weights))
    shutil.rmtree(source)
