"""Functions, control flow, modules and scopes."""

from thinflow.core.device_names import DeviceSpec
from thinflow.core.scopes import device, get_current_name_scope, inside_function, name_scope
from thinflow.core.type_spec import TensorSpec, TypeSpec, type_spec_from_value
from thinflow.tracing.branches import case, cond, switch_case
from thinflow.tracing.function import function
from thinflow.tracing.loops import while_loop
from thinflow.tracing.module import Module
from thinflow.tracing.scans import foldl, foldr, map_fn, scan
from thinflow.tracing.scopes import control_dependencies, group, no_op, tuple

__all__ = [
    "DeviceSpec",
    "Module",
    "TensorSpec",
    "TypeSpec",
    "case",
    "cond",
    "control_dependencies",
    "device",
    "foldl",
    "foldr",
    "function",
    "get_current_name_scope",
    "group",
    "inside_function",
    "map_fn",
    "name_scope",
    "no_op",
    "scan",
    "switch_case",
    "tuple",
    "type_spec_from_value",
    "while_loop",
]
