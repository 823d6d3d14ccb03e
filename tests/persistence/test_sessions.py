"""Graphs and sessions of TensorFlow 1 give TensorFlow's results."""

import contextlib
import functools

import numpy as np

from exchange import error_of, exchange_tests
from oracle import program_tests


@contextlib.contextmanager
def session_of(tf, frames=False):
    """A session on a new graph. With `frames`, TensorFlow builds Switch and Merge nodes."""
    v1 = tf.compat.v1
    if frames:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            yield session
    finally:
        v1.enable_control_flow_v2()


def in_session(program):
    """Turns a function of `(tf.compat.v1, session)` into one of `tf`."""

    @functools.wraps(program)
    def run(tf):
        with session_of(tf) as session:
            return program(tf.compat.v1, session)

    return run


@in_session
def feeds_and_fetches_anywhere(v1, session):
    x = v1.placeholder(v1.float32, [None], name="x")
    scale = v1.placeholder_with_default(2.0, [], name="scale")
    middle = v1.multiply(x, scale, name="middle")
    total = v1.reduce_sum(middle, name="total")
    return [
        session.run({"a": [total, middle], "op": total.op, "fed": x}, {x: [1, 2]}),
        session.run("total:0", {"middle:0": [5, 6, 7]}),
        total.eval({x: [1], scale: 10}),
        session.make_callable(total, [x])([3.0]),
    ]


@in_session
def mistakes_in_a_run(v1, session):
    x = v1.placeholder(v1.float32, [2], name="x")
    unset = v1.get_variable("unset", [2])
    with v1.Graph().as_default():
        foreign = v1.constant(1)
    runs = [(x + 1, {}), (x, {x: [1, 2, 3]}), ("absent:0", {}), (x, {"absent:0": 1}), (None, {})]
    runs += [(unset, {}), (foreign, {}), (x, {x: x}), (v1.gather(x, 5), {x: [1, 2]})]
    return [error_of(functools.partial(session.run, *each)) for each in runs]


@in_session
def sparse_and_text_feeds(v1, session):
    sparse, words = v1.sparse_placeholder(v1.int32), v1.placeholder(v1.string, [None])
    value = v1.SparseTensorValue([[0, 1], [1, 0]], [7, 8], [2, 2])
    split = v1.string_split(words)
    dense, parts = session.run(
        [v1.sparse_tensor_to_dense(sparse), split], {sparse: value, words: ["a b", "é"]}
    )
    return dense, tuple(parts)


@in_session
def reference_variables(v1, session):
    count = v1.Variable([1.0, 2.0], name="count", use_resource=False)
    twice = v1.Variable(count.initial_value * 2, name="twice", use_resource=False)
    before = session.run(v1.report_uninitialized_variables())
    session.run(v1.global_variables_initializer())
    added = session.run(v1.assign_add(count, [1.0, 1.0]))
    scattered = session.run(v1.scatter_update(count, [1], [9.0]))
    twice.load([5.0, 6.0])
    with v1.control_dependencies([v1.assign(count, twice)]):
        read = count.read_value()
    return before, added, scattered, session.run(read), count.name, count.op.type


@in_session
def each_session_has_its_own_variables(v1, session):
    count = v1.get_variable("count", initializer=0)
    step = count.assign_add(1)
    with v1.Session() as other:
        for each in (session, other):
            each.run(count.initializer)
        return [each.run(step) for each in (session, session, other)]


@in_session
def variable_scopes(v1, session):
    with v1.variable_scope("outer", initializer=v1.constant_initializer(3.0)) as outer:
        first = v1.get_variable("w", [2], regularizer=v1.reduce_sum)
        with v1.variable_scope(None, "layer"):
            v1.get_variable("w", [1], trainable=False)
        with v1.variable_scope(None, "layer"):
            v1.get_local_variable("seen", [1])
        twice = error_of(lambda: v1.get_variable("w", [2]))
    with v1.variable_scope(outer, reuse=True):
        same = v1.get_variable("w") is first
        absent = error_of(lambda: v1.get_variable("other", [1]))
        misshapen = error_of(lambda: v1.get_variable("w", [3]))
    with v1.variable_scope("outer", reuse=v1.AUTO_REUSE):
        v1.get_variable("w", [2])
        v1.get_variable("new", [1])
    session.run(v1.global_variables_initializer())
    groups = v1.global_variables(), v1.trainable_variables("outer"), v1.local_variables()
    names = [[each.name for each in group] for group in groups]
    penalties = session.run(v1.get_collection(v1.GraphKeys.REGULARIZATION_LOSSES))
    return names, twice, same, absent, misshapen, penalties


