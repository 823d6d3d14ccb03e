"""Checkpoints go both ways between thinflow and TensorFlow."""

import os

import numpy as np
import pytest

import thinflow
from exchange import DTYPES, error_of, exchange_tests, sample_of

X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)


def listing(tf, path):
    reader = tf.train.load_checkpoint(path)
    types = reader.get_variable_to_dtype_map()
    return [(name, shape, types[name].name) for name, shape in tf.train.list_variables(path)]


def every_dtype(writer, reader, folder):
    def state(tf, change):
        return {dtype: tf.Variable(change(sample_of(tf, dtype))) for dtype in DTYPES}

    path = writer.train.Checkpoint(**state(writer, writer.identity)).save(str(folder / "all"))
    restored = state(reader, lambda tensor: tensor[::-1])
    reader.train.Checkpoint(**restored).restore(path).assert_consumed()
    strings = reader.train.load_variable(path, "string/.ATTRIBUTES/VARIABLE_VALUE")
    return restored, listing(reader, path), strings


def keys_of_nested_objects(writer, reader, folder):
    root = writer.Module()
    shared = writer.Variable(np.zeros((0, 2), np.float32))
    root.items = [shared, {"a.b/c": writer.Variable(2), "é": (writer.Variable("x"),)}]
    root.again = shared
    plain = writer.train.Checkpoint(model=root).write(str(folder / "plain"))
    rooted = writer.train.Checkpoint(root, more=writer.Variable(1.0)).save(str(folder / "rooted"))
    return listing(reader, plain), listing(reader, rooted)


def training(tf, folder, steps):
    state = tf.train.Checkpoint(
        weights=tf.Variable(np.ones((3, 1), np.float32)),
        velocity=tf.Variable(np.zeros((3, 1), np.float32)),
        random=tf.random.Generator.from_seed(3),
    )
    manager = tf.train.CheckpointManager(state, str(folder), max_to_keep=2)
    manager.restore_or_initialize()
    losses = []
    for _ in range(steps):
        with tf.GradientTape() as tape:
            losses.append(tf.reduce_mean(((X + state.random.uniform([4, 3])) @ state.weights) ** 2))
        state.velocity.assign(0.9 * state.velocity + tape.gradient(losses[-1], state.weights))
        state.weights.assign_sub(0.01 * state.velocity)
        manager.save()
    return losses, list(map(os.path.basename, manager.checkpoints))


def resumed_training(writer, reader, folder):
    runs = [training(tf, folder, 3) for tf in (writer, reader, writer)]
    latest = os.path.basename(reader.train.latest_checkpoint(str(folder)))
    return runs, latest, sorted(os.listdir(folder))


def deferred_restore(writer, reader, folder):
    layers = [writer.train.Checkpoint(bias=writer.Variable([float(n)])) for n in (1, 2)]
    path = writer.train.Checkpoint(layers=layers, named={"k": writer.Variable(9)}).save(
        str(folder / "c")
    )
    root = reader.train.Checkpoint()
    status = root.restore(path)
    before = error_of(status.assert_consumed)
    root.layers, root.named = [], {}
    for _ in layers:
        root.layers.append(reader.train.Checkpoint())
        root.layers[-1].bias = reader.Variable([0.0])
    root.named["k"] = reader.Variable(0)
    return (
        before,
        error_of(status.assert_consumed),
        [each.bias for each in root.layers],
        root.named["k"],
    )


def status_assertions(writer, reader, folder):
    path = writer.train.Checkpoint(a=writer.Variable(1), b=writer.Variable(2)).save(
        str(folder / "c")
    )
    outcomes = []
    for names in ("ab", "a", "abc", "c"):
        root = reader.train.Checkpoint(**{name: reader.Variable(0) for name in names})
        status = root.restore(path).expect_partial()
        checks = status.assert_consumed, status.assert_existing_objects_matched
        outcomes.append(list(map(error_of, (*checks, status.assert_nontrivial_match))))
    nothing = reader.train.Checkpoint(a=reader.Variable(0)).restore(None)
    return outcomes, error_of(nothing.assert_consumed)


def mistakes(writer, reader, folder):
    path = writer.train.Checkpoint(a=writer.Variable([1.0, 2.0])).save(str(folder / "c"))

    def restore(value, path=path):
        return lambda: (
            reader.train.Checkpoint(a=reader.Variable(value)).restore(path).expect_partial()
        )

    actions = [
        restore([1.0]),
        restore([1, 2]),
        restore([1.0, 2.0], path + "0"),
        lambda: reader.train.load_checkpoint(path).get_tensor("absent"),
        lambda: reader.train.Checkpoint(a=5),
        lambda: reader.train.CheckpointManager(reader.train.Checkpoint(), str(folder), 0),
    ]
    return list(map(error_of, actions)), reader.train.latest_checkpoint(str(folder / "absent"))


