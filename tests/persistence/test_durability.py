"""A save that fails or is killed loses nothing, and damage is reported rather than loaded."""

import contextlib
import errno
import itertools
import os
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import thinflow as tf
from answers import answer
from thinflow.formats.remote_files import RemoteFiles
from thinflow.persistence import model_files

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def model_of(version):
    """Its graph and its weights both hold the version."""
    model = tf.Module()
    model.weights = tf.Variable([version] * 3)
    model.versions = tf.function(lambda: tf.concat([[version], model.weights], 0), [])
    return model


def version_in(folder, library=tf):
    model = library.saved_model.load(str(folder))
    (version,) = set(model.versions().numpy().tolist())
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
        for name in ("replace", "rename", "remove", "unlink", "link", "symlink", "fsync"):
            patch.setattr(os, name, wrapped(getattr(os, name)))
        yield


def states_during(save, folder, copies):
    """What a kill would leave in `folder`, at each step of a save."""
    states = []

    def keep():
        states.append(shutil.copytree(folder, copies / str(len(states)), symlinks=True))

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
    return [value for value, _ in itertools.groupby(map(read, states))]


def count_in(folder, library=tf):
    return int(library.train.load_variable(f"{folder}/c", "count/.ATTRIBUTES/VARIABLE_VALUE"))


def write_count(folder, count):
    tf.train.Checkpoint(count=tf.Variable(count)).write(f"{folder}/c")


def refuse(*_arguments, **_keywords):
    raise OSError(errno.EPERM, "Operation not permitted")


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize("has_links", [True, False])
def test_a_kill_leaves_the_old_checkpoint_or_the_new(tmp_path, monkeypatch, has_links):
    folder = tmp_path / "run"
    write_count(folder, 1)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    states = states_during(lambda: write_count(folder, 2), folder, tmp_path)
    assert outcomes(states, count_in) == [1, 2]
    for state in states:
        write_count(state, 3)
        assert (count_in(state), files_in(state)) == (3, ["c.data-00000-of-00001", "c.index"])


@pytest.mark.parametrize("has_links", [True, False])
def test_a_kill_leaves_the_old_model_or_the_new(tmp_path, monkeypatch, has_links):
    folder, models = tmp_path / "model", [model_of(version) for version in range(4)]
    tf.saved_model.save(models[1], folder)
    (folder / "assets.extra").mkdir()
    (folder / "assets.extra/mine").write_text("kept")
    before = files_in(folder)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
        monkeypatch.setattr(os, "symlink", refuse)
    states = states_during(lambda: tf.saved_model.save(models[2], folder), folder, tmp_path)
    assert outcomes(states, version_in) == [1, 2]
    for state in states[::3]:
        tf.saved_model.save(models[3], state)
        assert version_in(state) == 3 and (state / "assets.extra/mine").read_text() == "kept"
        assert not has_links or files_in(state) == before
        assert not any(path.is_symlink() for path in state.rglob("*"))


def test_tensorflow_reads_what_a_kill_leaves(tmp_path):
    def save(version):
        write_count(tmp_path / "run", version)
        tf.saved_model.save(model_of(version), tmp_path / "run")

    save(1)
    states = states_during(lambda: save(2), tmp_path / "run", tmp_path)
    found = answer(
        lambda library: outcomes(
            states, lambda at: [count_in(at, library), version_in(at, library)]
        )
    )
    assert found == [[1, 1], [2, 1], [2, 2]]


def test_a_kill_leaves_one_model_in_a_store(monkeypatch):
    folder, found = "ram://killed/model", []
    tf.saved_model.save(model_of(1), folder)
    write_count(folder, 1)
    for name in ("duplicate", "remove", "_upload"):

        def step(*arguments, change=getattr(RemoteFiles, name)):  # noqa: B008
            found.append((count_in(folder), version_in(folder)))
            change(*arguments)

        monkeypatch.setattr(RemoteFiles, name, step)
    write_count(folder, 2)
    tf.saved_model.save(model_of(2), folder)
    assert list(dict.fromkeys(found)) == [(1, 1), (2, 1), (2, 2)]
    assert not any(name.startswith(".") for name in tf.io.gfile.listdir(folder))


def test_an_interrupted_save_leaves_plain_files(tmp_path):
    models = model_of(1), model_of(2)
    tf.saved_model.save(models[0], tmp_path)
    before, replace = files_in(tmp_path), os.replace

    def interrupt(source, target):
        if target.endswith("current"):
            raise KeyboardInterrupt
        replace(source, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", interrupt)
        tf.saved_model.save(models[1], tmp_path)
    assert (version_in(tmp_path), files_in(tmp_path)) == (1, before)


def test_a_save_touches_only_its_own_files(tmp_path):
    folder, elsewhere = tmp_path / "model", tmp_path / "disk"
    tf.saved_model.save(model_of(1), folder)
    write_count(folder, 1)
    elsewhere.mkdir()
    moved = ["variables", "saved_model.pb", "c.data-00000-of-00001"]
    for name in moved:
        (folder / name).rename(elsewhere / name).chmod(0o700)
        (folder / name).symlink_to(elsewhere / name)
    identity, numbers = folder.stat().st_ino, itertools.count()
    with before_each_change(lambda: (folder / f"sample-{next(numbers)}").touch()):
        tf.saved_model.save(model_of(2), folder)
        write_count(folder, 2)
    assert (version_in(folder), count_in(folder), folder.stat().st_ino) == (2, 2, identity)
    assert len(list(folder.glob("sample-*"))) == next(numbers)
    assert sorted(os.listdir(elsewhere)) == sorted(moved)
    for name in moved:
        assert (folder / name).readlink() == elsewhere / name
        assert (elsewhere / name).lstat().st_mode & 0o777 == 0o700


def test_a_copy_goes_through_links_and_keeps_modes(tmp_path):
    (tmp_path / "source").write_text("new")
    (tmp_path / "source").chmod(0o600)
    (tmp_path / "target").touch(0o640)
    (tmp_path / "link").symlink_to("target")
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for name in ("link", "fresh", "pipe"):
            tf.io.gfile.copy(tmp_path / "source", tmp_path / name, overwrite=True)
        assert pipe.read() == (tmp_path / "target").read_text() == "new"
    assert (tmp_path / "link").is_symlink() and (tmp_path / "pipe").is_fifo()
    modes = [(tmp_path / name).stat().st_mode & 0o777 for name in ("target", "fresh")]
    assert modes == [0o640, 0o600]


def test_saves_and_loads_at_once_never_mix(tmp_path):
    models = [model_of(1), model_of(2)]

    def work(number):
        for _ in range(5):
            write_count(tmp_path, number + 1)
            tf.saved_model.save(models[number], tmp_path)
            assert {count_in(tmp_path), version_in(tmp_path)} <= {1, 2}

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))


def test_an_open_checkpoint_outlives_its_replacement(tmp_path):
    write_count(tmp_path, 1)
    reader = tf.train.load_checkpoint(tmp_path / "c")
    write_count(tmp_path, 2)
    assert reader.get_tensor("count/.ATTRIBUTES/VARIABLE_VALUE") == 1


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
