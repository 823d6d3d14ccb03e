"""Translates the syntax tree of a native function to IR.

Variables live in registers. Each jump to a label records the variables as they are then, and
where the label is placed, those that differ between its jumps become phi nodes.
"""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from thinflow.compiler.cpu.emitter import Emitter, Reg
from thinflow.compiler.native.arithmetic import binary, compare, is_constant
from thinflow.compiler.native.operations import BUILT_IN, Operation
from thinflow.compiler.native.views import Term, View, as_number, as_view
from thinflow.core.locks import syntax_lock

# Names that no source can spell, for a function's result and a loop's position.
_RESULT, _POSITION = "<result>", "<position {}>"


def inline(e: Emitter, function: Callable[..., Any], *arguments: Term) -> Term:
    """Emits a function's body at the current place, and gives what it returns."""
    function = getattr(function, "source", function)
    bound = inspect.signature(function).bind(*arguments)
    bound.apply_defaults()
    return _Translator(e, function, dict(bound.arguments)).translate()


@functools.cache
def _body_of(function: Callable[..., Any]) -> list[ast.stmt]:
    with syntax_lock:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return definition.body


@dataclass
class _Label:
    name: str
    arrivals: list[tuple[str, dict[str, Term]]] = field(default_factory=list)
    """For each jump to it: the block that jumps, and the variables there."""


def _merge(e: Emitter, terms: Sequence[Term], phi: Callable[[list[Reg]], Reg]) -> Term:
    """One term of the structure that `terms` share, with `phi` of each set of registers."""
    first = terms[0]
    if isinstance(first, tuple):
        return tuple(_merge(e, parts, phi) for parts in zip(*terms, strict=True))
    if isinstance(first, View | bytes):
        views = [as_view(e, term) for term in terms]
        if len({view.dtype for view in views}) > 1:
            raise TypeError("A variable holds arrays of several dtypes.")
        pointer = phi([view.pointer for view in views])
        return View(pointer, phi([view.length for view in views]), views[0].dtype)
    numbers = [as_number(e, term) for term in terms]
    if len({number.element for number in numbers}) > 1:
        raise TypeError("A variable holds both integers and floats.")
    return phi(numbers)


