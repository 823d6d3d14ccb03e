"""`GradientTape`: records the ops that depend on watched values, to differentiate them later."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from thinflow.autodiff import structures
from thinflow.autodiff.backward import Step, backpropagate
from thinflow.autodiff.values import (
    DIFFERENTIABLE,
    UnconnectedGradients,
    is_variable,
    ones_like,
    wants_zeros,
    zeros_like,
)
from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.tensor import SymbolicTensor, Tensor, variable_of

_RESOURCE = dtypes.resource


class Recording:
    """The steps that depend on watched tensors. It keeps them all alive, so ids identify them."""

    def __init__(self, persistent: bool = False, watch_variables: bool = True) -> None:
        self.persistent = persistent
        self.watch_variables = watch_variables
        self.steps: list[Step] = []
        self.tracked: set[int] = set()
        self.watched: list[Tensor] = []
        self.variables: dict[int, Any] = {}

    def watch(self, tensor: Tensor) -> None:
        self.watched.append(tensor)
        self.tracked.add(id(tensor))

    def follows(self, inputs: Sequence[Tensor]) -> bool:
        """Whether an op on `inputs` is recorded. Starts watching the trainable variables there."""
        found = [
            id(tensor) in self.tracked
            or (tensor.dtype is _RESOURCE and self._starts_watching(tensor))
            for tensor in inputs
        ]
        return any(found)

    def _starts_watching(self, handle: Tensor) -> bool:
        variable = variable_of(handle) if self.watch_variables else None
        if variable is None or not variable.trainable:
            return False
        self.variables[id(handle)] = variable
        self.watch(handle)
        return True

    def record(self, op: OpDef, inputs: Any, attrs: Attrs, outputs: Any) -> None:
        if not (outputs and (op.differentiable or attrs.custom_gradient is not None)):
            return
        tracked, found = self.tracked, False
        for tensor in inputs:
            if id(tensor) in tracked or (
                tensor.dtype is _RESOURCE and self._starts_watching(tensor)
            ):
                found = True
        if not found:
            return
        if op.has_functions and type(outputs[0]) is SymbolicTensor:
            # Differentiating the node gives it more outputs, which must then be tracked too.
            node = outputs[0].op
            outputs = node.outputs
            node.recordings += (self,)
        else:
            outputs = tuple(outputs)
        self.steps.append((op, tuple(inputs), attrs, outputs))
        for output in outputs:
            tracked.add(id(output))


class BaseTape:
    """All of `GradientTape` but the Jacobians, which are built on it."""

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._watch_accessed_variables = watch_accessed_variables
        self._tape: Recording | None = None
        self._recording = False
        self._watched_variables: tuple[Any, ...] = ()

    def __enter__(self) -> Any:
        """Starts recording."""
        self._push_tape()
        return self

    def __exit__(self, *exception: Any) -> None:
        """Stops recording."""
        if self._recording:
            self._pop_tape()

    def _push_tape(self) -> None:
        if self._recording:
            raise ValueError("Tape is still recording. It cannot be entered again inside itself.")
        if self._tape is None:
            self._tape = Recording(self._persistent, self._watch_accessed_variables)
        context.set(context.graph, (*context.recorders, self._tape))
        self._recording = True

    def _pop_tape(self) -> None:
        if not self._recording:
            raise ValueError("Tape is not recording.")
        others = [recorder for recorder in context.recorders if recorder is not self._tape]
        context.set(context.graph, tuple(others))
        self._recording = False

    @contextlib.contextmanager
    def _ensure_recording(self) -> Iterator[None]:
        with contextlib.nullcontext() if self._recording else self:
            yield

    def watch(self, tensor: Any) -> None:
        """Records from now on whatever is computed from these tensors and variables."""
        if self._tape is None:
            self._tape = Recording(self._persistent, self._watch_accessed_variables)
        for leaf in structures.leaves(tensor):
            for part in structures.source_tensors(leaf):
                if is_variable(leaf):
                    owner = variable_of(part)
                    self._tape.variables[id(part)] = leaf if owner is None else owner
                self._tape.watch(part)
            if isinstance(leaf, Tensor):
                _warn_unless_differentiable(leaf, "watched tensor")

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """A scope whose ops this tape does not record."""
        if self._tape is None:
            raise RuntimeError("Trying to stop recording a tape which is not recording.")
        self._pop_tape()
        try:
            yield
        finally:
            self._push_tape()

    def reset(self) -> None:
        """Forgets everything recorded and watched so far, and goes on recording."""
        self._pop_tape()
        self._tape = None
        self._push_tape()

    def watched_variables(self) -> tuple[Any, ...]:
        """The variables that it watches, in the order in which they were made."""
        found = self._watched_variables if self._tape is None else self._tape.variables.values()
        return tuple(sorted(found, key=_creation_number))

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of `target` for each of `sources`, in their structure."""
        tape = self._unused_tape()
        if target is None:
            raise TypeError("Argument `target` should be a tensor or a nest of them, not None.")
        zeros = wants_zeros(unconnected_gradients)
        flat = structures.leaves(sources)
        tensors = [structures.source_tensor(source) for source in flat]
        seeds = self._seeds(tape, target, output_gradients)
        gradients = backpropagate(self._take_steps(), seeds, tensors)
        for index, tensor in enumerate(tensors):
            if gradients[index] is None or id(tensor) not in tape.tracked:
                _warn_unless_differentiable(tensor, "source tensor")
                gradients[index] = zeros_like(tensor) if zeros else None
        return structures.packed_like(
            sources, flat, list(map(structures.shaped_like, flat, gradients))
        )

    def _unused_tape(self) -> Recording:
        if self._tape is None:
            raise RuntimeError(
                "A non-persistent GradientTape can only be used to compute one set of gradients "
                "(or jacobians). Make it with persistent=True to compute more."
            )
        return self._tape

    def _take_steps(self) -> list[Step]:
        """The recorded steps, for a backward pass to use up. So is the tape, unless persistent."""
        tape = self._unused_tape()
        if self._persistent:
            return list(tape.steps)
        if self._recording:
            self._pop_tape()
        self._tape, self._watched_variables = None, tuple(tape.variables.values())
        return tape.steps

    def _seeds(self, tape: Recording, target: Any, output_gradients: Any) -> list[Any]:
        targets = structures.leaves(target)
        upstreams = [None] * len(targets)
        if output_gradients is not None:
            upstreams = structures.leaves(output_gradients)
            if len(upstreams) != len(targets):
                raise ValueError(
                    f"output_gradients needs one item for each of the {len(targets)} targets, "
                    f"but has {len(upstreams)}."
                )
        seeds = []
        for leaf, upstream in zip(targets, upstreams, strict=True):
            tensor = structures.source_tensor(leaf)
            if tensor.dtype is _RESOURCE:
                tape.follows([tensor])
            _warn_unless_differentiable(tensor, "target tensor")
            if upstream is not None:
                seeds.append((tensor, structures.upstream_tensor(upstream, tensor)))
            elif tensor.dtype in DIFFERENTIABLE and id(tensor) in tape.tracked:
                seeds.append((tensor, ones_like(tensor)))
        return seeds


def _creation_number(variable: Any) -> int:
    return int(variable._unique_id.rpartition("_")[2])


_WARNED: set[str] = set()


def _warn_unless_differentiable(tensor: Tensor, role: str) -> None:
    if tensor.dtype not in DIFFERENTIABLE and role not in _WARNED:
        _WARNED.add(role)
        logging.getLogger("tensorflow").warning(
            "The dtype of the %s must be floating (e.g. tf.float32) for it to have a gradient, "
            "but it is %s.",
            role,
            tensor.dtype.name,
        )
