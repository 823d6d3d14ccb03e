"""Variables, and the ops that update them."""

import copy
import pickle

import numpy as np
import pytest

from oracle import assert_same_outcome, floats, program_tests


def _slices(tf, values, indices):
    return tf.IndexedSlices(tf.constant(values), tf.constant(indices))


def updates(tf):
    v = tf.Variable(floats(4, 2), name="weights")
    before = v.read_value()
    v.assign_add(tf.ones([4, 2])).assign_sub(floats(4, 2))
    v[1:3, 0].assign([7.0, 8.0])
    v[::-2].assign(floats(2, 2))
    seen = [before, v.value(), v.name, v.trainable, v.sparse_read([3, 3]), v.gather_nd([[0, 1]])]
    for kind in ("add", "sub", "mul", "div", "min", "max", "update"):
        rows = [3, 0, 1] if kind == "update" else [3, 0, 3]
        seen.append(getattr(v, f"scatter_{kind}")(_slices(tf, floats(3, 2), rows)).value())
    for kind in ("add", "sub", "update", "min", "max"):
        seen.append(getattr(v, f"scatter_nd_{kind}")([[1, 0], [2, 1]], floats(2)).value())
    v.batch_scatter_update(_slices(tf, floats(4, 1), [[0], [1], [1], [0]]))
    return seen, v


def traced_updates(tf):
    v = tf.Variable(floats(4, 2))

    @tf.function
    def step(rows, values):
        before = v.read_value()
        v.scatter_add(tf.IndexedSlices(values, rows))
        v[rows[0]].assign(values[1])
        v.scatter_nd_sub(rows[:, None], values)
        return before, v.assign(v * 2)

    return [step(tf.constant([3, 1, 3]), floats(3, 2)) for _ in range(2)], v


def changing_shape(tf):
    v = tf.Variable([1], shape=tf.TensorShape(None))
    v.assign([[1, 2]])
    return v, v.shape, repr(v)


def gradients(tf):
    v = tf.Variable(floats(4, 2))
    with tf.GradientTape(persistent=True) as tape:
        results = tf.gather(v, [1, 1, 3]), tf.gather_nd(v, [[0, 1]]), v[1:], tf.gather(v, 1, axis=1)
    return [tape.gradient(result, v) for result in results]


def copies(tf):
    v = tf.Variable([1.0, 2.0], name="v", trainable=False)
    made = [copy.deepcopy(v), pickle.loads(pickle.dumps(v))]
    tensor = pickle.loads(pickle.dumps(tf.constant([b"a"])))
    v.assign([3.0, 4.0])
    return made, [(each.name, each.trainable) for each in made], tensor, copy.deepcopy(tensor)


def creator_scope(tf):
    def frozen(create, **arguments):
        return create(**{**arguments, "trainable": False})

    with tf.variable_creator_scope(frozen):
        return tf.Variable(1.0).trainable


test_variable = program_tests(
    [
        updates,
        traced_updates,
        changing_shape,
        gradients,
        copies,
        creator_scope,
        lambda tf: [repr(tf.Variable(x)) for x in (1.5, [[1, 2], [3, 4]], "text", [True])],
        lambda tf: tf.Variable(lambda: tf.ones([2]), dtype="float32").numpy(),
        lambda tf: tf.Variable(tf.Variable([1, 2])),
        lambda tf: [int(tf.Variable(3)), float(tf.Variable(0.5)), list(tf.Variable([1, 2]))],
        lambda tf: np.asarray(tf.Variable([1.0])) + 1,
        lambda tf: tf.Variable([1.0]).assign([1.0, 2.0]),
        lambda tf: tf.Variable([1.0]).assign_add([1.0, 2.0]),
        lambda tf: tf.Variable([1.0]).assign(tf.constant([1])),
        lambda tf: tf.Variable([1]).assign([1.5]),
        lambda tf: tf.Variable([1.0]).scatter_add(_slices(tf, [1.0], [1])),
        lambda tf: tf.Variable([7, -7]).scatter_div(_slices(tf, [2, 2], [0, 1])).value(),
        lambda tf: tf.Variable(None),
        lambda tf: tf.Variable([1.0], shape=[2]),
        lambda tf: {tf.Variable(1): 1},
    ]
)

# For each step: its variables, its scalars, and its flag.
STEPS = {
    "GradientDescent": ("var", "alpha", None),
    "ProximalGradientDescent": ("var", "alpha l1 l2", None),
    "Momentum": ("var accum", "lr momentum", "use_nesterov"),
    "KerasMomentum": ("var accum", "lr momentum", "use_nesterov"),
    "Adagrad": ("var accum", "lr", "update_slots"),
    "AdagradV2": ("var accum", "lr epsilon", "update_slots"),
    "ProximalAdagrad": ("var accum", "lr l1 l2", None),
    "AdagradDA": ("var gradient_accumulator gradient_squared_accumulator", "lr l1 l2", None),
    "Adadelta": ("var accum accum_update", "lr rho epsilon", None),
    "RMSProp": ("var ms mom", "lr rho momentum epsilon", None),
    "CenteredRMSProp": ("var mg ms mom", "lr rho momentum epsilon", None),
    "Ftrl": ("var accum linear", "lr l1 l2 lr_power", "multiply_linear_by_lr"),
    "FtrlV2": ("var accum linear", "lr l1 l2 l2_shrinkage lr_power", "multiply_linear_by_lr"),
    "Adam": ("var m v", "beta1_power beta2_power lr beta1 beta2 epsilon", "use_nesterov"),
    "AdamWithAmsgrad": ("var m v vhat", "beta1_power beta2_power lr beta1 beta2 epsilon", None),
    "AdaMax": ("var m v", "beta1_power lr beta1 beta2 epsilon", None),
    "AddSign": ("var m", "lr alpha sign_decay beta", None),
    "PowerSign": ("var m", "lr logbase sign_decay beta", None),
}
DENSE_ONLY = ("GradientDescent", "Adam", "AdamWithAmsgrad", "AdaMax", "AddSign", "PowerSign")
STEP_OPS = [f"ResourceApply{name}" for name in STEPS]
STEP_OPS += [f"ResourceSparseApply{name}" for name in STEPS if name not in DENSE_ONLY]


@pytest.mark.parametrize("op", STEP_OPS)
def test_optimizer_step(op):
    names, scalars, flag = STEPS[op.partition("Apply")[2]]

    def program(tf):
        variables = {name: tf.Variable(floats(4, 3, low=0.5, high=0.7)) for name in names.split()}
        given = {name: floats(low=0.2, high=0.6) for name in scalars.split()}
        given |= {"lr_power": -0.4} if "lr_power" in given else {}
        given |= {"global_step": 3} if op.endswith("DA") else {}
        given |= {"indices": [3, 0, 3, 1]} if "Sparse" in op else {}
        given["delta" if op.endswith("Descent") and "Sparse" not in op else "grad"] = floats(4, 3)

        def step(**flags):
            handles = {name: variable.handle for name, variable in variables.items()}
            getattr(tf.raw_ops, op)(**handles, **given, **flags)

        step(**({flag: False} if flag else {}))
        tf.function(step, autograph=False)(**({flag: True} if flag else {}))
        return variables

    assert_same_outcome(program)
