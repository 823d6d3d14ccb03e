"""`thinflow serve`, as a client on loopback sees it."""

import asyncio
import concurrent.futures
import contextlib
import gzip
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time

import httpx
import numpy as np
import pytest

import thinflow as tf
from thinflow.cli.models import open_endpoint
from thinflow.cli.serving import app
from thinflow.cli.serving.batching import Batcher
from thinflow.cli.serving.converters import Converters
from thinflow.cli.serving.versions import Versions

PREDICT = "/v1/models/m:predict"
PATIENCE = 60


@contextlib.contextmanager
def serving(folder, *options):
    command = [sys.executable, "-m", "thinflow", "serve", folder, "--port=0", "--name=m", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Listening"))
            address = re.search(r"http://127\.0\.0\.1:\d+", line)[0]
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                client.server = server
                yield client
        finally:
            server.kill()


@pytest.fixture(scope="module")
def client(model):
    with serving(model, "--max-request-bytes=1000") as client:
        yield client


def test_status_and_metadata(client):
    (status,) = client.get("/v1/models/m").json()["model_version_status"]
    assert (status["version"], status["state"]) == ("1", "AVAILABLE")
    metadata = client.get("/v1/models/m/versions/1/metadata").json()["metadata"]
    x = metadata["signature_def"]["signature_def"]["serving_default"]["inputs"]["x"]
    assert x["dtype"] == "DT_FLOAT" and [d["size"] for d in x["tensor_shape"]["dim"]] == ["-1", "2"]


@pytest.mark.parametrize(
    ("method", "request_", "answer"),
    [
        ("predict", {"instances": [[1, 2], [3, 4]]}, {"predictions": [[2, 4], [6, 8]]}),
        ("predict", {"inputs": {"x": [[1, 2]]}}, {"outputs": [[2, 4]]}),
        (
            "predict",
            {"signature_name": "label", "instances": [{"name": {"b64": "/w=="}, "count": 1}]},
            {"predictions": [{"item": 20, "name_bytes": {"b64": "/yE="}}]},
        ),
        (
            "regress",
            {"signature_name": "regress", "context": {"x": 1.0}, "examples": [{}, {"x": 2.5}]},
            {"results": [2, 5]},
        ),
        (
            "classify",
            {"signature_name": "classify", "examples": [{"x": 0.25}]},
            {"results": [[["a", 0.25], ["b", 0.75]]]},
        ),
    ],
)
def test_methods(client, method, request_, answer):
    assert client.post(f"/v1/models/m:{method}", json=request_).json() == answer


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("m:predict", "{", 400),
        ("m:predict", '{"instances": [[1], [1, 2]]}', 400),
        ("m:predict", '{"instances": [["1", "2"]]}', 400),
        ("m:predict", '{"instances": [{"x": [1, 2], "z": 1}]}', 400),
        ("m:predict", '{"inputs": [[1, 2]], "signature_name": "other"}', 400),
        ("m:predict", '{"signature_name": "label", "inputs": {"name": [""], "count": [3e9]}}', 400),
        ("m/labels/stable:predict", "{}", 400),
        ("m", "{}", 405),
        ("m:predict", '{"instances": [], "inputs": []}', 400),
        ("m:regress", '{"examples": [{}]}', 400),
        ("m:predict", "[" * 999, 400),
        ("m:predict", " " * 1001, 413),
        ("m:guess", "{}", 404),
        ("other:predict", "{}", 404),
        ("m/versions/2:predict", "{}", 404),
    ],
)
def test_errors_are_json(client, path, body, status):
    response = client.post(f"/v1/models/{path}", content=body)
    assert response.status_code == status and response.json()["error"]


def test_concurrent_requests_get_their_own_answers_and_errors(client):
    def ask(number):
        rows = [{"name": str(number), "count": number % 4}] * (1 + number % 3)
        response = client.post(
            "/v1/models/m:predict", json={"signature_name": "label", "instances": rows}
        )
        return [row["item"] for row in response.json().get("predictions", ())]

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(ask, range(200)))
    assert answers == [[10 * (n % 4 + 1)] * (1 + n % 3) * (n % 4 < 3) for n in range(200)]
    assert 'thinflow_requests_total{code="200",method="predict"}' in client.get("/metrics").text


