"""The explorer's routes. Only the page's own files are served without the token, and they hold no data."""

import asyncio
import secrets
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from featurestore.errors import FeaturestoreError
from featurestore.results import plain
from featurestore.tables.concepts import write_concepts
from featurestore.tables.outputs import write_table
from featurestore_jobs.explorer import cards
from featurestore_jobs.explorer.answers import Answers
from featurestore_jobs.explorer.commands import DOWNLOAD, EDITED
from featurestore_jobs.explorer.editing import edited_concepts
from featurestore_jobs.explorer.selection import parse_selection
from featurestore_jobs.explorer.session import Inputs, Session
from featurestore_jobs.web import guard
from featurestore_jobs.web.guard import refusal

T = TypeVar("T")
_STATIC = Path(__file__).with_name("static")
_QUESTIONS = {
    question.__name__: question
    for question in (
        Answers.overview,
        Answers.findings,
        Answers.beside,
        Answers.summary,
        Answers.rows,
        Answers.facet,
        Answers.matrix,
        Answers.map,
        Answers.image,
        Answers.neighbours,
        Answers.comparison,
        Answers.decisions,
    )
}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
_BODY_BYTES = 1 << 20


class _Decided(msgspec.Struct):
    id: str
    label: str | None
    version: str


def _refuse(token: str, path: str, headers: Headers) -> JSONResponse | None:
    if not guard.names_loopback(headers):
        return refusal(403, "The explorer answers only to localhost.")
    is_followed_link = path == "/" and headers.get("sec-fetch-dest") == "document" and "origin" not in headers
    if guard.is_from_another_site(headers) and not is_followed_link:
        return refusal(403, "Other web pages may not use the explorer.")
    if path != "/" and not path.startswith("/static/") and not guard.bears(headers, token):
        return refusal(
            401, "This page's token is missing or old. Open the address that `featurestore explore` printed."
        )
    return None


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(plain(value)), media_type="application/json")


async def _body(request: Request, kind: type[T]) -> T:
    if int(request.headers.get("content-length", _BODY_BYTES + 1)) > _BODY_BYTES:
        raise HTTPException(413, "The request is too large.")
    return msgspec.json.decode(await request.body(), type=kind)


def _file(name: str, write: Callable[[Path], None]) -> Response:
    """By the writers of `--out`, so that a download is the same kind of file."""
    folder = tempfile.TemporaryDirectory()
    write(Path(folder.name, name))
    return FileResponse(Path(folder.name, name), filename=name, background=BackgroundTask(folder.cleanup))


def _explained(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    return refusal(400 if isinstance(error, FeaturestoreError | msgspec.DecodeError) else 500, str(error))


class Explorer:
    def __init__(self, inputs: Inputs, token: str) -> None:
        self._inputs, self._token, self._saving = inputs, token, threading.Lock()
        self._answers = self._opened()
        self.app = Starlette(
            routes=[
                Route("/", self._page),
                Mount("/static", StaticFiles(directory=_STATIC)),
                Route("/api/pictures", self._pictures, methods=["POST"]),
                Route("/api/decide", self._decide, methods=["POST"]),
                Route("/api/discard", self._discard, methods=["POST"]),
                Route("/api/save", self._save, methods=["POST"]),
                Route("/api/download/{name}", self._download),
                Route("/api/{question}", self._answer),
            ],
            middleware=[Middleware(guard.Guard, refuse=partial(_refuse, token), headers=_HEADERS)],
            exception_handlers=dict.fromkeys(
                (HTTPException, FeaturestoreError, msgspec.DecodeError, OSError), _explained
            ),
        )

    def _opened(self, *, again: bool = False) -> Answers:
        session = Session(self._inputs, again=again)
        if session.subject:
            session.explanations()  # The first page needs them, and the browser takes a while to start.
        return Answers(session)

    def close(self) -> None:
        self._answers.session.close()

    def _page(self, request: Request) -> Response:
        """A bookmark has an earlier run's token. The page then takes the one that this browser last saw."""
        fits = secrets.compare_digest(request.query_params.get("token", "").encode(), self._token.encode())
        return Response((_STATIC / "index.html").read_bytes(), 200 if fits else 401, media_type="text/html")

    async def _answer(self, request: Request) -> Response:
        question = _QUESTIONS.get(request.path_params["question"])
        if not question:
            raise HTTPException(404)
        answers, selection = self._answers, parse_selection(request.url.query)
        try:
            return await run_in_threadpool(lambda: _json(question(answers, selection, request.query_params)))
        except asyncio.CancelledError:  # Ctrl-C came during a long analysis.
            return refusal(503, "The explorer was stopped.")

    def _download(self, request: Request) -> Response:
        name, answers, selection = request.path_params["name"], self._answers, parse_selection(request.url.query)
        if name == EDITED:
            return _file(name, partial(write_concepts, concepts=edited_concepts(answers.session, selection.edits)))
        if name == DOWNLOAD:
            table = cards.table(answers.session, answers.selector.select(selection).rows)
        elif name == "labels.csv":
            table = answers.review.table(answers.review.still_fitting())
        else:
            raise HTTPException(404)
        return _file(name, partial(write_table, table=table))

    async def _pictures(self, request: Request) -> Response:
        return _json(await run_in_threadpool(self._answers.pictures, await _body(request, list[str])))

    async def _decide(self, request: Request) -> Response:
        decided = await _body(request, _Decided)
        answers = self._answers
        if decided.version != answers.session.view.version.id:
            raise FeaturestoreError("This page shows an earlier version of the dataset. Reload it.")
        await run_in_threadpool(answers.review.decide, decided.id, decided.label)
        return _json({})

    def _discard(self, request: Request) -> Response:
        self._answers.review.discard()
        return _json({})

    def _save(self, request: Request) -> Response:
        """Then the session starts again, on the version that was made."""
        with self._saving:
            earlier = self._answers
            if cause := earlier.why_unsavable():
                raise FeaturestoreError(cause)
            saved = earlier.review.save()
            self._answers = self._opened(again=True)
        return _json(saved)
