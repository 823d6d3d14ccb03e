"""`py_function` and `numpy_function`: Python code as one op, the first with a gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.autodiff.backward import Rule
from thinflow.autodiff.tape import BaseTape
from thinflow.autodiff.values import dense, zeros_like
from thinflow.core import dtypes, nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context, recording_with
from thinflow.core.convert import convert_to_tensor, make_eager
from thinflow.core.dispatch import apply
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import OPS, Application
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.type_spec import TensorSpec, TypeSpec
from thinflow.core.types import Gradient
from thinflow.core.variable import is_variable
from thinflow.ops.control import callbacks


def _apply_callback(
    op_name: str,
    callback: callbacks.Callback,
    inputs: Sequence[Tensor],
    output_dtypes: Sequence[DType],
    name: str | None = None,
    gradient: Rule | None = None,
) -> list[Any]:
    op, input_dtypes = OPS[op_name], [tensor.dtype for tensor in inputs]
    given = {"token": callbacks.register(callback), "Tin": input_dtypes, "Tout": output_dtypes}
    attrs = op.bind(input_dtypes, given)
    attrs.callback = callback
    if gradient is not None:
        attrs.custom_gradient = gradient
    return apply(op, inputs, attrs, name)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _decorating(
    call: Callable[..., Any], func: Callable[..., Any], inp: Any, Tout: Any, **options: Any
) -> Any:
    """What `call` gives when it is used as a decorator, or else `None`."""
    if Tout is None:
        raise TypeError(f"{call.__name__} is missing the argument 'Tout', the results' dtypes.")
    if func is None:
        if inp is not None:
            raise TypeError(f"As a decorator, {call.__name__} takes no `inp`.")
        return functools.partial(call, Tout=Tout, **options)
    if not callable(func):
        raise ValueError(f"Expected func to be callable. Received func={func!r}.")
    if inp is None:
        return functools.wraps(func)(lambda *arguments: call(func, arguments, Tout, **options))
    return None


def numpy_function(
    func: Any = None,
    inp: Any = None,
    Tout: Any = None,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Calls `func` on the NumPy values of `inp`, for results of dtypes `Tout`. Also a decorator."""
    decorator = _decorating(numpy_function, func, inp, Tout, stateful=stateful, name=name)
    if decorator is not None:
        return decorator
    inputs = [convert_to_tensor(value) for value in inp]
    if context.graph is None:
        # As in TensorFlow, this is a plain call: nothing holds its results to `Tout`.
        results = nest.flatten(func(*[np.array(tensor._readable()) for tensor in inputs]))
        with recording_with(()):
            tensors = [None if each is None else convert_to_tensor(each) for each in results]
        return tensors[0] if len(tensors) == 1 else tensors

    def callback(arrays: list[np.ndarray]) -> list[np.ndarray]:
        results = func(*[array.copy() if array.ndim else array[()] for array in arrays])
        return [
            make_eager(each if isinstance(each, str | bytes) else np.asarray(each))._value
            for each in _as_list(results)
        ]

    op_name = "PyFunc" if stateful else "PyFuncStateless"
    outputs = _apply_callback(op_name, callback, inputs, list(map(as_dtype, _as_list(Tout))), name)
    if not outputs:
        return context.graph.nodes[-1]
    return outputs if isinstance(Tout, list | tuple) else outputs[0]


