"""Gradients of a node's own stay with it through a `GraphDef` and a SavedModel."""

import uuid

import numpy as np
import pytest

import thinflow
from oracle import program_tests


def registered(tf):
    """The name of a new gradient, which uses its node."""
    name = f"Scaled{uuid.uuid4().hex}"
    tf.RegisterGradient(name)(lambda op, upstream: upstream * op.inputs[0] * op.outputs[0])
    return name


def written(tf, function, overrides=None):
    with tf.Graph().as_default() as graph, graph.gradient_override_map(overrides or {}):
        tf.add(function(tf.compat.v1.placeholder(tf.float32, [2], "x")), 0, "y")
    return graph.as_graph_def()


def imported_gradient(tf, graph_def, overrides=None):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        with graph.gradient_override_map(overrides or {}):
            x, y = tf.import_graph_def(graph_def, return_elements=["x:0", "y:0"])
        return session.run(tf.gradients(y, x), {x: [-1, 3]})


def clipped(tf):
    return tf.custom_gradient(lambda x: (x * 5, lambda upstream: upstream * 0.25))


test_graph_defs = program_tests(
    [
        lambda tf: imported_gradient(tf, written(tf, tf.exp, {"Exp": registered(tf)})),
        lambda tf: imported_gradient(tf, written(tf, tf.exp), {"Exp": registered(tf)}),
        lambda tf: imported_gradient(tf, written(tf, tf.sign, {"Sign": "Identity"})),
        lambda tf: imported_gradient(tf, written(tf, tf.floor), {"Floor": "Identity"}),
        lambda tf: imported_gradient(tf, written(tf, tf.exp, {"Exp": "NeverRegistered"})),
        lambda tf: imported_gradient(tf, written(tf, clipped(tf))),
    ]
)


@pytest.mark.parametrize("saved", [True, False])
def test_an_override_in_a_saved_model(tmp_path, saved):
    tf = thinflow
    name = registered(tf)

    def square(x):
        with tf.compat.v1.get_default_graph().gradient_override_map({"Square": name}):
            return tf.square(x)

    model = tf.Module()
    model.square = tf.function(square, [tf.TensorSpec([2])])
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=saved)
    tf.saved_model.save(model, tmp_path, options=options)
    # A saved gradient needs no registration in the process that loads it.
    assert (name.encode() in (tmp_path / "saved_model.pb").read_bytes()) != saved
    x = tf.constant([-1.0, 3.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.saved_model.load(tmp_path).square(x)
    np.testing.assert_array_equal(tape.gradient(y, x), [-1, 27])
