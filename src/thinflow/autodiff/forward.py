"""Forward mode. A gradient is linear in its upstream, so differentiating it gives the tangent."""

from __future__ import annotations

from typing import Any

from thinflow.autodiff import structures
from thinflow.autodiff.backward import backpropagate
from thinflow.autodiff.tape import Recording
from thinflow.autodiff.values import (
    UnconnectedGradients,
    dense,
    gradient_type,
    ones_like,
    wants_zeros,
    zeros_like,
)
from thinflow.core import nest
from thinflow.core.context import context, recording_with
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import Tensor


class ForwardAccumulator:
    """Gives the Jacobian-vector products of what is computed from `primals` in its block."""

    def __init__(self, primals: Any, tangents: Any) -> None:
        nest.assert_same_structure(primals, tangents, check_types=False)
        self._recording = Recording(watch_variables=False)
        self._primals = [structures.source_tensor(primal) for primal in nest.flatten(primals)]
        if len(set(map(id, self._primals))) < len(self._primals):
            raise ValueError(
                "A tensor was given as a primal more than once. Give it once, with the sum of "
                "its tangents."
            )
        self._tangents = []
        for primal, tangent in zip(self._primals, nest.flatten(tangents), strict=True):
            self._tangents.append(convert_to_tensor(tangent, gradient_type(primal)[0]))
            self._recording.watch(primal)
        self._outer: tuple[Any, ...] | None = None
        """The recorders around it, which see the tangents as if they were computed in its block."""

    def __enter__(self) -> ForwardAccumulator:
        """Starts following the primals."""
        if self._recording in context.recorders:
            raise ValueError("Accumulator is already recording.")
        self._outer = context.recorders
        context.set(context.graph, (*context.recorders, self._recording))
        return self

    def __exit__(self, *exception: object) -> None:
        """Stops following them."""
        others = [recorder for recorder in context.recorders if recorder is not self._recording]
        context.set(context.graph, tuple(others))

    def jvp(
        self,
        primals: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
    ) -> Any:
        """The tangent of each of `primals`, which are results computed in the block."""
        zeros = wants_zeros(unconnected_gradients)
        if self._outer is None:
            raise ValueError("Called jvp() without first tracing anything.")

        def tangent_of(value: Any) -> Any:
            tensor = structures.source_tensor(value)
            tangent = self._tangent(tensor) if id(tensor) in self._recording.tracked else None
            if tangent is None and zeros:
                tangent = zeros_like(tensor)
            return structures.shaped_like(value, tangent)

        return nest.map_structure(tangent_of, primals)

    def _tangent(self, result: Tensor) -> Any:
        assert self._outer is not None
        transposed = Recording(watch_variables=False)
        with recording_with(self._outer):
            upstream = ones_like(result)
            transposed.watch(upstream)
            with recording_with((*self._outer, transposed)):
                steps = list(self._recording.steps)
                found = backpropagate(steps, [(result, upstream)], self._primals)
                gradients = [dense(gradient) for gradient in found]
            pairs = zip(gradients, self._tangents, strict=True)
            seeds = [pair for pair in pairs if pair[0] is not None]
            return dense(backpropagate(transposed.steps, seeds, [upstream])[0])
