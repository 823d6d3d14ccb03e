"""A save that fails or is killed loses nothing, and damage is reported rather than loaded."""

import contextlib
import errno
import itertools
import os
import shutil
import tracemalloc

import numpy as np
import pytest

import thinflow as tf
from thinflow.formats import local_files
from thinflow.persistence import model_files

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def model_of(version):
    """Its graph and its weights both hold the version."""
    model = tf.Module()
    model.weights = tf.Variable([version] * 3)
    model.versions = tf.function(lambda: tf.concat([[version], model.weights], 0), [])
    return model


def version_in(folder):
    (version,) = set(tf.saved_model.load(folder).versions().numpy().tolist())
    return version


@contextlib.contextmanager
def before_each_change(action):
    """Calls `action` before each step by which a save changes what is on disk."""
    busy = []

    def wrapped(function):
        def step(*arguments, **keywords):
            if not busy:
                busy.append(True)
                try:
                    action()
                finally:
                    busy.clear()
            return function(*arguments, **keywords)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "remove", "unlink", "link", "fsync"):
            patch.setattr(os, name, wrapped(getattr(os, name)))
        yield


def states_during(save, folder, copies):
    """What a kill would leave in `folder`, at each step of a save."""
    states = []

    def keep():
        states.append(shutil.copytree(folder, copies / str(len(states))))

    with before_each_change(keep):
        save()
    keep()
    assert len(states) > 4
    return states


def test_a_kill_leaves_the_latest_checkpoint_whole(tmp_path):
    state = tf.train.Checkpoint(count=tf.Variable(1))
    manager = tf.train.CheckpointManager(state, tmp_path / "run", max_to_keep=1)
    manager.save()
    state.count.assign(2)
    found = []
    for folder in states_during(manager.save, tmp_path / "run", tmp_path):
        latest = tf.train.latest_checkpoint(folder)
        state.restore(latest).assert_consumed()
        found.append((os.path.basename(latest), int(state.count)))
    assert list(dict.fromkeys(found)) == [("ckpt-1", 1), ("ckpt-2", 2)]


def outcomes(states, read):
    def outcome(folder):
        try:
            return read(folder)
        except tf.errors.DataLossError:
            return "detected"

    return [value for value, _ in itertools.groupby(map(outcome, states))]


def test_an_overwritten_checkpoint_is_never_read_mixed(tmp_path):
    state = tf.train.Checkpoint(count=tf.Variable(1))
    state.write(tmp_path / "run/c")
    state.count.assign(2)
    states = states_during(lambda: state.write(tmp_path / "run/c"), tmp_path / "run", tmp_path)
    key = "count/.ATTRIBUTES/VARIABLE_VALUE"
    assert outcomes(states, lambda f: tf.train.load_variable(f / "c", key)) == [1, "detected", 2]


@pytest.mark.parametrize("may_exchange", [True, False])
def test_a_kill_leaves_one_model_or_says_so(tmp_path, monkeypatch, may_exchange):
    folder = tmp_path / "model"
    tf.saved_model.save(model_of(1), folder)
    (folder / "assets.extra").mkdir()
    (folder / "assets.extra/mine").write_text("kept")
    exchanges = may_exchange and local_files.exchange(
        str(folder / "assets"), str(folder / "assets")
    )
    if not may_exchange:
        monkeypatch.setattr(model_files, "exchange", lambda *_: False)
        monkeypatch.chdir(folder)
    states = states_during(lambda: tf.saved_model.save(model_of(2), folder), folder, tmp_path)
    assert outcomes(states, version_in) == ([1, 2] if exchanges else [1, "detected", 2])
    assert all((state / "assets.extra/mine").read_text() == "kept" for state in states)


def test_a_full_disk_changes_nothing(tmp_path, monkeypatch):
    state = tf.train.Checkpoint(count=tf.Variable(1))
    manager = tf.train.CheckpointManager(state, tmp_path / "run", max_to_keep=1)
    manager.save()
    tf.saved_model.save(model_of(1), tmp_path / "model")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for save in (manager.save, lambda: tf.saved_model.save(model_of(2), tmp_path / "model")):
        with pytest.raises(tf.errors.ResourceExhaustedError, match="No space"):
            save()
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
    assert (manager.latest_checkpoint, int(state.save_counter)) == (f"{tmp_path}/run/ckpt-1", 1)


def flipped(content):
    return content[:8] + bytes([content[8] ^ 1]) + content[9:]


@pytest.mark.parametrize(
    "name",
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"],
)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (flipped, "damaged"),
        (lambda old: old[: len(old) // 2], "cut short"),
        (lambda _: LFS_POINTER, "git lfs pull"),
    ],
    ids=["flipped", "cut", "pointer"],
)
def test_damage_names_the_file(tmp_path, name, change, cause):
    tf.saved_model.save(model_of(1), tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(tf.errors.DataLossError, match=f"{tmp_path / name}.*{cause}"):
        tf.saved_model.load(tmp_path)


def test_a_restore_that_does_not_fit_changes_no_variable(tmp_path):
    path = tf.train.Checkpoint(a=tf.Variable(1), b=tf.Variable([1, 2])).write(tmp_path / "c")
    state = tf.train.Checkpoint(a=tf.Variable(0), b=tf.Variable([0]))
    with pytest.raises(ValueError, match="shape"):
        state.read(path)
    assert int(state.a) == 0


@pytest.mark.parametrize("name", ["../outside", "/outside", "a/../../outside", "..\\outside", ""])
def test_an_asset_cannot_lead_out_of_its_folder(tmp_path, name):
    (tmp_path / "outside").write_text("private")
    model = tf.Module()
    model.asset = tf.saved_model.Asset(tmp_path / "outside")
    tf.saved_model.save(model, tmp_path / "model")
    message = model_files.read_saved_model(tmp_path / "model")
    message.meta_graphs[0].asset_file_def[0].filename = name
    (tmp_path / "model/saved_model.pb").write_bytes(message.SerializeToString())
    with pytest.raises(tf.errors.DataLossError, match="not a file inside"):
        tf.saved_model.load(tmp_path / "model")


def test_saving_and_loading_need_no_second_copy(tmp_path):
    size = 32 << 20
    model = tf.Module()
    model.weights = tf.Variable(np.ones(size, np.uint8))
    tf.saved_model.save(model_of(1), tmp_path)
    tracemalloc.start()
    try:
        tf.saved_model.save(model, tmp_path)
        saving = tracemalloc.get_traced_memory()[1]
        loaded = tf.saved_model.load(tmp_path)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving < size / 4 and size < loading < size * 1.25
    assert loaded.weights.shape == [size]
