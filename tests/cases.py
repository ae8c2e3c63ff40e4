"""Made-up test sets of CLIP's width, and the ways in which a user may bring them."""

from dataclasses import dataclass

import numpy as np

import featurestore as fs
from fakes import WideEncoder, mixture

ROWS, CLASSES = 2000, 20
ORDER = ["fail", "unsure", "pass"]
_rng = np.random.default_rng(0)
_shuffled = _rng.permutation(6 * ROWS)
POOL, POOL_CLASSES, _ = mixture([6 * ROWS // CLASSES] * CLASSES, width=512, noise=0.06, seed=99)
POOL, POOL_CLASSES = POOL[_shuffled], POOL_CLASSES[_shuffled]
IDS = np.array([f"{at:05}" for at in range(ROWS)])
LABELS = np.array([f"class{one}" for one in POOL_CLASSES[:ROWS]])
GROUPS = {
    "many": np.arange(ROWS) // 4,
    "few": np.arange(ROWS) * 3 // ROWS,
    "uneven": np.where(np.arange(ROWS) < ROWS // 2, 0, np.arange(ROWS) % 19 + 1),
    "by_class": np.where(POOL_CLASSES[:ROWS] == 0, 0, np.arange(ROWS) + 1),
}
"""Columns to give as `group`. In the last, one class is a single unit."""


def add(store, name, vectors, **columns):
    file = f"{store.address}-{name}.npz"
    np.savez(file, ids=[f"{at:05}" for at in range(len(vectors))], vectors=vectors, **columns)
    fs.import_vectors(store, file, name=name, model="colours/1", precision="exact", force=True)


@dataclass(frozen=True)
class Stores:
    """The same dataset `set` in a store that has every text, and in one that can't get any."""

    online: fs.Store
    offline: fs.Store

    @classmethod
    def in_folder(cls, folder):
        stores = cls(fs.Store(folder / "online", encoder=WideEncoder()), fs.Store(folder / "offline"))
        stores.add("set", POOL[:ROWS], label=LABELS, camera=np.arange(ROWS) % 4, **GROUPS)
        fs.embed_text(stores.online, "set")
        return stores

    def add(self, name, vectors, **columns):
        for store in (self.online, self.offline):
            add(store, name, vectors, **columns)


def table(values, rows=slice(None), **columns):
    return {"id": IDS[rows], "performance": np.asarray(values, float)[rows], **{n: c[rows] for n, c in columns.items()}}


def predicting(right):
    """A classifier's table. A mistake is some other class."""
    other = np.array([f"class{(one + 1 + at % 19) % CLASSES}" for at, one in enumerate(POOL_CLASSES[:ROWS])])
    return {"id": IDS, "prediction": np.where(right, LABELS, other), "confidence": np.full(ROWS, 0.5)}
