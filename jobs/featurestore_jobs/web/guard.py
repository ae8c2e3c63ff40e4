"""Telling who sent a request, and turning it away."""

import secrets
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from featurestore.plumbing.http import is_loopback

_ON_EVERY_ANSWER = {"x-frame-options": "DENY", "x-content-type-options": "nosniff"}


def refusal(status: int, message: str) -> JSONResponse:
    """An error in the form that OpenAI's clients read."""
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    plain = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"error": {"message": plain, "code": status}}, status, headers)


def names_loopback(headers: Headers) -> bool:
    """A page can point a name of its own at 127.0.0.1, and would then count as the same origin."""
    try:
        return is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname or "")
    except ValueError:
        return False


def has_foreign_origin(headers: Headers) -> bool:
    host = headers.get("host", "")
    return headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}")


def is_from_another_site(headers: Headers) -> bool:
    return has_foreign_origin(headers) or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


def bears(headers: Headers, token: str) -> bool:
    return secrets.compare_digest(headers.get("authorization", "").encode("latin-1"), f"Bearer {token}".encode())


class Guard:
    """`refuse` sees each request's path and headers first. `headers` go on every answer."""

    def __init__(
        self,
        app: ASGIApp,
        refuse: Callable[[str, Headers], JSONResponse | None],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.app, self._refuse, self._headers = app, refuse, {**_ON_EVERY_ANSWER, **(headers or {})}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        refused = self._refuse(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refused or self.app)(scope, receive, with_headers)
