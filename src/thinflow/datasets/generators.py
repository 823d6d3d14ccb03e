"""Turns what a Python generator yields into the elements of a dataset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from thinflow.core import dtypes, nest
from thinflow.core.context import building, context
from thinflow.core.dtypes import as_dtype
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.resources import Resource
from thinflow.core.tensor import EagerTensor
from thinflow.core.type_spec import NoneTensorSpec, TensorSpec, TypeSpec
from thinflow.datasets import elements
from thinflow.ops.control.callbacks import as_op_error


def signature_from(output_types: Any, output_shapes: Any, output_signature: Any) -> Any:
    """The nest of specs that the arguments of `from_generator` describe."""
    if output_signature is not None:
        if output_types is not None or output_shapes is not None:
            raise TypeError("Give `output_signature`, or `output_types` and `output_shapes`.")
        return elements.map_leaves(_checked_spec, output_signature)
    if output_types is None:
        raise TypeError("To describe the elements, give `output_signature` or `output_types`.")
    types = elements.map_leaves(as_dtype, output_types)
    flat = nest.flatten(types)
    given = output_shapes is not None
    shapes = elements.leaves_up_to(types, output_shapes) if given else [None] * len(flat)
    return nest.pack_sequence_as(types, list(map(TensorSpec, shapes, flat)))


def _checked_spec(spec: Any) -> Any:
    if not isinstance(spec, TypeSpec):
        raise TypeError(
            "`output_signature` must be a tf.TypeSpec, or tuples and dicts of them, but it holds "
            f"a {type(spec).__name__}."
        )
    return spec


class Source(Resource):
    """A generator function, with the specs that its values have to meet."""

    def __init__(self, generator: Callable[..., Any], structure: Any, casts: bool) -> None:
        self.generator, self.structure, self.casts = generator, structure, casts
        self.specs = nest.flatten(structure)

    def start(self, args: Sequence[np.ndarray]) -> _Pass:
        return _Pass(self, [array.copy() if array.ndim else array[()] for array in args])

    def encode(self, value: Any) -> list[np.ndarray]:
        try:
            leaves = elements.leaves_up_to(self.structure, value)
            pairs = zip(self.specs, leaves, strict=True)
            return [array for spec, leaf in pairs for array in self._arrays(spec, leaf)]
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError.of(
                f"`generator` yielded {value!r:.300} where an element of {self.structure} was "
                f"expected. {error}"
            ) from None

    def _arrays(self, spec: Any, leaf: Any) -> list[np.ndarray]:
        if type(spec) is TensorSpec:
            if self.casts and spec.dtype is not dtypes.string:
                leaf = np.asarray(leaf, spec.dtype.numpy)
            leaf = elements.as_value(leaf, spec.dtype)
            if type(leaf) is EagerTensor and spec.shape.is_compatible_with(leaf.shape):
                return [leaf._value]
        elif isinstance(spec, NoneTensorSpec):
            return []
        else:
            leaf = elements.as_value(leaf, getattr(spec, "dtype", None))
            if spec.is_compatible_with(leaf):
                return [tensor._value for tensor in elements.to_tensors(spec, leaf)]  # type: ignore[attr-defined]
        raise ValueError(f"It has {elements.spec_of(leaf)} in the place of {spec}.")


class _Pass:
    def __init__(self, source: Source, args: list[Any]) -> None:
        self.source, self.args = source, args
        self.values: Any = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[np.ndarray]:
        if not context.plain:  # The generator's own ops are eager, and no tape sees them.
            with building(None):
                return next(self)
        if self.values is None:
            self.values = iter(())
            try:
                self.values = iter(self.source.generator(*self.args))
            except Exception as error:  # Even `StopIteration` is a failure here.
                raise as_op_error(error) from error
        try:
            value = next(self.values)
        except StopIteration:
            raise
        except Exception as error:
            raise as_op_error(error) from error
        return self.source.encode(value)
