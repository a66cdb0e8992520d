"""The server's routes."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Annotated, Any

import jinja2
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from torch import Tensor

from unperturb import defaults
from unperturb.defenses import Defended
from unperturb.errors import UnperturbError, unknown
from unperturb.evaluation.words import strength
from unperturb.images import Picture, TooLarge, png, read_picture
from unperturb.server.batcher import Batcher
from unperturb.server.service import Label, Panel, Service
from unperturb.server.uploads import MOST_PIXELS, Door, read_upload
from unperturb.streams import THREADS

BINARY = {"type": "string", "format": "binary"}
FORM = {"type": "object", "properties": {"file": BINARY}, "required": ["file"]}
UPLOAD = {
    "requestBody": {
        "required": True,
        "content": {"image/*": {"schema": BINARY}, "multipart/form-data": {"schema": FORM}},
    }
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {
        "description": "The upload is empty, damaged or not an image, or doesn't fit the defense"
    },
    401: {"description": "The token is missing or wrong"},
    413: {"description": "The upload is over 32 MB or 25 megapixels"},
    503: {"description": "The queue is full: see Retry-After"},
}
PNG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/png": {"schema": BINARY}}}}

type Choice = Annotated[
    str | None, Query(description="One of the operator's; by default the first.")
]


def create_app(
    defenses: Mapping[str, Defended],
    *,
    token: str | None = None,
    queue: int = defaults.QUEUE,
    batch_size: int = defaults.BATCH_SIZE,
    demo_eps: float | None = None,
) -> FastAPI:
    """An ASGI app for these defenses, by name. With a `demo_eps`, it has the page too."""
    services = {name: Service(defended, demo_eps or 0) for name, defended in defenses.items()}
    batcher, codecs = Batcher(batch_size), ThreadPoolExecutor(max(4, THREADS))
    # The interactive pages are left out, since they load scripts from another site.
    app = FastAPI(
        title="unperturb", version=metadata.version("unperturb"), docs_url=None, redoc_url=None
    )
    guarded: dict[str, Any] = {
        "dependencies": [Depends(Door(queue, token))],
        "openapi_extra": UPLOAD,
    }

    def chosen(name: str | None) -> Service:
        if name is not None and name not in services:
            raise HTTPException(422, str(unknown("defense", name, services)))
        return services[next(iter(services)) if name is None else name]

    async def aside[T](work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(codecs.submit(work))

    async def shown(request: Request, service: Service) -> Tensor:
        upload = await read_upload(request)
        return await aside(lambda: service.defended.shown(_decoded(upload).on_white()))

    @app.exception_handler(UnperturbError)
    async def refuse(request: Request, error: UnperturbError) -> Response:
        return JSONResponse({"detail": str(error)}, 413 if isinstance(error, TooLarge) else 400)

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        """Whether the server is up. It needs no token."""
        return {"status": "ok"}

    @app.post("/v1/purify", response_class=Response, responses=PNG | REFUSALS, **guarded)
    async def purify(request: Request, defense: Choice = None) -> Response:
        """The cleaned image, as a PNG of the same size."""
        service, upload = chosen(defense), await read_upload(request)
        picture = await aside(lambda: _decoded(upload))
        cleaned = await batcher.do(service.purify, picture, picture.samples.numel())
        return Response(await aside(lambda: png(cleaned)), media_type="image/png")

    @app.post("/v1/classify", responses=REFUSALS, **guarded)
    async def classify(request: Request, defense: Choice = None) -> Label:
        """The defended label."""
        image = await shown(request, service := chosen(defense))
        return await batcher.do(service.classify, image, image.numel())

    if demo_eps is None:
        return app

    @app.post("/v1/compare", responses=REFUSALS, **guarded)
    async def compare(request: Request, defense: Choice = None) -> list[Panel]:
        """The image as the model sees it, then attacked, then cleaned."""
        image = await shown(request, service := chosen(defense))
        return await batcher.do(service.compare, image, image.numel())

    pages = jinja2.Environment(loader=jinja2.PackageLoader("unperturb.server", ""), autoescape=True)

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        nonce = secrets.token_urlsafe()
        text = pages.get_template("page.html").render(
            defenses=list(services), eps=strength(demo_eps, "linf"), locked=bool(token), nonce=nonce
        )
        policy = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
            "img-src data:; connect-src 'self'; frame-ancestors 'none'"
        )
        return HTMLResponse(text, headers={"Content-Security-Policy": policy})

    return app


def _decoded(upload: bytes) -> Picture:
    try:
        return read_picture(upload, MOST_PIXELS)
    except UnperturbError as error:
        raise type(error)(f"Can't read the upload: {error}.") from None
