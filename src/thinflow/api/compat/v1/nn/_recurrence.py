"""Runs a recurrent cell over sequences, in a loop of the graph or unrolled.

A cell has `state_size`, `output_size` and `zero_state`, and maps an input and a state to an output
and the next state. Inputs, outputs and states may each be a nest of tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import thinflow.api as tf
from thinflow.api.compat.v1._scopes import VariableScope, variable_scope
from thinflow.core import nest
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike

Nest = Any
Scope = str | VariableScope | None


class Cell(Protocol):
    state_size: Nest
    output_size: Nest

    def __call__(self, inputs: Nest, state: Nest) -> tuple[Nest, Nest]: ...


def _check_cell(cell: Cell) -> None:
    lacking = [name for name in ("output_size", "state_size") if not hasattr(cell, name)]
    if not (hasattr(cell, "get_initial_state") or hasattr(cell, "zero_state")):
        lacking.append("zero_state")
    if lacking or not callable(cell):
        raise TypeError(f"{cell!r} is not an RNNCell: it lacks {', '.join(lacking) or '__call__'}.")


def _size(tensor: Tensor, axis: int) -> int | Tensor:
    known = None if tensor.shape.rank is None else tensor.shape.as_list()[axis]
    return tf.shape(tensor)[axis] if known is None else known


def _first_state(cell: Any, given: Nest, batch: int | Tensor, dtype: DTypeLike | None) -> Nest:
    if given is not None:
        return nest.map_structure(_as_state, given)
    if dtype is None:
        raise ValueError("If there is no initial_state, you must give a dtype.")
    if getattr(cell, "get_initial_state", None) is not None:
        return cell.get_initial_state(inputs=None, batch_size=batch, dtype=dtype)
    return cell.zero_state(batch, dtype)


def _as_state(value: Any) -> Any:
    return value if isinstance(value, tf.TensorArray) else tf.convert_to_tensor(value)


def _choose_rows(active: Tensor, new: Any, old: Any) -> Any:
    """The rows of `new` whose sequences go on. What has no rows is always the new one."""
    if isinstance(new, tf.TensorArray) or new.shape.rank == 0:
        return new
    return tf.raw_ops.Select(condition=active, x=new, y=old)


def _step(cell: Cell, inputs: Nest, state: Nest, active: Tensor | None) -> tuple[Nest, Nest]:
    """One step. A sequence that has ended gives zeros and keeps its state."""
    output, new_state = cell(inputs, state)
    if active is None:
        return output, new_state
    output = nest.map_structure(lambda new: _choose_rows(active, new, tf.zeros_like(new)), output)
    pairs = zip(nest.flatten(new_state), nest.flatten(state), strict=True)
    return output, nest.pack_sequence_as(state, [_choose_rows(active, *pair) for pair in pairs])


def _swap_first_axes(tensor: Tensor) -> Tensor:
    if tensor.shape.rank is None:
        return tf.transpose(tensor, tf.concat([[1, 0], tf.range(2, tf.rank(tensor))], 0))
    return tf.transpose(tensor, [1, 0, *range(2, tensor.shape.rank)])


def _lengths(sequence_length: TensorLike | None) -> Tensor | None:
    if sequence_length is None:
        return None
    lengths = tf.cast(sequence_length, tf.int32)
    if lengths.shape.rank not in (None, 1):
        raise ValueError(f"sequence_length must be a vector, but has shape {lengths.shape}.")
    return lengths


def _row_shape(size: Any) -> tf.TensorShape:
    return tf.TensorShape(tf.get_static_value(size) if isinstance(size, Tensor) else size)


def dynamic_rnn(
    cell: Cell,
    inputs: Nest,
    sequence_length: TensorLike | None = None,
    initial_state: Nest = None,
    dtype: DTypeLike | None = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Scope = None,
) -> tuple[Nest, Nest]:
    """The outputs of all steps, which are zero past a sequence's length, and the last state."""
    _check_cell(cell)
    with variable_scope(scope or "rnn"):
        sequences = [tf.convert_to_tensor(each) for each in nest.flatten(inputs)]
        for each in sequences:
            each.shape.with_rank_at_least(3)
        if not time_major:
            sequences = list(map(_swap_first_axes, sequences))
        steps, batch = _size(sequences[0], 0), _size(sequences[0], 1)
        lengths, state = _lengths(sequence_length), _first_state(cell, initial_state, batch, dtype)
        dtype = dtype or nest.flatten(state)[0].dtype
        known = sequences[0].shape
        shapes = [known[1:2].concatenate(_row_shape(n)) for n in nest.flatten(cell.output_size)]
        sources = [
            tf.TensorArray(each.dtype, steps, element_shape=each.shape[1:]).unstack(each)
            for each in sequences
        ]

        def body(time: Tensor, outputs: list[Any], state: Nest) -> tuple[Any, ...]:
            present = nest.pack_sequence_as(inputs, [source.read(time) for source in sources])
            output, state = _step(cell, present, state, None if lengths is None else time < lengths)
            pairs = zip(outputs, nest.flatten(output), strict=True)
            return time + 1, [array.write(time, item) for array, item in pairs], state

        # The steps that no sequence reaches are not run, and their outputs stay zero.
        last = (
            steps if lengths is None else tf.minimum(steps, tf.maximum(tf.reduce_max(lengths), 1))
        )
        empty = [tf.TensorArray(dtype, steps, element_shape=shape) for shape in shapes]
        _, arrays, state = tf.while_loop(
            lambda time, *_: time < last,
            body,
            (tf.constant(0, name="time"), empty, state),
            parallel_iterations=parallel_iterations or 32,
            swap_memory=swap_memory,
            maximum_iterations=steps,
        )
        outputs = [array.stack() for array in arrays]
        for output, shape in zip(outputs, shapes, strict=True):
            output.set_shape(known[:1].concatenate(shape))
        outputs = outputs if time_major else list(map(_swap_first_axes, outputs))
        return nest.pack_sequence_as(cell.output_size, outputs), state


