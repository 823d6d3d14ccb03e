"""Variables with a copy on each replica."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from thinflow.core.context import building, context, init_scope, recording_with
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import EagerTensor
from thinflow.core.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    variable_accessed,
)
from thinflow.distribution.scopes import local_index, scope
from thinflow.distribution.values import DistributedValues, select

_SUM, _FIRST = VariableAggregation.SUM, VariableAggregation.ONLY_FIRST_REPLICA


def _write(method: str) -> Callable[..., Any]:
    """A method of `Variable` whose first argument is what it writes."""
    name = {"assign": "value", "assign_add": "delta", "assign_sub": "delta"}.get(method)

    def write(self: DistributedVariable, *args: Any, **kwargs: Any) -> Any:
        value = args[0] if args else kwargs.pop(name or "sparse_delta")
        if name is not None and not isinstance(value, DistributedValues):
            value = convert_to_tensor(value, self.dtype)
        variable_accessed(self)
        for copy, own in self._writes(method, value):
            getattr(copy, method)(own, *args[1:], **kwargs)
        return self if kwargs.get("read_value", True) else None

    write.__doc__ = getattr(Variable, method).__doc__
    return write


class DistributedVariable(DistributedValues, Variable):
    """Acts as the copy of the replica that uses it, and elsewhere for all of them."""

    def __init__(self, strategy: Any, copies: list[Variable]) -> None:
        own = ("_handle", "_cell")
        vars(self).update((k, v) for k, v in vars(copies[0]).items() if k not in own)
        self._values, self._distribute_strategy = tuple(copies), strategy
        for copy in copies:
            copy.handle._variable = copy._distributed_container = weakref.ref(self)

    @property
    def distribute_strategy(self) -> Any:
        """The strategy in whose scope it was made."""
        return self._distribute_strategy

    def _index(self) -> int | None:
        return local_index() if scope.strategy is self._distribute_strategy else None

    @property
    def _handle(self) -> Any:
        return self._values[self._index() or 0]._handle

    @property
    def _cell(self) -> Any:  # type: ignore[override]
        return self._values[self._index() or 0]._cell

    def _writes(self, method: str, value: Any) -> Iterator[tuple[Variable, Any]]:
        """The copies that an update reaches, each with its value."""
        index = self._index()
        if index is None:
            yield from ((copy, select(n, value)) for n, copy in enumerate(self._values))
        else:
            yield self._values[index], select(index, value)

    assign, assign_add, assign_sub = map(_write, ("assign", "assign_add", "assign_sub"))
    scatter_update, scatter_add = _write("scatter_update"), _write("scatter_add")
    scatter_sub, scatter_mul = _write("scatter_sub"), _write("scatter_mul")
    scatter_div, scatter_min = _write("scatter_div"), _write("scatter_min")
    scatter_max = _write("scatter_max")

    def _update(self, op_name: str, *inputs: Any, read_value: bool = True, **named: Any) -> Any:
        variable_accessed(self)
        for copy, own in self._writes(op_name, inputs[-1]):
            copy._update(op_name, *inputs[:-1], own, **named)
        return self if read_value else None

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copies = [copy.__deepcopy__({id(self): self}) for copy in self._values]
        return memo.setdefault(id(self), type(self)(self._distribute_strategy, copies))

    def __repr__(self) -> str:
        parts = ",\n".join(f"  {index}: {copy!r}" for index, copy in enumerate(self._values))
        return f"{type(self).__name__}:{{\n{parts}\n}}"


class MirroredVariable(DistributedVariable):
    """Its copies stay equal: the replicas' updates are combined before they are applied."""

    def _writes(self, method: str, value: Any) -> Iterator[tuple[Variable, Any]]:
        in_replica = self._index() is not None and scope.updating is None
        if in_replica and self.aggregation is not VariableAggregation.NONE:
            if not method.startswith(("assign", "scatter_add", "scatter_sub")) and (
                self.aggregation is not _FIRST
            ):
                raise NotImplementedError(
                    f"In a replica, {method} needs the aggregation NONE or ONLY_FIRST_REPLICA."
                )
            if self.aggregation is VariableAggregation.MEAN and self.dtype.is_integer:
                raise ValueError("An integer variable cannot be updated with the aggregation MEAN.")
            with recording_with(()):
                if self.aggregation is _FIRST:
                    value = scope.replica.first(value)
                else:
                    value = scope.replica.combined(self.aggregation.name, value)
        return super()._writes(method, value)


class SyncOnReadVariable(DistributedVariable):
    """Each replica updates its own copy, and they are combined when read from outside."""

    def value(self) -> Any:
        """A replica's own value, or outside the replicas the combination of all."""
        if self._index() is not None:
            own = super().value()
            if not scope.reads_totals or scope.replica is None:
                return own
            if self.aggregation is _FIRST:
                return scope.replica.first(own)
            return scope.replica.combined(self.aggregation.name, own)
        if self.aggregation is VariableAggregation.NONE:
            raise ValueError(f"{self.name} has no aggregation, so only a replica can read it.")
        variable_accessed(self)
        combiner, parts = self._distribute_strategy.extended.combiner, self._values
        if self.aggregation is _FIRST:
            return combiner.first([parts[0].value()])
        return combiner.reduce(self.aggregation.name, [parts])[0]

    def _present(self) -> EagerTensor:
        super()._present()  # It refuses while a graph is built.
        with building(None):
            return self.value()

    def _writes(self, method: str, value: Any) -> Iterator[tuple[Variable, Any]]:
        if self._index() is not None or self.aggregation is not _SUM:
            yield from super()._writes(method, value)
        elif method != "assign":
            raise ValueError(f"{method} of a variable that is summed on reading needs a replica.")
        else:
            # So that reading gives the value back, also after restoring on other replicas.
            extended = self._distribute_strategy.extended
            value, count = convert_to_tensor(value), self._distribute_strategy.num_replicas_in_sync
            for number, copy in enumerate(self._values, extended.first_replica):
                yield copy, (value + number) // count if value.dtype.is_integer else value / count


@contextlib.contextmanager
def reading_totals() -> Iterator[None]:
    """A scope in which a replica reads such a variable as code outside the replicas does."""
    before, scope.reads_totals = scope.reads_totals, True
    try:
        yield
    finally:
        scope.reads_totals = before


def create(strategy: Any, next_creator: Callable[..., Variable], **arguments: Any) -> Variable:
    """The variable creator of a strategy's scope."""
    if scope.strategy is not strategy or arguments["experimental_enable_variable_lifting"] is False:
        return next_creator(**arguments)
    if arguments.get("synchronization") is VariableSynchronization.NONE:
        raise ValueError("A variable in a strategy's scope cannot have the synchronization NONE.")
    if arguments.get("synchronization") in (None, VariableSynchronization.AUTO):
        arguments["synchronization"] = VariableSynchronization.ON_WRITE
    extended = strategy.extended
    copies: list[Any] = []
    for index in range(len(extended.worker_devices)):
        # Lifting a value out of a function needs that function's graph to be the present one.
        eager = context.graph is None or bool(copies)
        with init_scope() if eager else contextlib.nullcontext(), extended.on_replica(index):
            copies.append(copy := next_creator(**arguments))
        if index == 0:
            with init_scope():
                if extended.combiner.workers > 1:
                    copy.assign(extended.combiner.first([copy.value()]))
                arguments["initial_value"] = copy.value()
            name = arguments["name"] or "Variable"
        arguments["name"] = f"{name}/replica_{index + 1}"
    on_read = copies[0].synchronization is VariableSynchronization.ON_READ
    return (SyncOnReadVariable if on_read else MirroredVariable)(strategy, copies)
