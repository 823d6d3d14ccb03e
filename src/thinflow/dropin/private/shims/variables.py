"""Variables, as libraries reach them below the public API."""

from __future__ import annotations

from typing import Any

from thinflow import api as tf
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.graph import Operation
from thinflow.core.tensor import Tensor
from thinflow.core.variable import is_variable


def is_resource_variable(var: object) -> bool:
    """Whether it is a variable or acts as one, and is no reference of TensorFlow 1."""
    return is_variable(var) and type(var).__name__ != "RefVariable"


def assign_variable_op(
    resource: Tensor, value: Tensor, validate_shape: bool = False, name: str | None = None
) -> Operation | None:
    return tf.raw_ops.AssignVariableOp(
        resource=resource, value=value, validate_shape=validate_shape, name=name
    )


def convert_variables_to_tensors(values: Any) -> Any:
    """A nest with its variables read, also those inside composite tensors."""

    def read(leaf: Any) -> Any:
        if is_resource_variable(leaf):
            return tf.convert_to_tensor(leaf)
        return leaf._convert_variables_to_tensors() if isinstance(leaf, CompositeTensor) else leaf

    return tf.nest.map_structure(read, values)
