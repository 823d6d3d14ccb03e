"""A program of primitives as one MLIR function. Its checks are left out."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from thinflow.compiler.evaluate import EVALUATORS
from thinflow.compiler.extents import is_static
from thinflow.compiler.ir import Builder, NotLowerable, Origin, Scope, Value
from thinflow.compiler.litert.operators import BROADCASTING, PRINTERS
from thinflow.compiler.litert.rules import FORMULAS, spelled_out
from thinflow.compiler.litert.text import LiteWriter
from thinflow.compiler.stablehlo.text import Ref


class Unprintable(Exception):
    """LiteRT has no operator for a primitive that was made for the node `origin`."""

    def __init__(self, origin: Origin, reason: str) -> None:
        super().__init__(reason)
        self.origin = origin


def function_text(
    builder: Builder, parameters: Sequence[Value], results: Sequence[Value], origins: list[Origin]
) -> str:
    """The function `main`. The node behind each location in the text is added to `origins`."""
    printer = _Printer(builder, results, origins)
    w = printer.writer
    heads = [w.parameter(value.shape, value.dtype) for value in parameters]
    printer.refs.update(zip(parameters, heads, strict=True))
    printer.print(builder.main)
    outputs = list(map(printer.ref, results))
    w.function("@main", heads, [*w.head, *w.lines], outputs)
    return "\n".join(reversed(w.functions))


def _operands(value: Value) -> Sequence[Value]:
    """The arguments, less the broadcasts that the operator does by itself."""
    if value.op not in BROADCASTING or all(arg.op == "broadcast" for arg in value.args):
        return value.args
    return [arg.args[0] if arg.op == "broadcast" else arg for arg in value.args]


class _Printer:
    def __init__(self, builder: Builder, results: Sequence[Value], origins: list[Origin]) -> None:
        self.builder, self.writer = builder, LiteWriter(origins)
        self.refs: dict[Value, Ref] = {}
        self._results: dict[Value, list[Ref]] = {}
        self._arrays: dict[Value, np.ndarray | None] = {}
        self._by_scope: dict[Scope, list[Value]] = {}
        seen, pending = set(), list(results)
        while pending:
            value = pending.pop()
            if value not in seen and not self._is_constant(value):
                seen.add(value)
                pending += _operands(value)
                if value.op in ("branch", "loop"):
                    pending += [result for scope in value.scopes for result in scope.results]
        for value in sorted(seen, key=lambda value: value.index):
            scope = builder.main if value.scope is builder.prologue else value.scope
            self._by_scope.setdefault(scope, []).append(value)

    def _array(self, value: Value) -> np.ndarray | None:
        """The content of what depends on weights alone."""
        if value.array is not None or value.scope is not self.builder.prologue:
            return None if value.holds_extents else value.array
        if value not in self._arrays:
            arrays = list(map(self._array, value.args))
            known = value.op in EVALUATORS and all(array is not None for array in arrays)
            self._arrays[value] = None
            if known and is_static(value.shape):
                found = EVALUATORS[value.op](value, *arrays, *value.params)
                self._arrays[value] = np.asarray(found, value.dtype.numpy)
        return self._arrays[value]

    def _is_constant(self, value: Value) -> bool:
        """A broadcast is left to the device, since it would only make the file larger."""
        return value.holds_extents or (value.op != "broadcast" and self._array(value) is not None)

    def ref(self, value: Value) -> Ref:
        if value.holds_extents:
            return self.writer.convert(self.writer.sizes(value.content), value.dtype)
        if value not in self.refs:
            array = self._array(value)
            assert array is not None, f"{value} is used before it is printed"
            self.refs[value] = self.writer.constant(array, value.dtype)
        return self.refs[value]

    def print(self, scope: Scope) -> None:
        for value in self._by_scope.get(scope, ()):
            self.writer.origins.append(value.origin)
            try:
                self._print(value)
            except NotLowerable as reason:
                raise Unprintable(value.origin, str(reason)) from None

    def _print(self, value: Value) -> None:
        w = self.writer
        if value.op == "result":
            self.refs[value] = w.reshape(self._results[value.args[0]][value.number], value.shape)
        elif value.op == "branch":
            self._results[value] = self._branch(self.ref(value.args[0]), value.scopes)
        elif value.op == "loop":
            self._results[value] = self._loop(value.scopes[0], list(map(self.ref, value.args)))
        elif value.op in FORMULAS:
            self._spell_out(value)
        elif value.op in PRINTERS:
            self.refs[value] = PRINTERS[value.op](w, value, *self._operand_refs(value))
        elif value.op != "parameter":
            raise NotLowerable(f"LiteRT has no operator for the primitive {value.op}")

    def _operand_refs(self, value: Value) -> list[Ref]:
        refs = []
        for given, operand in zip(value.args, _operands(value), strict=True):
            array = None if operand is given else self._array(operand)
            if array is None:
                refs.append(self.ref(operand))
            else:
                # The converter fuses a bias or a scale into a layer only if it is a plain vector.
                leading = next((n for n, size in enumerate(array.shape) if size != 1), array.ndim)
                refs.append(
                    self.writer.constant(array.reshape(array.shape[leading:]), operand.dtype)
                )
        return refs

    def _spell_out(self, value: Value) -> None:
        def emit(part: Value) -> None:
            if part not in self.refs and not self._is_constant(part):
                for operand in _operands(part):
                    emit(operand)
                self._print(part)

        before = set(self.refs)
        emit(formula := spelled_out(value))
        result = self.refs[formula]
        # Its parts may be shared with a formula in another region, which cannot see these.
        self.refs = {key: ref for key, ref in self.refs.items() if key in before} | {value: result}

    def _body(self, scope: Scope, like: Sequence[Value]) -> list[Ref]:
        self.print(scope)
        pairs = zip(scope.results, like, strict=True)
        return [self.writer.reshape(self.ref(result), to.shape) for result, to in pairs]

    def _branch(self, condition: Ref, scopes: Sequence[Scope]) -> list[Ref]:
        """Two loops, of which one runs once.

        The converter writes an IF with the wrong operand where that is its function's parameter.
        """
        w, like = self.writer, scopes[0].results
        stop = w.constant(np.array(False), condition.dtype)
        results = [w.full(each.shape, 0, each.dtype) for each in like]

        def once(scope: Scope, *_: Ref) -> list[Ref]:
            return [stop, *self._body(scope, like)]

        conditions = [condition, w.builtin("logical_not", [condition])]
        for runs, scope in zip(conditions, scopes, strict=True):
            results = w.loop([runs, *results], functools.partial(once, scope))[1:]
        return results

    def _loop(self, scope: Scope, first: list[Ref]) -> list[Ref]:
        def step(*carried: Ref) -> list[Ref]:
            self.refs.update(zip(scope.parameters, carried, strict=True))
            return self._body(scope, scope.parameters)

        return self.writer.loop(first, step)