@in_session
def templates_share_their_variables(v1, session):
    scaled = v1.make_template("scaled", lambda x: x * v1.get_variable("w", initializer=3.0))
    results = [scaled(1.0), scaled(2.0)]
    session.run(v1.global_variables_initializer())
    return session.run(results), [each.name for each in v1.global_variables()]


@in_session
def names_and_collections(v1, session):
    pair = v1.constant(5, name="five"), v1.constant(6, name="six")
    with v1.name_scope("block"):
        sums = [v1.add(1, 2), v1.add(3, 4), v1.add(*pair, name="last")]
    for each in (*sums, v1.constant(0, name="apart")):
        v1.add_to_collection("kept", each)
    node = session.graph.get_operation_by_name("block/last")
    kept = [each.name for each in v1.get_collection("kept", "block")]
    session.graph.finalize()
    late = error_of(lambda: v1.constant(1))
    return kept, node.type, [each.name for each in node.inputs], late


@in_session
def tables_and_iterators(v1, session):
    pairs = v1.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
    table = v1.lookup.StaticHashTable(pairs, -1)
    words = v1.data.Dataset.from_tensor_slices(["b", "z", "a"]).batch(2)
    iterator = v1.data.make_initializable_iterator(words)
    found = table.lookup(iterator.get_next())
    session.run([v1.tables_initializer(), iterator.initializer])
    return session.run(found), session.run(found), error_of(lambda: session.run(found))


@in_session
def an_iterator_that_starts_by_itself(v1, session):
    numbers = v1.data.Dataset.range(3).map(lambda number: number * 2)
    element = v1.data.make_one_shot_iterator(numbers).get_next()
    with v1.Session() as other:
        return [each.run(element) for each in (session, session, other)]


@in_session
def default_names(v1, session):
    x = v1.placeholder(v1.float32, [2, 2])
    operators = [x + x, x - x, x * x, x / x, x @ x, -x, x > x, x[0]]
    binary = [f(x, x) for f in (v1.add, v1.subtract, v1.multiply, v1.matmul, v1.equal, v1.maximum)]
    unary = [v1.nn.relu, v1.nn.softmax, v1.sigmoid, v1.tanh, v1.argmax, v1.identity, v1.squeeze]
    unary += [v1.reduce_sum, v1.reduce_mean, v1.shape]
    others = [
        v1.reshape(x, [4]),
        v1.concat([x, x], 0),
        v1.cast(x, "int32"),
        v1.nn.bias_add(x, x[0]),
    ]
    return " ".join(each.name for each in (*operators, *binary, *(f(x) for f in unary), *others))


@in_session
def moving_averages(v1, session):
    value = v1.get_variable("value", initializer=1.0)
    averages = v1.train.ExponentialMovingAverage(0.5)
    update = averages.apply([value])
    session.run(v1.global_variables_initializer())
    session.run(value.assign(3.0))
    session.run(update)
    return session.run(averages.average(value)), sorted(averages.variables_to_restore())


def wrapped_functions(tf):
    def accumulate(x):
        total = tf.compat.v1.get_variable("total", initializer=1.0)
        return total.assign_add(tf.multiply(x, 2.0, name="doubled"))

    wrapped = tf.compat.v1.wrap_function(accumulate, [tf.TensorSpec([], name="x")])
    part = wrapped.prune("x:0", "doubled:0")
    return wrapped(tf.constant(1.0)), wrapped(tf.constant(2.0)), part(tf.constant(4.0))


test_session = program_tests(
    [
        feeds_and_fetches_anywhere,
        mistakes_in_a_run,
        sparse_and_text_feeds,
        reference_variables,
        each_session_has_its_own_variables,
        variable_scopes,
        templates_share_their_variables,
        names_and_collections,
        tables_and_iterators,
        an_iterator_that_starts_by_itself,
        default_names,
        moving_averages,
        wrapped_functions,
    ]
)

OPTIMIZERS = {
    "GradientDescent": {},
    "Momentum": {"momentum": 0.9, "use_nesterov": True},
    "Adam": {},
    "Adagrad": {},
    "Adadelta": {},
    "RMSProp": {"centered": True, "momentum": 0.5},
    "Ftrl": {"l1_regularization_strength": 0.01},
    "ProximalAdagrad": {"l2_regularization_strength": 0.1},
}


