"""The routes of the server, its limits, and its errors as JSON."""

from __future__ import annotations

import asyncio
import contextlib
import gzip
import io
import json
import re
import threading
import time
import zlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import prometheus_client
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from thinflow.cli import values
from thinflow.cli.reporting import InputError, printable
from thinflow.cli.serving.batching import Batcher
from thinflow.cli.serving.converters import Converters
from thinflow.cli.serving.methods import METHODS, read_request, write_answer
from thinflow.cli.serving.metrics import Metrics
from thinflow.cli.serving.versions import LOG, Version, Versions
from thinflow.compiler.cpu.threads import thread_count
from thinflow.core import errors

_BODY_SECONDS = 60
# This much of each body is always let in, so that stalled uploads cannot shut out small requests.
_FREE_BYTES = 64 << 10
_MOST_CONVERTERS = 8
_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>[0-9]+)|/labels/(?P<label>[^/:]+))?"
    r"(:(?P<method>[^/:]+)|/(?P<metadata>metadata))?/?",
    re.IGNORECASE,
)
_STATUS_BY_CODE = {
    errors.INVALID_ARGUMENT: 400,
    errors.FAILED_PRECONDITION: 400,
    errors.OUT_OF_RANGE: 400,
    errors.NOT_FOUND: 404,
    errors.RESOURCE_EXHAUSTED: 429,
    errors.UNIMPLEMENTED: 501,
    errors.UNAUTHENTICATED: 401,
    errors.PERMISSION_DENIED: 403,
    errors.ALREADY_EXISTS: 409,
    errors.ABORTED: 409,
    errors.CANCELLED: 499,
    errors.UNAVAILABLE: 503,
    errors.DEADLINE_EXCEEDED: 504,
}


@dataclass(frozen=True)
class Limits:
    """The command's options of the same names say what they mean."""

    max_batch: int | None
    max_queue: int
    max_request_bytes: int
    poll_seconds: float


