"""The variables that an optimizer or a moving average keeps beside one of a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import thinflow.api as tf
from thinflow.api.compat.v1._partitions import slice_of
from thinflow.api.compat.v1._scopes import variable_scope
from thinflow.api.compat.v1._variables import RefVariable
from thinflow.api.compat.v1._variables import Variable as make_variable
from thinflow.api.train import _moving_averages
from thinflow.core.tensor import Tensor
from thinflow.core.variable import Variable, is_variable


def base_name(variable: Variable | Tensor) -> str:
    """The name without the index of the output."""
    return variable.name.rpartition(":")[0] or variable.name


def make_slot(like: Variable | Tensor, first: Tensor | Callable[[], Tensor], name: str) -> Variable:
    """A variable of the kind of another. Its name is in the variable scope, and may be numbered."""
    resource = not isinstance(like, RefVariable) if is_variable(like) else None
    with variable_scope(None, name, auxiliary_name_scope=False) as scope, tf.name_scope(""):
        slot = make_variable(first, False, name=scope.name, use_resource=resource)
    if (place := slice_of(like)) is not None and slot.shape == like.shape:
        suffix = base_name(slot).rpartition(base_name(like))[2]
        slot._save_slice_info = dataclasses.replace(place, full_name=place.full_name + suffix)
    return slot


class ExponentialMovingAverage(_moving_averages.ExponentialMovingAverage):
    """Keeps moving averages, whose names are in the variable scope in which they are made."""

    def _new_variable(self, first: Tensor, name: str, like: Variable | Tensor) -> Variable:
        return make_slot(like, first, name)
