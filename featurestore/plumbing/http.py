"""HTTP clients, and talking to `featurestore serve`."""

import ipaddress
import os
import time
from typing import Any, TypeVar

import httpx
import msgspec

from featurestore import limits
from featurestore.errors import FeaturestoreError, UsageError

T = TypeVar("T")
_BUSY_ATTEMPTS = 8
_FIRST_PAUSE_SECONDS = 0.25
_CAUSE_CHARACTERS = 500


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def web_client(address: str, *, token: str | None, variable: str) -> httpx.Client:
    """A client that sends the token to this address alone: it follows no redirect."""
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        raise UsageError(f"Write the address as http://host:port, and put any token in {variable}.")
    token = (token or "").strip()
    if not token.isascii() or not token.isprintable():
        raise UsageError(f"{variable} must be printable ASCII.")
    return httpx.Client(
        base_url=url,
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=httpx.Timeout(600, connect=5),
        trust_env=not is_loopback(url.host),
    )


class Client:
    def __init__(self, address: str) -> None:
        self.address = address.rstrip("/").removesuffix("/v1")
        token = os.environ.get("FEATURESTORE_TOKEN")
        self._http = web_client(self.address, token=token, variable="FEATURESTORE_TOKEN")

    def fetch(self, method: str, path: str, **request: Any) -> bytes:
        for attempt in range(_BUSY_ATTEMPTS):
            try:
                with self._http.stream(method, path, **request) as response:
                    body = bytearray()
                    for piece in response.iter_bytes():
                        body += piece
                        limits.check(len(body), limits.STORE_OBJECT_BYTES, f"{self.address}{path}", "bytes")
            except httpx.HTTPError as error:
                raise FeaturestoreError(
                    f"Can't reach {self.address} ({error}). Is `featurestore serve` running there?"
                ) from error
            if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                break
            time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
        if response.is_success:
            return bytes(body)
        if response.status_code == httpx.codes.NOT_FOUND and path.startswith("/v1/objects/"):
            raise FileNotFoundError(path)
        try:
            cause = msgspec.json.decode(body, type=_Refusal).error.message
        except msgspec.DecodeError:
            cause = "Is it a featurestore service?"
        raise FeaturestoreError(f"{self.address} answered {response.status_code}. {cause[:_CAUSE_CHARACTERS]}")

    def call(self, answer: type[T], method: str, path: str, **request: Any) -> T:
        try:
            return msgspec.json.decode(self.fetch(method, path, **request), type=answer)
        except msgspec.DecodeError as error:
            raise FeaturestoreError(f"{self.address} doesn't answer as a featurestore service ({error}).") from error


class _Cause(msgspec.Struct):
    message: str


class _Refusal(msgspec.Struct):
    error: _Cause
