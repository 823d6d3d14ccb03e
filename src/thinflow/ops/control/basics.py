"""Ops that give structure to a graph and compute nothing."""

from __future__ import annotations

from typing import Any

from thinflow.compiler import ir
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import DType
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Application
from thinflow.core.registry import op
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape


@op("Const", outputs="output: dtype", attrs="value: tensor, dtype: type")
class Const:
    differentiable = False

    def shape(*, value: Array) -> InferredShape:
        return value.shape

    def known(*, value: Array, dtype: DType) -> Array | None:
        return value if dtype.is_numpy_compatible else None

    def kernel(*, value: Array) -> Array:
        return value

    def lower(*, value: Array, dtype: DType) -> Value:
        return ir.wrap(value, dtype)


@op("Placeholder", outputs="output: dtype", attrs="dtype: type, shape: shape = None")
class Placeholder:
    differentiable = False

    def shape(*, shape: TensorShape) -> InferredShape:
        return shape

    def kernel(*, dtype: DType, shape: TensorShape) -> Array:
        raise InvalidArgumentError.of(
            f"You must feed a value for a placeholder of dtype {dtype.name} and shape {shape}."
        )


@op("PlaceholderV2", outputs="output: dtype", attrs="dtype: type, shape: shape")
class PlaceholderV2:
    differentiable = False
    shape, kernel = Placeholder.shape, Placeholder.kernel


class _PassesThrough:
    """Its output is its input, whatever that holds: the runtime drops such nodes."""

    takes_columns = True
    kernel_checks_shapes = True
    compile_from = float("inf")

    def shape(input: Any) -> Any:
        return input

    def known(input: Tensor) -> Array | None:
        return input.known

    def kernel(input: Array) -> Array:
        return input

    def lower(input: Any) -> Any:
        return input

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return upstream


@op("Identity", inputs="input: T", outputs="output: T")
class Identity(_PassesThrough):
    elementwise = True


@op("Snapshot", inputs="input: T", outputs="output: T")
class Snapshot(_PassesThrough):
    elementwise = True


@op("StopGradient", inputs="input: T", outputs="output: T")
class StopGradient(_PassesThrough):
    elementwise = True
    differentiable = False
    gradient: Any = None


@op("PlaceholderWithDefault", inputs="input: dtype", outputs="output: dtype", attrs="shape: shape")
class PlaceholderWithDefault(_PassesThrough):
    def shape(input: Tensor, *, shape: TensorShape) -> InferredShape:  # type: ignore[override]
        return shape

    def known(input: Tensor) -> Array | None:
        return None  # It may be fed something else.


@op("IdentityN", inputs="input: T", outputs="output: T", attrs="T: list(type)")
class IdentityN(_PassesThrough):
    def known(input: list[Tensor]) -> Any:
        return [tensor.known for tensor in input]


@op("NoOp")
class NoOp:
    def kernel() -> Any:
        return ()

    def lower() -> Any:
        return ()


PASSES_THROUGH = frozenset({Identity, Snapshot, StopGradient, PlaceholderWithDefault, IdentityN})
