"""`apply`: the one place where eager execution, tracing and recorders meet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.core.context import context
from thinflow.core.errors import InvalidArgumentError, ResourceExhaustedError
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.tensor import EagerTensor, Tensor, box
from thinflow.core.upward import upward


def apply(
    op: OpDef, inputs: Sequence[Tensor], attrs: Mapping[str, Any], name: str | None = None
) -> list[Any]:
    """Runs an op on a flat list of tensors, or adds it to the graph; gives its flat outputs."""
    if type(attrs) is not Attrs:
        attrs = op.bind([tensor.dtype for tensor in inputs], attrs)
    if context.plain:
        return run_eagerly(op, inputs, attrs)
    graph = context.graph
    if graph is None:
        if op.has_functions and op.gradient is not None:
            return upward.gradients.run_recorded(op, inputs, attrs)
        outputs = (upward.placement.run_placed if context.placed else run_eagerly)(
            op, inputs, attrs
        )
    else:
        outputs = list(graph.add_node(op, inputs, attrs, name).outputs)
    for recorder in context.recorders:
        recorder.record(op, inputs, attrs, outputs)
    return outputs


def run_eagerly(op: OpDef, inputs: Sequence[Any], attrs: Attrs) -> list[Any]:
    """Computes an op now."""
    arrays = []
    large = False
    for tensor in inputs:
        if type(tensor) is not EagerTensor:
            return upward.placement.run_placed(op, inputs, attrs)
        array = tensor._value
        arrays.append(array)
        if array.size >= attrs.compile_from:
            large = True
    try:
        results = _run_in_full(op, inputs, arrays, attrs, large)
    except (ValueError, IndexError, MemoryError) as error:
        raise explain_failure(op, inputs, attrs, error) from None
    return list(map(EagerTensor, results, attrs.output_dtypes))


def _run_in_full(
    op: OpDef, inputs: Sequence[Tensor], arrays: list[np.ndarray], attrs: Attrs, large: bool
) -> list[np.ndarray]:
    if op.shape is not None and not op.kernel_checks_shapes:
        op.call_rule("shape", inputs, attrs)
    if op.state is not None:
        if attrs.state is None:
            attrs.state = op.bound_rule("state", attrs)()
        arrays.append(box(attrs.state))
    results = upward.runtime.run_compiled(op, attrs, arrays) if large else None
    return op.run_kernel(arrays, attrs) if results is None else results


def explain_failure(
    op: OpDef, inputs: Sequence[Tensor], attrs: Attrs, error: Exception
) -> Exception:
    """The `tf.errors` exception for what a kernel raised. The shape rule often says it best."""
    if isinstance(error, MemoryError):
        return ResourceExhaustedError.of(f"{op.name} ran out of memory: {error}")
    reason = str(error)
    try:
        if op.shape is not None:
            op.call_rule("shape", inputs, attrs)
    except ValueError as clearer:
        reason = str(clearer)
    return InvalidArgumentError.of(f"{reason} [Op:{op.name}]")
