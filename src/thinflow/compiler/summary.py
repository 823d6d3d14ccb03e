"""Works out what a profile says about a kernel."""

from __future__ import annotations

import math

from thinflow.compiler.extents import hint
from thinflow.compiler.kernels import Chain, Kernel, Written
from thinflow.compiler.statistics import Summary


def summarize(kernel: Kernel) -> Summary:
    if isinstance(kernel, Chain):
        return _summarize_chain(kernel)
    if isinstance(kernel, Written):
        node = kernel.node
        size = sum(x.size * x.dtype.size for x in kernel.buffers)
        named = (node.origin,) if node.origin else ()
        return Summary("loop", node.args[0].shape, named, node.launch.cycles, size)
    steps = results = math.prod(var.extent for var in kernel.variables)
    arithmetic = sum(bool(expr.args) for expr in kernel.exprs)
    kind, shape = "map" if arithmetic else "copy", kernel.stores[-1].buffer.shape
    if (product := kernel.product) is not None:
        parts = product.batch, product.rows, product.depth, product.columns
        kind, shape = "product", tuple(math.prod(var.extent for var in part) for part in parts)
        steps, arithmetic = math.prod(shape), 2
    elif kernel.reduction is not None:
        kind, arithmetic = "reduce", arithmetic + 1
        steps *= math.prod(var.extent for var in kernel.reduction.variables)
    touched = [(load.buffer, steps) for load in kernel.loads()]
    touched += [(store.buffer, steps if store.reduced else results) for store in kernel.stores]
    moved = sum(min(x.size, most, key=hint) * x.dtype.size for x, most in dict(touched).items())
    origins = tuple(origin for origin in kernel.origins if origin is not None)
    return Summary(kind, shape, origins, steps * arithmetic, moved)


def _summarize_chain(chain: Chain) -> Summary:
    edge = {*(load.buffer for load in chain.loads()), *(store.buffer for store in chain.stores)}
    operations = chain.rows * sum(summarize(part).operations for part, _ in chain.parts)
    origins = tuple(origin for origin in chain.origins if origin is not None)
    largest = max(edge, key=lambda buffer: hint(buffer.size))
    return Summary(
        "rows", largest.shape, origins, operations, sum(x.size * x.dtype.size for x in edge)
    )
