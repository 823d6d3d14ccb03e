"""Tensor lists, `TensorArray`, and the arrays of TensorFlow 1 graphs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import thinflow as tf
from oracle import assert_same_outcome, floats, program_tests
from thinflow.core import dtypes
from thinflow.core.shapes import SCALAR
from thinflow.ops.state.tensor_list import TensorList

FLOAT = {"element_dtype": "float32"}


def _stacked(ops, handle):
    return ops.TensorListStack(input_handle=handle, element_shape=[2], **FLOAT)


def _from(ops, x):
    return ops.TensorListFromTensor(tensor=x, element_shape=[2])


def push_and_pop(ops, x):
    made = ops.EmptyTensorList(element_shape=-1, max_num_elements=-1, **FLOAT)
    for row in range(3):
        made = ops.TensorListPushBack(input_handle=made, tensor=x[row])
    made, last = ops.TensorListPopBack(input_handle=made, element_shape=-1, **FLOAT)
    return _stacked(ops, made) * last


def get_and_set(ops, x):
    made = _from(ops, x)
    item = ops.TensorListGetItem(input_handle=made, index=1, element_shape=-1, **FLOAT)
    made = ops.TensorListSetItem(input_handle=made, index=0, item=item * item)
    grown = {"resize_if_index_out_of_bounds": True}
    return _stacked(ops, ops.TensorListSetItem(input_handle=made, index=4, item=item, **grown))


def resize(ops, x):
    made = ops.TensorListResize(input_handle=_from(ops, x), size=2)
    return _stacked(ops, ops.TensorListResize(input_handle=made, size=40))


def scatter_and_gather(ops, x):
    made = ops.TensorListScatterV2(tensor=x, indices=[4, 0, 2], element_shape=[2], num_elements=6)
    made = ops.TensorListScatterIntoExistingList(input_handle=made, tensor=x[:1] * 3, indices=[2])
    return ops.TensorListGather(input_handle=made, indices=[2, 1, 4], element_shape=[2], **FLOAT)


def split_and_concat(ops, x):
    made = ops.TensorListSplit(tensor=x, element_shape=[-1, 2], lengths=[1, 0, 2])
    return ops.TensorListConcat(input_handle=made, **FLOAT)[0] * x


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    "body", [push_and_pop, get_and_set, resize, scatter_and_gather, split_and_concat]
)
def test_list_ops(body, traced):
    def program(tf):
        def with_gradient(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                result = body(tf.raw_ops, x)
                loss = result * result
            return result, tape.gradient(loss, x)

        run = tf.function(with_gradient, autograph=False) if traced else with_gradient
        return run(tf.constant(floats(3, 2)))

    assert_same_outcome(program)


def test_an_item_gathered_twice_gets_both_gradients():
    x = tf.ones([3, 2])
    with tf.GradientTape() as tape:
        tape.watch(x)
        made = _from(tf.raw_ops, x)
        rows = tf.raw_ops.TensorListGather(
            input_handle=made, indices=[2, 0, 2], element_shape=[2], **FLOAT
        )
    assert tape.gradient(rows, x).numpy().tolist() == [[1, 1], [0, 0], [2, 2]]


def _reserved(tf, shape=-1):
    return tf.raw_ops.TensorListReserve(element_shape=shape, num_elements=2, **FLOAT)


def _get(tf, handle, index):
    return tf.raw_ops.TensorListGetItem(input_handle=handle, index=index, element_shape=-1, **FLOAT)


test_list_edges = program_tests(
    [
        lambda tf: _get(tf, _reserved(tf, [3]), 1),
        lambda tf: _get(tf, _reserved(tf, [3]), 2),
        lambda tf: _get(tf, _reserved(tf), 0),
        lambda tf: tf.raw_ops.TensorListSetItem(input_handle=_reserved(tf, [3]), index=0, item=1.0),
        lambda tf: tf.raw_ops.TensorListSetItem(input_handle=_reserved(tf), index=0, item=1),
        lambda tf: tf.raw_ops.TensorListLength(input_handle=_reserved(tf)),
        lambda tf: _stacked(tf.raw_ops, _from(tf.raw_ops, floats(0, 2))),
        lambda tf: _stacked(tf.raw_ops, tf.zeros_like(_from(tf.raw_ops, floats(3, 2)))),
    ]
)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 1100)), max_size=20))
def test_a_tensor_list_acts_as_a_python_list(edits):
    ours, model = TensorList(dtypes.int64, SCALAR), []
    for writes, number in edits:
        before, kept = ours, list(model)
        model += [None] * (number + writes - len(model))
        if writes:
            ours, model[number] = ours.set(number, np.array(number)), number
        else:
            ours, model = ours.resized(number), model[:number]
        assert ours.items() == model
        assert before.items() == kept


def writes(tf):
    made = tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False)
    made = made.write(0, [1.0, 2.0]).write(2, floats(2))
    made = made.scatter([3], floats(1, 2))
    results = made.stack(), made.read(1), made.gather([3, 0]), made.concat(), made.size()
    return results, [result.shape.as_list() for result in results], made.element_shape.as_list()


def unstacks(tf):
    made = tf.TensorArray(tf.int32, 3).unstack([[1, 2], [3, 4], [5, 6]])
    return made.stack(), made.stack().shape.as_list(), made.read(2)


def splits(tf):
    made = tf.TensorArray(tf.float32, 2, infer_shape=False).split(floats(3, 2), [2, 1])
    return made.concat(), made.read(1)


def loops(tf):
    x = tf.constant(floats(4, 2))
    with tf.GradientTape() as tape:
        tape.watch(x)
        source = tf.TensorArray(tf.float32, 4).unstack(x)
        _, made = tf.while_loop(
            lambda i, _: i < 4,
            lambda i, made: (i + 1, made.write(i, source.read(3 - i) * x[0])),
            (0, tf.TensorArray(tf.float32, 4)),
        )
        result = made.stack()
    return result, result.shape.as_list(), tape.gradient(result, x)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("body", [writes, unstacks, splits, loops])
def test_tensor_array(body, traced):
    def program(tf):
        return tf.function(lambda: body(tf), autograph=False)() if traced else body(tf)

    assert_same_outcome(program)


def reads_twice(tf):
    made = tf.TensorArray(tf.int32, 1).write(0, 1)
    return made.read(0), made.read(0)


def old_array(tf):
    ops = tf.raw_ops
    handle, flow = ops.TensorArrayV3(size=1, dtype="float32", dynamic_size=True)
    flow = ops.TensorArrayWriteV3(handle=handle, index=0, value=floats(2), flow_in=flow)
    flow = ops.TensorArrayScatterV3(handle=handle, indices=[2, 1], value=floats(2, 2), flow_in=flow)
    given = {"handle": handle, "flow_in": flow}
    return (
        ops.TensorArraySizeV3(**given),
        ops.TensorArrayReadV3(index=1, dtype="float32", **given),
        ops.TensorArrayGatherV3(indices=[2, 0], dtype="float32", **given),
    )


def old_array_split(tf):
    ops = tf.raw_ops
    handle, flow = ops.TensorArrayV3(size=2, dtype="float32")
    flow = ops.TensorArraySplitV3(handle=handle, value=floats(3, 2), lengths=[1, 2], flow_in=flow)
    return ops.TensorArrayConcatV3(handle=handle, flow_in=flow, dtype="float32")


def old_stack(tf):
    handle = tf.raw_ops.StackV2(max_size=-1, elem_type="int32")
    for number in (1, 2):
        tf.raw_ops.StackPushV2(handle=handle, elem=number)
    return [tf.raw_ops.StackPopV2(handle=handle, elem_type="int32") for _ in range(2)]


test_array_edges = program_tests(
    [
        reads_twice,
        lambda tf: tf.function(lambda: old_array(tf), autograph=False)(),
        lambda tf: tf.function(lambda: old_array_split(tf), autograph=False)(),
        lambda tf: tf.function(lambda: old_stack(tf), autograph=False)(),
        lambda tf: tf.TensorArray(tf.float32, 0, element_shape=[2]).stack(),
        lambda tf: tf.TensorArray(tf.float32, 0).stack(),
        lambda tf: tf.TensorArray(tf.float32, 1).write(1, 1.0),
        lambda tf: tf.TensorArray(tf.float32, 1).read(-1),
        lambda tf: tf.TensorArray(tf.float32, 1).write(0, tf.constant(1)),
        lambda tf: tf.TensorArray(tf.float32, 2).write(0, 1.0).write(1, [1.0]),
        lambda tf: tf.TensorArray(tf.float32, 1).unstack([1.0, 2.0]),
        lambda tf: tf.TensorArray(tf.float32),
        lambda tf: tf.type_spec_from_value(tf.TensorArray(tf.int32, 1).write(0, [1])),
    ]
)
