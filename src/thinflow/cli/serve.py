"""`thinflow serve`: a model behind the REST API of TensorFlow Serving."""

import contextlib
import importlib.util
import logging
import os
import signal
import socket
from typing import Annotated

from typer import Argument, Option

from thinflow.cli.reporting import InputError, errors_as_exit, note


def serve(
    model: Annotated[str, Argument(help="A SavedModel, or a folder of numbered versions of one.")],
    name: Annotated[str | None, Option(help="Its name in URLs. Default: the folder's.")] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8501,
    tags: Annotated[str | None, Option(help="Which graph of the model, as TAG,TAG.")] = None,
    max_batch: Annotated[
        int | None,
        Option(
            min=1,
            help="Rows that requests may add up to in one call, on your word that rows are "
            "independent; 1 joins none. Default: 64 if the graph proves that, and else 1.",
        ),
    ] = None,
    max_queue: Annotated[int, Option(min=1, help="Unanswered requests; more get 503.")] = 256,
    max_request_bytes: Annotated[int, Option(min=1, help="Larger ones get 413.")] = 16 << 20,
    poll_seconds: Annotated[
        float, Option(min=0, help="How often to look for a new version; 0 for never.")
    ] = 1.0,
    stop_seconds: Annotated[
        int, Option(min=0, help="How long requests may go on after SIGTERM or Ctrl-C.")
    ] = 5,
) -> None:
    """Serve a model over HTTP, with the REST API of TensorFlow Serving."""
    with errors_as_exit():
        needed = ("starlette", "uvicorn", "prometheus_client")
        if missing := [each for each in needed if importlib.util.find_spec(each) is None]:
            raise InputError(f"Serving needs the extra `serve`: pip install {' '.join(missing)}")
        import uvicorn

        from thinflow.cli.serving.app import Limits, Server
        from thinflow.cli.serving.versions import LOG, Versions

        name = name or _folder_name(model)
        if not name or "/" in name or ":" in name:
            raise InputError(f"{name!r} cannot be part of a URL. Give the model a --name.")
        LOG.addHandler(logging.StreamHandler())
        LOG.setLevel(logging.INFO)
        limits = Limits(max_batch, max_queue, max_request_bytes, poll_seconds)
        server = Server(name, Versions(model, tags), limits)
        listener = _listen(host, port)
        _allow_many_connections()
    address = f"[{host}]" if ":" in host else host
    note(f"Listening at http://{address}:{listener.getsockname()[1]}/v1/models/{name}")
    config = uvicorn.Config(
        server.app,
        log_level="warning",
        access_log=False,
        lifespan="on",
        timeout_graceful_shutdown=stop_seconds,
    )
    # Uvicorn raises the signal again when it has stopped. That has to end the process at once,
    # since a call that never returns would hold up an orderly exit.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    uvicorn.Server(config).run([listener])


def _folder_name(model: str) -> str:
    """A version's folder is named after the one that it is in."""
    parent, name = os.path.split(os.path.abspath(model))
    return os.path.basename(parent) if name.isdecimal() else name


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from None
    # Connections inherit this. Without it an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_many_connections() -> None:
    """The usual limit on open files would let a thousand idle clients shut out the rest."""
    with contextlib.suppress(ImportError, OSError, ValueError):
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
