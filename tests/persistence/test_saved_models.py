"""SavedModels go both ways between thinflow and TensorFlow."""

import collections

import numpy as np

from exchange import DTYPES, error_of, exchange_tests, sample_of

X = np.array([[1.0, -2.0, 0.5], [0.25, 3.0, -1.0]], np.float32)
WEIGHTS = np.linspace(-1, 1, 9, dtype=np.float32).reshape(3, 3)
Pair = collections.namedtuple("Pair", "left right")


def moved(writer, reader, folder, model, **keywords):
    writer.saved_model.save(model, str(folder / "model"), **keywords)
    return reader.saved_model.load(str(folder / "model"))


def module_with(tf, function, *specs, **members):
    model = tf.Module()
    model.weights = tf.Variable(WEIGHTS, name="weights")
    for name, member in members.items():
        setattr(model, name, member)
    specs = specs or [tf.TensorSpec([None, 3], name="x")]
    model.run = tf.function(lambda *args: function(model, *args), specs, autograph=False)
    return model


def dense(tf):
    return module_with(tf, lambda model, x: tf.tanh(x @ model.weights))


def with_gradients(tf, loaded):
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = loaded.run(x)
        loss = tf.reduce_sum(result * result)
    return result, tape.gradient(loss, [x, loaded.weights])


def signatures(writer, reader, folder):
    model = dense(writer)
    scalar = writer.TensorSpec([], writer.int32, name="count")

    @writer.function(input_signature=[writer.TensorSpec([None, 3], name="rows"), scalar])
    def top(rows, count):
        return {"first": model.run(rows)[:count], "count": count + 1}

    loaded = moved(writer, reader, folder, model, signatures={"top": top, "all": model.run})
    top = loaded.signatures["top"]
    return (
        sorted(loaded.signatures),
        top(rows=reader.constant(X), count=reader.constant(1)),
        loaded.signatures["all"](reader.constant(X)),
        top.structured_input_signature,
        {name: (spec.shape, spec.dtype) for name, spec in top.structured_outputs.items()},
        [variable.name for variable in top.variables],
        error_of(lambda: top(rows=reader.constant(X))),
    )


def the_only_function_is_the_default_signature(writer, reader, folder):
    loaded = moved(writer, reader, folder, dense(writer))
    return loaded.signatures["serving_default"](x=reader.constant(X))


def every_dtype(writer, reader, folder):
    model = writer.Module()
    model.stored = {dtype: writer.Variable(sample_of(writer, dtype)) for dtype in DTYPES}
    captured = {dtype: sample_of(writer, dtype) for dtype in DTYPES}
    scalars = {dtype: tensor.numpy()[0, 1] for dtype, tensor in captured.items()}
    model.run = writer.function(
        lambda: (
            {dtype: variable.read_value() for dtype, variable in model.stored.items()},
            {dtype: writer.identity(tensor) for dtype, tensor in captured.items()},
            {dtype: writer.constant(value, dtype) for dtype, value in scalars.items()},
        ),
        [],
        autograph=False,
    )
    loaded = moved(writer, reader, folder, model)
    return loaded.run(), dict(loaded.stored)


def several_traces(writer, reader, folder):
    model = writer.Module()

    @writer.function(autograph=False)
    def run(x, scale=2, *, mode="plain"):
        return Pair(x * scale, {"mode": mode, "nothing": None, "more": [x, (x,)]})

    model.run = run
    run(writer.constant([1.0]))
    run(writer.constant([1]), 3, mode="other")
    loaded = moved(writer, reader, folder, model)
    return (
        loaded.run(reader.constant([4.0])),
        loaded.run(reader.constant([4]), scale=3, mode="other").left,
        error_of(lambda: loaded.run(reader.constant([4.0]), 5)),
    )


def containers(writer, reader, folder):
    model = writer.Module()
    shared = writer.Variable(1.0, trainable=False)
    model.nested = {"a.b/c": [shared, 5, (writer.Variable(2.0),)], "same": shared}
    model.child = writer.Module()
    model.child.parent = model
    loaded = moved(writer, reader, folder, model)
    inner = loaded.nested["a.b/c"]
    same = inner[0] is loaded.nested["same"], loaded.child.parent is loaded
    return inner[0], inner[0].trainable, inner[2][0], same


