"""The helpers with which libraries define and add linear operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from thinflow import api as tf
from thinflow.api.linalg._operator import LinearOperator
from thinflow.api.linalg._specs import spec_class


def make_composite_tensor(cls: type, module_name: str = "tf.linalg") -> type:
    """Registers the spec of a class of operators, so that files can hold it."""
    spec_class(cls, module_name)
    return cls


def add_operators(
    operators: Sequence[LinearOperator],
    operator_name: str | None = None,
    addition_tiers: None = None,
    name: str | None = None,
) -> list[LinearOperator]:
    """A list of one operator, their sum. It is diagonal or triangular if all of them are."""
    if addition_tiers is not None:
        raise NotImplementedError("add_operators does not support addition_tiers.")
    if not operators:
        raise ValueError("operators must contain at least one operator.")
    if len(operators) == 1:
        return list(operators)
    kinds = tf.linalg
    hints = {
        hint: all(getattr(each, hint) for each in operators) or None
        for hint in ("is_self_adjoint", "is_positive_definite")
    }
    diagonal = (
        kinds.LinearOperatorIdentity,
        kinds.LinearOperatorScaledIdentity,
        kinds.LinearOperatorDiag,
    )
    kind: Callable[..., LinearOperator]
    with tf.name_scope(name or "add_operators"):
        if all(isinstance(each, diagonal) for each in operators):
            kind, parts = kinds.LinearOperatorDiag, [each.diag_part() for each in operators]
        else:
            lower = (*diagonal, kinds.LinearOperatorLowerTriangular)
            is_lower = all(isinstance(each, lower) for each in operators)
            kind = lower[-1] if is_lower else kinds.LinearOperatorFullMatrix
            parts = [each.to_dense() for each in operators]
        return [kind(sum(parts[1:], parts[0]), **hints, name=operator_name or "Add")]
