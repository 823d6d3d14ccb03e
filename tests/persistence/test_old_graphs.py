"""Graphs that only TensorFlow 1 wrote: their gradients, their old ops, and ops that we lack."""

import functools

import numpy as np
import pytest

import thinflow
from answers import answer
from exchange import exchange_tests
from oracle import program_tests

FEEDS = [np.float32([1.5, 0.5, 0.25]), np.float32([-1.5, 0.5])]


def in_a_branch(v1, x):
    cubes = lambda: v1.reduce_sum(v1.map_fn(lambda item: item**3, x))  # noqa: E731
    return v1.square(v1.cond(x[0] > 0, cubes, lambda: v1.reduce_sum(2 * x)))


def branches(v1, x):
    inner = lambda: v1.cond(x[1] > 1, lambda: x * 2, lambda: v1.sin(x) * x)  # noqa: E731
    return v1.cond(x[0] > 0, inner, lambda: v1.ones_like(x)) * x


def two_loops(v1, x):
    first = v1.scan(lambda total, item: v1.tanh(total * item + x[0]), x)
    return v1.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * x), (0, first))[1] + first


def branch_in_a_loop(v1, x):
    return v1.map_fn(lambda item: v1.cond(item > 0.3, lambda: item * x[0], lambda: -item), x)


def pieces(v1, x):
    array = v1.TensorArray("float32", 2, infer_shape=False).split(x * x, [1, v1.size(x) - 1])
    return array.concat() * x


@functools.cache
def written(build, with_gradient):
    """The graph as TensorFlow writes it with Switch and Merge nodes, and its results."""

    def question(tf):
        v1 = tf.compat.v1
        v1.disable_control_flow_v2()
        try:
            with tf.Graph().as_default() as graph, v1.Session() as session:
                x = v1.placeholder("float32", [None], "x")
                y = tf.identity(build(v1, x), "y")
                forward = graph.as_graph_def()
                slope = tf.identity(tf.gradients(y, x)[0], "slope")
                content = (graph.as_graph_def() if with_gradient else forward).SerializeToString()
                return content, [session.run([y, slope], {x: each}) for each in FEEDS]
        finally:
            v1.enable_control_flow_v2()

    content, expected = answer(question)
    return thinflow.compat.v1.GraphDef.FromString(content), expected


def check(graph_def, expected, differentiate):
    tf = thinflow
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x, y = tf.import_graph_def(graph_def, return_elements=["x:0", "y:0"], name="")
        slope = tf.gradients(y, x)[0] if differentiate else graph.get_tensor_by_name("slope:0")
        for feed, results in zip(FEEDS, expected, strict=True):
            for ours, theirs in zip(session.run([y, slope], {x: feed}), results, strict=True):
                np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6)


GRAPHS = pytest.mark.parametrize(
    "build", [in_a_branch, branches, two_loops, branch_in_a_loop, pieces]
)


@GRAPHS
@pytest.mark.parametrize("ours", [False, True], ids=["their_gradient", "our_gradient"])
def test_gradients_in_a_session(build, ours):
    check(*written(build, not ours), differentiate=ours)


@GRAPHS
def test_gradients_under_a_tape(build):
    tf = thinflow
    graph_def, expected = written(build, False)
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])
    function = whole.prune("x:0", "y:0")
    for feed, (_, slope) in zip(FEEDS, expected, strict=True):
        with tf.GradientTape() as tape:
            tape.watch(x := tf.constant(feed))
            y = function(x)
        np.testing.assert_allclose(tape.gradient(y, x), slope, 1e-5, 1e-6)


