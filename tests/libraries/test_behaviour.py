"""What libraries rely on in TensorFlow's public classes and private functions."""

import functools
import importlib
import pickle
import tempfile

import numpy as np

import thinflow
from oracle import program_tests
from thinflow.dropin import private as tables


def private(tf, path):
    if tf.__name__ == "thinflow":
        return tables.module(path)
    return importlib.import_module(f"tensorflow.{path}")


def an_eager_tensor_converts_to_one_of_the_graph(tf):
    outside, seen = tf.constant([1.0, 2.0]), []

    @tf.function
    def doubled():
        with tf.GradientTape() as tape:
            tape.watch(outside)
            inside = tf.convert_to_tensor(outside)
            result = inside * 2
        seen.extend([tf.is_symbolic_tensor(inside), tf.get_static_value(inside)])
        return tape.gradient(result, outside)

    return doubled(), seen


def a_subclass_may_use_any_plain_private_name(tf):
    module = tf.Module()
    module._variables, module._dependencies, module._own = [tf.Variable(1.0)], [], 3
    return module.variables, list(tf.train.TrackableView.children(module))


def the_graphs_around_a_function_end_with_the_default_one(tf):
    graph = tf.function(lambda: tf.constant(1)).get_concrete_function().graph
    outer = graph.outer_graph
    is_function = [isinstance(each, tf.__internal__.FuncGraph) for each in (graph, outer)]
    return outer is tf.compat.v1.get_default_graph(), hasattr(outer, "outer_graph"), is_function


def a_variable_argument_keeps_its_attributes(tf):
    variable, seen = tf.Variable(1.0, name="weight"), []
    variable.note = "kept"

    @tf.function(experimental_attributes={"api_implements": "bump"})
    def bump(given):
        seen.append((given.name, given.note, given._unique_id == variable._unique_id))
        given.assign_add(1.0)

    bump(variable)
    bump(other := tf.Variable(5.0))
    return seen, variable, other


def a_node_gives_its_attributes_as_messages(tf):
    with tf.Graph().as_default():
        value = tf.constant([1, 2]).op.get_attr("value")
        shape = tf.compat.v1.placeholder(tf.int32, [None, 3]).op.get_attr("shape")
    return tf.make_ndarray(value), [axis.size for axis in shape.dim]


def a_checkpoint_of_a_graph_goes_through_a_session(tf):
    with tempfile.TemporaryDirectory() as folder, tf.compat.v1.Session(graph=tf.Graph()) as session:
        kept, added = tf.Variable(1.0), tf.Variable(7.0)
        session.run(kept.initializer)
        session.run(kept.assign(3.0))
        path = tf.train.Checkpoint(kept=kept).save(f"{folder}/c")
        session.run(kept.assign(0.0))
        status = tf.train.Checkpoint(kept=kept, added=added).restore(path)
        before = session.run(kept)
        status.initialize_or_restore()
        return path.removeprefix(folder), before, session.run([kept, added])


def an_optimizer_gets_its_slots_when_it_is_restored(tf):
    def checkpoint():
        optimizer = tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)
        return tf.train.Checkpoint(weight=tf.Variable(1.0), optimizer=optimizer)

    saved, restored = checkpoint(), checkpoint()
    saved.optimizer.apply_gradients([(tf.constant(2.0), saved.weight)])
    with tempfile.TemporaryDirectory() as folder:
        restored.restore(saved.save(f"{folder}/c"))
    return restored.optimizer.get_slot(restored.weight, "momentum")


def a_test_case_evaluates_composite_tensors(tf):
    sparse, ragged = tf.sparse.from_dense([0, 3]), tf.ragged.constant([[1], [2, 3]])
    values = tf.test.TestCase().evaluate([sparse, ragged])
    return values[0].values, values[1].to_list()


