"""Tables of op calls, each run in several ways and compared with TensorFlow's `tf.raw_ops`.

eager            dtypes, shapes and values, or the error class
traced           static shapes and known values agree with the real ones, however little is known
compiled         the op in a function graph whose parameters have unknown dimensions
resized          the same after a call with other sizes, which makes them run-time extents
gradient         gradients from a tape, up to `gradient_order`
traced_gradient  the same, built in a graph with unknown dimensions and compiled

The compiled modes also count their host steps. Only these may be one: an op that
`host_ops.py` lists, an op on a dtype that compiled code lacks, and what a row declares.
"""

import contextlib
import dataclasses
import functools
import keyword
import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import thinflow
import thinflow.ops
from answers import answer
from host_ops import HOST_OPS
from outcomes import Raised, Values, assert_matches, assert_same, plain
from samples import bools, floats, fresh_draws, ints
from thinflow.api.raw_ops import parameter_name
from thinflow.compiler import statistics
from thinflow.compiler.ir import NATIVE
from thinflow.core.dtypes import as_dtype
from thinflow.core.errors import OpError
from thinflow.core.graph import OPS, FuncGraph
from thinflow.core.registry import forget_eager_state
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor
from thinflow.core.upward import upward

__all__ = ["bools", "case", "floats", "ints", "table_tests"]


@dataclasses.dataclass
class Case:
    op: str
    given: dict
    gradient_order: int
    tolerance: float | None
    host_steps: int
    gradient_host_steps: int

    def __str__(self):
        def brief(value):
            if isinstance(value, np.ndarray):
                return f"{value.dtype}{list(value.shape)}"
            if isinstance(value, list | tuple):
                return f"[{','.join(map(brief, value))}]"
            return str(getattr(value, "name", getattr(value, "__name__", value)))

        arguments = ",".join(f"{name}={brief(value)[:24]}" for name, value in self.given.items())
        return f"{self.op}({arguments.replace(' ', '')[:90]})"

    @functools.cached_property
    def call(self):
        """The row as plain data: the op, its inputs' layout, typed flat inputs, and attributes."""
        op, attrs = OPS[self.op], dict(self.given)
        tensors = op._convert((), attrs)
        layout = {
            argument.name + "_" * keyword.iskeyword(argument.name): (
                argument.count(attrs) if argument.is_list else None
            )
            for argument in op.inputs
        }
        attrs = {
            name: _plain_attribute(op.attributes[name].kind, value)
            for name, value in attrs.items()
            if name in self.given
        }
        return self.op, layout, [(t._value, t.dtype.name) for t in tensors], attrs

    @property
    def tensors(self):
        return [EagerTensor(array.copy(), as_dtype(dtype)) for array, dtype in self.call[2]]


def case(op, /, *, gradient_order=1, reason=None, host_steps=0, gradient_host_steps=0, **given):
    """One row: an op with its inputs and attributes by name.

    Gradients are checked if an input is inexact; `gradient_order=0` leaves them out.
    `tolerance=1e-3, reason="..."` replaces the tolerance of the results' dtype.
    `host_steps=1` says that the op's lowering declines this row, and `gradient_host_steps` how many
    lowerings decline in the graph of its gradients.
    """
    tolerance = given.pop("tolerance") if reason and "tolerance" in given else None
    if "tolerance" in given and op != "ApproximateEqual":
        raise TypeError(f"The tolerance of a {op} row needs a reason.")
    return Case(op, given, gradient_order, tolerance, host_steps, gradient_host_steps)


def _plain_attribute(kind, value):
    if value is not None and kind.startswith("list("):
        return [_plain_attribute(kind[5:-1], item) for item in value]
    if value is not None and kind == "type":
        return as_dtype(value).name
    if isinstance(value, TensorShape):
        return value.as_list() if value else None
    return value


def _apply(function, call, tensors):
    """The op's flat outputs."""
    _, layout, _, attrs = call
    rest = iter(tensors)
    inputs = {
        name: next(rest) if count is None else [next(rest) for _ in range(count)]
        for name, count in layout.items()
    }
    results = function(**inputs, **attrs)
    groups = results if isinstance(results, list | tuple) else [results]
    flat = [t for group in groups for t in (group if isinstance(group, list | tuple) else [group])]
    return [tensor for tensor in flat if hasattr(tensor, "dtype")]


def _is_inexact(tensor):
    return tensor.dtype.is_floating or tensor.dtype.is_complex


def _upstream(tf, tensor, index):
    """Uneven weights for an output. In a graph they follow its size, which may be unknown."""
    pattern = np.sin(np.arange(1.0, 98) * (index + 1.7)) + 0.25
    if tensor.dtype.is_complex:
        pattern = pattern + 1j * pattern[::-1]
    pattern = pattern.astype(tensor.dtype.as_numpy_dtype)
    if tf.executing_eagerly():
        return tf.convert_to_tensor(np.resize(pattern, tuple(tensor.shape)))
    positions = OPS["FloorMod"](OPS["Range"](0, OPS["Size"](tensor), 1), len(pattern))
    return OPS["Reshape"](OPS["GatherV2"](pattern, positions, 0), OPS["Shape"](tensor))


