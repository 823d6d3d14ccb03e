"""Each pass alone: that it fires where it should, and that the verifier sees what is broken."""

import numpy as np
import pytest
from programs import built, compiled

from thinflow.compiler import prim, rehearsal, verification
from thinflow.compiler.forms import Form
from thinflow.compiler.fusion import find_live
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Kernel
from thinflow.compiler.memory import Plan
from thinflow.compiler.nests import buffer_of
from thinflow.compiler.prim import control
from thinflow.compiler.printing import kernel_text, program_text
from thinflow.compiler.schedule import schedule
from thinflow.compiler.summary import summarize
from thinflow.core import dtypes


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def steps_of(function, *arrays):
    builder, results = built(function, *arrays)
    with builder.active():
        results = control.own_results(results, builder.main)
        return schedule(builder, results)[1], [buffer_of(result) for result in results]


def kinds(steps):
    return [summarize(step).kind for step in steps if isinstance(step, Kernel)]


def assert_right(function, *arrays):
    """Compiled code agrees with NumPy, which evaluates the primitives with no pass at all."""
    expected = function(*(prim.constant(x, dtypes.as_dtype(x.dtype)) for x in arrays))
    expected = expected if isinstance(expected, list) else [expected]
    for found, value in zip(compiled(function, *arrays), expected, strict=True):
        np.testing.assert_allclose(found, value.array, rtol=1e-4, atol=1e-4)


def two_pads(x):
    return prim.pad(prim.pad(x, [(1, 0), (0, 2)]), [(0, 1), (3, 0)])


REWRITES = {
    "reshapes": (lambda x: prim.reshape(prim.reshape(x, [24]), [2, 12]), ["reshape"]),
    "transposes": (lambda x: prim.transpose(prim.transpose(x, [1, 0]), [1, 0]), []),
    "slices": (lambda x: prim.slice_axis(prim.reverse(x, [1]), 1, 1, 3), ["slice"]),
    "one part": (lambda x: prim.slice_axis(prim.concat([x, -x], 0), 0, 4, 4), ["neg"]),
    "pads": (two_pads, ["pad"]),
    "known start": (lambda x: prim.dynamic_slice(x, [9, 1], [2, 2]), ["slice"]),
    "neutral": (lambda x: (x * 1 - 0) / 1, []),
    "plus zero stays": (lambda x: x + 0, ["add"]),
    "power of two": (lambda x: x / 4, ["mul"]),
    "other divisor stays": (lambda x: x / 3, ["div"]),
    "square": (lambda x: prim.pow(x, 2), ["mul"]),
    "same choices": (lambda x: prim.select(x > 0, x, x), []),
    "before broadcast": (lambda x: -prim.broadcast(x, [5, 4, 6]), ["reshape", "neg", "broadcast"]),
    "tiles": (lambda x: prim.matmul(x, x, transpose_b=True), ["tiled_dot"]),
}


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite_fires_and_keeps_the_values(name):
    function, expected = REWRITES[name]
    _, results = built(function, floats(4, 6))
    ops = [
        value.op for value in find_live(results).values if value.op not in ("parameter", "const")
    ]
    assert (ops[-1:] if name == "tiles" else ops) == expected
    assert_right(function, floats(4, 6))


def softmax(x):
    powers = prim.exp(x - prim.reduce("max", x, [1], keepdims=True))
    return powers / prim.reduce("sum", powers, [1], keepdims=True)


def dense(x):
    return prim.max(prim.matmul(x, x) + prim.slice_axis(x, 0, 0, 1), 0)


def split_loop(x):
    return prim.reshape(prim.slice_axis(prim.tanh(x), 1, 0, 4), [32]) * 2


def not_linear(x):
    return prim.slice_axis(prim.reshape(prim.slice_axis(x, 1, 0, 5), [40]), 0, 3, 31) * 2


def long_chain(x):
    for step in range(1500):
        x = x * 0.999 + step % 3
    return x


