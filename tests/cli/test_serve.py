"""`thinflow serve`, as a client on loopback sees it."""

import concurrent.futures
import contextlib
import re
import socket
import subprocess
import sys
import time

import httpx
import pytest


@contextlib.contextmanager
def serving(folder, *options):
    command = [sys.executable, "-m", "thinflow", "serve", folder, "--port=0", "--name=m", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Listening"))
            address = re.search(r"http://127\.0\.0\.1:\d+", line)[0]
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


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
        ("m:predict", '{"instances": [[1]]}', 400),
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


def test_a_full_queue_refuses_more(model):
    with serving(model, "--max-queue=1") as client:
        with socket.create_connection((client.base_url.host, client.base_url.port)) as slow:
            slow.sendall(
                b"POST /v1/models/m:predict HTTP/1.1\r\nHost: m\r\nContent-Length: 9\r\n\r\n"
            )
            while "thinflow_pending_requests 1.0" not in client.get("/metrics").text:
                time.sleep(0.01)
            assert client.post("/v1/models/m:predict", json={}).status_code == 503
        while "thinflow_pending_requests 0.0" not in client.get("/metrics").text:
            time.sleep(0.01)
        assert client.post("/v1/models/m:predict", json={"inputs": [[1, 1]]}).status_code == 200