def test_a_new_version_takes_over_and_a_broken_one_does_not(save_model, tmp_path):
    save_model(tmp_path / "1")
    with serving(tmp_path, "--poll-seconds=0.05") as client:

        def ask():
            response = client.post("/v1/models/m:predict", json={"inputs": [[1, 1]]})
            return response.json()["outputs"][0][0]

        (tmp_path / "3").mkdir()
        (tmp_path / "3" / "saved_model.pb").write_bytes(b"half a fi")
        assert ask() == 2
        save_model(tmp_path / "2", 5.0)
        deadline = time.monotonic() + 60
        while (answer := ask()) == 2 and time.monotonic() < deadline:
            pass
        assert answer == 5 and "thinflow_model_version 2.0" in client.get("/metrics").text


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        (b'{"instances": [1.0, 2.0, 5.0]}', {"predictions": [2, 4, 10]}),
        (b'{"inputs": 3}', {"outputs": 6}),
        (b'{"inputs": {"x": [[1, 2]], "id": {"b64": "!"}}, "other": null}', {"outputs": [[2, 4]]}),
        (b'{"inputs": [[1, 2]], "inputs": [[3, 4]], "signature_name": ""}', {"outputs": [[2, 4]]}),
        (b'\xef\xbb\xbf {"inputs": [[Inf, -Infinity]]}\0', {"outputs": [[np.inf, -np.inf]]}),
    ],
)
def test_what_tensorflow_serving_accepts(client, body, answer):
    assert client.post("/V1/Models/%6D/versions/01:Predict", content=body).json() == answer


@pytest.mark.parametrize(
    "name",
    [
        b'{"b64": "+/8="}',
        b'{"b64": "+/8"}',
        b'{"b64": " +/\\r\\n8."}',
        b'{"b64": "-_8"}',
        b'"\xfb\xff"',
    ],
)
def test_bytes_in_each_form(client, name):
    body = b'{"signature_name": "label", "inputs": {"name": [%s], "count": [0]}}' % name
    assert client.post(PREDICT, content=body).json()["outputs"]["name_bytes"] == [{"b64": "+/8h"}]


def test_gzip_is_limited_after_it_is_inflated(client):
    def post(body, encoding="gzip"):
        return client.post(PREDICT, content=body, headers={"Content-Encoding": encoding})

    body = b'{"inputs": [[1, 2]]}'
    assert post(gzip.compress(body)).json() == post(body, "utf-8").json() == {"outputs": [[2, 4]]}
    assert post(gzip.compress(body + b" " * 100_000)).status_code == 413
    assert post(gzip.compress(body)[:-9]).status_code == 400
    assert post(body, "br").status_code == 415
    assert client.post(PREDICT, content=iter([body, b" " * 1000])).status_code == 413


def test_it_listens_on_loopback_and_lets_no_other_origin_in(client):
    assert client.base_url.host == "127.0.0.1"
    response = client.options(PREDICT, headers={"Origin": "http://127.0.0.1:1"})
    assert response.status_code == 200 and "access-control-allow-origin" not in response.headers
    for path in ("/metrics", "/monitoring/prometheus/metrics"):
        client.post(PREDICT, json={"inputs": [[1, 2]]})
        for name in ("requests_total", "request_seconds", "requests_per_call", "model_version"):
            assert f"\nthinflow_{name}" in client.get(path).text


@pytest.fixture(scope="module")
def odd_model(tmp_path_factory):
    def flag(inputs):
        parsed = tf.io.parse_example(inputs, {"on": tf.io.FixedLenFeature([], tf.int64)})
        return {"outputs": tf.cast(parsed["on"], tf.float32)}

    def spin(x):
        """It never ends if its input is positive."""
        return tf.while_loop(lambda y: tf.reduce_min(y) > 0, lambda y: [tf.sqrt(y)], [x])[0]

    model, rows = tf.Module(), tf.TensorSpec([None])
    model.calls = tf.Variable(0.0)
    functions = {
        "serving_default": (lambda x: x + 1, rows),
        "scaled": (lambda x, by: x * by, rows, tf.TensorSpec([])),
        "labelled": (lambda x: {"y": x, "names": tf.constant(["a", "b", "c"])}, rows),
        "picked": (lambda x: tf.gather([5.0, 6.0], tf.cast(x, tf.int32)), rows),
        "centred": (lambda x: x - tf.reduce_mean(x), rows),
        "counted": (lambda x: x * 0 + model.calls.assign_add(1.0), rows),
        "product": (lambda x: x @ tf.ones([2, 1]), tf.TensorSpec([None, 2])),
        "flag": (flag, tf.TensorSpec([None], tf.string)),
        "spin": (spin, rows),
    }
    signatures = {k: tf.function(f).get_concrete_function(*s) for k, (f, *s) in functions.items()}
    folder = tmp_path_factory.mktemp("models") / "odd"
    tf.saved_model.save(model, folder, signatures)
    return folder