class _Translator:
    def __init__(self, e: Emitter, function: Callable[..., Any], names: dict[str, Term]) -> None:
        self.e, self.function, self.names = e, function, names
        self.reachable = True
        self.end = self._label()
        self.loops: list[tuple[_Label, _Label]] = []
        """Where `continue` and `break` go."""

    def translate(self) -> Term:
        self._block([*_body_of(self.function), ast.Return(None)])
        self._place(self.end)
        return self.names[_RESULT]

    # Control

    def _label(self) -> _Label:
        return _Label(self.e.label())

    def _jump(self, label: _Label) -> None:
        if self.reachable:
            label.arrivals.append((self.e.block, dict(self.names)))
            self.e.emit(f"br label %{label.name}")
            self.reachable = False

    def _place(self, label: _Label) -> bool:
        """Continues at a label, and says whether anything jumps there."""
        self._jump(label)
        if not label.arrivals:
            return False
        blocks, scopes = zip(*label.arrivals, strict=True)

        def phi(values: list[Reg]) -> Reg:
            ways = ", ".join(f"[{v.text}, %{b}]" for v, b in zip(values, blocks, strict=True))
            return self.e.make(f"phi {values[0].type} {ways}", values[0].element, values[0].lanes)

        self.e.begin(label.name)
        self.names, self.reachable = {}, True
        for name, first in scopes[0].items():
            if all(name in scope for scope in scopes):
                terms = [scope[name] for scope in scopes]
                same = all(term is first for term in terms)
                self.names[name] = first if same else _merge(self.e, terms, phi)
        return True

    def _branch_on(self, bit: Reg | bool, yes: _Label, no: _Label) -> None:
        if not isinstance(bit, Reg):
            return self._jump(yes if bit else no)
        for label in (yes, no):
            label.arrivals.append((self.e.block, dict(self.names)))
        self.e.emit(f"br {bit}, label %{yes.name}, label %{no.name}")
        self.reachable = False

    def _branch(self, test: ast.expr, yes: _Label, no: _Label) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self._branch(operand, no, yes)
            case ast.BoolOp(kind, [*earlier, last]):
                for part in earlier:
                    onward = self._label()
                    ways = (onward, no) if isinstance(kind, ast.And) else (yes, onward)
                    self._branch(part, *ways)
                    if not self._place(onward):
                        return
                self._branch(last, yes, no)
            case _:
                value = self._value(test)
                self._branch_on(bool(value) if is_constant(value) else value.differs(0), yes, no)

    def _choose(self, test: ast.expr, then: Callable[[], None], other: Callable[[], None]) -> None:
        yes, no, after = self._label(), self._label(), self._label()
        self._branch(test, yes, no)
        for label, write in ((yes, then), (no, other)):
            if self._place(label):
                write()
                self._jump(after)
        self._place(after)

    def _loop(self, loop: ast.While | ast.For, enter: Callable[[_Label, _Label], None]) -> None:
        """`enter(inside, after)` starts each round, and leaves off at the start of the body."""
        if loop.orelse:
            raise TypeError("A loop cannot have an else.")
        e, before = self.e, self.e.block
        head, inside, again, after = (self._label() for _ in range(4))
        e.emit(f"br label %{head.name}")
        e.begin(head.name)
        stored = {
            node.id
            for node in ast.walk(loop)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        stored.add(_POSITION.format(len(self.loops)))
        initial = {name: term for name, term in self.names.items() if name in stored}
        gap, phis = e.gap(), list[Reg]()

        def reserve(values: list[Reg]) -> Reg:
            phis.append(e.fresh(values[0].element, values[0].lanes))
            return phis[-1]

        def define(values: list[Reg]) -> Reg:
            ways = [f"[{v.text}, %{b}]" for v, b in zip(values, (before, e.block), strict=False)]
            gap.append(f"{phis[len(gap)].text} = phi {values[0].type} {', '.join(ways)}")
            return values[0]

        self.names.update({name: _merge(e, [term], reserve) for name, term in initial.items()})
        enter(inside, after)
        self.loops.append((again, after))
        self._block(loop.body)
        self.loops.pop()
        repeats = self._place(again)
        for name, term in initial.items():
            _merge(e, [term, self.names[name]] if repeats else [term], define)
        self._jump(head)
        self._place(after)

    def _while(self, loop: ast.While) -> None:
        def enter(inside: _Label, after: _Label) -> None:
            self._branch(loop.test, inside, after)
            self._place(inside)

        self._loop(loop, enter)

    def _for(self, loop: ast.For) -> None:
        start, stop, step, item = self._iteration(loop.iter)
        position = _POSITION.format(len(self.loops))
        self.names[position] = start

        def enter(inside: _Label, after: _Label) -> None:
            index = self.names[position]
            self._branch_on(index < stop if step > 0 else index > stop, inside, after)
            self._place(inside)
            self.names[position] = index + step
            self._assign(loop.target, item(index))

        self._loop(loop, enter)
        self.names.pop(position, None)

    def _iteration(self, node: ast.expr) -> tuple[Term, Term, int, Callable[[Reg], Term]]:
        """The start, stop and step of a position, and the item for each position."""
        match node:
            case ast.Call(ast.Name("range"), arguments):
                bounds = [self._value(argument) for argument in arguments]
                start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
                if not is_constant(step):
                    raise TypeError("The step of a range must be a constant.")
                return start, stop, step, lambda index: index
            case ast.Call(ast.Name("enumerate"), [argument]):
                counted = as_view(self.e, self._value(argument))
                return 0, counted.length, 1, lambda index: (index, counted.load(index))
        view = as_view(self.e, self._value(node))
        return 0, view.length, 1, view.load

    # Statements

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            if not self.reachable:
                return
            try:
                self._statement(statement)
            except (TypeError, NameError) as error:
                code = self.function.__code__
                line = code.co_firstlineno + getattr(statement, "lineno", 1) - 1
                error.add_note(f"In the native function {code.co_name}, {code.co_filename}:{line}")
                raise

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, value):
                term = self._value(value)
                for target in targets:
                    self._assign(target, term)
            case ast.AugAssign(target, kind, value):
                old = self._value(target)
                self._assign(target, binary(self.e, type(kind), old, self._value(value)))
            case ast.If(test, body, orelse):
                self._choose(test, lambda: self._block(body), lambda: self._block(orelse))
            case ast.While():
                self._while(statement)
            case ast.For():
                self._for(statement)
            case ast.Continue():
                self._jump(self.loops[-1][0])
            case ast.Break():
                self._jump(self.loops[-1][1])
            case ast.Return(value):
                self.names = {_RESULT: value and self._value(value)}
                self._jump(self.end)
            case ast.Expr(value):
                self._value(value)
            case ast.Pass():
                pass
            case _:
                raise TypeError(f"A native function cannot use `{ast.unparse(statement)}`.")

    def _assign(self, target: ast.expr, term: Term) -> None:
        match target:
            case ast.Name("_"):
                pass
            case ast.Name(name):
                self.names[name] = term
            case ast.Tuple(targets):
                for each, part in zip(targets, term, strict=True):
                    self._assign(each, part)
            case ast.Subscript(array, index):
                view, position = self._value(array), self._number(index)
                view.check_index(position)
                view.store(position, term)
            case _:
                raise TypeError(f"A native function cannot assign to `{ast.unparse(target)}`.")

    # Expressions

    def _number(self, node: ast.expr) -> Reg:
        return as_number(self.e, self._value(node))

    def _value(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._named(name)
            case ast.Attribute(owner, name):
                return getattr(self._value(owner), name)
            case ast.Tuple(items):
                return tuple(self._value(item) for item in items)
            case ast.BinOp(left, kind, right):
                return binary(self.e, type(kind), self._value(left), self._value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._value(operand)
            case ast.UnaryOp(ast.Invert(), operand):
                return ~self._value(operand)
            case ast.UnaryOp(ast.Not()) | ast.BoolOp():
                return self._either(node, ast.Constant(1), ast.Constant(0))
            case ast.IfExp(test, body, orelse):
                return self._either(test, body, orelse)
            case ast.Compare():
                return self._comparison(node)
            case ast.Subscript(array, index):
                return self._subscript(self._value(array), index)
            case ast.Call(callee, arguments, []):
                return self._call(self._value(callee), [self._value(each) for each in arguments])
        raise TypeError(f"A native function cannot use `{ast.unparse(node)}`.")

    def _named(self, name: str) -> Term:
        if name in self.names:
            return self.names[name]
        if name not in self.function.__code__.co_varnames:
            for scope in (self.function.__globals__, vars(builtins)):
                if name in scope:
                    return scope[name]
        raise NameError(f"{name} is not set on every path to here.")

    def _either(self, test: ast.expr, first: ast.expr, second: ast.expr) -> Term:
        def give(node: ast.expr) -> None:
            term = self._value(node)
            self.names[_RESULT] = term

        self._choose(test, lambda: give(first), lambda: give(second))
        return self.names.pop(_RESULT)

    def _comparison(self, node: ast.Compare) -> Term:
        """All operands of a chain are computed, so that `low <= x <= high` needs one branch."""
        terms = [self._value(each) for each in (node.left, *node.comparators)]
        result: Term = True
        for kind, left, right in zip(node.ops, terms, terms[1:], strict=False):
            bit = compare(self.e, type(kind), left, right)
            bit = bit.cast("zext", "i64") if isinstance(bit, Reg) else bit
            result = bit if result is True else binary(self.e, ast.BitAnd, result, bit)
        return result

    def _subscript(self, term: Term, index: ast.expr) -> Term:
        if isinstance(term, tuple):
            return term[self._value(index)]
        view = as_view(self.e, term)
        if isinstance(index, ast.Slice):
            if index.step is not None:
                raise TypeError("A slice cannot have a step.")
            start = self._number(index.lower or ast.Constant(0))
            return view.part(start, self._number(index.upper) if index.upper else view.length)
        position = self._number(index)
        view.check_index(position)
        return view.load(position)

    def _call(self, callee: Term, arguments: list[Term]) -> Term:
        if callee is ord:
            return ord(*arguments)
        callee = BUILT_IN.get(callee, callee)
        if isinstance(callee, Operation):
            return callee.emit(self.e, *arguments)
        return inline(self.e, callee, *arguments)
