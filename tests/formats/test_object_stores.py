"""Object stores and web servers that misbehave, and what no call may do to a bucket."""

import gzip
import json
import multiprocessing
import os
import re
import uuid

import pytest
from werkzeug.wrappers import Response

import stores
import thinflow as tf

gfile = tf.io.gfile
MEGABYTE = 1 << 20
CONTENT = os.urandom(2 * MEGABYTE + 5)


def get(path, size=-1):
    with gfile.GFile(path, "rb") as file:
        return file.read(size)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setenv("GCS_READ_CACHE_BLOCK_SIZE_MB", "1")


@pytest.fixture(scope="module")
def s3():
    with stores.s3() as server:
        yield server


def keys(s3, prefix=""):
    page = s3.client.call_s3("list_objects_v2", Bucket="bucket", Prefix=prefix)
    return [each["Key"] for each in page.get("Contents", ())]


def test_no_bucket_is_created_or_deleted(s3):
    s3.requests.clear()
    for path in ("s3://mistyped", "s3://mistyped/run"):
        with pytest.raises(tf.errors.NotFoundError, match="mistyped"):
            gfile.makedirs(path)
    with pytest.raises(tf.errors.NotFoundError):
        tf.train.Checkpoint(count=tf.Variable(1)).save("s3://mistyped/run/ckpt")
    gfile.makedirs("s3://bucket/run")
    gfile.rmtree("s3://bucket/")
    assert gfile.listdir("s3://bucket") == keys(s3) == []
    changed = {path.strip("/") for method, path in s3.requests if method in ("PUT", "DELETE")}
    assert changed == {"bucket/run"}


def test_folders_with_markers_and_odd_names(s3):
    for key in ("odd/", "odd/a/", "odd/a//x", "odd/b/y", "odder"):
        s3.client.call_s3("put_object", Bucket="bucket", Key=key, Body=b"")
    assert gfile.listdir("s3://bucket/odd") == ["a", "b"]
    gfile.rmtree("s3://bucket/odd")
    assert keys(s3, "odd") == ["odder"]


def test_a_long_listing_is_whole(s3, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    for name in "abcde":
        s3.client.pipe_file(f"bucket/long/{name}", b"")
    assert gfile.listdir("s3://bucket/long") == list("abcde")


def test_no_listing_is_remembered(s3):
    gfile.makedirs("s3://bucket/watched")
    type(s3.client)().ls("bucket/watched")  # The program's own use of the client.
    assert gfile.listdir("s3://bucket/watched") == []
    s3.client.pipe_file("bucket/watched/new", b"x")
    assert gfile.exists("s3://bucket/watched/new")
    assert gfile.listdir("s3://bucket/watched") == ["new"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_on_and_uploads_nothing(s3):
    s3.client.pipe_file("bucket/forked", CONTENT)
    reader, writer = gfile.GFile("s3://bucket/forked", "rb"), gfile.GFile("s3://bucket/log", "w")
    reader.read(5)
    writer.write("not yet")

    def child():
        writer.close()
        os._exit(reader.read() != CONTENT[5:])

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert not gfile.exists("s3://bucket/log")
    assert reader.read() == CONTENT[5:]
    writer.close()


def part(start, end):
    stated = {"Content-Range": f"bytes {start}-{end - 1}/{len(CONTENT)}"}
    return Response(CONTENT[start:end], 206, stated)


@pytest.fixture(params=["http", "gs", "s3"])
def served(request, s3, monkeypatch):
    """Gives the path of an object whose ranges a function answers."""
    name = uuid.uuid4().hex

    def path_for(send, status=200, **metadata):
        def answer(asked):
            if status != 200:
                return Response(b"", status)
            if asked.method == "HEAD":
                return Response(CONTENT)
            if request.param == "gs" and asked.args.get("alt") != "media":
                found = {"name": name, "size": len(CONTENT), "generation": "1", **metadata}
                return Response(json.dumps(found if name in asked.path else {}))
            numbers = re.findall(r"\d+", asked.headers.get("Range", f"0-{len(CONTENT) - 1}"))
            return send(int(numbers[0]), int(numbers[1]) + 1)

        monkeypatch.setattr(s3, "answer", answer)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", s3.url)
        return f"{s3.url if request.param == 'http' else request.param + '://bucket'}/{name}"

    return path_for


def test_a_server_that_ignores_ranges_is_asked_once(served):
    asked = []
    path = served(lambda *bounds: asked.append(bounds) or Response(CONTENT))
    with gfile.GFile(path, "rb") as file:
        file.seek(MEGABYTE + 3)
        assert file.read() == CONTENT[MEGABYTE + 3 :]
    assert len(asked) == 1


def test_a_short_answer_is_asked_for_again(served):
    missing = iter([7, 0, 0, 1, 0])
    assert get(served(lambda start, end: part(start, end - next(missing)))) == CONTENT


@pytest.mark.parametrize(
    "send", [lambda start, end: part(start, end - 1), lambda start, end: part(0, end - start)]
)
def test_another_range_is_never_passed_on(served, send):
    with pytest.raises(tf.errors.UnavailableError, match="the server sent"):
        get(served(send))


@pytest.mark.parametrize("served", ["gs"], indirect=True)
def test_an_object_that_is_unpacked_on_its_way_is_whole(served):
    text = b"1,setosa\n" * 1000
    packed = gzip.compress(text)
    answer = Response(packed, headers={"Content-Encoding": "gzip"})
    assert get(served(lambda *_: answer, contentEncoding="gzip", size=len(packed))) == text


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, "PermissionDenied"), (403, "PermissionDenied"), (404, "NotFound"), (409, "Unavailable")],
)
def test_a_status_becomes_an_error_class(served, status, kind):
    path = served(part, status)
    with pytest.raises(getattr(tf.errors, f"{kind}Error"), match=path):
        get(path)
    if status != 404:
        with pytest.raises(tf.errors.OpError):
            gfile.exists(path)
