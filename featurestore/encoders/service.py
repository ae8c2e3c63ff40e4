"""The encoder of a running service."""

import io
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from featurestore.encoders.identity import Identity, Pixels
from featurestore.errors import FeaturestoreError
from featurestore.plumbing.http import Client
from featurestore.vectors import Mask, Vectors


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
