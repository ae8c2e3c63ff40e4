"""Places that hold a store's objects: a folder, a bucket, an HDF5 file or a service."""

import os
import re

from featurestore.errors import UsageError
from featurestore.plumbing.objects import HDF5_SUFFIXES, Objects


def open_objects(location: str | os.PathLike[str]) -> Objects:
    """The back end for an address. Each is imported only when used, so that commands start quickly."""
    address = os.fspath(location)
    if address.startswith("s3://"):
        from featurestore.plumbing.bucket import Bucket

        return Bucket(address)
    if address.startswith(("http://", "https://")):
        from featurestore.store.backends.service import Service

        return Service(address)
    if "://" in address or not address or re.fullmatch(r"[\w.-]+:\d+/?", address):
        raise UsageError("A store is a folder, an .h5 file, s3://bucket/prefix or http://host:port.")
    if address.lower().endswith(HDF5_SUFFIXES):
        from featurestore.store.backends.hdf5 import Hdf5File

        return Hdf5File(address)
    from featurestore.store.backends.folder import Folder

    return Folder(address)
