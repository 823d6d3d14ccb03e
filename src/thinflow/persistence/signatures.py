"""A model's signatures: functions of named tensors that give a dict of named tensors."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from thinflow.composite import structures
from thinflow.core import dtypes, nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.trackable import SAVEDMODEL
from thinflow.core.type_spec import TensorSpec
from thinflow.persistence.graph_export import Names
from thinflow.persistence.loaded_objects import SignatureMap
from thinflow.persistence.object_graph import children_of
from thinflow.tracing.concrete import ConcreteFunction, argument_names
from thinflow.tracing.function import Function, trace

DEFAULT_KEY = "serving_default"
_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def signatures_of(root: Any, given: Any, cache: dict[Any, Any]) -> SignatureMap:
    """The signatures that were given, or else the one function that can serve as the default."""
    present = root._lookup_dependency("signatures")
    if present is not None and not isinstance(present, SignatureMap):
        raise ValueError(
            f"Exporting {root!r}, which has an attribute named 'signatures'. That name is "
            "reserved for the signatures of the loaded model, so rename the attribute."
        )
    if given is None:
        given = _default(root, cache) if present is None else present
    if not isinstance(given, Mapping):
        given = {DEFAULT_KEY: given}
    return SignatureMap({key: _wrap(key, function) for key, function in given.items()})


def _concrete(function: Any) -> ConcreteFunction | None:
    if isinstance(function, Function) and function.input_signature is not None:
        return function.get_concrete_function()
    return function if isinstance(function, ConcreteFunction) else None


def _default(root: Any, cache: dict[Any, Any]) -> Any:
    children = children_of(root, SAVEDMODEL, cache=cache)
    if "_default_save_signature" in children:
        return children["_default_save_signature"]
    candidates = [found for child in children.values() if (found := _concrete(child))]
    candidates = [each for each in candidates if _can_serve(each)]
    return candidates[0] if len(candidates) == 1 else {}


def _can_serve(concrete: ConcreteFunction) -> bool:
    if not concrete.graph.outputs or _takes_variables(concrete):
        return False
    try:
        _named_outputs(concrete._output_specs, "", TensorSpec)
    except ValueError:
        return False
    return True


def _takes_variables(concrete: ConcreteFunction) -> bool:
    return any(tensor.dtype is dtypes.resource for tensor in concrete.graph.parameters)


def _named_outputs(outputs: Any, key: str, kinds: Any) -> dict[str, Any]:
    if nest.is_namedtuple(outputs):
        outputs = outputs._asdict()
    if not isinstance(outputs, Mapping):
        listed = outputs if isinstance(outputs, list | tuple) else [outputs]
        outputs = {f"output_{index}": output for index, output in enumerate(listed)}
    for name, output in outputs.items():
        if not isinstance(name, str) or not isinstance(output, kinds):
            raise ValueError(
                f"The signature {key!r} gives {output!r} for {name!r}. A signature has to give a "
                "tensor, a list of tensors, or a dict from strings to tensors."
            )
    return dict(outputs)


def _wrap(key: str, function: Any) -> ConcreteFunction:
    concrete = _concrete(function)
    if concrete is None:
        raise ValueError(
            f"Expected a TensorFlow function for the signature {key!r}, but got {function!r}. "
            "Give a tf.function with an input_signature, or what get_concrete_function returns."
        )
    if _takes_variables(concrete):
        raise ValueError(f"The signature {key!r} takes a tf.Variable, which no caller could send.")
    names = list(map(Names().fresh, concrete._arg_keywords))
    pairs = zip(names, concrete.graph.parameters, strict=True)
    specs = {name: TensorSpec(tensor.shape, tensor.dtype, name) for name, tensor in pairs}

    def call(**inputs: Any) -> dict[str, Any]:
        outputs = concrete.pack(concrete.call_flat([inputs[name] for name in names]))
        return _named_outputs(outputs, key, Tensor | CompositeTensor)

    defaults = _defaults(concrete)
    empty = inspect.Parameter.empty
    parameters = [structures.parameter(n, _KEYWORD, defaults.get(n, empty)) for n in sorted(names)]
    name = f"signature_wrapper_{concrete.graph.name.removeprefix('__inference_')}"
    wrapper = trace(call, (), specs, False, name, inspect.Signature(parameters))
    # With several inputs, their order would be that of the alphabet, which nobody expects.
    wrapper._num_positional_args = int(len(names) == 1)
    return wrapper


def _defaults(concrete: ConcreteFunction) -> dict[str, Any]:
    """The tensors that the function's own parameters have as defaults, by input name."""
    args, kwargs = concrete.pattern
    named = dict(zip(argument_names(concrete._signature, len(args)), args, strict=True)) | kwargs
    parameters: Any = concrete._signature.parameters if concrete._signature else {}
    return {
        name if name in kwargs else spec.name or name: parameters[name].default
        for name, spec in named.items()
        if isinstance(spec, TensorSpec)
        and name in parameters
        and isinstance(parameters[name].default, EagerTensor)
    }
