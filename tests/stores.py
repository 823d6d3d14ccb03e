"""Emulators of object stores, on loopback. No client may look for credentials anywhere else."""

import contextlib
import logging
import os
import socket
import threading

import pytest
from gcp_storage_emulator.server import create_server
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

_ISOLATED = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_MAX_ATTEMPTS": "1",
    "GCSFS_NO_TELEMETRY": "1",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


@contextlib.contextmanager
def isolated(**addresses):
    """Sets the variables that send clients to `addresses`, and keep them from all others."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (_ISOLATED | addresses).items():
            patch.setenv(name, value)
        yield


@contextlib.contextmanager
def serving(answer):
    """A web server, with its `url` and the `requests` that it saw. `answer` may be replaced."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)

    @Request.application
    def application(request):
        server.requests.append((request.method, request.path))
        return server.answer(request)

    server = make_server("127.0.0.1", 0, application, threaded=True)
    server.url, server.requests, server.answer = f"http://127.0.0.1:{server.port}", [], answer
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()


@contextlib.contextmanager
def s3():
    """A server that holds `s3://bucket`, and has the `client` that made it."""
    import s3fs

    moto = DomainDispatcherApplication(create_backend_app)
    with (
        serving(lambda request: Response.from_app(moto, request.environ, True)) as server,
        isolated(AWS_ENDPOINT_URL=server.url),
    ):
        s3fs.S3FileSystem.clear_instance_cache()
        server.client = s3fs.S3FileSystem(endpoint_url=server.url, use_listings_cache=False)
        server.client.call_s3("create_bucket", Bucket="bucket")
        yield server


@contextlib.contextmanager
def cloud_storage():
    """Serves `gs://bucket`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    try:
        with isolated(STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{port}"):
            yield
    finally:
        server.stop()
