"""The service's routes. None reads a path outside the store, and none fetches a URL."""

import asyncio
import base64
import re
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Depends, FastAPI, HTTPException, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field, field_validator
from starlette.exceptions import HTTPException as Refused

from featurestore import limits
from featurestore.analyses.search import Query, examples_query
from featurestore.analyses.search import search as search_view
from featurestore.api.info import list_datasets
from featurestore.encoders.identity import Identity, NoEncoderError, Pixels, Profile, differences
from featurestore.errors import DamagedError, FeaturestoreError
from featurestore.images.failures import UnreadableError
from featurestore.images.preparing import prepare
from featurestore.keys import Kind, key_of
from featurestore.results import plain
from featurestore.store import kinds
from featurestore.store.binding import ReplacedError
from featurestore.store.encoder_choice import get_text_encoder
from featurestore.store.store import Store
from featurestore.view.neighbours import warm_neighbours
from featurestore.view.where import narrow, where_files
from featurestore_jobs.service.access import refuse
from featurestore_jobs.service.admission import UPLOADS, Admission
from featurestore_jobs.service.embedder import Answer, BusyError, Embedder
from featurestore_jobs.web.guard import Guard, refusal

Format = Literal["float", "base64"]
Text = Annotated[str, Field(min_length=1, max_length=limits.TEXT_CHARACTERS)]
_FOLDER = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9_.-]{0,120}/){0,7}")
_STATUS: dict[type, int] = {BusyError: 429, NoEncoderError: 501, ReplacedError: 409}


class EmbeddingRequest(BaseModel):
    input: Text | Annotated[list[Text], Field(min_length=1, max_length=limits.REQUEST_TEXTS)]
    model: str | None = Field(None, description="The store has one encoder. Any other name is refused.")
    encoding_format: Format = "float"
    dimensions: int | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _has_no_tokens(cls, given: object) -> object:
        if isinstance(given, list) and given and isinstance(given[0], int | list):
            raise ValueError(
                "send texts and not token arrays, which belong to another model's tokenizer "
                "(in LangChain, set check_embedding_ctx_length=False)"
            )
        return given


class SearchRequest(BaseModel):
    dataset: Text
    text: Text | None = None
    id: Text | None = None
    k: int = Field(10, ge=1, le=limits.REQUEST_HITS)
    where: list[Text] = Field([], max_length=64, description="Conditions such as label=cat.")


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def _prepared(data: bytes, identity: Identity) -> Pixels:
    """Other forms than JPEG can have transparency or deep pixels, which take twice the memory on their way."""
    most = limits.REQUEST_PIXELS if data.startswith(b"\xff\xd8") else limits.REQUEST_PIXELS // 2
    return prepare(data, identity.preprocessing, most_pixels=most)


