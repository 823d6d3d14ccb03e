"""Files, checkpoints and models on each kind of file system. Stores are emulators on loopback."""

import os
import pickle
import uuid

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import stores
import thinflow as tf
from exchange import error_of, exchange_tests
from thinflow.formats import block_cache, records

gfile = tf.io.gfile
MEGABYTE = 1 << 20


class Counting(MemoryFileSystem):
    """A scheme of a user's own, which notes the ranges that are fetched from it."""

    protocol = "counted"
    store = {}
    pseudo_dirs = [""]
    fetched = []

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("counted://"))

    def info(self, path, **kwargs):
        found = super().info(path, **kwargs)
        return found | {"mtime": found.get("created")}

    def cat_file(self, path, start=None, end=None, **kwargs):
        self.fetched.append((start, end))
        return super().cat_file(path, start, end)


fsspec.register_implementation("counted", Counting, clobber=True)


@pytest.fixture(scope="module")
def gs():
    with stores.cloud_storage():
        yield


@pytest.fixture(scope="module")
def s3():
    with stores.s3():
        yield


@pytest.fixture(params=["local", "file", "ram", "counted", "gs", "s3"])
def root(request, tmp_path):
    """An empty folder, with brackets in its name since a path is never a pattern."""
    if request.param in ("gs", "s3"):
        request.getfixturevalue(request.param)
    local = {"local": str(tmp_path), "file": f"file://{tmp_path}"}
    base = local.get(request.param, f"{request.param}://bucket")
    folder = f"{base}/{uuid.uuid4().hex}[1]"
    gfile.makedirs(folder)
    yield folder
    gfile.rmtree(folder)
    assert not gfile.exists(folder)


def put(path, content, mode="wb"):
    with gfile.GFile(path, mode) as file:
        file.write(content)


def get(path):
    with gfile.GFile(path, "rb") as file:
        return file.read()


def test_files_and_folders(root):
    gfile.makedirs(f"{root}/a/empty")
    put(f"{root}/a/é 1.txt", "één\n", "w")
    put(f"{root}/a/é 1.txt", "twee", "a")
    gfile.copy(f"{root}/a/é 1.txt", f"{root}/copy*")
    with pytest.raises(tf.errors.AlreadyExistsError):
        gfile.rename(f"{root}/copy*", f"{root}/a/é 1.txt")
    gfile.rename(f"{root}/a", f"{root}/b")
    assert list(gfile.walk(root)) == [
        (root, ["b"], ["copy*"]),
        (f"{root}/b", ["empty"], ["é 1.txt"]),
        (f"{root}/b/empty", [], []),
    ]
    assert list(gfile.GFile(f"{root}/copy*")) == ["één\n", "twee"]
    assert gfile.stat(f"{root}/copy*").length == 10
    assert gfile.glob(root.replace("[1]", "???") + "/*/*.txt") == [f"{root}/b/é 1.txt"]
    gfile.remove(f"{root}/copy*")
    with pytest.raises(tf.errors.NotFoundError, match="copy"):
        get(f"{root}/copy*")


def test_a_changed_file_is_not_served_stale(root):
    for content in (b"first", b"other", b"", b"longer again"):
        put(f"{root}/file", content)
        assert get(f"{root}/file") == content


def test_checkpoints(root):
    state = tf.train.Checkpoint(count=tf.Variable(0))
    manager = tf.train.CheckpointManager(state, root, max_to_keep=1)
    for _ in range(2):
        state.count.assign_add(5)
        manager.save()
    assert gfile.listdir(root) == ["checkpoint", "ckpt-2.data-00000-of-00001", "ckpt-2.index"]
    restored = tf.train.Checkpoint(count=tf.Variable(0))
    restored.restore(tf.train.latest_checkpoint(root)).assert_consumed()
    assert restored.count.numpy() == 10


def test_a_checkpoint_that_is_written_again_has_the_same_files(root):
    for count in (1, 2):
        tf.train.Checkpoint(count=tf.Variable(count)).write(f"{root}/best".encode())
    assert gfile.listdir(root) == ["best.data-00000-of-00001", "best.index"]
    assert tf.train.load_variable(f"{root}/best", "count/.ATTRIBUTES/VARIABLE_VALUE") == 2


