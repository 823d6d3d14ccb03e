"""Lowers an op by having JAX write its StableHLO, which then calls the platform's own libraries."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import NotLowerable, Value, make
from thinflow.compiler.stablehlo.text import Function
from thinflow.core.dtypes import as_dtype
from thinflow.core.opdef import Attrs
from thinflow.runtime.backends.pjrt.client import Hardware, foreign_devices

Formula = Callable[..., jax.Array | Sequence[jax.Array]]

_MOST_FUNCTIONS = 1024


@dataclass(frozen=True)
class Routine:
    """An op as a JAX function of its inputs, and of the attributes that it takes by keyword."""

    formula: Formula
    tensors: int | None = None
    """How many inputs are arrays. The others are given as tuples of integers."""
    failure: str | None = None
    """If set, the formula has a last result that is false where this error is due."""
    widens: bool = True
    """Whether 16-bit floats are given to it as float32."""

    def lower(self, device: Hardware, inputs: Sequence[Value], attrs: Attrs) -> list[Value]:
        operands = [prim.widen(x) if self.widens else x for x in inputs[: self.tensors]]
        numbers = [tuple(np.ravel(prim.static(x)).tolist()) for x in inputs[len(operands) :]]
        if any(x.size == 0 for x in operands):
            raise NotLowerable("the platform's libraries take no empty arrays")
        names = inspect.getfullargspec(self.formula).kwonlyargs
        options = tuple((name, attrs[name]) for name in names if name in attrs)
        types = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype.numpy) for x in operands)
        function = _written(device, self.formula, types, tuple(numbers), options)
        results = [
            make("call", operands, shape, dtype, function=function, number=number)
            for number, (shape, dtype) in enumerate(function.results)
        ]
        if self.failure is not None:
            prim.check(results.pop(), self.failure)
        return list(map(prim.convert, results, attrs.output_dtypes))


@functools.lru_cache(_MOST_FUNCTIONS)
def _written(
    device: Hardware,
    formula: Formula,
    types: tuple[jax.ShapeDtypeStruct, ...],
    numbers: tuple[tuple[int, ...], ...],
    options: tuple[tuple[str, Hashable], ...],
) -> Function:
    def flat(*arrays: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(formula(*arrays, *numbers, **dict(options)))

    # For a platform that it does not know, JAX writes only what any XLA has.
    platform = "other" if device in foreign_devices else None
    try:
        with jax.default_device(None if platform else device), jax.enable_x64(True):
            traced = jax.jit(flat, keep_unused=True).trace(*types)
            lowered = traced.lower(lowering_platforms=(platform,) if platform else None)
    except NotImplementedError as error:
        raise NotLowerable(f"JAX has no form of it for this device: {error}") from None
    results = tuple((each.shape, as_dtype(each.dtype)) for each in lowered.out_info)
    return Function(lowered.as_text(), results)