def tables(writer, reader, folder):
    def state(tf):
        kinds = tf.lookup.experimental
        dense = kinds.DenseHashTable(tf.int64, tf.float32, 0.0, -1, -2, initial_num_buckets=8)
        return tf.train.Checkpoint(
            words=kinds.MutableHashTable(tf.string, tf.int64, -1), dense=dense
        )

    saved, restored = state(writer), state(reader)
    saved.words.insert(["a", "b"], np.array([1, 2]))
    saved.dense.insert(np.array([5, 13]), [0.5, 1.5])
    path = saved.save(str(folder / "c"))
    restored.restore(path).assert_consumed()
    words = restored.words.lookup(reader.constant(["b", "c"]))
    return (
        words,
        restored.dense.lookup(reader.constant(np.array([13, 5, 6]))),
        listing(reader, path),
    )


def python_state(writer, reader, folder):
    def holder(tf, text):
        class Note(tf.train.experimental.PythonState):
            def serialize(self):
                return self.text

            def deserialize(self, string_value):
                self.text = string_value

        note = Note()
        note.text = text
        return note

    path = writer.train.Checkpoint(note=holder(writer, "früh")).save(str(folder / "c"))
    note = holder(reader, "")
    reader.train.Checkpoint(note=note).restore(path).assert_consumed()
    return [note.text]


def written_inside_a_function(writer, reader, folder):
    state = writer.train.Checkpoint(count=writer.Variable(1))

    @writer.function(autograph=False)
    def step(path):
        state.count.assign_add(1)
        state.write(path)

    step(writer.constant(str(folder / "c")))
    return [reader.train.load_variable(str(folder / "c"), "count/.ATTRIBUTES/VARIABLE_VALUE")]


def slices_and_shards(writer, reader, folder):
    parts = [str(folder / f"parts/{number}") for number in range(2)]
    for prefix, spec, part in zip(parts, ["4 3 0,1:-", "4 3 1,3:-"], [X[:1], X[1:]], strict=True):
        writer.raw_ops.SaveV2(
            prefix=prefix, tensor_names=["x"], shape_and_slices=[spec], tensors=[part]
        )
    path = str(folder / "whole")
    writer.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=path)
    column = reader.raw_ops.RestoreV2(
        prefix=path, tensor_names=["x"], shape_and_slices=["4 3 -:1,1"], dtypes=[reader.float32]
    )
    whole = reader.train.load_variable(path, "x")
    return whole, column, listing(reader, path), sorted(os.listdir(folder))


def views(writer, reader, folder):
    def state(tf):
        return tf.train.Checkpoint(inner=tf.train.Checkpoint(a=tf.Variable(1), b=tf.Variable(2)))

    view = reader.train.CheckpointView(state(writer).save(str(folder / "c")))
    return view.descendants(), view.children(0), sorted(view.match(state(reader)))


def manager_with_an_interval(writer, reader, folder):
    def run(tf):
        state = tf.train.Checkpoint(step=tf.Variable(0))
        manager = tf.train.CheckpointManager(
            state,
            str(folder),
            3,
            checkpoint_name="m",
            step_counter=state.step,
            checkpoint_interval=2,
        )
        manager.restore_or_initialize()
        return [manager.save(state.step.assign_add(1)) is None for _ in range(5)]

    return run(writer), run(reader), sorted(os.listdir(folder))


test_checkpoint = exchange_tests(
    [
        every_dtype,
        keys_of_nested_objects,
        resumed_training,
        deferred_restore,
        status_assertions,
        mistakes,
        tables,
        python_state,
        written_inside_a_function,
        slices_and_shards,
        views,
        manager_with_an_interval,
    ]
)


@pytest.mark.parametrize("version", [1, 2])
def test_a_saver_of_tensorflow_1_is_read_by_name(tmp_path, version):
    import tensorflow

    v1 = tensorflow.compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        halves = v1.fixed_size_partitioner(2)
        v1.get_variable("split", [4, 3], initializer=v1.constant_initializer(2), partitioner=halves)
        v1.Variable(X, name="whole")
        session.run(v1.global_variables_initializer())
        path = v1.train.Saver(write_version=version).save(session, str(tmp_path / "old"))
    assert thinflow.train.list_variables(tmp_path) == [("split", [4, 3]), ("whole", [4, 3])]
    np.testing.assert_array_equal(thinflow.train.load_variable(path, "split"), np.full((4, 3), 2))
    whole = thinflow.Variable(np.zeros_like(X), name="whole")
    thinflow.train.Checkpoint(any_name=whole).restore(path).assert_consumed()
    np.testing.assert_array_equal(whole.numpy(), X)
