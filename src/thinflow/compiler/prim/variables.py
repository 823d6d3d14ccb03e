"""Reads and writes of a variable. Its `home` is a parameter whose memory the program may change."""

from __future__ import annotations

from collections.abc import Iterator

from thinflow.compiler.ir import Scope, Value, active_builder
from thinflow.compiler.prim.control import own_results
from thinflow.core import dtypes


def read(home: Value, scope: Scope) -> Value:
    """The variable's value at this point of `scope`. Later assignments do not change it."""
    return active_builder().place(Value("read", [home], home.shape, home.dtype), scope)


def assign(home: Value, value: Value) -> None:
    """Gives the variable a value of its own shape, in program order among all effects."""
    builder = active_builder()
    if value.size != 0:
        node = Value("assign", [home, *own_results([value], builder.scope)], (), dtypes.bool)
        builder.scope.effects.append(builder.place(node, builder.scope))


def assigned_by(effect: Value) -> Iterator[Value]:
    """The homes that an effect may write, some of them more than once."""
    if effect.op == "assign":
        yield effect.args[0]
    elif effect.op in ("branch", "loop"):
        for scope in effect.scopes:
            for inner in scope.effects:
                yield from assigned_by(inner)
