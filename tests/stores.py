"""Small ways to fill, harm and inspect a store."""

import os
import time
from pathlib import Path

import h5py
import numpy as np

import featurestore as fs
from fakes import ColourEncoder, picture, random_vectors, write


def opened(address, **encoder):
    return fs.Store(address, encoder=ColourEncoder(**encoder))


def folder(name, seeds):
    """Makes the folder hold just these pictures: seeds, or a seed for each file name."""
    for file in Path(name).rglob("*.png"):
        file.unlink()
    for id, seed in (seeds if isinstance(seeds, dict) else {f"{seed}.png": seed for seed in seeds}).items():
        write(Path(name, id), picture("red", seed))
    return name


def import_rows(address, rows, *, name="set", **options):
    rows = np.asarray(rows)
    np.savez("rows.npz", ids=rows.astype(str), vectors=random_vectors(rows.max() + 1)[rows])
    return fs.import_vectors(address, "rows.npz", name=name, model="colours/1", precision="exact", **options)


def cells(address, name="set", column="label"):
    table = fs.read(address, name).table
    values = table[column].to_pylist() if column in table.column_names else [None] * len(table)
    return dict(zip(table["id"].to_pylist(), values, strict=True))


def paths(address, start=""):
    return sorted(fs.Store(address).objects.list(start))


def spoil(address, path, how="bit", *, at=0.5):
    """Damages an object in place, as a disk would: one `bit`, a few `bytes`, or `all` of it."""

    def spoilt(data):
        data, place = bytearray(data), int(len(data) * at)
        if how == "bit":
            data[place] ^= 1
        else:
            span = slice(None) if how == "all" else slice(place, place + 3)
            data[span] = bytes(len(data[span]))
        return bytes(data)

    if not str(address).endswith(".h5"):
        Path(address, path).write_bytes(spoilt(Path(address, path).read_bytes()))
        return
    array, chunked, chunk = path.partition("/c/")
    with h5py.File(address, "r", locking=False) as file:
        if chunked:
            stored = file[array].id.get_chunk_info(int(chunk.partition("/")[0]))
            start, size = stored.byte_offset, stored.size
        else:
            start, size = file[path].id.get_offset(), file[path].nbytes
    with open(address, "r+b") as stream:  # noqa: PTH123
        stream.seek(start)
        data = spoilt(stream.read(size))
        stream.seek(start)
        stream.write(data)


def everything(address):
    """Every name and byte in a store."""
    objects = fs.Store(address).objects
    return b"".join(path.encode() + objects.read(path) for path in objects.list(""))


def age(root, days=8):
    then = time.time() - days * 86_400
    for file in Path(root).rglob("*"):
        os.utime(file, (then, then), follow_symlinks=False)
