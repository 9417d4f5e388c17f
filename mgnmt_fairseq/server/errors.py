"""Answering every failure as LibreTranslate does, and logging it without anybody's text."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from mgnmt_fairseq.server.batching import Overloaded

logger = logging.getLogger(__name__)


class Failure(OSError):
    """A worker's, whose message is free of users' text."""


def json_response(content: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(content)
    return web.Response(body=body, status=status, content_type="application/json", charset="utf-8")


@contextmanager
def invalid_request() -> Iterator[None]:
    """Within it, a ValueError is the client's fault, and its message is for the client alone."""
    try:
        yield
    except (ValueError, msgspec.DecodeError) as error:
        raise web.HTTPBadRequest(text=f"Invalid request: {error}") from None


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        response = json_response({"error": error.text}, error.status)
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
    except Overloaded:
        response = json_response({"error": "Slowdown: too much text is waiting"}, 429)
        response.headers["Retry-After"] = "5"
    except Exception as error:
        cause = error if isinstance(error, Failure) else without_message(error)
        logger.error(f"a request failed: {cause}")
        response = json_response({"error": "Cannot translate text: see the server's log"}, 500)
    return response


def without_message(error: BaseException) -> str:
    """Its class and where it was raised. Its message may quote the text."""
    frames = traceback.extract_tb(error.__traceback__)
    places = (f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {', from '.join(places)}"


def silence_libraries() -> None:
    """aiohttp logs URLs and the bytes of malformed requests."""
    for name in ("aiohttp", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
