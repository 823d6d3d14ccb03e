"""Iterators over datasets, for Python, for traced functions and for checkpoints."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from thinflow.core import dtypes, nest, type_spec
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.errors import DataLossError, FailedPreconditionError, OutOfRangeError
from thinflow.core.locks import cached_property
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor, box
from thinflow.core.trackable import Trackable
from thinflow.core.upward import upward
from thinflow.datasets import elements
from thinflow.datasets.optional import HolderSpec, Optional
from thinflow.datasets.options import ExternalStatePolicy, Options, tuning_of
from thinflow.datasets.readers import codec
from thinflow.datasets.readers.analysis import Impurity, impurity
from thinflow.datasets.readers.base import Tuning
from thinflow.ops.data.datasets import Plan
from thinflow.ops.data.iterators import Cursor, Maybe


def _advance(cursor: Cursor) -> Sequence[np.ndarray] | None:
    if context.placed and (send := upward.placement.sender()) is not None:
        cursor.send_ahead(send)
    return cursor.advance()


class Iterator(Trackable, CompositeTensor):
    """A position in a dataset."""

    __module__ = "tensorflow.python.data.ops.iterator_ops"

    def __init__(self, handle: Any, element_spec: Any, options: Options | None = None) -> None:
        self._iterator_resource = handle
        self._element_spec = element_spec
        self._options = options
        self._cursor: Any = handle._value[()] if type(handle) is EagerTensor else None

    @classmethod
    def _over(cls, dataset: Any) -> Self:
        variant, spec, options = dataset._variant_tensor, dataset.element_spec, dataset._options
        if context.graph is None and type(variant) is EagerTensor:
            cursor = Cursor()
            cursor.start(variant._value[()], options and tuning_of(options))
            return cls(cursor.make_handle(), spec, options)
        handle = raw.AnonymousIteratorV3(**elements.attrs_of(spec))
        raw.MakeIterator(variant, handle)
        return cls(handle, spec, options)

    @property
    def element_spec(self) -> Any:
        """The nest of specs of an element."""
        return self._element_spec

    @property
    def _type_spec(self) -> IteratorSpec:
        return IteratorSpec(self._element_spec)

    @cached_property
    def _decode(self) -> Any:
        return elements.decoder(self._element_spec)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if context.graph is not None or self._cursor is None:
            attrs = elements.attrs_of(self._element_spec)
            try:
                tensors = raw.IteratorGetNext(self._iterator_resource, **attrs)
            except OutOfRangeError:
                raise StopIteration from None
            return elements.from_tensors(self._element_spec, tensors)
        if context.executor is not None:  # Pending ops may take elements too.
            context.executor.wait()
        arrays = _advance(self._cursor)
        if arrays is None:
            raise StopIteration
        return self._decode(arrays)

    next = __next__

    def get_next(self) -> Any:
        """The next element. After the last, an `OutOfRangeError`."""
        try:
            return next(self)
        except StopIteration:
            raise OutOfRangeError.of("End of sequence") from None

    def get_next_as_optional(self) -> Optional:
        """The next element, or an empty optional after the last."""
        spec = self._element_spec
        if context.graph is not None or self._cursor is None or context.executor is not None:
            attrs = elements.attrs_of(spec)
            return Optional(raw.IteratorGetNextAsOptional(self._iterator_resource, **attrs), spec)
        content = box(Maybe(_advance(self._cursor)))
        return Optional(EagerTensor(content, dtypes.variant), spec, self._decode)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        cursor = self._cursor
        policy = self._options and self._options.experimental_external_state_policy
        if impurity(cursor.plan) & Impurity.UNSAVED and policy is not ExternalStatePolicy.IGNORE:
            problem = "A function of the dataset has state that its iterator cannot save."
            if policy is not ExternalStatePolicy.WARN:
                raise FailedPreconditionError.of(
                    f"{problem} To save the rest, set Options.experimental_external_state_policy."
                )
            warnings.warn(problem, stacklevel=2)
        with cursor.lock:
            state = codec.dumps(
                [_stages(cursor.plan), cursor.reader.save(), cursor.reader.tuning.layout]
            )
        return {"_STATE": EagerTensor(box(state), dtypes.string)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        cursor = self._cursor
        stages, state, *layout = codec.loads(restored_tensors["_STATE"].numpy())
        if stages != _stages(cursor.plan):
            raise DataLossError.of(
                f"The checkpoint holds a position in another pipeline, {stages}, than this "
                f"iterator's, {_stages(cursor.plan)}."
            )
        with cursor.lock:
            tuning = tuning_of(self._options) if self._options else Tuning()
            cursor.start(
                cursor.plan, dataclasses.replace(tuning, layout=layout[0] if layout else 1)
            )
            cursor.reader.load(state)


def _stages(plan: Plan) -> str:
    """Such as `Zip(Range(), Map(Range()))`."""
    text, waiting = [], list[Plan | str]([plan])
    while waiting:
        each = waiting.pop()
        if isinstance(each, Plan):
            arguments = [v for v in each.arguments.values() if isinstance(v, Plan | list)]
            inputs = [v for v in nest.flatten(arguments) if isinstance(v, Plan)]
            waiting += [")", *[part for own in inputs[::-1] for part in (own, ", ")][:-1]]
            each = f"{each.op.partition('Dataset')[0]}("
        text.append(each)
    return "".join(text)


@type_spec.register("tf.IteratorSpec")
class IteratorSpec(HolderSpec):
    """Describes an iterator."""

    _holder_dtype = dtypes.resource

    @property
    def value_type(self) -> Any:
        return Iterator

    def _to_components(self, value: Any) -> Any:
        return [value._iterator_resource]

    def _from_components(self, components: Any) -> Iterator:
        return Iterator(components[0], self._element_spec)


def _as_numpy(leaf: Any) -> Any:
    return leaf.numpy() if hasattr(leaf, "numpy") else leaf


class NumpyIterator(Trackable):
    """An iterator whose elements hold NumPy values."""

    def __init__(self, dataset: Any) -> None:
        self._iterator = iter(dataset)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        element = next(self._iterator)
        if type(element) is EagerTensor:
            return element.numpy()
        return nest.map_structure(_as_numpy, element)

    next = __next__

    def save(self) -> Any:
        """The position, as a tensor."""
        return self._serialize_to_tensors()["_STATE"]

    def restore(self, state: Any) -> None:
        """Goes back to a position that `save` gave."""
        self._restore_from_tensors({"_STATE": state})

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return self._iterator._serialize_to_tensors()

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self._iterator._restore_from_tensors(restored_tensors)

    def __repr__(self) -> str:
        return f"NumpyIterator(iterator={self._iterator})"
