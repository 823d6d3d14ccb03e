"""The primitive through which compiled code reports bad data."""

from __future__ import annotations

import numpy as np

from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.ir import Origin, Value, state
from thinflow.compiler.prim.elementwise import select, widen
from thinflow.compiler.prim.reductions import reduce
from thinflow.core import dtypes
from thinflow.core.errors import InvalidArgumentError, OpError


class CheckFailed(Exception):
    """A compiled check failed, in the code of this node."""

    def __init__(self, error: OpError, origin: Origin) -> None:
        self.error = error
        self.origin = origin


def check(
    ok: Value, message: str, value: Value | None = None, error: type[OpError] = InvalidArgumentError
) -> None:
    """Fails the call unless all of `ok` is true.

    `{}` in the message becomes the largest element of `value` at which `ok` is false. Extents may
    be formatted into the message.
    """
    passed = reduce("all", ok, range(ok.ndim))
    if passed.array is not None and passed.array:
        return
    args = [passed]
    if value is not None:
        value = widen(value)
        if ok.ndim:
            value = select(ok, identity_of("max", value.dtype), value)
        args.append(reduce("max", value, range(value.ndim)))
    builder = state.builder
    if builder is None:
        raise error.of(describe_failure(message, *(arg.array for arg in args[1:])))
    node = Value("check", args, (), dtypes.bool, message=message, error=error)
    builder.scope.effects.append(builder.place(node, builder.scope))


def describe_failure(message: str, value: np.ndarray | None = None) -> str:
    return message if value is None else message.replace("{}", str(value[()]))
