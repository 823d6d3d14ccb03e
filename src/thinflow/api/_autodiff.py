"""The public names of differentiation, vectorisation, Python callbacks and assertions."""

from thinflow.api.debugging import Assert, assert_equal, assert_greater, assert_less, assert_rank
from thinflow.autodiff.callbacks import numpy_function, py_function
from thinflow.autodiff.custom import (
    RegisterGradient,
    custom_gradient,
    grad_pass_through,
    no_gradient,
    recompute_grad,
)
from thinflow.autodiff.graphs import AggregationMethod, gradients, hessians
from thinflow.autodiff.jacobians import GradientTape
from thinflow.autodiff.values import UnconnectedGradients
from thinflow.tracing.vectorized import vectorized_map

__all__ = [
    "AggregationMethod",
    "Assert",
    "GradientTape",
    "RegisterGradient",
    "UnconnectedGradients",
    "assert_equal",
    "assert_greater",
    "assert_less",
    "assert_rank",
    "custom_gradient",
    "grad_pass_through",
    "gradients",
    "hessians",
    "no_gradient",
    "numpy_function",
    "py_function",
    "recompute_grad",
    "vectorized_map",
]
