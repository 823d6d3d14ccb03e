"""Runs a model on more examples than one call should take."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from thinflow.cli import values
from thinflow.cli.models import Endpoint, joined, rows_of
from thinflow.cli.reporting import InputError
from thinflow.cli.values import Arrays

# Enough rows to fill the processor, and few enough that a network's activations stay small.
_MOST_ROWS = 256
_MOST_BYTES = 16 << 20


def run_in_batches(endpoint: Endpoint, arrays: Arrays, batch_size: int | None) -> Arrays:
    """The outputs for all the rows. A `batch_size` of 0 makes one call."""
    values.check_names(arrays, endpoint.inputs, endpoint.defaults)
    arrays = {name: _with_rows(endpoint, name, array) for name, array in arrays.items()}
    # A scalar, such as a threshold, goes with every batch.
    cut = {name: array for name, array in arrays.items() if array.ndim}
    rows = rows_of(cut)
    size = _batch_size(endpoint, cut, rows, batch_size) if rows and batch_size != 0 else None
    if not rows or not size or rows <= size:
        return endpoint(arrays)
    for name, array in cut.items():
        spec = endpoint.inputs[name]
        if not spec.shape.is_compatible_with(array[-(rows % size or size) :].shape):
            raise values.wrong_shape(name, array, spec)
    results = []
    for start in _with_progress(range(0, rows, size)):
        batch = {name: array[start : start + size] for name, array in cut.items()}
        results.append(endpoint(arrays | batch))
        shapes = (
            [array.shape[1:] for array in each.values()] for each in (results[0], results[-1])
        )
        if rows_of(results[-1]) != rows_of(batch) or next(shapes) != next(shapes):
            raise InputError(
                "The model does not give one row of one shape for each row of its input, so the "
                "input cannot be cut into batches. Give --batch-size 0 to make a single call."
            )
    return joined(results)


def _with_rows(endpoint: Endpoint, name: str, array: Any) -> Any:
    """One example by itself becomes a batch of one."""
    shape = endpoint.inputs[name].shape
    is_single = shape.rank == array.ndim + 1 and shape[1:].is_compatible_with(array.shape)
    return array[None] if is_single else array


def _batch_size(endpoint: Endpoint, cut: Arrays, rows: int, asked: int | None) -> int | None:
    fixed = {endpoint.inputs[name].shape[0] for name in cut if endpoint.inputs[name].shape.rank}
    if fixed := fixed - {None}:
        if asked is not None and {asked} != fixed:
            raise InputError(f"The model takes batches of exactly {min(fixed)}, not of {asked}.")
        return min(fixed)
    if asked is not None:
        return asked
    if any(spec.shape.rank == 0 or spec.shape[0] for spec in endpoint.outputs.values()):
        return None
    row_bytes = sum(array.nbytes for array in cut.values()) // rows
    return max(min(_MOST_ROWS, _MOST_BYTES // max(row_bytes, 1)), 1)


def _with_progress(starts: range) -> Iterable[int]:
    if not sys.stderr.isatty():
        return starts
    from rich.console import Console
    from rich.progress import track

    return track(starts, "Predicting", console=Console(stderr=True), transient=True)
