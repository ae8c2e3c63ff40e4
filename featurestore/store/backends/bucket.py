"""Objects below an S3 prefix, reached with the usual AWS settings: variables, profiles and roles."""

import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, BinaryIO

import boto3
from botocore import exceptions
from botocore.config import Config

from featurestore import limits
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.store.backends import Entry, NotWritableError

_ATTEMPTS = 6
_BROKEN_BODY = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError)


class Bucket:
    remote = True

    def __init__(self, address: str) -> None:
        self.bucket, _, prefix = address.removeprefix("s3://").rstrip("/").partition("/")
        if not re.fullmatch(r"[\w.-]+", self.bucket):
            raise UsageError("Write a bucket as s3://bucket/prefix, and keep credentials in the AWS settings.")
        self.address = address.rstrip("/")
        self.prefix = prefix + "/" if prefix else ""
        config = Config(
            retries={"mode": "standard", "max_attempts": _ATTEMPTS}, connect_timeout=5, max_pool_connections=32
        )
        with self._explained():
            self.client = boto3.Session().client("s3", config=config)

    @contextmanager
    def _explained(self, *, write: bool = False) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            code = error.response["Error"].get("Code")
            if code == "NoSuchKey":
                raise FileNotFoundError(2, "No such object", self.address) from error
            kind = NotWritableError if write and code == "AccessDenied" else FeaturestoreError
            raise kind(
                f"{self.address} refused a {'write' if write else 'read'} ({code}). "
                "Check the bucket's name, your AWS credentials and their permissions."
            ) from error
        except exceptions.BotoCoreError as error:
            raise FeaturestoreError(
                f"Can't reach {self.address}: {error}. Check AWS_ENDPOINT_URL and your AWS credentials."
            ) from error

    def stream(self, path: str) -> BinaryIO:
        with self._explained():
            return self.client.get_object(Bucket=self.bucket, Key=self.prefix + path)["Body"]

    def read(self, path: str, *, most: int = limits.STORE_OBJECT_BYTES, attempts: int = _ATTEMPTS) -> bytes:
        with self._explained():
            response = self.client.get_object(Bucket=self.bucket, Key=self.prefix + path)
            limits.check(response["ContentLength"], most, f"{self.address}/{path}", "bytes")
            try:
                return response["Body"].read()
            except _BROKEN_BODY:
                # boto3 retries a request, but not a body that breaks off.
                if attempts <= 1:
                    raise
        return self.read(path, most=most, attempts=attempts - 1)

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
                    time.sleep(0.1 * attempt)

    def delete(self, path: str) -> None:
        with self._explained(write=True):
            self.client.delete_object(Bucket=self.bucket, Key=self.prefix + path)

    def writing(self, *, wait: bool = True) -> AbstractContextManager[None]:
        return nullcontext()


@cache
def locate(bucket: str) -> Bucket:
    """One client a bucket and process, for reading users' images."""
    return Bucket(f"s3://{bucket}")
