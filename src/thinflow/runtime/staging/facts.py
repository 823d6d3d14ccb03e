"""What all stages of one graph share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from thinflow.core import dtypes
from thinflow.ops.control.basics import Const
from thinflow.runtime.backends.base import Backend, Buffer
from thinflow.runtime.flatten import FlatGraph, Step
from thinflow.runtime.lowering.descriptions import Constant, Refusal

Values: TypeAlias = list[Buffer]
"""The registers of one call, by number. One that is dead or not yet set holds `None`."""
Runner: TypeAlias = Callable[[list[Buffer]], Sequence[Buffer]]
"""Gives the outputs of a step or a function for its inputs."""

MOST_SIZES = 8
"""A tensor of up to this many integers is taken to be sizes, if shapes depend on it."""
_MEASURES = frozenset({"Shape", "ShapeN", "Size", "Rank", "VariableShape"})


class GraphFacts:
    def __init__(
        self, flat: FlatGraph, backend: Backend, on_host: Callable[[Step, Refusal | None], Runner]
    ) -> None:
        self.backend, self.on_host = backend, on_host
        self.captures = range(flat.captured_from, flat.arity)
        self.dtypes = dict(enumerate(flat.dtypes))
        self.constants: dict[int, Constant] = {}
        self.steps: list[Step] = []
        self.open_sizes = {step.inputs[-1] for step in flat.steps if step.is_lap}
        """The registers that are known from the start to hold ever other sizes."""
        self.sizes = set(self.open_sizes)
        """The registers that follow from shapes alone, on which later shapes are apt to depend."""
        self._shapes = dict(enumerate(flat.shapes))
        is_open = any(map(self.open_axes, self._shapes))
        for step in flat.steps:
            attrs = step.node.attrs
            if is_open:
                self._shapes.update(
                    zip(step.outputs, (x.shape for x in step.node.outputs), strict=False)
                )
            self.dtypes.update(zip(step.outputs, attrs.output_dtypes, strict=False))
            if step.node.op_def is Const:
                self.constants[step.outputs.start] = Constant(attrs["value"], attrs["dtype"])
            else:
                self.steps.append(step)
                self._note_sizes(step)

    def open_axes(self, register: int) -> list[int]:
        """Those whose size the signature leaves open, so that their first code serves any size.

        Rows of a known length make better kernels, so a last axis waits until it is seen to vary.
        That of an input of integers does not, since it is the length of sequences of tokens.
        """
        sizes = self._shapes[register]._dims if register in self._shapes else None
        are_tokens = register < self.captures.start and self.dtypes[register] in dtypes.INDICES
        asked = sizes if are_tokens else (sizes or ())[:-1] or sizes
        return [axis for axis, size in enumerate(asked or ()) if size is None]

    def _note_sizes(self, step: Step) -> None:
        node = step.node
        if node.type in _MEASURES:
            self.sizes.update(step.outputs)
        elif not node.op_def.stateful and all(
            n in self.sizes or n in self.constants for n in step.inputs
        ):
            for register, tensor in zip(step.outputs, node.outputs, strict=False):
                count = tensor.shape.num_elements() if tensor.dtype in dtypes.INDICES else None
                if count is not None and count <= MOST_SIZES:
                    self.sizes.add(register)