def _reversed(sequences: Nest, lengths: TensorLike | None, time_axis: int) -> Nest:
    def reverse(tensor: Tensor) -> Tensor:
        if lengths is None:
            return tf.reverse(tensor, [time_axis])
        return tf.reverse_sequence(tensor, lengths, time_axis, 1 - time_axis)

    return nest.map_structure(reverse, sequences)


def bidirectional_dynamic_rnn(
    cell_fw: Cell,
    cell_bw: Cell,
    inputs: Nest,
    sequence_length: TensorLike | None = None,
    initial_state_fw: Nest = None,
    initial_state_bw: Nest = None,
    dtype: DTypeLike | None = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Scope = None,
) -> tuple[tuple[Nest, Nest], tuple[Nest, Nest]]:
    """`dynamic_rnn` forwards and backwards: the two outputs, and the two last states."""
    options, axis = (dtype, parallel_iterations, swap_memory, time_major), 0 if time_major else 1
    lengths = sequence_length
    with variable_scope(scope or "bidirectional_rnn"):
        with variable_scope("fw") as inner:
            ahead, end = dynamic_rnn(cell_fw, inputs, lengths, initial_state_fw, *options, inner)
        with variable_scope("bw") as inner:
            inputs = _reversed(inputs, lengths, axis)
            back, start = dynamic_rnn(cell_bw, inputs, lengths, initial_state_bw, *options, inner)
    return (ahead, _reversed(back, lengths, axis)), (end, start)


def _check_steps(inputs: Sequence[Nest]) -> None:
    if not nest.is_nested(inputs):
        raise TypeError("inputs must be a sequence, with an item for each step.")
    if not inputs:
        raise ValueError("inputs must not be empty.")


def static_rnn(
    cell: Cell,
    inputs: Sequence[Nest],
    initial_state: Nest = None,
    dtype: DTypeLike | None = None,
    sequence_length: TensorLike | None = None,
    scope: Scope = None,
) -> tuple[list[Nest], Nest]:
    """The cell applied to each item of a list: the list of outputs, and the last state."""
    _check_cell(cell)
    _check_steps(inputs)
    with variable_scope(scope or "rnn") as inner:
        batch = _size(tf.convert_to_tensor(nest.flatten(inputs[0])[0]), 0)
        lengths, state = _lengths(sequence_length), _first_state(cell, initial_state, batch, dtype)
        outputs = []
        for time, present in enumerate(inputs):
            if time:
                inner.reuse_variables()
            output, state = _step(cell, present, state, None if lengths is None else time < lengths)
            outputs.append(output)
        return outputs, state


def _reversed_list(steps: Sequence[Nest], lengths: TensorLike | None) -> list[Nest]:
    if lengths is None:
        return list(reversed(steps))
    stacks = [tf.stack(column) for column in zip(*map(nest.flatten, steps), strict=True)]
    columns = map(tf.unstack, _reversed(stacks, lengths, 0))
    return [nest.pack_sequence_as(steps[0], list(row)) for row in zip(*columns, strict=True)]


