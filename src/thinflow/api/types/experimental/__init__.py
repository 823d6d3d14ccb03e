"""`tf.types.experimental`: types for annotations and `isinstance`."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from thinflow.core.tensor import Operand
from thinflow.tracing.concrete import ConcreteFunction
from thinflow.tracing.function import Function as PolymorphicFunction
from thinflow.tracing.patterns import TraceType
from thinflow.tracing.shortcuts import TracedCallable as Callable

__all__ = [
    "Callable",
    "ConcreteFunction",
    "GenericFunction",
    "PolymorphicFunction",
    "SupportsTracingProtocol",
    "TensorLike",
    "TraceType",
]

GenericFunction = PolymorphicFunction
TensorLike = (
    Operand | int | float | bool | str | bytes | complex | tuple | list | np.ndarray | np.generic
)


@runtime_checkable
class SupportsTracingProtocol(Protocol):
    """An object that says for itself when a `tf.function` is traced again."""

    def __tf_tracing_type__(self, context: Any) -> TraceType:
        """Its type, as an argument of a `tf.function`."""
