"""Runs a model on more examples than one call should take."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from thinflow.cli import values
from thinflow.cli.models import Endpoint
from thinflow.cli.reporting import InputError
from thinflow.cli.values import Arrays, joined, rows_of

# Enough rows to fill the processor, and few enough that a network's activations stay small.
_MOST_ROWS = 256
_MOST_BYTES = 16 << 20


def run_in_batches(endpoint: Endpoint, arrays: Arrays, batch_size: int | None) -> Arrays:
    """The outputs for all the rows. A `batch_size` of 0 makes one call.

    Any other is the user's word that rows are independent. Without one, the graph has to prove it.
    """
    values.check_names(arrays, endpoint.inputs, endpoint.defaults)
    arrays = {name: _with_rows(endpoint, name, array) for name, array in arrays.items()}
    # The other inputs, such as a threshold, go with every batch.
    cut = endpoint.with_any_rows(arrays) or {name: a for name, a in arrays.items() if a.ndim}
    rows = rows_of(cut)
    size = _batch_size(endpoint, cut, rows, batch_size) if rows and batch_size != 0 else None
    if not rows or not size or rows <= size:
        return endpoint(arrays)
    for name, array in cut.items():
        spec = endpoint.inputs[name]
        if not spec.shape.is_compatible_with(array[-(rows % size or size) :].shape):
            raise values.wrong_shape(name, array, spec)
    shared, results = endpoint.proof(cut).shared, []
    for start in _with_progress(range(0, rows, size)):
        batch = {name: array[start : start + size] for name, array in cut.items()}
        outputs = endpoint(arrays | batch)
        results.append({name: array for name, array in outputs.items() if name not in shared})
        first, last = ([a.shape[1:] for a in each.values()] for each in (results[0], results[-1]))
        if last and (rows_of(results[-1]) != rows_of(batch) or first != last):
            raise InputError(
                "The model does not give one row of one shape for each row of its input, so the "
                "input cannot be cut into batches. Give --batch-size 0 to make a single call."
            )
    return outputs | joined(results)


def _with_rows(endpoint: Endpoint, name: str, array: Any) -> Any:
    """One example by itself becomes a batch of one."""
    shape = endpoint.inputs[name].shape
    is_single = shape.rank == array.ndim + 1 and shape[1:].is_compatible_with(array.shape)
    return array[None] if is_single else array


def _batch_size(endpoint: Endpoint, cut: Arrays, rows: int, asked: int | None) -> int | None:
    if fixed := {endpoint.inputs[name].shape[0] for name in cut} - {None}:
        size = min(fixed)
        if asked is not None and {asked} != fixed:
            raise InputError(f"The model takes batches of exactly {size}, not of {asked}.")
        several = asked is None and 1 < size < rows and not rows % size
        if several and (obstacle := endpoint.proof(cut).obstacle):
            raise InputError(
                f"The model takes exactly {size} rows, not {rows}, and they may depend on each "
                f"other: {obstacle}. To run each {size} by themselves, give --batch-size {size}."
            )
        return size
    if asked is not None:
        return asked
    row_bytes = sum(array.nbytes for array in cut.values()) // rows
    size = max(min(_MOST_ROWS, _MOST_BYTES // max(row_bytes, 1)), 1)
    return size if rows > size and endpoint.proof(cut).obstacle is None else None


def _with_progress(starts: range) -> Iterable[int]:
    if not sys.stderr.isatty():
        return starts
    from rich.console import Console
    from rich.progress import track

    return track(starts, "Predicting", console=Console(stderr=True), transient=True)
