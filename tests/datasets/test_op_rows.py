"""The rows of tests/ops, against what batching assumes of each op.

Blocks are tried on the first two rows of an op, and with `ALL_ROWS=1` on all.
"""

import contextlib
import os

import numpy as np
import pytest

import op_table
import thinflow as tf
from thinflow.core.context import building
from thinflow.core.graph import OPS, FuncGraph
from thinflow.datasets.readers import blocks, functions
from thinflow.independence.rules import free_axes_of

MISTAKES = (tf.errors.OpError, ValueError, TypeError)
ROWS = {}
for each, mode in op_table.all_rows():
    if mode == "eager" and not OPS[each.op].stateful:
        ROWS.setdefault(each.op, []).append(each)


def run(row, tensors):
    return op_table._apply(OPS[row.op], row.call, tensors)


def valid(rows):
    for row in rows:
        try:
            results = run(row, row.tensors)
        except MISTAKES:
            continue
        if (
            results
            and row.tensors
            and all(t.dtype.is_numpy_compatible for t in [*row.tensors, *results])
        ):
            yield row, results


def assert_close(found, expected, row):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), str(row)
    if found.dtype.kind in "biuO":
        assert found.tolist() == expected.tolist(), str(row)
    else:
        tolerance = 1e-4 if found.itemsize > 2 else 2e-2
        wide = found.astype(complex), expected.astype(complex)
        np.testing.assert_allclose(*wide, tolerance, tolerance, err_msg=str(row))


@pytest.mark.parametrize("op", [op for op in ROWS if OPS[op].free_axes or OPS[op].elementwise])
def test_cutting_along_a_free_axis_changes_no_value(op):
    for row, results in valid(ROWS[op]):
        with building(graph := FuncGraph()), contextlib.suppress(ValueError):
            axes = None
            axes = free_axes_of(run(row, list(map(graph.add_constant, row.tensors)))[0].op)
        for label in {label for own in axes.outputs for label in own} - {None} if axes else ():
            if any(list(own).count(label) > 1 for own in [*axes.inputs.values(), *axes.outputs]):
                continue

            def last(tensor, labels, label=label):
                """Its last slice along the label's axis."""
                if label not in labels:
                    return tensor
                key = (slice(None),) * list(labels).index(label) + (slice(-1, None),)
                return tf.constant(np.asarray(tensor.numpy())[key], tensor.dtype)

            cut = [last(t, axes.inputs.get(index, ())) for index, t in enumerate(row.tensors)]
            for found, whole, labels in zip(run(row, cut), results, axes.outputs, strict=True):
                if label in labels:
                    assert_close(found, last(whole, labels), row)


@pytest.mark.parametrize("op", ROWS)
def test_a_block_gives_what_its_elements_give(monkeypatch, op):
    """Each input in turn differs between the elements: in its values, and in its length."""
    monkeypatch.setenv("THINFLOW_INTERPRET", "1")
    compared = 0
    for row, _ in valid(ROWS[op][: None if os.environ.get("ALL_ROWS") else 2]):
        for index, tensor in enumerate(row.tensors[:3]):
            value = np.asarray(tensor._value)
            mirrored = np.flip(value).copy() if value.ndim else value.copy()
            cases = [(value.shape, [value, mirrored])]
            if value.ndim and len(value) > 1:
                cases.append(((None, *value.shape[1:]), [value, mirrored[1:]]))
            for shape, column in cases:
                compared += check_block(row, index, tf.TensorSpec(shape, tensor.dtype), column)
    assert compared or op not in ("AddV2", "ConcatV2", "GatherV2", "Softmax", "StringSplitV2")


def check_block(row, index, spec, column):
    @tf.autograph.experimental.do_not_convert
    def function(x):
        return tuple(
            run(
                row,
                [
                    x if n == index else tf.constant(t._value, t.dtype)
                    for n, t in enumerate(row.tensors)
                ],
            )
        )

    try:
        mapped = tf.data.Dataset.from_generator(list, output_signature=spec).map(function)
    except MISTAKES:
        return False
    closure = mapped._variant_tensor._value[()].f
    found = functions.BlockForm(closure)([column]) if functions.suits_blocks(closure) else None
    for element, own in zip(blocks.elements_of(found or ()), column, strict=False):
        for pair in zip(element, closure([own]), strict=True):
            assert_close(*pair, row)
    return found is not None
