"""What every request must pass: the token, and a check that no web page sent it."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from featurestore.plumbing.http import is_loopback

_OPEN_PATHS = ("/health", "/docs", "/openapi.json")
_STATIC = "/static-offline-docs/"


def refusal(status: int, message: str) -> JSONResponse:
    """An error in the form that OpenAI's clients read."""
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    plain = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"error": {"message": plain, "code": status}}, status, headers)


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self._token = app, token

    def _refuse(self, path: str, headers: Headers) -> JSONResponse | None:
        host, public = headers.get("host", ""), path in _OPEN_PATHS or path.startswith(_STATIC)
        # A page can point a name of its own at 127.0.0.1, and would then count as the same origin.
        if not self._token and not _names_loopback(host):
            return refusal(403, "Without a token, the service answers only to localhost.")
        foreign = headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}")
        if not public and (foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")):
            return refusal(403, "Web pages may not use this service.")
        offered = headers.get("authorization", "").encode("latin-1")
        if self._token and not public and not secrets.compare_digest(offered, f"Bearer {self._token}".encode()):
            return refusal(401, "This service needs its token. Set it in FEATURESTORE_TOKEN.")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def unframed(message: Message) -> None:
            if message["type"] == "http.response.start":
                added = [(b"x-frame-options", b"DENY"), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        refused = self._refuse(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refused or self.app)(scope, receive, unframed)
