"""Letting a request in, and reading its image within the limits."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

MOST_BYTES = 32 * 2**20
MOST_PIXELS = 25_000_000
# An upload holds a place in the queue, so a stalled one must not keep it.
UPLOAD_SECONDS = 60
RETRY_SECONDS = 1
LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")

type Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class Door:
    """Holds one of `places` for each request, from before its upload is read until its answer."""

    def __init__(self, places: int, token: str | None) -> None:
        self.places, self.token, self.inside = places, token, 0

    async def __call__(self, request: Request, bearer: Bearer) -> AsyncIterator[None]:
        if self.token:
            given = bearer.credentials if bearer else ""
            if not secrets.compare_digest(given.encode(), self.token.encode()):
                raise HTTPException(
                    401,
                    "This server wants a token: send the header 'Authorization: Bearer TOKEN'.",
                    {"WWW-Authenticate": "Bearer"},
                )
        else:
            _refuse_other_sites(request)
        if others := sorted(request.query_params.keys() - {"defense"}):
            raise HTTPException(422, f"A request can choose only 'defense', not '{others[0]}'.")
        if self.inside >= self.places:
            raise HTTPException(503, "The queue is full.", {"Retry-After": str(RETRY_SECONDS)})
        self.inside += 1
        try:
            yield
        finally:
            self.inside -= 1


def _refuse_other_sites(request: Request) -> None:
    """Any web page can make its reader's browser post to the reader's own machine."""
    origin = request.headers.get("origin")
    if request.url.hostname not in LOCAL_NAMES or (
        origin and urlsplit(origin).netloc != request.url.netloc
    ):
        raise HTTPException(
            403, "Without a token, this server answers only as localhost, and to no other site."
        )


async def read_upload(request: Request) -> bytes:
    """The body itself, or the one file of a form."""
    received = 0

    def check(size: int) -> None:
        if size > MOST_BYTES:
            raise HTTPException(413, f"The upload is over the limit of {MOST_BYTES >> 20} MB.")

    async def counted() -> Message:
        nonlocal received
        message = await request.receive()
        check(received := received + len(message.get("body", b"")))
        return message

    check(int(request.headers.get("content-length", 0)))
    limited = Request(request.scope, counted)
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            if not request.headers.get("content-type", "").startswith("multipart/form-data"):
                return await limited.body()
            async with limited.form(max_files=1) as form:
                parts = [part for _, part in form.multi_items()]
                if len(parts) != 1 or not isinstance(parts[0], UploadFile):
                    raise HTTPException(
                        422, "A form must hold one file and nothing else. Choose with ?defense=."
                    )
                return await parts[0].read()
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"The upload wasn't whole after {UPLOAD_SECONDS} s.") from None