FUSIONS = {
    "one map": (lambda x: prim.tanh(x) * x + 2, (8, 6), ["map"]),
    "epilogue": (dense, (64, 64), ["product"]),
    "around a sum": (lambda x: prim.sqrt(prim.reduce("sum", x * x, [1])), (8, 6), ["reduce"]),
    "hosted": (softmax, (8, 100), ["reduce", "reduce", "map"]),
    "chain": (softmax, (2000, 100), ["rows"]),
    "split loop": (split_loop, (8, 6), ["map"]),
    "not linear": (not_linear, (8, 6), ["copy", "map"]),
    "into parts": (lambda x: prim.concat([prim.exp(x), -x], 1), (8, 6), ["map", "map"]),
    "long chain": (long_chain, (8,), ["map"] * 13),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_fusion_makes_these_kernels(name):
    function, shape, expected = FUSIONS[name]
    assert kinds(steps_of(function, floats(*shape))[0]) == expected
    assert_right(function, floats(*shape))


def test_buffers_that_are_dead_give_up_their_memory():
    def scans(x):
        for _ in range(6):
            x = prim.scan("max", x, 0)
        return x

    assert len(Plan(*steps_of(scans, floats(50, 4))).layout()[1]) == 2


@pytest.mark.parametrize("still_needed", [False, True])
def test_an_update_copies_its_operand_only_if_that_is_still_needed(still_needed):
    def update(x, rows):
        old = prim.scan("max", x, 0)
        new = prim.scatter("add", old, rows, prim.constant(1, x.dtype))
        return prim.scan("sum", new + old if still_needed else new, 1)

    arrays = floats(50, 4), np.int32([3, 3, 7])
    assert kinds(Plan(*steps_of(update, *arrays)).main.steps).count("copy") == still_needed
    assert_right(update, *arrays)


def test_programs_and_kernels_print():
    def function(x):
        return prim.reduce("sum", prim.exp(prim.transpose(x, [1, 0])), [1])

    assert program_text(*built(function, floats(2, 3))).splitlines() == [
        "main:",
        "  %1: float32[2, 3] = parameter()",
        "  %2: float32[3, 2] = transpose(%1, perm=(1, 0))",
        "  %3: float32[3, 2] = exp(%2)",
        "  %4: float32[3] = reduce(%3, combiner='add', axes=(1,))",
        "  return %4",
    ]
    assert kernel_text(steps_of(function, floats(2, 3))[0][0]).splitlines() == [
        "for i0 < 3:",
        "  e0 = %1[1*i0 + 3*r0 + 0]",
        "  e1 = exp(e0)",
        "  e2 = add(e1 for r0 < 2)",
        "  %4[1*i0 + 0] = e2",
    ]


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        (lambda x: Value("transpose", [x], (2, 3), x.dtype, perm=(1, 0)), "shape rule"),
        (lambda x: Value("slice", [x], (2, 2), x.dtype, starts=(0, 2), strides=(1, 1)), "shape"),
        (lambda x: Value("add", [x], x.shape, x.dtype), "shape rule"),
        (lambda x: Value("exp", [x], x.shape, dtypes.float64), "wrong dtype"),
    ],
)
def test_the_verifier_refuses_a_wrong_node(node, problem):
    builder, (x,) = built(lambda x: x, floats(2, 3))
    with pytest.raises(verification.Invalid, match=problem):
        schedule(builder, [builder.place(node(x), builder.main)])


def test_the_verifier_refuses_a_value_from_a_scope_inside():
    def escapes(x):
        return -control.pin(x, control.new_scope())

    builder, (inside,) = built(escapes, floats(3))
    with pytest.raises(verification.Invalid, match="cannot see"):
        schedule(builder, [builder.place(Value("neg", [inside], (3,), inside.dtype), builder.main)])


def test_the_verifier_refuses_a_kernel_that_leaves_its_buffer():
    (kernel,), _ = steps_of(lambda x: -x, floats(5))
    kernel.stores[0].form = kernel.stores[0].form.plus(Form(1))
    with pytest.raises(verification.Invalid, match="reaches from 1 to 5"):
        verification.check_kernels([kernel])


def test_the_verifier_refuses_steps_out_of_order_and_memory_that_is_reused_too_soon():
    def scans(x):
        first = prim.scan("max", x, 0)
        return prim.scan("sum", prim.scan("min", prim.scan("sum", first, 1), 0) + first, 0)

    steps, outputs = steps_of(scans, floats(5, 4))
    with pytest.raises(verification.Invalid, match="before it is computed"):
        rehearsal.check_schedule(steps[::-1])
    plan = Plan(steps, outputs)
    rehearsal.check_plan(plan)
    plan.storage(steps[0].stores[0].buffer).last = 2
    with pytest.raises(verification.Invalid, match="gone to another buffer"):
        rehearsal.check_plan(plan)