def create_app(store: Store, *, token: str = "", read_only: bool = False) -> FastAPI:
    embedder, model = Embedder(store, read_only=read_only), store.declared.model
    # One thread decodes, since the allocator keeps what each thread has freed for that thread.
    decoder, searching = ThreadPoolExecutor(1), threading.Lock()
    if read_only:
        store.forbid_writes()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        embedder.close()
        decoder.shutdown()

    app = FastAPIOffline(
        title="featurestore",
        description="An embedding cache. Texts and images are encoded once, for everyone.",
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )
    app.add_middleware(Admission)
    app.add_middleware(Guard, refuse=partial(refuse, token))

    @app.exception_handler(FeaturestoreError)
    def explained(request: Request, error: FeaturestoreError) -> Response:
        status = 500 if isinstance(error, DamagedError) else _STATUS.get(type(error), 400)
        return refusal(status, str(error).replace(store.address, "The store"))

    @app.exception_handler(Refused)
    def refused(request: Request, error: Refused) -> Response:
        response = refusal(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        causes = (f"{'.'.join(map(str, cause['loc'][:2]))}: {cause['msg']}" for cause in error.errors()[:3])
        return refusal(422, "; ".join(causes))

    def identity() -> Identity:
        return store.identity() or get_text_encoder(store).identity

    async def embed(kind: Kind, files: list[bytes], prepare: Callable[[int], Any]) -> list[Answer]:
        keys = [key_of(data) for data in files]
        answers = embedder.remembered(kind, keys)
        if len(answers) < len(set(keys)):
            answers = await run_in_threadpool(embedder.cached, kind, keys)
        if missing := {key: at for at, key in enumerate(keys) if key not in answers}:
            inputs = await run_in_threadpool(lambda: {key: prepare(at) for key, at in missing.items()})
            answers |= await asyncio.wrap_future(embedder.submit(kind, inputs))
        return [answers[key] for key in keys]

    async def embed_texts(texts: list[str]) -> list[Answer]:
        return await embed("texts", [text.encode() for text in texts], texts.__getitem__)

    def listed(answers: list[Answer], form: Format) -> Response:
        data = [
            {
                "object": "embedding",
                "index": at,
                "embedding": base64.b64encode(vector.tobytes()).decode() if form == "base64" else vector.tolist(),
                "cut": cut,
            }
            for at, (vector, cut) in enumerate(answers)
        ]
        # OpenAI's clients need `usage`. Tokens aren't counted, since a cached text has none.
        return _json({"object": "list", "data": data, "model": model, "usage": {"prompt_tokens": 0, "total_tokens": 0}})

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/v1/encoder")
    def encoder() -> Response:
        """The model's name, and all that gives its vectors their meaning."""
        return _json({"model": model, "identity": identity()})

    @app.post("/v1/embeddings")
    async def embeddings(request: EmbeddingRequest) -> Response:
        """Unit vectors for texts, in OpenAI's form. `cut` marks a text longer than the model's context."""
        if request.model and differences(Profile(model), Profile(request.model)):
            raise HTTPException(404, f"This service has only the model {model}. Ask for that, or name none.")
        if request.dimensions not in (None, store.declared.width):
            raise HTTPException(400, f"This service's vectors have {store.declared.width} dimensions.")
        texts = [request.input] if isinstance(request.input, str) else request.input
        return listed(await embed_texts(texts), request.encoding_format)

    @app.post(UPLOADS)
    async def image_embeddings(files: list[UploadFile], encoding_format: Format = "float") -> Response:
        """Unit vectors for uploaded images. The vectors are cached; the pixels are not kept."""
        limits.check(len(files), limits.REQUEST_IMAGES, "The request", "images")
        contents = [await file.read() for file in files]

        def pixels(at: int) -> Pixels:
            own = identity()
            try:
                return decoder.submit(_prepared, contents[at], own).result()
            except UnreadableError as error:
                raise HTTPException(400, f"File {at + 1} can't be read: {error}.") from error

        return listed(await embed("images", contents, pixels), encoding_format)

    @app.post("/v1/search")
    async def search(request: SearchRequest) -> Response:
        """The images nearest to a text, or to one of the dataset's own."""
        if (request.text is None) == (request.id is None):
            raise HTTPException(400, "Give either text or id.")
        if where_files(request.where):
            raise HTTPException(400, "The service reads no file, so `where` can't name a table.")
        query = (await embed_texts([request.text]))[0].vector[None] if request.text else None

        def hits() -> Response:
            with searching:
                store.records.binding.check_unchanged()
                neighbours = warm_neighbours(store, request.dataset)
                whole = neighbours.view
                if query is None:
                    asked = examples_query(whole.take([whole.find_row(str(request.id))]))
                else:
                    asked = Query(str(request.text), query, is_text=True)
                found = search_view(narrow(whole, request.where), asked, request.k, neighbours=neighbours)
                return _json(found.to_dict())

        return await run_in_threadpool(hits)

    @app.get("/v1/datasets")
    def datasets() -> Response:
        store.records.binding.check_unchanged()
        return _json({"datasets": plain(list_datasets(store))})

    @app.get("/v1/objects")
    def objects(folder: str = "") -> Response:
        """The size and time of each of the store's objects below a folder. The command line reads through these."""
        entries = store.objects.list(folder) if _FOLDER.fullmatch(folder) else {}
        return _json({path: entry for path, entry in entries.items() if kinds.is_served(path)})

    @app.get("/v1/objects/{path:path}")
    def one_object(path: str) -> Response:
        with suppress(FileNotFoundError, DamagedError):
            if kinds.is_served(path):
                return Response(store.objects.read(path), media_type="application/octet-stream")
        raise HTTPException(404, "The store has no such object.")

    return app
