"""`tf.raw_ops`: every op of the registry, as a function of keyword arguments."""

from __future__ import annotations

import collections
import inspect
import keyword
from collections.abc import Callable
from typing import Any

from thinflow.api._namespaces import load_namespace
from thinflow.api._publishing import public
from thinflow.core.graph import OPS
from thinflow.core.registry import Op, raw
from thinflow.core.signature import REQUIRED

# The few inputs and attributes that Python calls by another name than graphs do.
_PYTHON_NAMES = {
    "ExpandDims": {"dim": "axis"},
    "Select": {"t": "x", "e": "y"},
    "Split": {"split_dim": "axis"},
    "SplitV": {"split_dim": "axis"},
    "Squeeze": {"squeeze_dims": "axis"},
    "Where": {"input": "condition"},
} | {
    name: {"reduction_indices": "axis"}
    for name in ("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name not in OPS:
        return load_namespace(__name__, name)
    function = globals()[name] = public(_function_of(getattr(raw, name)), __name__, name)
    return function


def __dir__() -> list[str]:
    return sorted(name for name in OPS if not name.startswith("_"))


def parameter_name(op: str, name: str) -> str:
    """The keyword by which an op's input or attribute is given."""
    name = _PYTHON_NAMES.get(op, {}).get(name, name)
    return name + "_" * (keyword.iskeyword(name) or name == "name")


def _signature_of(op: Op) -> inspect.Signature:
    """The inputs, then the attributes that they do not decide, those with defaults last."""
    decided = {n for a in op.inputs for n in (a.type_attr, a.number_attr, a.type_list_attr)}
    free = [attribute for name, attribute in op.attributes.items() if name not in decided]
    empty = inspect.Parameter.empty
    defaults = {parameter_name(op.name, argument.name): empty for argument in op.inputs}
    defaults |= {parameter_name(op.name, a.name): empty for a in free if a.default is REQUIRED}
    defaults |= {
        parameter_name(op.name, a.name): a.default for a in free if a.default is not REQUIRED
    }
    return inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
            for name, default in {**defaults, "name": None}.items()
        ]
    )


def _function_of(op: Op) -> Callable[..., Any]:
    names = [output.name for output in op.outputs]
    outputs = collections.namedtuple(op.name, names, rename=True)  # type: ignore[misc]
    renamed = [name for name in op.attributes if keyword.iskeyword(name)]
    renamed += _PYTHON_NAMES.get(op.name, ())

    def function(*positional: Any, **arguments: Any) -> Any:
        if positional:
            raise TypeError(
                f"{op.name} only takes keyword arguments: {', '.join(signature.parameters)}."
            )
        for name in renamed:
            if (given := parameter_name(op.name, name)) in arguments:
                arguments[name] = arguments.pop(given)
        result = op(**arguments)
        return outputs(*result) if len(names) > 1 else result

    signature = function.__signature__ = _signature_of(op)  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"The op {op.name}. Its outputs: {', '.join(names) or 'none'}."
    return function