def wait_for_pending(client, count):
    deadline = time.monotonic() + PATIENCE
    while f"thinflow_pending_requests {count}.0" not in client.get("/metrics").text:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def send(client, body, length=None):
    """Starts a request on a connection of its own, and does not wait for the answer."""
    connection = socket.create_connection((client.base_url.host, client.base_url.port), PATIENCE)
    head = f"POST {PREDICT} HTTP/1.1\r\nHost: m\r\nContent-Length: {length or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


ENDLESS = b'{"signature_name": "spin", "inputs": [2]}'


def test_no_request_holds_up_another_and_sigterm_ends_all(odd_model):
    with (
        serving(odd_model, "--max-queue=2", "--stop-seconds=1") as client,
        contextlib.ExitStack() as connections,
    ):
        examples = [{"on": True}, {"on": False}]
        request = {"signature_name": "flag", "examples": examples}
        assert client.post("/v1/models/m:regress", json=request).json() == {"results": [1, 0]}
        wrong = client.post(PREDICT, json={"signature_name": "product", "inputs": [[1, 2, 3]]})
        assert wrong.status_code == 400 and "[?, 2], but got [1, 3]" in wrong.json()["error"]
        large = list(range(20_000))
        assert client.post(PREDICT, json={"inputs": large}).json()["outputs"] == [
            *large[1:],
            20_000,
        ]
        assert client.post(PREDICT, json={"inputs": [*large, "a"]}).status_code == 400
        too_long = connections.enter_context(send(client, b"", (16 << 20) + 1))
        assert too_long.recv(12) == b"HTTP/1.1 413"

        for _ in range(5):
            connections.enter_context(send(client, b'{"inputs": [', 1000))
        endless = connections.enter_context(send(client, ENDLESS))
        wait_for_pending(client, 1)
        assert client.post(PREDICT, json={"inputs": [1]}).json() == {"outputs": [2]}

        connections.enter_context(send(client, ENDLESS))
        wait_for_pending(client, 2)
        assert client.post(PREDICT, json={"inputs": [1]}).status_code == 503

        client.server.terminate()
        assert client.server.wait(PATIENCE) == -signal.SIGTERM
        assert endless.recv(12) == b"HTTP/1.1 503"


def test_bodies_that_stall_are_bounded_in_time_and_memory(model, monkeypatch):
    monkeypatch.setattr(app, "_BODY_SECONDS", 0.05)
    server = app.Server("m", Versions(str(model), None), app.Limits(None, 1, 100_000, 0))

    async def stall():
        sent, pieces = [], [{"type": "http.request", "body": b" " * 90_000, "more_body": True}]

        async def receive():
            return pieces.pop() if pieces else await asyncio.Future()

        async def keep(message):
            sent.append(message)

        await server.app(
            {"type": "http", "method": "POST", "path": PREDICT, "headers": []}, receive, keep
        )
        return sent[0]["status"]

    async def both():
        return await asyncio.gather(stall(), stall())

    assert asyncio.run(both()) == [408, 503]


def test_large_json_is_converted_in_another_process():
    async def processes():
        converters = Converters(1)
        return [await converters.run(size, os.getpid) for size in (32 << 10, 33 << 10)]

    assert [each == os.getpid() for each in asyncio.run(processes())] == [True, False]


