"""The first versions of the ops for tensor arrays and stacks, whose handles are strings.

They only describe a graph. `thinflow.persistence.old_arrays` replaces them before anything runs.
"""

from __future__ import annotations

from thinflow.core.registry import define_op
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape

_HANDLE = TensorShape([2])
_FLOW_IN, _FLOW_OUT = "flow_in: float32", "flow_out: float32"
_ELEMENTS = "dtype: type, element_shape: shape = None"


def _define(name: str, inputs: str, outputs: str, attrs: str, shape: object) -> None:
    rules = {"shape": lambda *inputs: shape, "stateful": True, "differentiable": bool(inputs)}
    define_op(name, inputs, outputs, attrs, {}, **rules)


for _suffix, _made in (("", "handle: ref string"), ("V2", "handle: string")):
    _options = "dynamic_size: bool = False, clear_after_read: bool = True"
    _options = f"{_ELEMENTS}, {_options}, tensor_array_name: string = ''"
    _define(f"TensorArray{_suffix}", "size: int32", _made, _options, _HANDLE)
    _define(f"TensorArrayClose{_suffix}", _made, "", "", None)
    _define(
        f"TensorArrayGrad{_suffix}",
        f"handle: string, {_FLOW_IN}",
        f"grad_{_made}",
        "source: string",
        _HANDLE,
    )
    for _action, _inputs, _outputs, _attrs, _shape in (
        ("Size", "", "size: int32", "", SCALAR),
        ("Read", "index: int32, ", "value: dtype", "dtype: type", UNKNOWN),
        ("Gather", "indices: int32, ", "value: dtype", _ELEMENTS, UNKNOWN),
        ("Write", "index: int32, value: T, ", _FLOW_OUT, "", SCALAR),
        ("Scatter", "indices: int32, value: T, ", _FLOW_OUT, "", SCALAR),
        ("Split", "value: T, lengths: int64, ", _FLOW_OUT, "", SCALAR),
        (
            "Concat",
            "",
            "value: dtype, lengths: int64",
            "dtype: type, element_shape_except0: shape = None",
            (UNKNOWN, [None]),
        ),
    ):
        _inputs = f"{_made}, {_inputs}{_FLOW_IN}"
        _define(f"TensorArray{_action}{_suffix}", _inputs, _outputs, _attrs, _shape)

_define("TensorArrayPack", f"handle: ref string, {_FLOW_IN}", "value: dtype", _ELEMENTS, UNKNOWN)
_define("TensorArrayUnpack", f"handle: ref string, value: T, {_FLOW_IN}", _FLOW_OUT, "", SCALAR)
_define("Stack", "", "handle: ref string", "elem_type: type, stack_name: string = ''", _HANDLE)
_define("StackPush", "handle: ref string, elem: T", "output: T", "swap_memory: bool = False", None)
_define("StackPop", "handle: ref string", "elem: elem_type", "elem_type: type", UNKNOWN)
_define("StackClose", "handle: ref string", "", "", None)