def test_a_folder_outlives_what_was_in_it(root):
    gfile.makedirs(f"{root}/outer/inner")
    put(f"{root}/outer/inner/file", b"")
    gfile.remove(f"{root}/outer/inner/file")
    assert gfile.listdir(f"{root}/outer/inner") == []
    gfile.rmtree(f"{root}/outer/inner/")
    assert gfile.listdir(f"{root}/outer/") == []


def scaled_and_note(model):
    return tf.function(lambda: (model.scale * 3, tf.io.read_file(model.note)), [])


def test_saved_models(root, tmp_path):
    put(f"{root}/mine.txt", b"kept")
    for number in (1.0, 2.0):
        (tmp_path / "note").write_text(f"version {number}")
        model = tf.Module()
        model.scale, model.note = tf.Variable(number), tf.saved_model.Asset(tmp_path / "note")
        model.run = scaled_and_note(model)
        tf.saved_model.save(model, root)
    assert [each.numpy() for each in tf.saved_model.load(root).run()] == [6.0, b"version 2.0"]
    assert gfile.listdir(root) == [
        "assets",
        "fingerprint.pb",
        "mine.txt",
        "saved_model.pb",
        "variables",
    ]


def test_records(root):
    with tf.io.TFRecordWriter(f"{root}/data", "GZIP") as writer:
        writer.write(b"one")
        writer.write(b"two")
    assert list(records.read_records(f"{root}/data", "GZIP")) == [b"one", b"two"]


def test_pickle_and_numpy_take_a_gfile(root):
    with gfile.GFile(f"{root}/file", "wb") as file:
        np.save(file, np.arange(20))
        pickle.dump({"line": "\r\n"}, file, protocol=0)
    with gfile.GFile(f"{root}/file", "rb") as file:
        assert np.load(file).tolist() == list(range(20))
        assert pickle.load(file) == {"line": "\r\n"}


@pytest.fixture
def large_file(monkeypatch):
    monkeypatch.setenv("GCS_READ_CACHE_BLOCK_SIZE_MB", "1")
    path, content = f"counted://{uuid.uuid4().hex}", os.urandom(3 * MEGABYTE + 5)
    put(path, content)
    Counting.fetched.clear()
    yield path, content
    gfile.remove(path)


def test_a_block_is_fetched_once(large_file):
    path, content = large_file
    with gfile.GFile(path, "rb") as file:
        file.seek(MEGABYTE + 7)
        assert file.read(3) == content[MEGABYTE + 7 :][:3]
    assert Counting.fetched == [(MEGABYTE, 2 * MEGABYTE)]
    assert get(path) == get(path) == content
    assert len(Counting.fetched) == 4


def test_the_cache_keeps_to_its_bound(large_file, monkeypatch):
    monkeypatch.setenv("GCS_READ_CACHE_MAX_SIZE_MB", "2")
    path, content = large_file
    assert get(path) == get(path) == content
    assert len(Counting.fetched) == 8
    assert block_cache.RECENT.held <= 2 * MEGABYTE


def test_a_file_that_changes_during_a_read_is_not_mixed(large_file):
    path, content = large_file
    with gfile.GFile(path, "rb") as file:
        file.read(10)
        put(path, content[::-1])
        with pytest.raises(tf.errors.AbortedError, match="changed"):
            file.read()


def test_an_unknown_scheme_is_named():
    with pytest.raises(tf.errors.UnimplementedError, match="nowhere"):
        gfile.exists("nowhere://file")


def local_mistakes(_writer, reader, folder):
    files, absent = reader.io.gfile, str(folder / "absent")
    (folder / "file").write_text("one\r\ntwo")
    actions = [
        lambda: files.GFile(absent).read(),
        lambda: files.GFile(str(folder)).read(),
        lambda: files.GFile(f"{absent}/file", "w").write("x"),
        lambda: files.GFile(str(folder / "file")).write("x"),
        lambda: files.GFile(absent, "z"),
        lambda: files.listdir(absent),
        lambda: files.stat(absent),
        lambda: files.remove(absent),
        lambda: files.rmtree(absent),
        lambda: files.mkdir(f"{absent}/inner"),
        lambda: files.mkdir(str(folder)),
        lambda: files.copy(absent, f"{absent}2"),
        lambda: reader.io.read_file(absent),
    ]
    return (
        list(map(error_of, actions)),
        files.GFile(folder / "file").readlines(),
        files.glob(absent + "*"),
    )


test_like_tensorflow = exchange_tests([local_mistakes])
