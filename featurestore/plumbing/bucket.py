"""Objects below an S3 prefix, reached with the usual AWS settings: variables, profiles and roles."""

import errno
import io
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, BinaryIO

import boto3
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from featurestore import limits
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.plumbing.objects import Entry, NotWritableError, UnavailableError, Unstaged

_ATTEMPTS = 6
_CONFLICT_PAUSE_SECONDS = 0.1
_UNAVAILABLE = {
    "InvalidObjectState": "it is archived, and must be restored first",
    "PreconditionFailed": "it changed while it was read",
}
_BROKEN_BODY = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError)


class _Download(io.RawIOBase):
    """An object's bytes. boto3 retries a request but not a body that breaks off, so this asks for the rest."""

    def __init__(self, bucket: "Bucket", path: str) -> None:
        self._bucket, self._path, self._done = bucket, path, 0
        response = bucket.fetch(path)
        self._body, self._tag, self.size = response["Body"], response["ETag"], response["ContentLength"]

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        for _ in range(_ATTEMPTS):
            try:
                data = self._body.read(None if size < 0 else size)
            except _BROKEN_BODY:
                self._body = self._bucket.fetch(self._path, Range=f"bytes={self._done}-", IfMatch=self._tag)["Body"]
            else:
                self._done += len(data)
                return data
        raise FeaturestoreError(f"The connection keeps breaking within {self._bucket.address}/{self._path}. Try later.")

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Bucket(Unstaged):
    remote = True

    def __init__(self, address: str) -> None:
        self.bucket, _, prefix = address.removeprefix("s3://").rstrip("/").partition("/")
        if not re.fullmatch(r"[\w.-]+", self.bucket):
            raise UsageError("Write a bucket as s3://bucket/prefix, and keep credentials in the AWS settings.")
        self.address = address.rstrip("/")
        self.prefix = prefix + "/" if prefix else ""
        config = Config(
            retries={"mode": "standard", "max_attempts": _ATTEMPTS},
            connect_timeout=5,
            max_pool_connections=32,
            # Many servers other than AWS refuse boto3's own checksums, and a store has its own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._explained():
            session = boto3.Session()
            self._anonymous = session.get_credentials() is None
            if self._anonymous:
                config = config.merge(Config(signature_version=UNSIGNED))
            self.client = session.client("s3", config=config)

    def _refusal(self, code: str, *, write: bool) -> FeaturestoreError:
        if code in ("NotImplemented", "501") and write:
            return FeaturestoreError(
                f"The server of {self.address} has no conditional writes (If-None-Match), which making a store needs. "
                "Make the store in a folder, and upload that with the server's own tools."
            )
        advice = "Check the bucket's name, your AWS credentials and their permissions."
        if self._anonymous:
            advice = "No AWS credentials were found, and only a public bucket can do without."
        kind = NotWritableError if write and code == "AccessDenied" else FeaturestoreError
        return kind(f"{self.address} refused a {'write' if write else 'read'} ({code}). {advice}")

    @contextmanager
    def _explained(self, *, write: bool = False) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise self._refusal(error.response["Error"].get("Code", ""), write=write) from error
        except exceptions.BotoCoreError as error:
            raise FeaturestoreError(
                f"Can't reach {self.address}: {error}. Check AWS_ENDPOINT_URL and your AWS credentials."
            ) from error

    def fetch(self, path: str, **conditions: str) -> dict[str, Any]:
        with self._explained():
            try:
                return self.client.get_object(Bucket=self.bucket, Key=self.prefix + path, **conditions)
            except exceptions.ClientError as error:
                code = error.response["Error"].get("Code")
                if code == "NoSuchKey":
                    raise FileNotFoundError(errno.ENOENT, "No such object", f"{self.address}/{path}") from error
                if code in _UNAVAILABLE:
                    raise UnavailableError(f"{self.address}/{path}", _UNAVAILABLE[code]) from error
                raise

    def stream(self, path: str) -> BinaryIO:
        return io.BufferedReader(_Download(self, path))

    def read(self, path: str, *, most: int = limits.STORE_OBJECT_BYTES) -> bytes:
        download = _Download(self, path)
        if download.size > most:
            raise UnavailableError(f"{self.address}/{path}", f"it has more bytes than the limit of {most:,}")
        return download.read()

    def described(self, start: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each path that begins with `start`, and what S3 says of it, over as many pages as there are."""
        with self._explained():
            pages = self.client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + start):
                for item in page.get("Contents", ()):
                    if not item["Key"].endswith("/"):
                        yield item["Key"].removeprefix(self.prefix), item

    def list(self, folder: str) -> dict[str, Entry]:
        return {path: Entry(item["Size"], item["LastModified"].timestamp()) for path, item in self.described(folder)}

    def write(self, path: str, data: bytes) -> None:
        with self._explained(write=True):
            self.client.put_object(Bucket=self.bucket, Key=self.prefix + path, Body=data)

    def create(self, path: str, data: bytes) -> None:
        with self._explained(write=True):
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    self.client.put_object(Bucket=self.bucket, Key=self.prefix + path, Body=data, IfNoneMatch="*")
                    return
                except exceptions.ClientError as error:
                    code = error.response["Error"].get("Code")
                    if code == "PreconditionFailed":
                        return
                    if code != "ConditionalRequestConflict" or attempt == _ATTEMPTS:
                        raise
                    time.sleep(_CONFLICT_PAUSE_SECONDS * attempt)

    def delete(self, path: str) -> None:
        with self._explained(write=True):
            self.client.delete_object(Bucket=self.bucket, Key=self.prefix + path)

    def now(self) -> float:
        with self._explained():
            response = self.client.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix, MaxKeys=1)
        return parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()


@cache
def locate(bucket: str) -> Bucket:
    """One client a bucket and process, for reading users' images."""
    return Bucket(f"s3://{bucket}")
