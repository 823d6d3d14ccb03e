"""Wrappers of a recurrent cell of Keras 2 or of TensorFlow 1, which is called on one step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow import api as tf
from thinflow.core import nest
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.random.seeds import derived_seed
from thinflow.tracing.module import Module

Nest = Any


class _CellWrapper(Module):
    """Has the sizes and the first states of its cell."""

    def __init__(self, cell: Any, name: str | None = None) -> None:
        super().__init__(name)
        self.cell = cell

    @property
    def state_size(self) -> Nest:
        return self.cell.state_size

    @property
    def output_size(self) -> Nest:
        return self.cell.output_size

    def zero_state(self, batch_size: TensorLike, dtype: DTypeLike) -> Nest:
        """A state of zeros."""

        def zeros(size: Any) -> Tensor:
            return tf.zeros([batch_size, *tf.TensorShape(size).as_list()], dtype)

        own = getattr(self.cell, "zero_state", None)
        return nest.map_structure(zeros, self.state_size) if own is None else own(batch_size, dtype)

    def get_initial_state(
        self, inputs: Nest = None, batch_size: TensorLike = 0, dtype: DTypeLike = "float32"
    ) -> Nest:
        """A state of zeros, for the batch of `inputs` if that is given."""
        if inputs is not None:
            first = nest.flatten(inputs)[0]
            batch_size, dtype = tf.shape(first)[0], first.dtype
        return self.zero_state(batch_size, dtype)

    def __call__(self, inputs: Nest, state: Nest, **kwargs: object) -> tuple[Nest, Nest]:
        return self.call(inputs, state, **kwargs)

    def call(self, inputs: Nest, state: Nest, **kwargs: object) -> tuple[Nest, Nest]:
        """The output and the next state."""
        raise NotImplementedError


class RNNCellDeviceWrapper(_CellWrapper):
    """Runs a cell on a device."""

    def __init__(self, cell: Any, device: str, name: str | None = None) -> None:
        super().__init__(cell, name)
        self._device = device

    def call(self, inputs: Nest, state: Nest, **kwargs: object) -> tuple[Nest, Nest]:
        with tf.device(self._device):
            return self.cell(inputs, state, **kwargs)


class RNNCellResidualWrapper(_CellWrapper):
    """Adds a cell's inputs to its outputs, or combines them with `residual_fn`."""

    def __init__(
        self,
        cell: Any,
        residual_fn: Callable[[Nest, Nest], Nest] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(cell, name)
        self._combine = residual_fn or (lambda *both: nest.map_structure(tf.add, *both))

    def call(self, inputs: Nest, state: Nest, **kwargs: object) -> tuple[Nest, Nest]:
        outputs, state = self.cell(inputs, state, **kwargs)
        return self._combine(inputs, outputs), state


def _all_but_memory(state: Nest) -> Nest:
    """The memory `c` of an LSTM's state is never dropped."""
    if getattr(state, "_fields", None) == ("c", "h"):
        return type(state)(False, True)
    return not isinstance(state, tf.TensorArray)


class RNNCellDropoutWrapper(_CellWrapper):
    """Applies dropout to a cell's inputs, outputs and states.

    With `variational_recurrent`, every step and every example drops the same elements.
    """

    def __init__(
        self,
        cell: Any,
        input_keep_prob: TensorLike = 1.0,
        output_keep_prob: TensorLike = 1.0,
        state_keep_prob: TensorLike = 1.0,
        variational_recurrent: bool = False,
        input_size: Nest = None,
        dtype: DTypeLike | None = None,
        seed: int | None = None,
        dropout_state_filter_visitor: Callable[[Nest], Nest] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(cell, name)
        self.wrapped_cell, self._seed = cell, seed
        self._chooses = dropout_state_filter_visitor or _all_but_memory
        shares = {"input": input_keep_prob, "output": output_keep_prob, "state": state_keep_prob}
        known = {key: tf.get_static_value(tf.convert_to_tensor(p)) for key, p in shares.items()}
        if any(share is not None and not 0 <= share <= 1 for share in known.values()):
            raise ValueError(f"The shares to keep must be between 0 and 1, not {shares}.")
        self._shares = {key: share for key, share in shares.items() if known[key] != 1}
        self._noise: dict[str, list[Tensor]] = {}
        sizes = {"input": input_size, "output": cell.output_size, "state": cell.state_size}
        for key in self._shares if variational_recurrent else ():
            if dtype is None or sizes[key] is None:
                raise ValueError("variational_recurrent needs dtype, and input_size for inputs.")
            shapes = [[1, *tf.TensorShape(size).as_list()] for size in nest.flatten(sizes[key])]
            self._noise[key] = [
                tf.random.uniform(shape, dtype=dtype, seed=self._seed_for(key, number))
                for number, shape in enumerate(shapes)
            ]

    def _seed_for(self, key: str, number: int) -> int | None:
        return derived_seed(self._seed, f"{key}_{number}")

    def _chosen(self, state: Nest) -> list[bool]:
        choice = self._chooses(state)
        if not isinstance(choice, bool):
            return nest.flatten(choice)
        if not (choice and nest.is_nested(state)):
            return [choice] * len(nest.flatten(state))
        return [
            flag
            for part in nest.children(state, nest.kind_of(state))
            for flag in self._chosen(part)
        ]

    def _dropped(self, key: str, values: Nest) -> Nest:
        if key not in self._shares:
            return values
        share: Any = self._shares[key]
        flat = nest.flatten(values)
        for number, chosen in enumerate(
            self._chosen(values) if key == "state" else [True] * len(flat)
        ):
            if chosen and key in self._noise:
                flat[number] = flat[number] / share * tf.floor(share + self._noise[key][number])
            elif chosen:
                flat[number] = tf.nn.dropout(
                    flat[number], 1 - share, seed=self._seed_for(key, number)
                )
        return nest.pack_sequence_as(values, flat)

    def call(self, inputs: Nest, state: Nest, **kwargs: object) -> tuple[Nest, Nest]:
        outputs, state = self.cell(self._dropped("input", inputs), state, **kwargs)
        return self._dropped("output", outputs), self._dropped("state", state)
