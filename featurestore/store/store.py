"""An open store: the one encoder that it belongs to, its caches and its versions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from featurestore.encoders.identity import (
    Encoder,
    Identity,
    Precision,
    Profile,
    Resize,
    TextEncoder,
    described,
    differences,
)
from featurestore.errors import FeaturestoreError
from featurestore.keys import Kind
from featurestore.plumbing.objects import DECLARATION, NotWritableError, OccupiedError
from featurestore.plumbing.sealing import MissingError
from featurestore.store.backends import open_objects
from featurestore.store.binding import Declaration
from featurestore.store.cache import Cache
from featurestore.store.records import Records
from featurestore.store.segments import GROUP, GROUPS
from featurestore.store.versions import Versions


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
        self.text_encoder: TextEncoder | None = None
        """The one that needs no torch, once it has been loaded."""
        self.device = device
        self._read_only = False
        self._caches: dict[Kind, Cache] = {}
        self.last_searched: Any = None
        """The dataset and index that `search` keeps warm."""

    def afresh(self) -> "Store":
        """The same store with nothing remembered, and never read from this machine's copies."""
        fresh = Store.__new__(Store)
        vars(fresh).update(vars(self), _caches={}, last_searched=None)
        fresh.records = Records(self.objects, downloads=False)
        fresh.versions = Versions(fresh.records)
        return fresh

    def __repr__(self) -> str:
        return f"Store({self.address!r})"

    def declaration(self) -> Declaration | None:
        """None where no store has been made yet."""
        return self.records.binding.declaration()

    def check_exists(self) -> None:
        if self.declaration():
            return
        if self.objects.list("markers/"):
            raise self.records.binding.irreplaceable(MissingError(DECLARATION))
        raise FeaturestoreError(
            f"There is no store at {self.address}. Check the address, or make one with `featurestore embed`."
        )

    @property
    def declared(self) -> Declaration:
        self.check_exists()
        declaration = self.declaration()
        assert declaration
        return declaration

    def identity(self) -> Identity | None:
        """None where vectors were only imported, and no encoder has been loaded yet."""
        return self.records.binding.identity()

    def profile(self) -> Profile | None:
        """All that the store knows of its encoder."""
        return self.records.binding.profile()

    def cache(self, kind: Kind) -> Cache:
        if kind not in self._caches:
            dtype = "float16" if self.declared.precision == "fast" and kind != "texts" else "float32"
            self._caches[kind] = Cache(self.records, kind, width=self.declared.width, dtype=dtype)
        return self._caches[kind]

    def forbid_writes(self) -> None:
        self._read_only = True

    @contextmanager
    def writing(self, *, wait: bool = True, resumes: str | None = None) -> Iterator[None]:
        """Encloses every write. See `Objects.writing`."""
        if self._read_only:
            raise NotWritableError(f"{self.address} is open for reading only.")
        try:
            with self.records.binding.tentative(), self.objects.writing(wait=wait, resumes=resumes):
                self.records.binding.check_unchanged()
                yield
        except BaseException:
            self._caches = {}
            raise

    def refusal_to_write(self) -> str | None:
        """Why the store takes no writes, found by trying. One that is only busy takes them."""
        try:
            with self.writing(wait=False), self.records.leases.writing():
                return None
        except OccupiedError:
            return None
        except (NotWritableError, OSError) as error:
            return str(error)

    def check_vacant(self) -> None:
        """Refuse to make a store among other files, as when STORE and SOURCE are swapped."""
        if self.declaration():
            return
        paths = [path for path in self.objects.list("") if not path.startswith(".")]
        if paths and not self.declaration():  # Another writer may have made the store since the first look.
            if any(path.startswith("markers/") for path in paths):
                raise self.records.binding.irreplaceable(MissingError(DECLARATION))
            raise FeaturestoreError(
                f"{self.address} holds other files, such as {paths[0]}, and is not a store. "
                "Name a new or empty place for the store."
            )

    def check_encoder(self, other: Profile, name: str, *, ignored: tuple[str, ...] = ()) -> None:
        """Refuse any encoder but the store's own, naming what differs."""
        own = self.profile()
        found = differences(own, other) if own else {}
        found = {field: pair for field, pair in found.items() if field not in ignored}
        if not own or not found:
            return
        if "model" in found and not own.identity and other.identity:
            raise FeaturestoreError(
                f"The vectors in {self.address} were imported with the model {own.model}, not {other.model}. "
                "Load that model once, with `featurestore embed-text`; after that, any name for its weights will do."
            )
        raise FeaturestoreError(
            f"{self.address} belongs to another encoder ({own.model}): {name} differs in "
            f"{described(found, 'in the store')}. Use the store's own settings, or make a new store."
        )

    def bind(self, encoder: Profile, name: str) -> None:
        """Make the store for this encoder, or complete its record, or refuse the encoder."""
        binding = self.records.binding
        if not self.declaration():
            self.check_vacant()
            assert encoder.model and encoder.width
            precision, resize = cast(Precision, encoder.precision), cast(Resize | None, encoder.resize)
            binding.declare(encoder.model, precision, encoder.width, resize)
        self.check_encoder(encoder, name)  # Another writer may have been quicker.
        binding.check_unchanged()
        if GROUPS[-1] not in self.objects.list("cache/imported/"):
            for path in GROUPS:
                self.objects.write(path, GROUP)
        if encoder.identity and not self.identity():
            binding.identify(encoder.identity)
            self.check_encoder(encoder, name)


StoreLike = Store | str | os.PathLike[str]


def as_store(store: StoreLike, *, new: bool = False) -> Store:
    """An open store, which must exist unless the caller may make it."""
    opened = store if isinstance(store, Store) else Store(store)
    opened.records.binding.check_unchanged()
    if not new:
        opened.check_exists()
    return opened
