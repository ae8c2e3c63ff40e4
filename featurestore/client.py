"""Talking to `featurestore serve`, and using it as an encoder."""

import io
import os
import time
from collections.abc import Sequence
from typing import Any, TypeVar

import httpx
import msgspec
import numpy as np

from featurestore import limits
from featurestore.encoder import Identity, Pixels
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.vectors import Mask, Vectors

T = TypeVar("T")
_BUSY_ATTEMPTS = 8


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
        trust_env=url.host not in ("localhost", "127.0.0.1", "::1"),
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
            if response.status_code != 429:
                break
            time.sleep(0.25 * 2**attempt)
        if response.is_success:
            return bytes(body)
        if response.status_code == 404 and path.startswith("/v1/objects/"):
            raise FileNotFoundError(path)
        try:
            cause = msgspec.json.decode(body, type=_Refusal).error.message
        except msgspec.DecodeError:
            cause = "Is it a featurestore service?"
        raise FeaturestoreError(f"{self.address} answered {response.status_code}. {cause[:500]}")

    def call(self, answer: type[T], method: str, path: str, **request: Any) -> T:
        try:
            return msgspec.json.decode(self.fetch(method, path, **request), type=answer)
        except msgspec.DecodeError as error:
            raise FeaturestoreError(f"{self.address} doesn't answer as a featurestore service ({error}).") from error


class _Cause(msgspec.Struct):
    message: str


class _Refusal(msgspec.Struct):
    error: _Cause


class _Description(msgspec.Struct):
    model: str
    identity: Identity


class _Embedding(msgspec.Struct):
    embedding: bytes
    cut: bool = False


class _Embeddings(msgspec.Struct):
    data: list[_Embedding]


class ServiceEncoder:
    """The encoder of a running service, for machines without torch."""

    batch_size = 32

    def __init__(self, address: str) -> None:
        self._client = Client(address)
        description = self._client.call(_Description, "GET", "/v1/encoder")
        self.model, self.identity = description.model, description.identity
        self.runtime = {"backend": "service"}

    def _embed(self, count: int, path: str, **request: Any) -> tuple[Vectors, Mask]:
        data = self._client.call(_Embeddings, "POST", path, **request).data
        if [len(item.embedding) for item in data] != [4 * self.identity.width] * count:
            raise FeaturestoreError(f"{self._client.address} sent vectors of the wrong number or width.")
        return np.stack([np.frombuffer(item.embedding, "<f4") for item in data]), np.array([i.cut for i in data])

    def encode_texts(self, texts: Sequence[str]) -> tuple[Vectors, Mask]:
        parts = [
            self._embed(len(part), "/v1/embeddings", json={"input": part, "encoding_format": "base64"})
            for start in range(0, len(texts), 512)
            if (part := list(texts[start : start + 512]))
        ]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def encode_images(self, pixels: Pixels) -> Vectors:
        from PIL import Image

        files = []
        for picture in pixels:
            Image.fromarray(picture).save(png := io.BytesIO(), "PNG", compress_level=1)
            files.append(("files", ("image.png", png.getvalue())))
        return self._embed(len(files), "/v1/images", files=files, params={"encoding_format": "base64"})[0]
