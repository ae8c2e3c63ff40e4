"""Benchmarks with known failure modes: conditions are planted in images, and a real model's mistakes follow.

Each is a dataset with a predictions table, a relevance table and sentences. Relevance comes from how an image
was made, never from the encoder. The sentences are model-written.
"""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from sklearn.linear_model import LogisticRegression

import featurestore as fs
from featurestore.sentences import class_sentence
from featurestore.tables.outputs import write_table

IMAGENETTE = {
    "tench": 0,
    "English springer": 217,
    "cassette player": 482,
    "chain saw": 491,
    "church": 497,
    "French horn": 566,
    "garbage truck": 569,
    "gas pump": 571,
    "golf ball": 574,
    "parachute": 701,
}


@dataclass(frozen=True)
class Planted:
    store: fs.Store
    name: str
    folder: Path
    group: str | None = None

    def explain(self, **options):
        files = {"predictions": "predictions.csv", "relevance": "relevance.csv", "sentences": "sentences.txt"}
        given = {option: self.folder / file for option, file in files.items()} | options
        return fs.explain(self.store, self.name, group=self.group, **given)


def _drawn(image, lines, colour, width):
    image = image.copy()
    for line in lines:
        ImageDraw.Draw(image).line([float(value) for value in line], colour, width)
    return image


def _streaks(image, rng, count, slant, length, width):
    starts = rng.uniform(0, max(image.size), (count, 2))
    return _drawn(image, np.c_[starts, starts + np.array([slant, length])], "white", width)


def _fence(image, rng):
    lines = [(x, 0, x + way * 400, 400) for x in range(-400, 800, 36) for way in (1, -1)]
    return _drawn(image, lines, (70, 70, 70), 3)


def _jpeg(image, rng):
    image.save(data := io.BytesIO(), "JPEG", quality=4)
    return Image.open(data)


def _smear(image, rng):
    return Image.fromarray(np.mean([np.roll(image, step, axis=1) for step in range(18)], axis=0).astype(np.uint8))


WEATHERED = {
    "an upside-down photo": lambda image, rng: image.rotate(180),
    "a photo taken in the snow": lambda image, rng: _streaks(image, rng, 1500, 2, 3, 3),
    "a pencil sketch": lambda image, rng: image.convert("L").filter(ImageFilter.CONTOUR).convert("RGB"),
    "a photo taken through a wire fence": _fence,
    "an overexposed photo": lambda image, rng: ImageEnhance.Brightness(image).enhance(3),
    "a photo with a green tint": lambda image, rng: Image.blend(image, Image.new("RGB", image.size, "lime"), 0.3),
}
HELD_OUT = {
    "a photo with motion blur": _smear,
    "a photo with heavy JPEG artifacts": _jpeg,
    "a photo with inverted colours": lambda image, rng: ImageOps.invert(image),
    "a sepia photo": lambda image, rng: ImageOps.colorize(image.convert("L"), "#2b1600", "#ffe9c4"),
    "a photo taken in the rain": lambda image, rng: _streaks(image, rng, 350, 8, 28, 1),
    "a tilted photo": lambda image, rng: image.rotate(35, Image.Resampling.BILINEAR),
}


def _rows(file):
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


