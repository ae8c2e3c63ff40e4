"""What every request must pass: the token, and a check that no web page sent it."""

from starlette.datastructures import Headers
from starlette.responses import JSONResponse

from featurestore_jobs.web.guard import bears, is_from_another_site, names_loopback, refusal

_OPEN_PATHS = ("/health", "/docs", "/openapi.json")
_STATIC = "/static-offline-docs/"


def refuse(token: str, path: str, headers: Headers) -> JSONResponse | None:
    public = path in _OPEN_PATHS or path.startswith(_STATIC)
    if not token and not names_loopback(headers):
        return refusal(403, "Without a token, the service answers only to localhost.")
    if not public and is_from_another_site(headers):
        return refusal(403, "Web pages may not use this service.")
    if token and not public and not bears(headers, token):
        return refusal(401, "This service needs its token. Set it in FEATURESTORE_TOKEN.")
    return None
