"""An encoder that sees colours and records its calls, and small files for it to see."""

import hashlib
import io
import os
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from PIL import Image

from featurestore.encoders.identity import Identity, Preprocessing
from featurestore.vectors import unit
from featurestore_jobs.pipeline import extraction

WIDTH = 24
CONTEXT_WORDS = 20
COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
CONCEPTS = {name: [f"{name} {thing}" for thing in ("paint", "cloth", "light")] for name in COLOURS}
_TEXTURE = np.random.default_rng(0).normal(size=(8 * 8 * 3, WIDTH - 3)).astype(np.float32)


class ColourEncoder:
    """An image's first three numbers are its mean colour, and a text's say which colours it names."""

    batch_size = 4

    def __init__(self, *, model="colours/1", precision="exact", resize="crop", weights="w"):
        self.model, self.runtime = model, {"device": "cpu"}
        preprocessing = Preprocessing((8, 8), resize, "bicubic", (0.0,) * 3, (1.0,) * 3)
        self.identity = Identity(WIDTH, "colours", "none", weights, preprocessing, "words", 100.0, precision)
        self.images, self.texts = 0, []

    def encode_images(self, pixels):
        self.images += len(pixels)
        values = pixels.astype(np.float32) / 255 + 0.01
        colour = values.mean(axis=(1, 2))
        texture = np.stack([row @ _TEXTURE for row in (values - colour[:, None, None]).reshape(len(values), -1)])
        return unit(np.c_[colour, 0.03 * texture])

    def encode_texts(self, texts):
        self.texts += texts
        return np.stack([text_vector(text) for text in texts]), np.array(
            [len(text.split()) > CONTEXT_WORDS for text in texts]
        )


class WideEncoder(ColourEncoder):
    """For imported vectors of CLIP's width, among which near-copies stand out as they do among real ones."""

    def __init__(self):
        super().__init__()
        self.identity = replace(self.identity, width=512)

    def encode_texts(self, texts):
        vectors, cut = super().encode_texts(texts)
        return np.pad(vectors, ((0, 0), (0, 512 - WIDTH))), cut


class MortalEncoder(ColourEncoder):
    """Logs a byte for each image. The first process to encode that many batches is killed."""

    def __init__(self, log, *, batches):
        super().__init__()
        self.log, self.batches = log, batches

    def encode_images(self, pixels):
        extraction.FLUSH_SECONDS = 0
        if self.images >= self.batches * self.batch_size:
            with suppress(FileExistsError):
                self.log.with_suffix(".died").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        with self.log.open("ab") as log:
            log.write(bytes(len(pixels)))
        return super().encode_images(pixels)


def text_vector(text):
    rng = np.random.default_rng(list(hashlib.sha256(text.encode()).digest()))
    vagueness = 0.9 if text.endswith("light") else 0.5
    return unit(np.r_[[colour in text for colour in COLOURS], vagueness * unit(rng.normal(size=WIDTH - 3))])


def picture(colour, seed=0, form="PNG"):
    noise = np.random.default_rng(seed).integers(-25, 25, (8, 8, 3))
    pixels = (np.array(COLOURS.get(colour, colour)) + noise).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(data := io.BytesIO(), form)
    return data.getvalue()


def vector_of(data):
    """What the encoder makes of a file, by a path that shares nothing with the pipeline."""
    return ColourEncoder().encode_images(np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))[None])[0]


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    return Path(path)


def write_photos(folder, count=6, seed=0):
    """A subfolder for each colour. In each, the last image is mostly of the next colour, and so a mistake."""
    names = list(COLOURS)
    for number, name in enumerate(names):
        other = np.array(COLOURS[names[(number + 1) % 3]])
        for at in range(count):
            colour = name if at < count - 1 else tuple((0.47 * np.array(COLOURS[name]) + 0.53 * other).astype(int))
            write(folder / name / f"{at}.png", picture(colour, seed=1000 * seed + 100 * number + at))
    return folder


def random_vectors(rows, width=WIDTH, seed=0):
    return unit(np.random.default_rng(seed).normal(size=(rows, width)))


def mixture(sizes, *, width=32, noise=0.15, seed=0):
    """Unit vectors around a centre for each size, with each row's centre, and the centres."""
    rng = np.random.default_rng(seed)
    centres, labels = unit(rng.normal(size=(len(sizes), width))), np.repeat(np.arange(len(sizes)), sizes)
    return unit(centres[labels] + noise * rng.normal(size=(len(labels), width))), labels, centres
