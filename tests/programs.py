"""Builds and runs programs of primitives, with no graph above them."""

import numpy as np

from thinflow.compiler.cpu.assembly import assemble
from thinflow.compiler.cpu.rules import RULES
from thinflow.compiler.ir import Builder
from thinflow.compiler.prim import control
from thinflow.core import dtypes


def built(function, *arrays):
    """The builder, and the results of `function` on parameters that are like the arrays."""
    builder = Builder(RULES)
    with builder.active():
        parameters = [
            builder.parameter(x.shape, dtypes.as_dtype(x.dtype), builder.main) for x in arrays
        ]
        results = function(*parameters)
    return builder, results if isinstance(results, list) else [results]


def compiled(function, *arrays):
    """What `function` gives for the arrays, as native code."""
    builder, results = built(function, *arrays)
    with builder.active():
        program = assemble(
            builder, builder.main.parameters, control.own_results(results, builder.main)
        )
    outputs = [np.empty(result.shape, result.dtype.numpy) for result in results]
    program.instantiate({}).run([*program.prologue.run([], []), *arrays, *outputs])
    return outputs