def _gradients(tf, function, call, tensors, order):
    """For each order from the first, a gradient or `None` for each inexact input."""
    sources = [tensor for tensor in tensors if _is_inexact(tensor)]

    def differentiate(order):
        if order == 0:
            return [_apply(function, call, tensors)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            lower = differentiate(order - 1)
        targets = {i: t for i, t in enumerate(lower[-1]) if t is not None and _is_inexact(t)}
        if not targets:
            return [*lower, [None] * len(sources)]
        weights = [_upstream(tf, target, index) for index, target in targets.items()]
        found = tape.gradient(list(targets.values()), sources, output_gradients=weights)
        return [*lower, [g if g is None else tf.convert_to_tensor(g) for g in found]]

    return differentiate(order)[1:]


def _reference(call, order=0):
    keywords = {name: parameter_name(call[0], name) for name in (*call[1], *call[3])}

    def question(tf):
        def function(**given):
            renamed = {keywords[name]: value for name, value in given.items()}
            return getattr(tf.raw_ops, call[0])(**renamed)

        tensors = [
            tf.bitcast(array, dtype) if dtype.startswith("q") else tf.constant(array, dtype)
            for array, dtype in call[2]
        ]
        if order:
            return plain(_gradients(tf, function, call, tensors, order))
        return plain(_apply(function, call, tensors))

    return answer(question)


def _placeholders(graph, tensors, knowledge):
    """`knowledge` is how much of each input the graph is told."""
    arguments = []
    for tensor in tensors:
        if knowledge == "values" or (knowledge == "integers" and not _is_inexact(tensor)):
            arguments.append(graph.add_constant(tensor))
            continue
        shapes = {"shapes": tensor.shape, "nothing": None}
        shape = shapes.get(knowledge, [None] * tensor.ndim)
        graph.parameters.append(graph.placeholder(tensor.dtype, shape))
        arguments.append(graph.parameters[-1])
    return arguments


def _has_no_lowering(node):
    tensors = (*node.inputs, *node.outputs)
    lacks_dtype = any(tensor.dtype.base_dtype.name not in NATIVE for tensor in tensors)
    return lacks_dtype or (node.op_def.lower is None and node.type in HOST_OPS)


def _call(graph, outputs, arrays):
    graph.outputs = [graph.capture(output) for output in outputs]
    return upward.runtime.run_function(
        graph, arrays + [tensor._value for tensor in graph.external_captures]
    )


def _run(graph, outputs, tensors, declined):
    """Calls the graph, in which exactly `declined` ops that have a lowering run on the host."""
    before = statistics.counts["host steps"]
    results = _call(graph, outputs, [tensor._value for tensor in tensors])
    count = statistics.counts["host steps"] - before
    nodes = [node for node in graph.nodes if node.type not in ("Const", "Placeholder")]
    allowed = sum(map(_has_no_lowering, nodes))
    if not declined <= count <= declined + allowed and not os.environ.get("THINFLOW_INTERPRET"):
        unlisted = {node.type for node in nodes if node.op_def.lower is None} - HOST_OPS
        pytest.fail(
            f"{count} host steps ran, where the row declares {declined} and {allowed} nodes have "
            f"no lowering. Ops without one that host_ops.py does not list: {sorted(unlisted)}."
        )
    return [
        plain(EagerTensor(np.asarray(result), output.dtype))
        for result, output in zip(results, outputs, strict=True)
    ]


def _check_eager(row):
    tensors = row.tensors

    def compute():
        return plain(_apply(OPS[row.op], row.call, tensors))

    assert_matches(compute, _reference(row.call), row.tolerance)
    if not OPS[row.op].stateful:  # A second call may take a faster path.
        assert_matches(compute, _reference(row.call), row.tolerance)
    assert_same(plain(tensors), plain(row.tensors), where="an input after the call")


def _check_traced(row):
    expected, tensors = _reference(row.call), row.tensors
    for knowledge in ("values", "shapes", "integers", "ranks", "nothing"):
        with FuncGraph().as_default() as graph:
            try:
                outputs = _apply(OPS[row.op], row.call, _placeholders(graph, tensors, knowledge))
            except (ValueError, TypeError):
                if isinstance(expected, Raised):
                    continue  # Tracing may find the mistake early.
                raise
        if not isinstance(expected, Raised):
            assert len(outputs) == len(expected)
            for index, pair in enumerate(zip(outputs, expected, strict=True)):
                _check_static(*pair, row.tolerance, f"output {index}, knowing {knowledge},")


def _check_static(output, real, tolerance, where):
    if not isinstance(real, Values):  # A resource or a variant.
        assert output.dtype.name == real[1], f"{where} is {output.dtype.name}"
        return
    assert output.dtype.name == real.dtype, f"{where} is {output.dtype.name}, not {real.dtype}"
    shape = real.array.shape
    assert output.shape.is_compatible_with(shape), f"{where} has shape {output.shape}, not {shape}"
    known = output.known
    if known is not None:
        if known.dtype.hasobject and real.dtype != "string":
            known = np.where(np.equal(known, None), real.array, known).astype(real.array.dtype)
        assert_same(Values("tensor", real.dtype, known), real, tolerance, f"the value of {where}")


def _resized(tensor):
    """Its array with each size above 1 doubled. A short list of integers is rather a setting."""
    array = tensor._value
    if tensor.dtype.is_integer and array.ndim == 1 and array.size <= 4:
        return array
    return np.asarray(np.tile(array, [1 + (size > 1) for size in array.shape]), array.dtype)


def _check_compiled(row, resize=False):
    expected, tensors = _reference(row.call), row.tensors
    with FuncGraph().as_default() as graph:
        try:
            outputs = _apply(OPS[row.op], row.call, _placeholders(graph, tensors, "ranks"))
        except (ValueError, TypeError):
            if isinstance(expected, Raised):
                return  # Tracing found the mistake early.
            raise
    if resize:
        with contextlib.suppress(OpError):  # The other sizes need not suit the op.
            _call(graph, outputs, list(map(_resized, tensors)))
    assert_matches(lambda: _run(graph, outputs, tensors, row.host_steps), expected, row.tolerance)


def _eager_gradients(row):
    return plain(_gradients(thinflow, OPS[row.op], row.call, row.tensors, row.gradient_order))


def _traced_gradients(row):
    tensors = row.tensors
    with FuncGraph().as_default() as graph:
        arguments = _placeholders(graph, tensors, "integers")
        orders = _gradients(thinflow, OPS[row.op], row.call, arguments, row.gradient_order)
    outputs = [gradient for order in orders for gradient in order if gradient is not None]
    inexact = [tensor for tensor in tensors if _is_inexact(tensor)]
    results = iter(_run(graph, outputs, inexact, row.gradient_host_steps))
    return [[None if gradient is None else next(results) for gradient in order] for order in orders]


def _check_gradient(row, compute=_eager_gradients):
    if isinstance(_reference(row.call), Raised):
        return _check_eager(row)
    expected = _reference(row.call, row.gradient_order)
    if isinstance(expected, Raised):
        # TensorFlow gives no gradient to compare with. Having one is no fault.
        assert "LookupError" in expected.classes, f"Set gradient_order lower: {expected}"
        assert row.gradient_order == 1, f"Set gradient_order lower: {expected}"
        return _check_eager(row)
    for order, (ours, theirs) in enumerate(zip(compute(row), expected, strict=True), 1):
        for index, (mine, real) in enumerate(zip(ours, theirs, strict=True)):
            # Past the first order, whether a zero is `None` depends on how a rule is written.
            if order > 1 and (mine is None) != (real is None):
                some = mine or real
                zeros = dataclasses.replace(some, array=np.zeros_like(some.array))
                mine, real = mine or zeros, real or zeros
            assert_same(mine, real, row.tolerance, f"order {order} gradient of float input {index}")


_MODES = {
    "eager": _check_eager,
    "traced": _check_traced,
    "compiled": _check_compiled,
    "resized": functools.partial(_check_compiled, resize=True),
    "gradient": _check_gradient,
    "traced_gradient": functools.partial(_check_gradient, compute=_traced_gradients),
}


def _has_inexact(value):
    if isinstance(value, list | tuple):
        return any(map(_has_inexact, value))
    name = str(getattr(value, "dtype", type(value).__name__))
    return "float" in name or "complex" in name


def _modes_of(row):
    attributes = OPS[row.op].attributes if row.op in OPS else {}
    inputs = [value for name, value in row.given.items() if name not in attributes]
    differentiable = row.gradient_order and _has_inexact(inputs)
    modes = [mode for mode in _MODES if differentiable or "gradient" not in mode]
    op = OPS.get(row.op)
    if op is None or op.lower is None or op.stateful:
        modes.remove("resized")
    return modes


def all_rows():
    """(row, mode) from each test that `table_tests` has made under `ops`."""
    for path in sorted(Path(__file__).with_name("ops").glob("test_*.py")):
        with fresh_draws():
            names = runpy.run_path(path)
        for test in names.values():
            if getattr(test, "__qualname__", "").startswith("table_tests."):
                yield from (run.values for run in test.pytestmark[0].args[1])


def table_tests(cases):
    """A test of each row in each mode. Assign it to a name that starts with `test_`."""
    runs = [pytest.param(row, m, id=f"{row}-{m}") for row in cases for m in _modes_of(row)]

    @pytest.mark.parametrize(("row", "mode"), runs)
    def test(row, mode):
        forget_eager_state()
        _MODES[mode](row)

    return test