def gradients(writer, reader, folder):
    return with_gradients(reader, moved(writer, reader, folder, dense(writer)))


def branches(writer, reader, folder):
    def run(model, x):
        chosen = writer.cond(x[0, 0] > 0, lambda: x @ model.weights, lambda: x * 2)
        return writer.switch_case(writer.shape(x)[0] - 1, [lambda: -chosen, lambda: chosen * x])

    loaded = moved(writer, reader, folder, module_with(writer, run))
    return with_gradients(reader, loaded), loaded.run(reader.constant(-X[:1]))


def loops(writer, reader, folder):
    def run(model, x):
        def step(index, state, seen):
            state = writer.tanh(state @ model.weights + x)
            return index + 1, state, seen.write(index, state)

        start = 0, x, writer.TensorArray(writer.float32, 3)
        return writer.while_loop(lambda index, *_: index < 3, step, start)[2].stack()

    return with_gradients(reader, moved(writer, reader, folder, module_with(writer, run)))


def updates_keep_their_order(writer, reader, folder):
    def run(model, x):
        before = model.total.read_value()
        model.total.assign_add(writer.reduce_sum(x))
        between = model.total.read_value()
        model.total.assign(between * 2)
        return before, between

    loaded = moved(writer, reader, folder, module_with(writer, run, total=writer.Variable(1.0)))
    return [loaded.run(reader.constant(X)) for _ in range(2)], loaded.total


def with_custom_gradient(tf):
    @tf.custom_gradient
    def odd(x):
        grown = tf.exp(x)
        return x * x, lambda upstream: upstream * grown + x

    return module_with(tf, lambda model, x: odd(x @ model.weights))


def custom_gradients(writer, reader, folder):
    return with_gradients(reader, moved(writer, reader, folder, with_custom_gradient(writer)))


def custom_gradients_saved_twice(writer, reader, folder):
    once = moved(writer, reader, folder / "1", with_custom_gradient(writer))
    return with_gradients(writer, moved(reader, writer, folder / "2", once))


def with_tables(tf, folder):
    (folder / "words.txt").write_text("one\ntwo\nthree\n")
    whole, line = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    path = str(folder / "words.txt")
    from_file = tf.lookup.TextFileInitializer(path, tf.string, whole, tf.int64, line)
    given = tf.lookup.KeyValueTensorInitializer(["one", "four"], [1.5, 4.5])
    tables = [tf.lookup.StaticHashTable(from_file, -1), tf.lookup.StaticHashTable(given, 0.0)]
    tables.append(tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, -7))
    tables[2].insert(["two"], [22])

    def run(model, words):
        found = [table.lookup(words) for table in model.tables]
        return (*found, tf.io.read_file(model.text.asset_path))

    words = tf.TensorSpec([None], tf.string, name="words")
    return module_with(tf, run, words, tables=tables, text=tf.saved_model.Asset(path))


def tables_and_assets(writer, reader, folder):
    writer.saved_model.save(with_tables(writer, folder), str(folder / "first"))
    (folder / "words.txt").unlink()
    loaded = reader.saved_model.load(str((folder / "first").rename(folder / "moved")))
    files = sorted(path.name for path in (folder / "moved/assets").iterdir())
    return loaded.run(reader.constant(["two", "four", "one"])), files


def tables_and_assets_saved_twice(writer, reader, folder):
    once = moved(writer, reader, folder / "1", with_tables(writer, folder))
    twice = moved(reader, writer, folder / "2", once)
    return twice.run(writer.constant(["two", "four", "one"]))


def ragged_and_sparse(writer, reader, folder):
    specs = writer.RaggedTensorSpec([None, None], writer.int32), writer.SparseTensorSpec([2, 3])
    model = module_with(writer, lambda _, rows, few: (rows * 2, few * 3.0), *specs)
    loaded = moved(writer, reader, folder, model, signatures={})
    return loaded.run(reader.ragged.constant([[1], [], [2, 3]]), reader.sparse.from_dense(X))


