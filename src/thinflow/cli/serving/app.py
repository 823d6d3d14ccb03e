"""The routes of the server, its limits, and its errors as JSON."""

from __future__ import annotations

import asyncio
import contextlib
import json
import threading
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import prometheus_client
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from thinflow.cli import values
from thinflow.cli.models import Endpoint, choose_signature
from thinflow.cli.reporting import InputError, printable
from thinflow.cli.serving.batching import Batcher
from thinflow.cli.serving.methods import METHODS, Call
from thinflow.cli.serving.metrics import Metrics
from thinflow.cli.serving.versions import LOG, Version, Versions
from thinflow.core import errors

# Converting more JSON than this would hold up the other connections, so a thread does it.
_LARGE_JSON = 64 << 10
_BODY_SECONDS = 60
_STATUS_BY_CODE = {
    errors.INVALID_ARGUMENT: 400,
    errors.FAILED_PRECONDITION: 400,
    errors.OUT_OF_RANGE: 400,
    errors.NOT_FOUND: 404,
    errors.RESOURCE_EXHAUSTED: 429,
    errors.UNIMPLEMENTED: 501,
}


@dataclass(frozen=True)
class Limits:
    """The command's options of the same names say what they mean."""

    max_batch: int
    max_queue: int
    max_request_bytes: int
    poll_seconds: float


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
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


def _prepare(method: str, body: bytes, version: Version) -> tuple[Endpoint, Call]:
    request = values.parse_json(body, "The request")
    if not isinstance(request, dict) or not isinstance(request.get("signature_name", ""), str):
        raise InputError('The request must be a JSON object, with any "signature_name" as text.')
    endpoint = choose_signature(version.endpoints, request.get("signature_name") or None)
    return endpoint, METHODS[method](request, endpoint)


async def _convert(size: int, function: Callable[[], Any]) -> Any:
    return await run_in_threadpool(function) if size > _LARGE_JSON else function()


class Server:
    """Serves one model under a name. `app` is its ASGI application."""

    def __init__(self, name: str, versions: Versions, limits: Limits) -> None:
        self.name, self.versions, self.limits = name, versions, limits
        self._pending = 0
        self.metrics = Metrics()
        self.metrics.pending.set_function(lambda: self._pending)
        self.metrics.version.set_function(lambda: versions.current.number)
        self.metrics.failed_loads.set_function(lambda: versions.failures)
        models = "/v1/models/{name}/versions/{version}", "/v1/models/{name}"
        routes = [Route(path + ":{method}", self._call, methods=["POST"]) for path in models]
        routes += [Route(f"{path}/metadata", self._metadata) for path in models]
        routes += [Route(path, self._status) for path in models]
        routes += [Route(p, self._metrics) for p in ("/monitoring/prometheus/metrics", "/metrics")]
        handlers: Any = {HTTPException: _error_response}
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
            self._batcher.close()

    def _version(self, request: Request) -> Version:
        version, asked = self.versions.current, request.path_params
        if asked["name"] != self.name:
            raise HTTPException(404, f"There is no model {asked['name']!r}, only {self.name!r}.")
        if "version" in asked and asked["version"].lstrip("0") != str(version.number).lstrip("0"):
            raise HTTPException(404, f"Version {version.number} is served, not {asked['version']}.")
        return version

    async def _status(self, request: Request) -> Response:
        status = {"error_code": "OK", "error_message": ""}
        number = str(self._version(request).number)
        return _json(
            {"model_version_status": [{"version": number, "state": "AVAILABLE", "status": status}]}
        )

    async def _metadata(self, request: Request) -> Response:
        version = self._version(request)
        spec = {"name": self.name, "signature_name": "", "version": str(version.number)}
        metadata = {"signature_def": {"signature_def": version.metadata}}
        return _json({"model_spec": spec, "metadata": metadata})

    async def _metrics(self, _request: Request) -> Response:
        content = prometheus_client.generate_latest(self.metrics.registry)
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def _call(self, request: Request) -> Response:
        method, start = request.path_params["method"], time.perf_counter()
        if method not in METHODS:
            raise HTTPException(404, f"The methods are {', '.join(METHODS)}, not {method!r}.")
        self._pending += 1
        try:
            response = await self._answer(request, method)
        except Exception as error:
            response = _error_response(request, error)
        finally:
            self._pending -= 1
        self.metrics.requests.labels(method, response.status_code).inc()
        self.metrics.seconds.labels(method).observe(time.perf_counter() - start)
        return response

    async def _answer(self, request: Request, method: str) -> Response:
        # A request counts from before its body is read, which bounds the memory that bodies take.
        if self._pending > self.limits.max_queue:
            full = f"The queue is full, with {self.limits.max_queue} requests. Try again."
            raise HTTPException(503, full, {"Retry-After": "1"})
        version = self._version(request)
        body = await self._body(request)
        endpoint, (arrays, answer) = await _convert(
            len(body), lambda: _prepare(method, body, version)
        )
        outputs = await asyncio.wrap_future(self._batcher.submit(endpoint, arrays))
        size = sum(array.nbytes for array in outputs.values())
        return await _convert(size, lambda: _json(answer(outputs)))

    async def _body(self, request: Request) -> bytes:
        most = self.limits.max_request_bytes
        too_large = HTTPException(413, f"A request may have at most {most} bytes.")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "A request must not be compressed.")
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for piece in request.stream():
                    body += piece
                    if len(body) > most:
                        raise too_large
        except TimeoutError:
            raise HTTPException(
                408, f"The request took over {_BODY_SECONDS} s to arrive."
            ) from None
        return bytes(body)