def tuples_of_layers_have_their_weights(tf):
    inner = tf.Module()
    inner.weight = tf.Variable(2.0)
    wrapped = tf.__internal__.tracking.wrap((inner.weight, [tf.Variable(3.0)]))
    return wrapped.trainable_weights, isinstance(wrapped, tuple), len(tf.nest.flatten(wrapped))


def a_linear_operator_passes_through_a_function(tf):
    scale = tf.linalg.LinearOperatorDiag([1.0, 2.0], is_non_singular=True)
    whole = tf.linalg.LinearOperatorBlockDiag([scale, tf.linalg.LinearOperatorIdentity(1)])
    inverse = tf.function(lambda operator: operator.inverse())(whole)
    return inverse.to_dense(), tf.nest.flatten(scale, expand_composites=True)


def decorators_are_looked_through(tf):
    decorator, inspect = (private(tf, f"python.util.tf_{n}") for n in ("decorator", "inspect"))

    def target(a, b=2):
        return a + b

    wrapper = decorator.make_decorator(target, lambda *args: target(*args))
    specs = [inspect.getfullargspec(each) for each in (tf.function(wrapper), tf.reshape)]
    found = [(spec.args, spec.annotations) for spec in specs]
    return found, decorator.unwrap(wrapper)[1] is target, inspect.getcallargs(wrapper, 1)


def partial_loading_fills_the_given_objects(tf):
    saved = tf.Module()
    saved.child = tf.Module()
    saved.child.weight = tf.Variable(4.0)
    saved.read = tf.function(lambda: saved.child.weight * 2, input_signature=[])
    own = tf.Variable(0.0)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(saved, folder)
        filters = {"root": None, "root.child.weight": (own, setattr)}
        root = tf.__internal__.saved_model.load_partial(folder, filters)["root"]
    own.assign_add(1.0)
    return root.read()


def a_gradient_is_replaced_for_a_while(tf):
    entry = private(tf, "python.framework.ops")._gradient_registry._registry["Tanh"]
    own = entry["type"]

    def slope():
        with tf.GradientTape() as tape:
            tape.watch(x := tf.constant(0.5))
            y = tf.tanh(x)
        return tape.gradient(y, x)

    entry["type"] = lambda op, upstream: 3 * own(op, upstream)
    try:
        replaced = slope()
    finally:
        entry["type"] = own
    return replaced, slope()


def a_frozen_graph_is_folded_and_pruned(tf):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], name="x")
        tf.multiply(x, tf.sqrt(tf.constant([4.0, 9.0])), name="y")
        tf.exp(x)
    meta_graph = private(tf, "core.protobuf.meta_graph_pb2").MetaGraphDef()
    meta_graph.graph_def.CopyFrom(graph.as_graph_def())
    meta_graph.collection_def["train_op"].node_list.value.append("y:0")
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers[:] = ["constfold", "dependency"]
    config.graph_options.rewrite_options.min_graph_nodes = -1
    folded = private(tf, "python.grappler.tf_optimizer").OptimizeGraph(config, meta_graph)
    constants = [tf.make_ndarray(n.attr["value"].tensor) for n in folded.node if n.op == "Const"]
    return sorted(node.op for node in folded.node), constants


def several_tensors_are_reduced_together(tf):
    xla = private(tf, "compiler.tf2xla.python.xla")
    first = [tf.constant(0.0), tf.constant(-9.0)]
    join = tf.function(lambda a, b: (a[0] + b[0], tf.maximum(a[1], b[1])))
    values = tf.reshape(tf.range(30.0), [2, 5, 3])

    @tf.function(jit_compile=True)
    def reduced():
        block = xla.dynamic_slice(values, [1, 4, 0], [1, 2, 3])
        joiner = join.get_concrete_function(first, first)
        return xla.variadic_reduce([values, -values], first, [1], joiner), block

    return reduced()


