"""The iterator ops of TensorFlow 1, and the strings by which a session is fed an iterator."""

from __future__ import annotations

from collections.abc import Sequence

from thinflow.core.dtypes import DType
from thinflow.core.registry import define_op, op
from thinflow.core.shapes import SCALAR, TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape
from thinflow.ops.common.tokens import resource_of, token_of
from thinflow.ops.data.datasets import ELEMENT_ATTRS
from thinflow.ops.data.iterators import Cursor, IteratorGetNext, IteratorV2

_RULES = ("shape", "kernel", "state", "stateful", "effects", "differentiable")

define_op(
    "Iterator",
    "",
    "handle: resource",
    f"shared_name: string, container: string, {ELEMENT_ATTRS}",
    {},
    **{rule: getattr(IteratorV2, rule) for rule in _RULES},
)
define_op(
    "IteratorGetNextSync",
    "iterator: resource",
    "components: output_types",
    ELEMENT_ATTRS,
    {},
    **{rule: getattr(IteratorGetNext, rule) for rule in _RULES},
)


class _GivesScalar:
    stateful = True
    differentiable = False

    def shape(handle: Tensor) -> InferredShape:
        handle.shape.with_rank(0)
        return SCALAR


@op("IteratorToStringHandle", "resource_handle: resource", "string_handle: string")
class IteratorToStringHandle(_GivesScalar):
    def kernel(resource_handle: Array) -> bytes:
        return token_of(resource_handle.item())


class _FromStringHandle(_GivesScalar):
    def kernel(
        string_handle: Array, *, output_types: Sequence[DType], output_shapes: Sequence[TensorShape]
    ) -> Cursor:
        cursor = resource_of(string_handle.item(), Cursor, "an iterator")
        described = {} if cursor.plan is None else cursor.plan.arguments
        types = described.get("output_types") or described.get("Toutput_types")
        shapes = zip(described.get("output_shapes", ()), output_shapes, strict=False)
        if output_types and types and list(types) != list(output_types):
            raise ValueError(f"The iterator gives {list(types)}, not {list(output_types)}")
        for actual, expected in shapes:
            actual.assert_is_compatible_with(expected)
        return cursor


_FROM_STRING = (
    "string_handle: string",
    "resource_handle: resource",
    "output_types: list(type) = [], output_shapes: list(shape) = []",
)
op("IteratorFromStringHandle", *_FROM_STRING)(_FromStringHandle)
op("IteratorFromStringHandleV2", *_FROM_STRING)(_FromStringHandle)
