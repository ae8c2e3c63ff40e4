"""Which store this is: its format, its id and its encoder, as they were when it was opened."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from featurestore.encoders.identity import Identity, Precision, Profile, Resize, Width
from featurestore.errors import DamagedError, FeaturestoreError
from featurestore.notices import notice
from featurestore.plumbing.objects import DECLARATION, IDENTITY, Objects
from featurestore.plumbing.sealing import (
    MissingError,
    altered,
    checksum,
    decode,
    repaired,
    seal,
    unseal,
    with_bit_restored,
)

FORMAT = 2


class ReplacedError(FeaturestoreError):
    """The store at this address is no longer the one that was opened."""


class _Format(msgspec.Struct):
    format: int


class Declaration(msgspec.Struct, frozen=True):
    """What a store is made with. `model` only says where to find the encoder; the identity says which it is.

    A store that was made in format 1 has no id.
    """

    model: str
    precision: Precision
    width: Width
    resize: Resize | None = None
    format: int = FORMAT
    id: str | None = None
    checksum: str | None = None

    def in_current_format(self) -> "Declaration":
        plain = msgspec.structs.replace(self, format=FORMAT, checksum=None)
        return msgspec.structs.replace(plain, checksum=checksum(msgspec.json.encode(plain)))


def _is_sound_declaration(data: bytearray) -> bool:
    try:
        return msgspec.json.encode(decode(DECLARATION, bytes(data), Declaration).in_current_format()) == data
    except DamagedError:
        return False


class Binding:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._declaration: Declaration | None = None
        self._identity: Identity | None = None

    def _read(self, path: str) -> bytes | None:
        try:
            return self._objects.read(path)
        except FileNotFoundError:
            return None

    def irreplaceable(self, error: DamagedError) -> FeaturestoreError:
        return FeaturestoreError(
            f"{error.path} in {self._objects.address} {error.cause}. "
            "Run `featurestore verify STORE --mend`, or else restore that file from a copy of the store."
        )

    def _read_declaration(self) -> Declaration | None:
        try:
            data = self._read(DECLARATION)
            if data is None:
                return None
            found = decode(DECLARATION, data, _Format).format
            if not 1 <= found <= FORMAT:
                raise FeaturestoreError(
                    f"{self._objects.address} has format {found}, and this release reads formats 1 to {FORMAT}. "
                    "Upgrade featurestore."
                )
            declaration = decode(DECLARATION, data, Declaration)
            if found > 1 and declaration != declaration.in_current_format():
                raise altered(DECLARATION)
            return declaration
        except DamagedError as error:
            raise self.irreplaceable(error) from error

    def _read_identity(self) -> Identity | None:
        try:
            data = self._read(IDENTITY)
            return None if data is None else unseal(IDENTITY, data, Identity)
        except DamagedError as error:
            raise self.irreplaceable(error) from error

    def declaration(self) -> Declaration | None:
        """None where no store has been made yet."""
        self._declaration = self._declaration or self._read_declaration()
        return self._declaration

    def identity(self) -> Identity | None:
        """None where vectors were only imported, and no encoder has been loaded yet."""
        self._identity = self._identity or self._read_identity()
        if not self._identity and (self._objects.list("markers/texts/") or self._objects.list("markers/images/")):
            self._identity = self._read_identity()  # Another writer may have been at work since the first look.
            if not self._identity:
                raise self.irreplaceable(MissingError(IDENTITY))
        return self._identity

    def profile(self) -> Profile | None:
        declared = self.declaration()
        if not declared:
            return None
        if identity := self.identity():
            return Profile.of(declared.model, identity)
        return Profile(declared.model, declared.precision, declared.resize, declared.width)

    def check_unchanged(self) -> None:
        """Refuse to go on where the store was deleted, or another has taken its place."""
        if not self._declaration:
            return
        found = self._read_declaration()
        same = found is not None and found.in_current_format() == self._declaration.in_current_format()
        if same and self._identity and not self._declaration.id:
            same = self._read_identity() == self._identity
        if not same:
            raise ReplacedError(
                f"{self._objects.address} was deleted or replaced after it was opened. Open it again, or start again."
            )
        self._declaration = found

    def declare(self, model: str, precision: Precision, width: int, resize: Resize | None) -> None:
        """Of racing writers, one wins."""
        declaration = Declaration(model, precision, width, resize, id=secrets.token_hex(16))
        self._objects.create(DECLARATION, msgspec.json.encode(declaration.in_current_format()))

    def identify(self, identity: Identity) -> None:
        self.check_unchanged()
        self._objects.create(IDENTITY, seal(IDENTITY, identity))

    def upgrade(self) -> None:
        """Before writing what format 1 can't say. Racing writers write the same bytes, and nothing else changes."""
        self.check_unchanged()
        declared = self.declaration()
        if declared and declared.format < FORMAT:
            self._objects.write(DECLARATION, msgspec.json.encode(declared.in_current_format()))
            self._declaration = declared.in_current_format()
            notice(f"{self._objects.address} now has format {FORMAT}, so whoever uses it needs this release or later.")

    def repairs(self) -> dict[str, bytes]:
        """The sound bytes of whichever of the two records has a flipped bit."""
        declaration, identity = self._read(DECLARATION) or b"", self._read(IDENTITY) or b""
        found = {
            DECLARATION: with_bit_restored(declaration, _is_sound_declaration),
            IDENTITY: repaired(IDENTITY, identity),
        }
        return {path: data for path, data in found.items() if data}

    @contextmanager
    def tentative(self) -> Iterator[None]:
        """After a failed write, forget what was learnt during it: an HDF5 file has none of that."""
        before = (self._declaration, self._identity)
        try:
            yield
        except BaseException:
            self._declaration, self._identity = before
            raise