def training_with(name, resource):
    def train(v1, session):
        rows = v1.Variable([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], name="rows", use_resource=resource)
        weights = v1.Variable([0.5, -0.5], name="weights", use_resource=resource)
        loss = v1.reduce_mean(v1.square(v1.gather(rows, [0, 2, 0]) * weights - 1))
        step = v1.train.get_or_create_global_step()
        rate = v1.train.exponential_decay(0.05, step, 2, 0.5)
        optimizer = getattr(v1.train, f"{name}Optimizer")(rate, **OPTIMIZERS[name])
        update = optimizer.minimize(loss, step)
        session.run(v1.global_variables_initializer())
        for _ in range(3):
            session.run(update)
        return session.run({each.name: each for each in v1.global_variables()})

    train.__name__ = f"{name}_{'resource' if resource else 'reference'}"
    return in_session(train)


test_optimizer = program_tests(
    training_with(name, resource) for name in OPTIMIZERS for resource in (False, True)
)


def linear_model(v1, resource=False):
    x = v1.placeholder(v1.float32, [None, 2], name="x")
    weights = v1.get_variable("weights", initializer=[[1.0], [2.0]], use_resource=resource)
    return x, v1.matmul(x, weights, name="y")


def training_resumed_from_a_meta_graph(writer, reader, folder):
    feed = {"x:0": [[1.0, 2.0], [0.5, -1.0]]}
    v1 = writer.compat.v1
    with session_of(writer) as session:
        update = v1.train.AdamOptimizer(0.1).minimize(v1.nn.l2_loss(linear_model(v1)[1]))
        saver = v1.train.Saver(max_to_keep=2)
        session.run(v1.global_variables_initializer())
        for step in range(3):
            session.run(update, feed)
            saver.save(session, str(folder / "model"), step)
    v1, latest = reader.compat.v1, reader.train.latest_checkpoint(str(folder))
    with session_of(reader) as session:
        v1.train.import_meta_graph(f"{latest}.meta").restore(session, latest)
        session.run(v1.get_collection(v1.GraphKeys.TRAIN_OP), feed)
        values = session.run({each.name: each for each in v1.global_variables()})
    return values, sorted(path.name for path in folder.iterdir())


def a_saver_with_other_names(writer, reader, folder):
    v1, path = writer.compat.v1, str(folder / "model")
    with session_of(writer) as session:
        linear_model(v1, resource=True)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, path, write_meta_graph=False)
    v1 = reader.compat.v1
    with session_of(reader) as session:
        renamed, warm = v1.get_variable("renamed", [2, 1]), v1.get_variable("warm", [2, 1])
        absent = error_of(lambda: v1.train.Saver([renamed]).restore(session, path))
        v1.train.Saver({"weights": renamed}).restore(session, path)
        v1.train.init_from_checkpoint(path, {"weights": warm})
        session.run(warm.initializer)
        return absent, session.run([renamed, warm])


def a_saved_model_of_a_session(writer, reader, folder):
    v1, path = writer.compat.v1, str(folder / "model")
    with session_of(writer) as session:
        x, y = linear_model(v1)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, path, {"x": x}, {"out": y})
    with session_of(reader) as session:
        meta_graph = reader.compat.v1.saved_model.load(session, ["serve"], path)
        signature = meta_graph.signature_def["serving_default"]
        old = session.run(signature.outputs["out"].name, {signature.inputs["x"].name: [[1, 1]]})
    loaded = reader.saved_model.load(path)
    return old, loaded.signatures["serving_default"](reader.ones([1, 2]))


def run_imported(tf, content, fetches, feeds):
    """The values from a serialised graph, in a session and as a function."""
    graph_def = tf.compat.v1.GraphDef.FromString(content)
    with session_of(tf) as session:
        tf.import_graph_def(graph_def, name="")
        in_session = [session.run(fetches, feed) for feed in feeds]
    wrapped = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])
    function = wrapped.prune(list(feeds[0]), fetches)
    return in_session, [function(*map(tf.constant, feed.values())) for feed in feeds]


def a_frozen_session(writer, reader, folder):
    v1 = writer.compat.v1
    with session_of(writer) as session:
        v1.train.AdamOptimizer().minimize(linear_model(v1)[1])
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    results = run_imported(reader, frozen.SerializeToString(), ["y:0"], [{"x:0": [[1.0, 3.0]]}])
    return results, sorted({node.op for node in frozen.node} - {"Identity"})


def an_import_with_mapped_inputs(writer, reader, folder):
    with session_of(writer) as session:
        writer.square(writer.compat.v1.placeholder("float32", name="x"), name="y")
        content = session.graph_def.SerializeToString()
    graph_def = reader.compat.v1.GraphDef.FromString(content)
    with session_of(reader) as session:
        (once,) = reader.import_graph_def(graph_def, {"x": reader.constant(3.0)}, ["y:0"])
        (twice,) = reader.import_graph_def(graph_def, {"x:0": once}, ["y:0"])
        absent = error_of(lambda: reader.import_graph_def(graph_def, return_elements=["z:0"]))
        return session.run(twice), once.name, twice.name, absent