def with_string_handles(graph_def):
    """The graph with the second version of the array ops, whose flows start as constants."""
    old, handles, flows = type(graph_def)(), set(), {}
    for node in graph_def.node:
        copy = old.node.add()
        copy.CopyFrom(node)
        copy.input[:] = [flows.get(name, name) for name in node.input]
        if node.op in ("TensorArrayV3", "TensorArrayGradV3"):
            copy.attr.pop("identical_element_shapes", None)
            handles.add(node.name)
            flow = old.node.add(name=f"{node.name}/flow", op="Const", input=[f"^{node.name}"])
            flow.attr["dtype"].type = flow.attr["value"].tensor.dtype = 1
            flows[f"{node.name}:1"] = flow.name
        elif node.input and node.input[0].partition(":")[0] in handles and "Array" not in node.op:
            handles.add(node.name)
            copy.attr["T"].type = 7
        if node.op.startswith("TensorArray"):
            copy.op = node.op.replace("V3", "V2")
    return old


@pytest.mark.parametrize("ours", [False, True], ids=["their_gradient", "our_gradient"])
@pytest.mark.parametrize("build", [two_loops, pieces])
def test_the_second_version_of_tensor_arrays(build, ours):
    graph_def, expected = written(build, not ours)
    check(with_string_handles(graph_def), expected, differentiate=ours)


@pytest.mark.parametrize("fetch", ["odd:0", "odd:1", "odd", "after:0"])
def test_a_missing_op_is_reported_by_its_own_name(fetch):
    tf = thinflow
    graph_def = tf.compat.v1.GraphDef()
    graph_def.node.add(name="odd", op="NoSuchOp")
    if fetch == "after:0":
        graph_def.node.add(name="after", op="Neg", input=["odd:2"]).attr["T"].type = 3
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        with pytest.raises(tf.errors.UnimplementedError, match="NoSuchOp"):
            session.run(fetch)


def a_checkpoint_in_one_file(writer, reader, folder):
    path, table = str(folder / "old"), np.arange(12, dtype="float32").reshape(4, 3)
    data = [table[:1], table[1:], np.int64(7), [b"a", b"bc"]]
    slices = ["4 3 0,1:-", "4 3 1,3:-", "", ""]
    names = ["table", "table", "step", "words"]
    writer.raw_ops.SaveSlices(
        filename=path, tensor_names=names, shapes_and_slices=slices, data=data
    )
    writer.raw_ops.Save(filename=f"{path}2", tensor_names=["table"], data=[table])
    kinds = {"table": "float32", "step": "int64", "words": "string"}
    found = [
        reader.raw_ops.Restore(file_pattern=path, tensor_name=k, dt=v) for k, v in kinds.items()
    ]
    return found, reader.train.load_variable(f"{path}2", "table")


def a_function_that_a_server_batches(writer, reader, folder):
    model = writer.Module()
    model.scale = writer.Variable(3.0)
    spec = writer.TensorSpec([None, 2])
    inner = writer.function(lambda x: x * model.scale).get_concrete_function(spec)

    def batched(x):
        limits = {"num_batch_threads": 1, "max_batch_size": 8, "batch_timeout_micros": 10}
        tensors = {"in_tensors": [x], "captured_tensors": inner.captured_inputs}
        return writer.raw_ops.BatchFunction(f=inner, Tout=[x.dtype], **tensors, **limits)

    model.call = writer.function(batched, [spec])
    writer.saved_model.save(model, str(folder))
    loaded = reader.saved_model.load(str(folder))
    return loaded.call(np.float32([[1, 2]]))


test_exchange = exchange_tests([a_checkpoint_in_one_file, a_function_that_a_server_batches])


def through(tf, op, source=None, spec=None, **given):
    """The elements of an old dataset op. They are int64 scalars unless `spec` says otherwise."""
    source = tf.data.Dataset.range(7) if source is None else source
    spec = spec or tf.TensorSpec([], tf.int64)
    flat = [
        each if isinstance(each, tf.TensorSpec) else tf.TensorSpec(None, tf.variant)
        for each in tf.nest.flatten(spec)
    ]
    given["output_shapes"] = [each.shape for each in flat]
    if op != "PaddedBatchDataset":
        given["output_types"] = [each.dtype for each in flat]
    variant = getattr(tf.raw_ops, op)(
        input_dataset=tf.data.experimental.to_variant(source), **given
    )
    options = tf.data.Options()  # TensorFlow cannot rewrite a pipeline of the oldest ops.
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    return list(tf.data.experimental.from_variant(variant, spec).with_options(options))


