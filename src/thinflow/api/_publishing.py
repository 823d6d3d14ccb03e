"""Gives every public function of tensors its fallback dispatch, as it enters a namespace.

So thinflow's own calls of these functions pay nothing for it. A function that has a role for
composite tensors declares that where it is defined, and passes through here unchanged.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

from thinflow.api._node_names import naming_of
from thinflow.core.overloads import overloadable, overloads_of

Member = TypeVar("Member")

# These take functions or describe values, so a symbolic argument is not theirs to hand over.
_WITHOUT_DISPATCH = frozenset(
    {
        "as_dtype",
        "constant",
        "control_dependencies",
        "custom_gradient",
        "device",
        "executing_eagerly",
        "function",
        "get_current_name_scope",
        "get_logger",
        "get_static_value",
        "grad_pass_through",
        "gradients",
        "group",
        "hessians",
        "import_graph_def",
        "init_scope",
        "inside_function",
        "is_symbolic_tensor",
        "is_tensor",
        "load_library",
        "load_op_library",
        "make_ndarray",
        "make_tensor_proto",
        "map_fn",
        "no_gradient",
        "recompute_grad",
        "register_tensor_conversion_function",
        "switch_case",
        "type_spec_from_value",
        "variable_creator_scope",
        "vectorized_map",
        "while_loop",
    }
)
_published: dict[Callable[..., Any], Callable[..., Any]] = {}


def public(member: Member, module: str, name: str) -> Member:
    """What `module` offers as `name`: for a function, one dispatching object under all aliases."""
    if not isinstance(member, FunctionType) or name in _WITHOUT_DISPATCH:
        return member
    function = _published.get(member)
    if function is None:
        # A wrapper may have inherited the record of the function that it wraps.
        record = vars(member).get("overloads")
        function = member if record and record.function is member else overloadable()(member)
        function = _published.setdefault(member, function)
        # `pickle` finds a function by these two names.
        if vars(sys.modules[function.__module__]).get(function.__qualname__) is not function:
            function.__module__, function.__qualname__ = module, name
    if naming := naming_of(module, name):
        overloads_of(function).naming = naming
    return cast(Member, function)


def publish(members: dict[str, Any]) -> None:
    """Takes the functions of a namespace through `public`. Its module calls this last."""
    module, listed = members["__name__"], members.get("__all__")
    for name, member in list(members.items()):
        if isinstance(member, FunctionType):
            is_own = member.__module__ == module or "overloads" in vars(member)
            if name in listed if listed else is_own and name[0] != "_":
                members[name] = public(member, module, name)
