"""The ops of TensorFlow 1 that have no kernel: reference variables, and dataflow control flow.

They only describe a graph. `thinflow.persistence.pruning` turns them into resource variables,
`If` and `While` before anything runs.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import thinflow.ops.control.basics
import thinflow.ops.state.optimizers
import thinflow.ops.state.variables  # noqa: F401
from thinflow.core.graph import OPS
from thinflow.core.registry import define_op
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import InferredShape, InferredShapes

VARIABLES = frozenset({"Variable", "VariableV2"})
RESOURCE_FORMS: dict[str, str] = {}
"""For each op that takes a reference variable, the op that does the same with a resource."""


def _define(
    name: str,
    inputs: str,
    outputs: str,
    attrs: str,
    shape: Callable[..., Any] | None,
    **members: object,
) -> None:
    define_op(name, inputs, outputs, attrs, {}, shape=shape, **members)


def _first(first: Tensor, *others: Tensor) -> InferredShape:
    return first


def _update(
    name: str, resource_form: str, inputs: str, attrs: str, output: str = "output_ref"
) -> None:
    RESOURCE_FORMS[name] = resource_form
    _define(name, inputs, f"{output}: ref T", attrs, _first, effects=True, differentiable=False)


_NAMED = "shape: shape, dtype: type, container: string = '', shared_name: string = ''"
_STATE: dict[str, Any] = {"stateful": True, "differentiable": False}
_LOCKING = "use_locking: bool = False"

_define("VariableV2", "", "ref: ref dtype", _NAMED, lambda *, shape: shape, **_STATE)
# The first version of the op could not tell a scalar from an unknown shape.
_define(
    "Variable",
    "",
    "ref: ref dtype",
    _NAMED,
    lambda *, shape: shape if shape.rank else UNKNOWN,
    **_STATE,
)
_define(
    "IsVariableInitialized",
    "ref: ref dtype",
    "is_initialized: bool",
    "",
    lambda _: SCALAR,
    **_STATE,
)
_define(
    "CountUpTo", "ref: ref T", "output: T", "limit: int", _first, effects=True, differentiable=False
)
RESOURCE_FORMS.update(IsVariableInitialized="VarIsInitializedOp", CountUpTo="ResourceCountUpTo")


def _assigned_shape(ref: Tensor, value: Tensor, *, validate_shape: bool) -> TensorShape:
    return ref.shape.merge_with(value.shape) if validate_shape else value.shape


_update(
    "Assign",
    "AssignVariableOp",
    "ref: ref T, value: T",
    "validate_shape: bool = True, use_locking: bool = True",
)
OPS["Assign"].shape = _assigned_shape
for _kind in ("Add", "Sub"):
    _update(f"Assign{_kind}", f"Assign{_kind}VariableOp", "ref: ref T, value: T", _LOCKING)
for _name, _op in list(OPS.defined.items()):
    _inputs, _, _attrs, _ = _op._declaration
    if re.fullmatch("ResourceScatter(?!Nd).*", _name):
        _update(_name[8:], _name, "ref: ref T, indices: Tindices, updates: T", _LOCKING)
    elif re.fullmatch("Resource(ScatterNd|StridedSliceAssign|(Sparse)?Apply).*", _name):
        _output = "out" if "Apply" in _name else "output_ref"
        _update(_name[8:], _name, _inputs.replace(": resource", ": ref T"), _attrs, _output)


def _merged_shape(inputs: Any) -> InferredShapes:
    if any(tensor.op.type.endswith("NextIteration") for tensor in inputs):
        return UNKNOWN, SCALAR
    shapes = [tensor.shape for tensor in inputs]
    return functools.reduce(TensorShape.most_specific_compatible_shape, shapes), SCALAR


for _prefix, _type in (("", "T"), ("Ref", "ref T")):
    _data, _result = f"data: {_type}", f"output: {_type}"
    _both = f"output_false: {_type}, output_true: {_type}"
    _frame = "frame_name: string, is_constant: bool = False, parallel_iterations: int = 10"
    _define(f"{_prefix}Switch", f"{_data}, pred: bool", _both, "", lambda data, _: (data, data))
    _define(f"{_prefix}Merge", "inputs: N*T", f"{_result}, value_index: int32", "", _merged_shape)
    _define(f"{_prefix}Enter", _data, _result, _frame, _first)
    _define(f"{_prefix}Exit", _data, _result, "", _first)
    _define(f"{_prefix}NextIteration", _data, _result, "", _first)
_define(
    "RefIdentity", "input: ref T", "output: ref T", "", _first, gradient=OPS["Identity"].gradient
)
_define("LoopCond", "input: bool", "output: bool", "", lambda _: SCALAR)
_define("ControlTrigger", "", "", "", None)
