"""Bounds on what requests may take up: their number, their bodies, and the values in their JSON."""

import asyncio
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from featurestore import limits
from featurestore_jobs.web.guard import refusal

UPLOADS = "/v1/images"
_MOST_REQUESTS = 256
_SMALL_BODY = 64 << 10
_SILENT_SECONDS = 30
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_BYTES_BESIDE_STRINGS = 256 << 10


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The body is over the limit of {limit:,} bytes. Send less at a time.")


def _check_values(body: bytes) -> None:
    """Parsed, each value takes many times its bytes."""
    if len(body) > _BYTES_BESIDE_STRINGS:
        rest = _STRING.sub(b"", body, count=2 * limits.REQUEST_TEXTS)
        if len(rest) > _BYTES_BESIDE_STRINGS:
            raise HTTPException(413, f"The body has too many values. Send up to {limits.REQUEST_TEXTS:,} texts.")


class Admission:
    """Together, the large bodies in progress may have as many bytes as one upload may."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._requests = self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/health":
            await self.app(scope, receive, send)
            return
        is_upload, received = scope["path"] == UPLOADS, 0
        limit = limits.REQUEST_BYTES if is_upload else min(limits.REQUEST_JSON_BYTES, limits.REQUEST_BYTES)

        async def counted() -> Message:
            nonlocal received
            try:
                message = await asyncio.wait_for(receive(), _SILENT_SECONDS)
            except TimeoutError:
                raise HTTPException(408, "The body stopped arriving.") from None
            size = len(message.get("body", b""))
            received += size
            self._bytes += size
            if received > limit:
                raise _too_large(limit)
            if received > _SMALL_BODY and self._bytes > limits.REQUEST_BYTES:
                self._bytes -= received  # At once, so that the others can go on.
                received = 0
                raise HTTPException(429, "Other large requests are in progress. Try again shortly.")
            return message

        async def whole() -> Message:
            pieces, message = [], await counted()
            while message.get("more_body"):
                pieces.append(message["body"])
                message = await counted()
            body = b"".join([*pieces, message.get("body", b"")])
            _check_values(body)
            return {**message, "body": body}

        length = Headers(scope=scope).get("content-length", "0")
        if length.isdecimal() and int(length) > limit:
            await refusal(413, _too_large(limit).detail)(scope, receive, send)
        elif self._requests >= _MOST_REQUESTS:
            await refusal(429, "Too many requests are in progress. Try again shortly.")(scope, receive, send)
        else:
            self._requests += 1
            try:
                await self.app(scope, counted if is_upload else whole, send)
            finally:
                self._requests -= 1
                self._bytes -= received
