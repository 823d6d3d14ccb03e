"""The gradients of calls, branches and loops: `thinflow.core.upward.Differentiation`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.autodiff.branches import branch_gradient
from thinflow.autodiff.calls import call_gradient, gradient_through, run_recorded
from thinflow.autodiff.copies import CALLS, LOOPS
from thinflow.autodiff.custom import named_gradient
from thinflow.autodiff.loops import loop_gradient
from thinflow.core.graph import Application
from thinflow.core.types import Gradient

__all__ = ["function_gradient", "gradient_through", "named_gradient", "run_recorded"]


def function_gradient(node: Application, upstreams: Sequence[Gradient]) -> list[Any]:
    """A gradient for each input of a node in a graph. Eager uses have a rule of their own."""
    # An earlier gradient of the same node may have added outputs since it was recorded.
    missing = len(node.outputs[0].op.outputs) - len(upstreams)
    upstreams = [*upstreams, *[None] * missing]
    if node.type in CALLS:
        return call_gradient(node, upstreams)
    return (loop_gradient if node.type in LOOPS else branch_gradient)(node, upstreams)
