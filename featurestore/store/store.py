"""An open store: its format, the one encoder that it belongs to, its caches and its versions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from featurestore.encoder import Encoder, Identity, Precision, Resize, Width
from featurestore.errors import DamagedError, FeaturestoreError
from featurestore.store.backends import DECLARATION, NotWritableError, open_objects
from featurestore.store.cache import Cache
from featurestore.store.keys import KINDS, Kind
from featurestore.store.records import MissingError, Records, decode, seal
from featurestore.store.segments import GROUP
from featurestore.store.versions import Versions

FORMAT = 1
IDENTITY = "encoder/identity.json"
GROUPS = ("zarr.json", "cache/zarr.json", *(f"cache/{kind}/zarr.json" for kind in KINDS))
FOLDERS = ("format", "encoder", "cache", "markers", "versions", "datasets", "setups", "selections")


class _Format(msgspec.Struct):
    format: int


class Declaration(msgspec.Struct, frozen=True):
    """What a store is made with. `model` only says where to find the encoder; the identity says which it is."""

    model: str
    precision: Precision
    width: Width
    resize: Resize | None = None
    format: int = FORMAT


class Store:
    """A store at a folder, an .h5 file, s3://bucket/prefix or http://host:port. It need not exist yet.

    `encoder` is an Encoder or a service's address. Without one, the store's own model is loaded on `device`
    when something must be encoded.
    """

    def __init__(
        self, address: str | os.PathLike[str], *, encoder: Encoder | str | None = None, device: str | None = None
    ) -> None:
        self.objects = open_objects(address)
        self.address = self.objects.address
        self.records = Records(self.objects)
        self.versions = Versions(self.records)
        self.served = self.address.startswith(("http://", "https://"))
        self.encoder = encoder or (self.address if self.served else None)
        self.loaded_encoder = False
        self.device = device
        self._read_only = False
        self._declaration: Declaration | None = None
        self._identity: Identity | None = None
        self._caches: dict[Kind, Cache] = {}
        self.last_searched: Any = None
        """The dataset and index that `search` keeps warm."""

    def without_downloads(self) -> "Store":
        """The same store, read afresh and never from this machine's copies."""
        fresh = Store(self.address)
        fresh.records = Records(fresh.objects, downloads=False)
        fresh.versions = Versions(fresh.records)
        return fresh

    def __repr__(self) -> str:
        return f"Store({self.address!r})"

    def declaration(self) -> Declaration | None:
        """None where no store has been made yet."""
        if self._declaration is None:
            with suppress(MissingError):
                data = self.records.raw(DECLARATION)
                try:
                    if (found := decode(DECLARATION, data, _Format).format) != FORMAT:
                        raise FeaturestoreError(
                            f"{self.address} has format {found}, and this release reads format {FORMAT}. "
                            "Upgrade featurestore."
                        )
                    self._declaration = decode(DECLARATION, data, Declaration)
                except DamagedError as error:
                    raise self._irreplaceable(error) from error
        return self._declaration

    def _irreplaceable(self, error: DamagedError) -> FeaturestoreError:
        return FeaturestoreError(
            f"{error.path} in {self.address} {error.cause}. Restore that file from a copy of the store."
        )

    @property
    def declared(self) -> Declaration:
        if declaration := self.declaration():
            return declaration
        if self.objects.list("markers/"):
            raise self._irreplaceable(MissingError(DECLARATION))
        raise FeaturestoreError(
            f"There is no store at {self.address}. Check the address, or make one with `featurestore embed`."
        )

    def identity(self) -> Identity | None:
        """None where vectors were only imported, and no encoder has been loaded yet."""
        if self._identity is None:
            try:
                self._identity = self.records.read(IDENTITY, Identity)
            except MissingError as error:
                if self.objects.list("markers/texts/") or self.objects.list("markers/images/"):
                    try:
                        self._identity = self.records.read(IDENTITY, Identity)
                    except DamagedError:
                        raise self._irreplaceable(error) from error
            except DamagedError as error:
                raise self._irreplaceable(error) from error
        return self._identity

    def cache(self, kind: Kind) -> Cache:
        if kind not in self._caches:
            dtype = "float16" if self.declared.precision == "fast" and kind != "texts" else "float32"
            self._caches[kind] = Cache(self.records, kind, width=self.declared.width, dtype=dtype)
        return self._caches[kind]

    def forbid_writes(self) -> None:
        self._read_only = True

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[None]:
        if self._read_only:
            raise NotWritableError(f"{self.address} is open for reading only.")
        with self.objects.writing(wait=wait):
            yield

    def check_vacant(self) -> None:
        """Refuse to make a store among other files, as when STORE and SOURCE are swapped."""
        if self.declaration():
            return
        paths = [path for path in self.objects.list("") if not path.startswith(".")]
        if paths and not self.declaration():
            if any(path.startswith("markers/") for path in paths):
                raise self._irreplaceable(MissingError(DECLARATION))
            raise FeaturestoreError(
                f"{self.address} holds other files, such as {paths[0]}, and is not a store. "
                "Name a new or empty place for the store."
            )

    def declare(self, declaration: Declaration) -> None:
        """Make the store, unless it exists or another writer is quicker. The caller compares the outcome."""
        if not self.declaration():
            self.check_vacant()
            self.objects.create(DECLARATION, msgspec.json.encode(declaration))
        if GROUPS[-1] not in self.objects.list("cache/imported/"):
            for path in GROUPS:
                self.objects.write(path, GROUP)

    def check_encoder(self, identity: Identity, model: str) -> None:
        """Refuse any encoder but the store's own, naming what differs."""
        if not (declared := self.declaration()):
            return
        if own := self.identity():
            differences = own.differences(identity)
        else:
            compared: dict[str, tuple[object, object]] = {
                "width": (declared.width, identity.width),
                "precision": (declared.precision, identity.precision),
                "resize": (declared.resize or identity.preprocessing.resize, identity.preprocessing.resize),
            }
            differences = {field: pair for field, pair in compared.items() if pair[0] != pair[1]}
        self.refuse(model, differences)

    def refuse(self, model: str, differences: dict[str, tuple[object, object]]) -> None:
        if differences:
            fields = ", ".join(
                f"{field} ({ours} in the store, not {theirs})" if len(f"{ours}{theirs}") < 60 else field
                for field, (ours, theirs) in differences.items()
            )
            raise FeaturestoreError(
                f"{self.address} belongs to another encoder ({self.declared.model}): {model} differs in "
                f"{fields}. Use the store's own settings, or make a new store."
            )

    def bind(self, identity: Identity, model: str) -> None:
        """Make or complete the store's record of its encoder, or refuse this one."""
        self.declare(Declaration(model, identity.precision, identity.width, identity.preprocessing.resize))
        if not self.identity():
            self.check_encoder(identity, model)
            self.objects.create(IDENTITY, seal(IDENTITY, identity))
        self.check_encoder(identity, model)


StoreLike = Store | str | os.PathLike[str]


def as_store(store: StoreLike, *, new: bool = False) -> Store:
    """An open store, which must exist unless the caller may make it."""
    opened = store if isinstance(store, Store) else Store(store)
    if not new:
        _ = opened.declared
    return opened