def test_slow_calls_run_beside_each_other_but_leave_room_for_small_ones(odd_model, monkeypatch):
    endpoint, running, release = (
        open_endpoint(str(odd_model), None, None, ()),
        [],
        threading.Event(),
    )

    def run(arrays):
        running.append(len(arrays["x"]))
        assert len(arrays["x"]) == 1 or release.wait(PATIENCE)
        return arrays

    monkeypatch.setattr(endpoint, "run", run)
    batcher = Batcher(1, lambda count: None)
    large = [batcher.submit(endpoint, {"x": np.zeros(100, np.float32)}) for _ in range(6)]
    while len(running) < 4:
        time.sleep(0.01)
    batcher.submit(endpoint, {"x": np.zeros(1, np.float32)}).result(PATIENCE)
    assert running == [100] * 4 + [1]
    release.set()
    assert not concurrent.futures.wait(large, PATIENCE).not_done


def answered_together(model, signature, requests, most_rows=None):
    """The outcomes of requests that all wait at once, and how many shared each call."""
    endpoint, calls = open_endpoint(str(model), signature, None, ()), []
    batcher = Batcher(most_rows, calls.append)
    with batcher._changed:
        arrays = [{k: np.array(v, np.float32) for k, v in each.items()} for each in requests]
        futures = [batcher.submit(endpoint, each) for each in arrays]
    outcomes = [future.exception(PATIENCE) or future.result() for future in futures]
    return [
        type(each) if isinstance(each, Exception) else [array.tolist() for array in each.values()]
        for each in outcomes
    ], sorted(calls)


ROWS = [{"x": [1, 3]}, {"x": [0]}, {"x": [2, 2]}]
NAMES = [b"a", b"b", b"c"]
BAD = tf.errors.InvalidArgumentError


@pytest.mark.parametrize(
    ("signature", "most_rows", "answers", "calls"),
    [
        ("serving_default", None, [[[2, 4]], [[1]], [[3, 3]]], [3]),
        ("serving_default", 3, [[[2, 4]], [[1]], [[3, 3]]], [1, 2]),
        ("serving_default", 1, [[[2, 4]], [[1]], [[3, 3]]], [1, 1, 1]),
        ("labelled", None, [[NAMES, [1, 3]], [NAMES, [0]], [NAMES, [2, 2]]], [3]),
        ("picked", None, [BAD, [[5]], BAD], [1, 1, 1]),
        ("centred", None, [[[-1, 1]], [[0]], [[0, 0]]], [1, 1, 1]),
        ("counted", 64, [[[1, 1]], [[2]], [[3, 3]]], [1, 1, 1]),
    ],
)
def test_requests_are_joined_only_with_a_proof(odd_model, signature, most_rows, answers, calls):
    assert answered_together(odd_model, signature, ROWS, most_rows) == (answers, calls)


def test_the_log_names_the_op_that_keeps_requests_apart(odd_model, caplog):
    with caplog.at_level("INFO", "thinflow.serve"):
        answered_together(odd_model, "centred", ROWS)
    assert caplog.text.count("(Mean) may mix them") == 1


def test_a_batch_has_up_to_64_rows(odd_model):
    assert answered_together(odd_model, "serving_default", [{"x": [1]}] * 70)[1] == [6, 64]


def test_a_batch_limit_is_the_users_word(odd_model):
    answers, calls = answered_together(odd_model, "centred", [{"x": [1]}, {"x": [3]}], 8)
    assert (answers, calls) == ([[[-1]], [[1]]], [2])


def test_only_requests_with_the_same_shared_inputs_are_joined(odd_model):
    requests = [{"x": [1], "by": 2}, {"x": [1], "by": 3}, {"x": [5], "by": 2}]
    assert answered_together(odd_model, "scaled", requests) == ([[[2]], [[3]], [[10]]], [1, 2])


def test_a_request_is_answered_by_the_version_that_it_arrived_under(save_model, tmp_path):
    save_model(tmp_path / "1")
    body = b'{"inputs": [[1, 1]]}'
    with (
        serving(tmp_path, "--poll-seconds=0.05") as client,
        send(client, body[:5], len(body)) as slow,
    ):
        client.get("/metrics")
        save_model(tmp_path / "2", 5.0)
        deadline = time.monotonic() + PATIENCE
        while client.get("/v1/models/m/versions/2").status_code != 200:
            assert time.monotonic() < deadline
        assert client.get("/v1/models/m/versions/1").status_code == 404
        slow.sendall(body[5:])
        answer = b""
        while not answer.endswith(b"}"):
            answer += slow.recv(1000)
        assert answer.endswith(b'{"outputs": [[2.0, 2.0]]}')