def nests_with_paths(tf):
    nest, value = private(tf, "python.util.nest"), {"b": [1, (2, 3)], "a": 4}
    return (
        nest.map_structure_with_paths(lambda path, leaf: f"{path}={leaf}", value),
        nest.flatten_with_tuple_paths_up_to({"a": 0, "b": [0, 0]}, value),
        nest.get_traverse_shallow_structure(lambda part: not isinstance(part, tuple), value),
        private(tf, "python.data.util.nest").flatten(value),
    )


def a_bounded_spec_is_encoded(tf):
    spec = private(tf, "python.framework.tensor_spec").BoundedTensorSpec([2], tf.int32, 0, [3, 4])
    coder = private(tf, "python.saved_model.nested_structure_coder")
    again = coder.decode_proto(coder.encode_structure(spec))
    return again == spec, again.maximum, spec.is_compatible_with(tf.constant([9, 9]))


def an_average_is_unbiased(tf):
    average = tf.Variable([0.0, 0.0])
    tf.__internal__.train.assign_moving_average(average, tf.constant([2.0, 4.0]), 0.9)
    return average


def complex_variables_are_optimised(tf):
    variable = tf.Variable(np.array([1 + 2j], np.complex64))
    step = functools.partial(tf.constant, dtype=tf.complex64)
    tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=step(0.5), delta=step([1j]))
    return variable


test_as_in_tensorflow = program_tests(
    [
        an_eager_tensor_converts_to_one_of_the_graph,
        a_subclass_may_use_any_plain_private_name,
        the_graphs_around_a_function_end_with_the_default_one,
        a_variable_argument_keeps_its_attributes,
        a_node_gives_its_attributes_as_messages,
        a_checkpoint_of_a_graph_goes_through_a_session,
        an_optimizer_gets_its_slots_when_it_is_restored,
        a_test_case_evaluates_composite_tensors,
        tuples_of_layers_have_their_weights,
        a_linear_operator_passes_through_a_function,
        decorators_are_looked_through,
        partial_loading_fills_the_given_objects,
        a_gradient_is_replaced_for_a_while,
        a_frozen_graph_is_folded_and_pruned,
        several_tensors_are_reduced_together,
        nests_with_paths,
        a_bounded_spec_is_encoded,
        an_average_is_unbiased,
        complex_variables_are_optimised,
        lambda tf: tf.distribute.get_strategy().experimental_run(lambda: tf.constant(1)),
        lambda tf: tf.DeviceSpec.from_string(None).to_string(),
        lambda tf: {1: "found"}[tf.float32],
        lambda tf: tf.__internal__.ops.broadcast_weights([[1.0], [2.0]], tf.ones([2, 3])),
        lambda tf: tf.__internal__.ops.broadcast_weights([1.0, 2.0, 3.0], tf.ones([2, 3])),
        lambda tf: private(tf, "python.ops.distributions.util").gen_new_seed(7, "salt"),
    ]
)


def test_a_spec_is_pickled_without_naming_tensorflow():
    spec = thinflow.TensorSpec([None, 2], thinflow.int64, "x")
    pickled = pickle.dumps(spec)
    assert b"tensorflow" not in pickled and pickle.loads(pickled) == spec


def test_k_means_starts_from_points_that_lie_far_apart():
    points = np.float32([[0], [0.1], [50], [50.1], [-50], [-50.1]])
    start = tables.module("python.ops.clustering_ops").kmeans_plus_plus_initialization
    assert sorted(np.round(start(points, 3, 1, -1)[:, 0])) == [-50, 0, 50]


def test_a_deprecated_argument_is_reported_once(caplog):
    deprecation = tables.module("python.util.deprecation")
    function = deprecation.deprecated_args(None, "Use b.", "a")(lambda a=None, b=None: b)
    with deprecation.silence():
        function(a=1)
    assert function(b=2) == 2 and not caplog.messages
    function(1), function(a=1)
    assert len(caplog.messages) == 1 and "Use b." in caplog.messages[0]
