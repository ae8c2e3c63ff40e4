"""Saved prototypes: an .npz file that also says which encoder they belong to."""

from pathlib import Path

import msgspec
import numpy as np

from featurestore.encoder import Identity, same_name
from featurestore.errors import FeaturestoreError
from featurestore.files import atomic
from featurestore.files.arrays import read_npz
from featurestore.files.text import PathLike, existing
from featurestore.store.store import Store
from featurestore.vectors import Vectors, unit, usable


def write_prototypes(path: PathLike, prototypes: Vectors, store: Store) -> None:
    encoder = msgspec.json.encode(store.identity()).decode()
    with atomic.replacing(Path(path).expanduser()) as draft, draft.open("wb") as file:
        np.savez(file, prototypes=prototypes, model=store.declared.model, encoder=encoder)


def read_prototypes(path: PathLike, store: Store) -> Vectors:
    arrays = read_npz(existing(path))
    try:
        prototypes, model = arrays["prototypes"].astype(np.float32), str(arrays["model"])
        theirs = msgspec.json.decode(str(arrays["encoder"]), type=Identity | None)
        sound = prototypes.ndim == 2 and len(prototypes) and usable(prototypes).all()
    except (KeyError, ValueError, msgspec.DecodeError):
        sound = False
    if not sound:
        raise FeaturestoreError(f"{path} holds no prototypes. Make them with `cluster --save-prototypes`.")
    if theirs and (ours := store.identity()):
        store.refuse(str(path), {f: pair for f, pair in ours.differences(theirs).items() if f != "precision"})
    elif not same_name(model, store.declared.model):
        store.refuse(str(path), {"model": (store.declared.model, model)})
    if prototypes.shape[1] != store.declared.width:
        store.refuse(str(path), {"width": (store.declared.width, prototypes.shape[1])})
    return unit(prototypes)