def fine_tuned_and_saved_again(writer, reader, folder):
    loaded = moved(writer, reader, folder / "1", dense(writer))

    @reader.function(autograph=False)
    def step():
        loaded.weights.assign_sub(0.1 * with_gradients(reader, loaded)[1][1])

    for _ in range(3):
        step()
    again = moved(reader, writer, folder / "2", loaded, signatures=loaded.signatures)
    return with_gradients(writer, again), again.signatures["serving_default"](writer.constant(X))


def part_of_a_larger_model(writer, reader, folder):
    inner = moved(writer, reader, folder / "1", dense(writer))
    outer = module_with(reader, lambda model, x: model.inner.run(x) @ model.weights, inner=inner)
    return with_gradients(writer, moved(reader, writer, folder / "2", outer))


def a_saved_training_step(writer, reader, folder):
    def step(model, x):
        with writer.GradientTape() as tape:
            loss = writer.reduce_sum(model.inner.run(x) ** 2)
        model.inner.weights.assign_sub(0.1 * tape.gradient(loss, model.inner.weights))
        return loss

    loaded = moved(writer, reader, folder, module_with(writer, step, inner=dense(writer)))
    return [loaded.run(reader.constant(X)) for _ in range(3)]


def the_fingerprint(writer, reader, folder):
    for name in "ab":
        model = dense(writer)
        model.extra = writer.Variable([0.0] * (name == "a"))
        writer.saved_model.save(model, str(folder / name))
    first, second = (
        reader.saved_model.experimental.read_fingerprint(str(folder / n)) for n in "ab"
    )
    same_signature = first.signature_def_hash == second.signature_def_hash
    return same_signature, first.singleprint() == second.singleprint()


def variables_as_a_checkpoint(writer, reader, folder):
    writer.saved_model.save(dense(writer), str(folder))
    weights = reader.Variable(np.zeros_like(WEIGHTS))
    reader.train.Checkpoint(weights=weights).restore(str(folder)).expect_partial()
    return [weights]


def what_cannot_be_saved(writer, reader, folder):
    stray = writer.Variable(1.0)
    untracked = module_with(writer, lambda model, x: x * stray)
    unspecified = writer.function(lambda x: x)
    return [
        error_of(lambda: writer.saved_model.save(untracked, str(folder))),
        error_of(lambda: writer.saved_model.save(object(), str(folder))),
        error_of(lambda: writer.saved_model.save(dense(writer), str(folder), unspecified)),
        error_of(lambda: reader.saved_model.load(str(folder))),
    ]


test_saved_model = exchange_tests(
    [
        signatures,
        the_only_function_is_the_default_signature,
        every_dtype,
        several_traces,
        containers,
        gradients,
        branches,
        loops,
        updates_keep_their_order,
        custom_gradients,
        custom_gradients_saved_twice,
        tables_and_assets,
        tables_and_assets_saved_twice,
        ragged_and_sparse,
        fine_tuned_and_saved_again,
        part_of_a_larger_model,
        a_saved_training_step,
        the_fingerprint,
        variables_as_a_checkpoint,
        what_cannot_be_saved,
    ]
)


def test_a_session_of_tensorflow_serves_what_we_save(tmp_path):
    """That is how TensorFlow Serving and the C API load a model."""
    import tensorflow

    import thinflow

    model = with_tables(thinflow, tmp_path)
    expected = model.run(thinflow.constant(["two", "four"]))
    thinflow.saved_model.save(model, tmp_path / "model")
    (tmp_path / "words.txt").unlink()
    v1 = tensorflow.compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        meta_graph = v1.saved_model.load(session, ["serve"], str(tmp_path / "model"))
        signature = meta_graph.signature_def["serving_default"]
        fetches = [info.name for _, info in sorted(signature.outputs.items())]
        results = session.run(fetches, {signature.inputs["words"].name: ["two", "four"]})
    np.testing.assert_equal(results, [tensor.numpy() for tensor in expected])