def py_function(
    func: Any = None, inp: Any = None, Tout: Any = None, name: str | None = None
) -> Any:
    """Calls `func` eagerly on `inp`, even from a graph. `Tout` has the results' dtypes or specs."""
    decorator = _decorating(py_function, func, inp, Tout, name=name)
    if decorator is not None:
        return decorator
    specs = [t if isinstance(t, TypeSpec) else TensorSpec(None, t) for t in _as_list(Tout)]
    arguments = [
        each
        if isinstance(each, CompositeTensor) and not is_variable(each)
        else convert_to_tensor(each)
        for each in inp
    ]
    inputs = nest.flatten(arguments, expand_composites=True)
    call = _EagerCall(func, arguments, specs)
    if context.graph is None:
        try:
            outputs = call.run(inputs)
        except Exception as error:
            reported = callbacks.as_op_error(error)
            raise reported from reported.__cause__
    else:
        output_dtypes = [spec.dtype for spec in nest.flatten(specs, expand_composites=True)]
        outputs = _apply_callback("EagerPyFunc", call, inputs, output_dtypes, name, call.gradient)
        if not outputs:
            return context.graph.nodes[-1]
    results = nest.pack_sequence_as(specs, outputs, expand_composites=True)
    return results if isinstance(Tout, list | tuple) else results[0]


class _EagerCall:
    """The callback of a `py_function`. Once it has a gradient, it records its latest call."""

    def __init__(self, function: Callable[..., Any], arguments: list[Any], specs: list[Any]):
        self._function, self._specs = function, specs
        self._input_specs = [
            TensorSpec(None, each.dtype) if isinstance(each, Tensor) else each._type_spec
            for each in arguments
        ]
        self._dtypes = [s.dtype for s in nest.flatten(self._input_specs, expand_composites=True)]
        self._differentiated = False
        self._latest: Any = None

    def run(self, inputs: list[Any]) -> list[Any]:
        arguments = nest.pack_sequence_as(self._input_specs, inputs, expand_composites=True)
        results = _as_list(self._function(*arguments))
        if len(results) < len(self._specs):
            raise InvalidArgumentError.of(
                f"The Python function returns {len(results)} values, but Tout has "
                f"{len(self._specs)}."
            )
        converted = []
        for result, spec in zip(results, self._specs, strict=False):
            if isinstance(spec, TensorSpec):
                result = convert_to_tensor(result, spec.dtype)
            elif not spec.is_compatible_with(result):
                raise ValueError(f"The Python function returns {result!r} where Tout has {spec}.")
            converted.append(result)
        return nest.flatten(converted, expand_composites=True)

    def _recorded(self, arrays: Sequence[np.ndarray]) -> tuple[BaseTape, list[Any], list[Any]]:
        inputs = list(map(EagerTensor, arrays, self._dtypes))
        with BaseTape(watch_accessed_variables=False) as tape:
            tape.watch([tensor for tensor in inputs if tensor.dtype in dtypes.INEXACT])
            return tape, inputs, self.run(inputs)

    def __call__(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        if self._differentiated:
            _, _, outputs = self._latest = self._recorded(arrays)
        else:
            outputs = self.run(list(map(EagerTensor, arrays, self._dtypes)))
        return [tensor._value for tensor in outputs]

    def gradient(self, node: Application, upstreams: list[Gradient]) -> Sequence[Any]:
        self._differentiated = True
        given = [index for index, upstream in enumerate(upstreams) if upstream is not None]
        wanted = [i for i, dtype in enumerate(self._dtypes) if dtype in dtypes.INEXACT]
        count = len(self._dtypes)

        def backward(arrays: list[np.ndarray]) -> list[np.ndarray]:
            latest, self._latest = self._latest, None
            # In a loop, the latest call is not always the one being reversed.
            fits = latest and all(map(np.array_equal, (t._value for t in latest[1]), arrays))
            tape, inputs, outputs = latest if fits else self._recorded(arrays[:count])
            targets, sources = [outputs[i] for i in given], [inputs[i] for i in wanted]
            found = zip(tape.gradient(targets, sources, arrays[count:]), sources, strict=True)
            return [(zeros_like(x) if each is None else dense(each))._value for each, x in found]

        arguments = [*node.inputs, *(dense(upstreams[index]) for index in given)]
        results = _apply_callback(
            "EagerPyFunc", backward, arguments, [self._dtypes[i] for i in wanted]
        )
        return list(map(dict(zip(wanted, results, strict=True)).get, range(count)))