def _json(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


def _error_response(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, errors.OpError):
        return _json({"error": error.message}, _STATUS_BY_CODE.get(error.error_code, 500))
    if isinstance(error, InputError | ClientDisconnect):
        return _json({"error": str(error)}, 400)
    LOG.error("A request failed: %s", printable(repr(error)), exc_info=error)
    return _json({"error": "The server failed. Its log has the cause."}, 500)


def _inflated(body: bytes, most: int) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The request is not whole gzip data: {error}") from None


class Server:
    """Serves one model under a name. `app` is its ASGI application."""

    def __init__(self, name: str, versions: Versions, limits: Limits) -> None:
        self.name, self.versions, self.limits = name, versions, limits
        self._pending = 0
        """Requests that have arrived whole, and are not yet answered."""
        self._arriving = 0
        """The bytes of the bodies that are still arriving."""
        self._converters = Converters(min(max(thread_count(), 2), _MOST_CONVERTERS))
        self.metrics = Metrics()
        self.metrics.pending.set_function(lambda: self._pending)
        self.metrics.version.set_function(lambda: versions.current.number)
        self.metrics.failed_loads.set_function(lambda: versions.failures)
        routes = [Route(p, self._metrics) for p in ("/monitoring/prometheus/metrics", "/metrics")]
        routes.append(Route("/{path:path}", self._route, methods=["GET", "POST", "OPTIONS"]))
        handlers = {HTTPException: _error_response}
        self.app = Starlette(routes=routes, exception_handlers=handlers, lifespan=self._running)

    @contextlib.asynccontextmanager
    async def _running(self, _app: Starlette) -> AsyncIterator[None]:
        self._batcher = Batcher(self.limits.max_batch, self.metrics.batches.observe)
        stopped = threading.Event()

        def watch() -> None:
            while not stopped.wait(self.limits.poll_seconds):
                self.versions.refresh()

        if self.limits.poll_seconds:
            threading.Thread(target=watch, name="thinflow-versions", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    async def _route(self, request: Request) -> Response:
        asked = _PATH.fullmatch(request.scope["path"])
        if asked is None:
            raise HTTPException(404, f"There is nothing here. Ask for /v1/models/{self.name}.")
        if request.method == "OPTIONS":  # It allows no other origin, so browsers keep those out.
            return Response()
        if (request.method == "POST") != bool(asked["method"]):
            raise HTTPException(
                405, f"POST goes with one of :{', :'.join(METHODS)}, and GET without."
            )
        if asked["method"]:
            return await self._call(request, asked)
        version = self._version(asked)
        return self._metadata(version) if asked["metadata"] else self._status(version)

    def _version(self, asked: re.Match[str]) -> Version:
        version = self.versions.current
        if asked["name"] != self.name:
            raise HTTPException(404, f"There is no model {asked['name']!r}, only {self.name!r}.")
        if asked["label"]:
            raise HTTPException(
                400, "No version has a label. Ask for one by its number, or for none."
            )
        if asked["version"] and asked["version"].lstrip("0") != str(version.number).lstrip("0"):
            raise HTTPException(404, f"Version {version.number} is served, not {asked['version']}.")
        return version

    def _status(self, version: Version) -> Response:
        status = {"error_code": "OK", "error_message": ""}
        state = {"version": str(version.number), "state": "AVAILABLE", "status": status}
        return _json({"model_version_status": [state]})

    def _metadata(self, version: Version) -> Response:
        spec = {"name": self.name, "signature_name": "", "version": str(version.number)}
        metadata = {"signature_def": {"signature_def": version.metadata}}
        return _json({"model_spec": spec, "metadata": metadata})

    async def _metrics(self, _request: Request) -> Response:
        content = prometheus_client.generate_latest(self.metrics.registry)
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def _call(self, request: Request, asked: re.Match[str]) -> Response:
        method, start = asked["method"].lower(), time.perf_counter()
        if method not in METHODS:
            raise HTTPException(404, f"The methods are {', '.join(METHODS)}, not {method!r}.")
        try:
            version = self._version(asked)
            response = await self._answer(request, method, version, await self._body(request))
        except asyncio.CancelledError:
            response = _json({"error": "The server stopped before it could answer."}, 503)
        except Exception as error:
            response = _error_response(request, error)
        self.metrics.requests.labels(method, response.status_code).inc()
        self.metrics.seconds.labels(method).observe(time.perf_counter() - start)
        return response

    async def _answer(
        self, request: Request, method: str, version: Version, body: bytes
    ) -> Response:
        if self._pending >= self.limits.max_queue:
            raise self._full()
        self._pending += 1
        try:
            body = await self._decoded(request, body)
            # A context is copied into each example, so the work may be the square of the length.
            size = len(body) * (1 if method == "predict" else 8)
            call = await self._converters.run(size, read_request, method, body, version.signatures)
            del body
            running = self._batcher.submit(version.endpoints[call.key], call.inputs)
            outputs = await asyncio.wrap_future(running)
            size = sum(map(values.bytes_in, outputs.values()))
            answer = await self._converters.run(size, write_answer, call.answer, outputs)
        finally:
            self._pending -= 1
        return Response(answer, media_type="application/json")

    def _full(self) -> HTTPException:
        full = f"The queue is full, with {self.limits.max_queue} requests. Try again."
        return HTTPException(503, full, {"Retry-After": "1"})

    def _check_size(self, size: int) -> None:
        if size > (most := self.limits.max_request_bytes):
            raise HTTPException(413, f"A request may have at most {most} bytes.")

    async def _body(self, request: Request) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)))
        room = self.limits.max_queue * self.limits.max_request_bytes
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for piece in request.stream():
                    body += piece
                    self._arriving += len(piece)
                    self._check_size(len(body))
                    if self._arriving > room and len(body) > _FREE_BYTES:
                        raise self._full()
        except TimeoutError:
            raise HTTPException(
                408, f"The request took over {_BODY_SECONDS} s to arrive."
            ) from None
        finally:
            self._arriving -= len(body)
        return bytes(body)

    async def _decoded(self, request: Request, body: bytes) -> bytes:
        # Clients also put such things as a charset here, which TensorFlow Serving ignores.
        encoding = request.headers.get("content-encoding", "").lower()
        if encoding in ("br", "compress", "deflate", "zstd"):
            raise HTTPException(415, f"A request may be compressed with gzip, not {encoding}.")
        if encoding in ("gzip", "x-gzip"):
            body = await run_in_threadpool(_inflated, body, self.limits.max_request_bytes + 1)
            self._check_size(len(body))
        return body