def function(tf, body):
    concrete = tf.function(body).get_concrete_function(tf.TensorSpec([], tf.int64))
    return {"f": concrete, "other_arguments": []}


def rows(tf):
    return tf.TensorSpec([None], tf.int64)


def interleaved(tf, op, **given):
    inner = function(tf, lambda n: tf.data.experimental.to_variant(tf.data.Dataset.range(n)))
    return through(tf, op, **inner, cycle_length=2, block_length=2, **given)


def parsed(tf):
    def example(count):
        feature = tf.train.Feature(int64_list=tf.train.Int64List(value=range(count)))
        features = tf.train.Features(feature={"c": feature, "a": feature})
        return tf.train.Example(features=features).SerializeToString()

    spec = (
        tf.RaggedTensorSpec([None, None], tf.int64, 1),
        tf.TensorSpec([None], tf.float32),
        tf.SparseTensorSpec([None, None], tf.int64),
    )
    return through(
        tf,
        "ParseExampleDatasetV2",
        tf.data.Dataset.from_tensor_slices([example(n) for n in (2, 0, 3)]).batch(2),
        spec,
        num_parallel_calls=1,
        **{"dense_keys": ["b"], "dense_defaults": [0.5], "dense_shapes": [[]]},
        **{"sparse_keys": ["c"], "sparse_types": [tf.int64], "ragged_keys": ["a"]},
        **{"ragged_value_types": [tf.int64], "ragged_split_types": [tf.int64]},
    )


def table_from_a_dataset(tf):
    handle = tf.raw_ops.AnonymousHashTable(key_dtype=tf.string, value_dtype=tf.int64)
    pairs = tf.data.Dataset.from_tensor_slices((["x", "y"], np.int64([4, 5])))
    variant = tf.data.experimental.to_variant(pairs)
    tf.raw_ops.InitializeTableFromDataset(table_handle=handle, dataset=variant)
    missing = np.int64(-1)
    return tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=["y", "z"], default_value=missing)


test_datasets = program_tests(
    [
        *(parsed, table_from_a_dataset),
        lambda tf: through(tf, "BatchDataset", spec=rows(tf), batch_size=3),
        lambda tf: through(tf, "ShuffleDataset", buffer_size=4, seed=1, seed2=2),
        lambda tf: through(tf, "ShuffleAndRepeatDataset", buffer_size=9, seed=1, seed2=2, count=1),
        lambda tf: through(tf, "CacheDataset", filename=""),
        lambda tf: through(tf, "ModelDataset"),
        lambda tf: through(tf, "OptimizeDataset", optimizations=["noop_elimination"]),
        lambda tf: through(tf, "PrivateThreadPoolDataset", num_threads=2),
        lambda tf: through(
            tf, "ParallelMapDataset", **function(tf, tf.square), num_parallel_calls=2
        ),
        lambda tf: interleaved(tf, "ParallelInterleaveDatasetV2", num_parallel_calls=2),
        lambda tf: through(
            tf,
            "MapAndBatchDataset",
            spec=rows(tf),
            **function(tf, tf.square),
            batch_size=3,
            num_parallel_calls=1,
            drop_remainder=True,
        ),
        lambda tf: through(
            tf,
            "PaddedBatchDataset",
            tf.data.Dataset.range(3).map(tf.range),
            tf.TensorSpec([None, None], tf.int64),
            batch_size=2,
            padded_shapes=[np.int64([-1])],
            padding_values=[np.int64(9)],
        ),
    ]
)