def with_frames(build):
    """A scenario for the graph that `build(v1, x)` makes of Switch and Merge nodes."""

    @functools.wraps(build)
    def scenario(writer, reader, folder):
        with session_of(writer, frames=True) as session:
            x = writer.compat.v1.placeholder("float32", [None], name="x")
            results = writer.nest.flatten(build(writer.compat.v1, x))
            names = [writer.identity(each).name for each in results]
            content = session.graph_def.SerializeToString()
        feeds = [{"x:0": np.float32(row)} for row in ([1.5, 2, 3], [-1.5, 0.5])]
        return run_imported(reader, content, names, feeds)

    return scenario


@with_frames
def nested_branches(v1, x):
    def positive():
        return v1.cond(x[1] > 1, lambda: (x * 2, 1), lambda: (x * 3, 2))

    return v1.cond(x[0] > 0, positive, lambda: (-x, 3))


@with_frames
def a_branch_that_must_not_run(v1, x):
    return v1.cond(v1.size(x) > 2, lambda: v1.gather(x, 2), lambda: 0.0)


@with_frames
def loops_and_branches_in_each_other(v1, x):
    def outer(i, total):
        def inner(j, total):
            return j + 1, v1.cond(x[j] > 0, lambda: total + x[j], lambda: total * 2)

        return i + 1, v1.while_loop(lambda j, _: j <= i, inner, (0, total))[1]

    def loop():
        return v1.while_loop(lambda i, _: i < v1.size(x), outer, (0, 1.0))[1]

    return loop(), v1.cond(x[0] > 0, loop, lambda: 7.0)


@with_frames
def a_loop_that_grows(v1, x):
    shapes = [v1.TensorShape([None])]
    return v1.while_loop(lambda y: v1.size(y) < 7, lambda y: [v1.concat([y, x], 0)], [x], shapes)


@with_frames
def tensor_arrays(v1, x):
    return v1.scan(lambda total, item: total * 0.5 + item, x), v1.map_fn(v1.square, x)


@with_frames
def gradients_of_branches(v1, x):
    return v1.gradients(v1.cond(x[0] > 0, lambda: x * x, lambda: x * 3), x)


@with_frames
def gradients_of_loops(v1, x):
    _, power = v1.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * x), (0, x))
    return power, v1.gradients(power, x)


@with_frames
def gradients_of_tensor_arrays(v1, x):
    return v1.gradients(v1.scan(lambda total, item: v1.tanh(total * item), x), x)


test_exchange = exchange_tests(
    [
        training_resumed_from_a_meta_graph,
        a_saver_with_other_names,
        a_saved_model_of_a_session,
        a_frozen_session,
        an_import_with_mapped_inputs,
        nested_branches,
        a_branch_that_must_not_run,
        loops_and_branches_in_each_other,
        a_loop_that_grows,
        tensor_arrays,
        gradients_of_branches,
        gradients_of_loops,
        gradients_of_tensor_arrays,
    ]
)


def test_a_script_of_tensorflow_1_runs(run_script):
    done = run_script("""
        import tensorflow.compat.v1 as tf
        tf.disable_v2_behavior()

        x = tf.placeholder(tf.float32, [None, 1])
        w = tf.get_variable("w", [x.shape[1].value, 1], initializer=tf.zeros_initializer())
        update = tf.train.GradientDescentOptimizer(0.25).minimize(
            tf.losses.mean_squared_error(3 * x, tf.matmul(x, w))
        )
        with tf.Session() as session:
            tf.global_variables_initializer().run()
            for _ in range(2):
                update.run({x: [[1.0]]})
            print(tf.executing_eagerly(), w.op.type, w.eval().item())
    """)
    assert done.stdout == "False VariableV2 2.25\n"


def test_a_function_is_frozen_by_its_private_name(run_script):
    done = run_script("""
        import tensorflow as tf
        from tensorflow.core.framework import graph_pb2
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        w = tf.Variable(2.0)

        @tf.function(input_signature=[tf.TensorSpec([])])
        def grow(x):
            while x < 10:
                x *= w
            return x

        frozen = convert_variables_to_constants_v2(grow.get_concrete_function())
        w.assign(5.0)
        graph_def = graph_pb2.GraphDef.FromString(frozen.graph.as_graph_def().SerializeToString())
        print(float(frozen(tf.constant(1.0))[0]), 'op: "ReadVariableOp"' in str(graph_def))
    """)
    assert done.stdout == "16.0 False\n"
