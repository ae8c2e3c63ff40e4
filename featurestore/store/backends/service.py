"""A store behind `featurestore serve`, which a client can only read."""

from contextlib import AbstractContextManager
from typing import NoReturn
from urllib.parse import quote

from featurestore.plumbing.http import Client
from featurestore.plumbing.objects import Entry, NotWritableError, Unstaged


class Service(Unstaged):
    remote = True

    def __init__(self, address: str) -> None:
        self.client = Client(address)
        self.address = self.client.address

    def read(self, path: str) -> bytes:
        return self.client.fetch("GET", f"/v1/objects/{quote(path)}")

    def list(self, folder: str) -> dict[str, Entry]:
        return self.client.call(dict[str, Entry], "GET", "/v1/objects", params={"folder": folder})

    def _refuse(self) -> NoReturn:
        raise NotWritableError(
            f"{self.address} is read-only to its clients. Write to the store that it serves, "
            "or sync it to one of your own."
        )

    def write(self, path: str, data: bytes) -> None:
        self._refuse()

    def create(self, path: str, data: bytes) -> None:
        self._refuse()

    def delete(self, path: str) -> None:
        self._refuse()

    def now(self) -> float:
        self._refuse()

    def writing(self, *, wait: bool = True, resumes: str | None = None) -> AbstractContextManager[None]:
        self._refuse()