def _write(folder, predictions, relevance, sentences):
    folder.mkdir(exist_ok=True)
    for name, rows in (("relevance", [{"id": id, "sentence": s} for id, s in relevance]), ("predictions", predictions)):
        with (folder / f"{name}.csv").open("w", newline="") as stream:
            writer = csv.DictWriter(stream, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    (folder / "sentences.txt").write_text("\n".join(sorted({*sentences, *(s for _, s in relevance)})))


def untouched(space):
    """The photos with no condition, each with its class and that class's sentence."""
    true_of = {}
    for entry in _rows(space.data / "planted/relevance.csv"):
        true_of.setdefault(entry["id"], []).append(entry["sentence"])
    return [
        (space.images("planted") / entry["id"], entry["label"], true_of[entry["id"]][0])
        for entry in _rows(space.data / "planted/predictions.csv")
        if len(true_of[entry["id"]]) == 1
    ]


def _decoys(space):
    return (space.data / "planted/sentences.txt").read_text().splitlines()


def _timm_outputs(name, files, size, **head):
    import timm
    import torch

    model = timm.create_model(name, pretrained=True, **head).eval()
    prepare = timm.data.create_transform(size, crop_pct=1.0)
    with torch.inference_mode():
        batches = (
            torch.stack([prepare(Image.open(f)) for f in files[at : at + 16]]) for at in range(0, len(files), 16)
        )
        return torch.cat([model(batch) for batch in batches]).numpy()


def _table(ids, probabilities, correct, **columns):
    return [
        {
            "id": id,
            "confidence": probabilities[at].max(),
            "correct": correct[at],
            **{n: c[at] for n, c in columns.items()},
        }
        for at, id in enumerate(ids)
    ]


def _embedded(space, name, images, folder, group=None, **options):
    store = fs.Store(space.work / "planted.zarr")
    fs.embed(store, images, name=name, **options)
    return Planted(store, name, folder, group)


def planted(space):
    return _embedded(space, "planted", space.images("planted"), space.data / "planted")


def _conditions(space, name, conditions, model, size):
    folder = space.work / name
    if not (folder / "sentences.txt").exists():
        import timm
        from scipy.special import softmax

        rng, photos, relevance, files = np.random.default_rng(0), untouched(space), [], []
        (folder / "images").mkdir(parents=True, exist_ok=True)
        for at, (file, _, sentence) in enumerate(photos):
            image = Image.open(file).convert("RGB")
            relevance.append((file.name, sentence))
            for condition in list(conditions)[at % 10 :][:1]:
                image = conditions[condition](image, rng)
                relevance.append((file.name, condition))
            image.save(folder / "images" / file.name, quality=92)
            files.append(folder / "images" / file.name)
        logits = _timm_outputs(model, files, size)
        names = timm.data.ImageNetInfo().index_to_description
        predicted = [names(best).partition(",")[0] for best in logits.argmax(axis=1).tolist()]
        correct = logits.argmax(axis=1) == [IMAGENETTE[label] for _, label, _ in photos]
        _write(
            folder,
            _table([f.name for f in files], softmax(logits, axis=1), correct, prediction=predicted),
            relevance,
            _decoys(space),
        )
    return _embedded(space, name, folder / "images", folder)


def weathered(space):
    """Six other conditions, and a ResNet-50."""
    return _conditions(space, "weathered", WEATHERED, "resnet50.a1_in1k", 176)


def held_out(space):
    """Six more, and a ResNet-18 at a low resolution."""
    return _conditions(space, "held-out", HELD_OUT, "resnet18.a1_in1k", 160)


def spurious(space):
    """A classifier that saw two classes only on grass and two only on bricks. One test image in four is swapped."""
    folder = space.work / "spurious"
    if not (folder / "sentences.txt").exists():
        import skimage.data

        grounds = {
            "on green grass": ImageOps.colorize(Image.fromarray(skimage.data.grass()), "#062", "#9e5"),
            "on a red brick wall": ImageOps.colorize(Image.fromarray(skimage.data.brick()), "#700", "#fca"),
        }
        classes, rng, made = (
            ["English springer", "church", "garbage truck", "French horn"],
            np.random.default_rng(0),
            [],
        )
        for at, (file, label, sentence) in enumerate(p for p in untouched(space) if p[1] in classes):
            part = "training" if at % 5 < 2 else "images"
            (folder / part).mkdir(parents=True, exist_ok=True)
            for copy in range(4 if part == "images" else 1):
                ground = list(grounds)[(classes.index(label) + (copy == 3)) % 2]
                x, y = rng.integers(0, 280, 2)
                image = grounds[ground].crop((x, y, x + 224, y + 224))
                image.paste(ImageOps.fit(Image.open(file), (128, 128)), tuple(rng.integers(20, 76, 2).tolist()))
                image.save(path := folder / part / f"{file.stem}-{copy}.jpg", quality=92)
                made.append((path, label, file.stem, [sentence, f"a photo {ground}", f"{sentence} {ground}"]))
        features = _timm_outputs("resnet18.a1_in1k", [path for path, *_ in made], 128, num_classes=0)
        labels, test = np.array([m[1] for m in made]), np.array([m[0].parent.name == "images" for m in made])
        model = LogisticRegression(max_iter=1000).fit(features[~test], labels[~test])
        made = [one for one, tested in zip(made, test, strict=True) if tested]
        correct = model.predict(features[test]) == labels[test]
        table = _table(
            [m[0].name for m in made], model.predict_proba(features[test]), correct, photo=[m[2] for m in made]
        )
        _write(folder, table, [(m[0].name, sentence) for m in made for sentence in m[3]], _decoys(space))
    return _embedded(space, "spurious", folder / "images", folder, "photo")


def _probe(folder, ids, features, labels, training, sentence, decoys):
    model = LogisticRegression(max_iter=500).fit(features[training], labels[training])
    ids, features, labels = ids[~training], features[~training], labels[~training]
    table = _table(ids, model.predict_proba(features), model.predict(features) == labels)
    _write(folder, table, [(id, sentence(label)) for id, label in zip(ids, labels, strict=True)], decoys)


def satellite(space):
    """EuroSAT, and a classifier that sees only each image's colour statistics."""
    store, folder = space.eurosat(), space.work / "satellite"
    if not (folder / "sentences.txt").exists():
        table = fs.read(store, "eurosat").table[::6]
        ids, labels = np.array(table["id"].to_pylist()), np.array(table["label"].to_pylist())
        pixels = np.stack([Image.open(space.images("eurosat") / id) for id in ids]).reshape(len(ids), -1, 3)
        features = np.c_[pixels.mean(axis=1), pixels.std(axis=1)]
        features = (features - features.mean(axis=0)) / features.std(axis=0)
        decoys = ["clouds", "snow", "a desert", "an airport", "a harbour", "a volcano", "a glacier", "a stadium"]

        def sentence(label):
            return "a satellite image of " + class_sentence(label).split(" ", 4)[4]

        others = [*_decoys(space), *(f"a satellite image of {decoy}" for decoy in decoys)]
        _probe(folder, ids, features, labels, np.arange(len(ids)) % 3 == 0, sentence, others)
    return Planted(store, "eurosat", folder)


def rare_classes(space):
    """CIFAR-100, and a linear probe that had 3 training images of 10 classes and 30 of the others."""
    store, folder = space.cifar(), space.work / "rare-classes"
    if not (folder / "sentences.txt").exists():
        rows = fs.read(store, "cifar")
        ids, labels = np.array(rows.table["id"].to_pylist()), np.array(rows.table["label"].to_pylist())
        training = np.zeros(len(ids), bool)
        for at, label in enumerate(np.unique(labels)):
            training[np.flatnonzero(labels == label)[: 30 if at % 10 else 3]] = True
        _probe(folder, ids, 30 * (rows.vectors - rows.vectors.mean(axis=0)), labels, training, class_sentence, [])
    return Planted(store, "cifar", folder)


def _unpacked(space, name):
    return space.images(name) / "images"


def camvid(space, model="model-a"):
    """A real segmenter, of which only the ids and each frame's mIoU are given."""
    folder, masks = space.work / f"camvid-{model}", space.images("camvid")
    table = fs.evaluate_masks(masks / "truth", masks / model, ignore=11).table
    write_table(folder / "predictions.csv", table.select(["id", "performance"]))
    return _embedded(space, "camvid", _unpacked(space, "camvid"), folder)


def _voc(space, name, per, **options):
    folder, truth = space.work / name, space.data / "voc/instances.json"
    fs.evaluate_boxes(truth, space.data / "voc/detections.json", per=per, out=folder / "predictions.csv")
    return _embedded(space, name, _unpacked(space, "voc"), folder, **options)


def voc_images(space):
    return _voc(space, "voc-images", "image")


def voc_objects(space):
    return _voc(space, "voc-objects", "object", boxes=space.data / "voc/instances.json")


BENCHMARKS = (planted, weathered, spurious, satellite, rare_classes, held_out)
