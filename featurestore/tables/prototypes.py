"""Saved prototypes: an .npz file that also says which encoder they belong to."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from featurestore.encoders.identity import Identity, Profile
from featurestore.errors import FeaturestoreError
from featurestore.plumbing import atomic
from featurestore.plumbing.text import PathLike, existing
from featurestore.tables.arrays import read_npz
from featurestore.tables.outputs import refuse_to_overwrite, replaced_file
from featurestore.vectors import Vectors, unit, usable


def check_prototypes_output(path: PathLike | None, inputs: Iterable[object]) -> None:
    if file := replaced_file(path, (".npz",), inputs):
        if not zipfile.is_zipfile(file):
            refuse_to_overwrite(file, "holds other data")
        with zipfile.ZipFile(file) as archive:
            if set(archive.namelist()) != {"prototypes.npy", "model.npy", "encoder.npy"}:
                refuse_to_overwrite(file, "holds other arrays")


def write_prototypes(path: PathLike, prototypes: Vectors, profile: Profile) -> None:
    encoder = msgspec.json.encode(profile.identity).decode()
    with atomic.replacing(Path(path).expanduser()) as draft, draft.open("wb") as file:
        np.savez(file, prototypes=prototypes, model=str(profile.model), encoder=encoder)


def read_prototypes(path: PathLike) -> tuple[Vectors, Profile]:
    arrays = read_npz(existing(path))
    try:
        prototypes, model = arrays["prototypes"].astype(np.float32), str(arrays["model"])
        theirs = msgspec.json.decode(str(arrays["encoder"]), type=Identity | None)
        sound = prototypes.ndim == 2 and len(prototypes) and usable(prototypes).all()
    except (KeyError, ValueError, msgspec.DecodeError):
        sound = False
    if not sound:
        raise FeaturestoreError(f"{path} holds no prototypes. Make them with `cluster --save-prototypes`.")
    if theirs and theirs.width == prototypes.shape[1]:
        return unit(prototypes), Profile.of(model, theirs)
    return unit(prototypes), Profile(model, width=prototypes.shape[1])
