"""Values that are known while a graph is built, as the sizes in `tf.shape(x)` often are.

A tensor's `known` is `None`, its value, or for integers an object array with `None` for each
element that is not known. It is worked out as each node is added, so nothing here recurses.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.errors import OpError
from thinflow.core.shapes import UNKNOWN, TensorShape, unknown_shape
from thinflow.core.tensor import Tensor

if TYPE_CHECKING:
    from thinflow.core.graph import Operation

# Enough for any shape, axis list or padding table.
SMALL = 128


def constant_value(tensor: Tensor) -> np.ndarray | None:
    """The whole value, if it is known. Do not write to it."""
    known = tensor.known
    if known is None or (known.dtype == object and tensor.dtype is not dtypes.string):
        return None
    return known


def partial_value(tensor: Tensor) -> np.ndarray | None:
    """An object array of Python ints and `None`s, if the tensor's shape is known and small."""
    if tensor.known is not None:
        return tensor.known.astype(object)
    size = tensor.shape.num_elements()
    return None if size is None or size > SMALL else np.full(tuple(tensor.shape), None, object)


def constant_value_as_shape(tensor: Tensor) -> TensorShape:
    """The shape that a vector of sizes describes. A negative size is unknown."""
    sizes = partial_value(tensor)
    if sizes is None or (sizes.ndim == 0 and (sizes[()] is None or sizes[()] < 0)):
        return UNKNOWN
    if sizes.ndim > 1:
        return unknown_shape(tensor.shape.with_rank(1)[0])
    return TensorShape([None if size is None or size < 0 else size for size in sizes.flat])


def known_outputs(node: Operation) -> list[np.ndarray | None] | None:
    """What follows about a node's values from what is known of its inputs."""
    op = node.op_def
    if op.known is not None:
        results = op.call_rule("known", node.inputs, node.attrs)
    else:
        arrays = _known_inputs(node)
        if arrays is None:
            return None
        try:
            results = op.run_kernel(arrays, node.attrs)
        except (OpError, ValueError, IndexError):
            return None  # If the node ever runs, it will say so then.
    return [_settle(r, t.dtype) for r, t in zip(results, node.outputs, strict=True)]


def _known_inputs(node: Operation) -> list[Any] | None:
    op = node.op_def
    if op.stateful or op.has_functions or not node.inputs or not op.runnable:
        return None
    for output in node.outputs:
        size = output._shape.num_elements()
        if size is None or size > SMALL or not output.dtype.is_numpy_compatible:
            return None
    arrays = [constant_value(tensor) for tensor in node.inputs]
    if op.rearranges and node.outputs and node.outputs[0].dtype in dtypes.INDICES:
        for index, argument in enumerate(op.arguments_of(node.attrs)):
            if arrays[index] is None and argument.type_attr in ("T", "Tparams"):
                arrays[index] = partial_value(node.inputs[index])
    return None if any(array is None or array.size > SMALL for array in arrays) else arrays


def _settle(result: object, dtype: dtypes.DType) -> np.ndarray | None:
    if result is None:
        return None
    array = np.asarray(result, None if isinstance(result, np.ndarray) else object)
    if array.dtype == object and dtype is not dtypes.string:
        missing = sum(item is None for item in array.flat)
        if missing:
            return None if missing == array.size else array
    return array.astype(dtype.numpy, copy=False)
