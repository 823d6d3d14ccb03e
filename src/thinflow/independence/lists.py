"""Rules for tensor lists, and for the counter of a loop over the rows."""

from __future__ import annotations

from collections.abc import Sequence

from thinflow.independence.facts import (
    ONE,
    SHARED,
    Fact,
    ListOf,
    ListOfRows,
    OneRow,
    RowNumber,
    Rows,
    RowsLeft,
    Size,
    is_shared,
    joined,
)
from thinflow.independence.rules import Use, rule, static_dims


def _item(fact: Fact) -> Fact:
    """The fact about the items of a list whose length is shared."""
    if is_shared(fact):
        return SHARED
    if not isinstance(fact, ListOf) or fact.item is None:
        raise ValueError("Nothing is known of the items")
    return fact.item


def _with_item(fact: Fact, item: Fact) -> Fact | None:
    # What is made of one row stays with that row, which is the general rule's business.
    if isinstance(item, OneRow) or not (isinstance(fact, ListOf) or is_shared(fact)):
        return None
    before = fact if isinstance(fact, ListOf) else ListOf(SHARED)
    return joined(before, ListOf(SHARED if is_shared(item) else item))


def _slices(fact: Fact) -> Fact:
    """The fact about each slice of a tensor along a first axis that is not that of the rows."""
    if isinstance(fact, Rows) and fact.axis:
        return Rows(fact.axis - 1, fact.dims[1:], fact.outer)
    if not is_shared(fact):
        raise ValueError("The slices are not alike")
    return SHARED


@rule("TensorListReserve", "EmptyTensorList")
def _new_list(use: Use) -> Fact | None:
    if use.shared(1):
        return None if isinstance(use.facts[0], OneRow) else ListOf(None, use.shared(0))
    length = use.inputs[1].scalar
    per_row = use.node.type == "TensorListReserve" and isinstance(length, Size) and use.shared(0)
    return ListOfRows(length) if per_row and length.counts == 1 else None  # type: ignore[arg-type,union-attr]


@rule("TensorListFromTensor")
def _from_tensor(use: Use) -> Fact:
    fact = use.facts[0]
    if isinstance(fact, Rows) and fact.leads():
        return ListOfRows(fact.size)
    return ListOf(_slices(fact))


@rule("TensorListScatter", "TensorListScatterV2")
def _scatter(use: Use) -> Fact | None:
    return ListOf(_slices(use.facts[0])) if use.shared(1, *range(3, len(use.inputs))) else None


@rule("TensorListScatterIntoExistingList")
def _scatter_into(use: Use) -> Fact | None:
    return _with_item(use.facts[0], _slices(use.facts[1])) if use.shared(2) else None


@rule("TensorListSetItem")
def _set_item(use: Use) -> Fact | None:
    match use.facts:
        case ListOfRows() as rows, RowNumber(size, 0), item if size == rows.size:
            return rows if isinstance(item, OneRow) or is_shared(item) else None
    return _with_item(use.facts[0], use.facts[2]) if use.shared(1) else None


@rule("TensorListPushBack")
def _push(use: Use) -> Fact | None:
    return _with_item(*use.facts)


@rule("TensorListGetItem", "GatherV2")
def _present_row(use: Use) -> Fact | None:
    match use.facts[:2]:
        case ListOfRows(size), RowNumber(counted, 0) if size == counted:
            return OneRow()
        case Rows() as rows, RowNumber(counted, 0) if rows.leads(counted):
            return OneRow() if use.inputs[2].scalar == Size(0) else None
    return None


@rule("TensorListGetItem")
def _get_item(use: Use) -> Fact | None:
    return _item(use.facts[0]) if use.shared(1) else None


@rule("TensorListPopBack")
def _pop(use: Use) -> Sequence[Fact]:
    return use.facts[0], _item(use.facts[0])


@rule("TensorListLength")
def _length(use: Use) -> Fact | None:
    return SHARED if isinstance(use.facts[0], ListOf) else None


@rule("TensorListStack", "TensorListGather")
def _stack(use: Use) -> Fact | None:
    fact = use.facts[0]
    if use.node.type == "TensorListStack" and isinstance(fact, ListOfRows):
        return use.rows(fact.size)
    if use.node.type == "TensorListGather" and not use.shared(1):
        return None
    item = _item(fact)
    if not isinstance(item, Rows):
        return None if isinstance(item, ListOf) or not is_shared(item) else SHARED
    output = use.node.outputs[0]
    length = static_dims(output)[0] if output.shape.rank else Size.unknown()
    return Rows(item.axis + 1, (length, *item.dims), item.outer)


@rule("AddV2", "Add")
def _next_row(use: Use) -> Fact | None:
    counter = use.facts[0]
    if isinstance(counter, RowNumber) and use.inputs[1].scalar == ONE:
        return RowNumber(counter.size, counter.step + 1)
    return None


@rule("Less")
def _rows_left(use: Use) -> Fact | None:
    match use.facts[0]:
        case RowNumber(size, 0) if use.inputs[1].scalar == size:
            return RowsLeft(size)
    return None


@rule("LogicalAnd")
def _still_rows_left(use: Use) -> Fact | None:
    first, second = use.facts
    return first if isinstance(first, RowsLeft) and first == second else None