def static_bidirectional_rnn(
    cell_fw: Cell,
    cell_bw: Cell,
    inputs: Sequence[Nest],
    initial_state_fw: Nest = None,
    initial_state_bw: Nest = None,
    dtype: DTypeLike | None = None,
    sequence_length: TensorLike | None = None,
    scope: Scope = None,
) -> tuple[list[Nest], Nest, Nest]:
    """`static_rnn` forwards and backwards: the outputs side by side, and the two last states."""
    _check_steps(inputs)
    lengths = sequence_length
    with variable_scope(scope or "bidirectional_rnn"):
        with variable_scope("fw") as inner:
            ahead, end = static_rnn(cell_fw, inputs, initial_state_fw, dtype, lengths, inner)
        with variable_scope("bw") as inner:
            inputs = _reversed_list(inputs, lengths)
            back, start = static_rnn(cell_bw, inputs, initial_state_bw, dtype, lengths, inner)
    back = _reversed_list(back, lengths)
    return nest.map_structure(lambda *both: tf.concat(both, -1), ahead, back), end, start


def static_state_saving_rnn(
    cell: Cell,
    inputs: Sequence[Nest],
    state_saver: Any,
    state_name: Nest,
    sequence_length: TensorLike | None = None,
    scope: Scope = None,
) -> tuple[list[Nest], Nest]:
    """`static_rnn` from `state_saver.state(name)`, whose results also run its `save_state`."""
    names = nest.flatten(state_name)
    if len(names) != len(nest.flatten(cell.state_size)):
        raise ValueError(f"state_name, {state_name}, must have the structure of the cell's state.")
    first = nest.pack_sequence_as(cell.state_size, [state_saver.state(name) for name in names])
    outputs, state = static_rnn(cell, inputs, first, None, sequence_length, scope)
    with tf.control_dependencies(list(map(state_saver.save_state, names, nest.flatten(state)))):
        outputs[-1], state = nest.map_structure(tf.identity, (outputs[-1], state))
    return outputs, state


def raw_rnn(
    cell: Cell,
    loop_fn: Callable[[Tensor, Nest, Nest, Nest], tuple[Tensor, Nest, Nest, Nest, Nest]],
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    scope: Scope = None,
) -> tuple[Nest, Nest, Nest]:
    """The arrays of what `loop_fn` emitted, the last state, and the last value that it carried.

    `loop_fn(time, output, state, carried)` gives which sequences have ended, the next input, the
    next state, what to emit, and what to carry. At time 0 its other arguments are `None`.
    """
    _check_cell(cell)
    with variable_scope(scope or "rnn"):
        time = tf.constant(0)
        ended, inputs, state, example, carried = loop_fn(time, None, None, None)
        state = nest.map_structure(_as_state, state)
        known_batch = nest.flatten(inputs)[0].shape[:1]

        def array_of(dtype: DTypeLike, row: tf.TensorShape) -> Any:
            shape = known_batch.concatenate(row)
            return tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=shape)

        if example is None:
            dtype = nest.flatten(state)[0].dtype
            emitted = nest.map_structure(lambda n: array_of(dtype, _row_shape(n)), cell.output_size)
        else:
            emitted = nest.map_structure(lambda like: array_of(like.dtype, like.shape), example)

        def body(*values: Any) -> tuple[Any, ...]:
            time, ended, inputs, emitted, state, carried = values
            output, cell_state = cell(inputs, state)
            ends, inputs, new, emit, new_carried = loop_fn(time + 1, output, cell_state, carried)

            def write(array: Any, item: Tensor) -> Any:
                return array.write(time, _choose_rows(~ended, item, tf.zeros_like(item)))

            state = nest.map_structure(lambda *pair: _choose_rows(~ended, *pair), new, state)
            carried = carried if new_carried is None else new_carried
            emitted = nest.map_structure(write, emitted, emit)
            return time + 1, ended | ends, inputs, emitted, state, carried

        *_, emitted, state, last = tf.while_loop(
            lambda time, ended, *_: ~tf.reduce_all(ended),
            body,
            (time, ended, inputs, emitted, state, 0 if carried is None else carried),
            parallel_iterations=parallel_iterations or 32,
            swap_memory=swap_memory,
        )
        return emitted, state, None if carried is None else last
