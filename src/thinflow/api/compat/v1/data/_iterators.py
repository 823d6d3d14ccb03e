"""Iterators whose position a session holds."""

from __future__ import annotations

from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import require_graph
from thinflow.core import nest
from thinflow.core.context import building, context
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.trackable import Trackable
from thinflow.core.types import TensorLike
from thinflow.datasets import elements
from thinflow.datasets.dataset import Dataset
from thinflow.datasets.optional import Optional
from thinflow.persistence.pruning import prune

Nest = Any


def get_output_shapes(dataset_or_iterator: Dataset | Iterator) -> Nest:
    """The shapes of an element."""
    return nest.map_structure(lambda s: getattr(s, "shape", s), dataset_or_iterator.element_spec)


def get_output_types(dataset_or_iterator: Dataset | Iterator) -> Nest:
    """The dtypes of an element."""
    return nest.map_structure(lambda s: getattr(s, "dtype", s), dataset_or_iterator.element_spec)


def get_output_classes(dataset_or_iterator: Dataset | Iterator) -> Nest:
    """For each part of an element, `tf.Tensor`, `tf.SparseTensor`, or else its spec."""
    classes = {tf.TensorSpec: tf.Tensor, tf.SparseTensorSpec: tf.SparseTensor}
    return nest.map_structure(lambda s: classes.get(type(s), s), dataset_or_iterator.element_spec)


def _spec_from(types: Nest, shapes: Nest, classes: Nest) -> Nest:
    def leaves(given: Nest) -> list[Any]:
        count = len(nest.flatten(types))
        return [None] * count if given is None else elements.leaves_up_to(types, given)

    def spec(dtype: Any, shape: Any, kind: Any) -> tf.TypeSpec:
        if isinstance(kind, tf.TypeSpec):
            return kind
        return (tf.SparseTensorSpec if kind is tf.SparseTensor else tf.TensorSpec)(shape, dtype)

    specs = map(spec, nest.flatten(types), leaves(shapes), leaves(classes))
    return nest.pack_sequence_as(types, list(specs))


class Iterator(Trackable):
    """A position in a dataset, which each session has its own of."""

    def __init__(
        self,
        iterator_resource: Tensor,
        initializer: Operation | None,
        output_types: Nest,
        output_shapes: Nest,
        output_classes: Nest,
    ) -> None:
        self._iterator_resource, self._initializer = iterator_resource, initializer
        self._element_spec = _spec_from(output_types, output_shapes, output_classes)
        # It is made now, so that it can be fetched from a graph that has been finalized.
        self._string_handle = raw.IteratorToStringHandle(iterator_resource)

    @staticmethod
    def _of(handle: Tensor, spec: Nest) -> Iterator:
        return Iterator(handle, None, spec, None, spec)

    @staticmethod
    def from_structure(
        output_types: Nest,
        output_shapes: Nest = None,
        shared_name: str | None = None,
        output_classes: Nest = None,
    ) -> Iterator:
        """An iterator that `make_initializer` starts on any dataset of such elements."""
        spec = _spec_from(output_types, output_shapes, output_classes)
        attrs = elements.attrs_of(spec)
        return Iterator._of(
            raw.IteratorV2(shared_name=shared_name or "", container="", **attrs), spec
        )

    @staticmethod
    def from_string_handle(
        string_handle: TensorLike,
        output_types: Nest,
        output_shapes: Nest = None,
        output_classes: Nest = None,
    ) -> Iterator:
        """Stands for whichever iterator has the `string_handle` that a run is fed."""
        spec = _spec_from(output_types, output_shapes, output_classes)
        handle = raw.IteratorFromStringHandleV2(string_handle, **elements.attrs_of(spec))
        return Iterator._of(handle, spec)

    @property
    def element_spec(self) -> Nest:
        """The nest of specs of an element."""
        return self._element_spec

    output_types = property(get_output_types)
    output_shapes = property(get_output_shapes)
    output_classes = property(get_output_classes)

    @property
    def initializer(self) -> Operation:
        """The node that starts a pass."""
        if self._initializer is None:
            raise ValueError("The iterator has no initializer. Use make_initializer(dataset).")
        return self._initializer

    def make_initializer(self, dataset: Dataset, name: str | None = None) -> Operation:
        """The node that starts a pass over a dataset of the same elements."""
        nest.assert_same_structure(self._element_spec, dataset.element_spec)
        pairs = zip(
            nest.flatten(self._element_spec), nest.flatten(dataset.element_spec), strict=True
        )
        if not all(own.is_compatible_with(other) for own, other in pairs):
            raise TypeError(
                f"The iterator expects elements like {self._element_spec}, but the dataset has "
                f"{dataset.element_spec}."
            )
        name = name or "make_initializer"
        return raw.MakeIterator(dataset._variant_tensor, self._iterator_resource, name=name)

    def get_next(self, name: str | None = None) -> Nest:
        """The tensors that are the next element whenever a session computes them."""
        spec = self._element_spec
        tensors = raw.IteratorGetNext(self._iterator_resource, name=name, **elements.attrs_of(spec))
        return elements.from_tensors(spec, tensors)

    def get_next_as_optional(self) -> Optional:
        """The next element, or an empty optional after the last."""
        attrs = elements.attrs_of(self._element_spec)
        content = raw.IteratorGetNextAsOptional(self._iterator_resource, **attrs)
        return Optional(content, self._element_spec)

    def string_handle(self, name: str | None = None) -> Tensor:
        """A string by which `from_string_handle` finds this iterator."""
        if name is None:
            return self._string_handle
        return raw.IteratorToStringHandle(self._iterator_resource, name=name)


def _check_graph(dataset: Dataset) -> None:
    graph = getattr(dataset._variant_tensor, "graph", context.graph)
    if graph is not context.graph and not context.graph.building_function:
        raise ValueError("The dataset is from another graph than the one being built.")


def make_initializable_iterator(dataset: Dataset, shared_name: str | None = None) -> Iterator:
    """An iterator that starts, and starts again, when its `initializer` runs."""
    require_graph("make_initializable_iterator")
    _check_graph(dataset)
    spec = dataset.element_spec
    iterator = Iterator.from_structure(spec, None, shared_name, spec)
    iterator._initializer = iterator.make_initializer(dataset, "MakeIterator")
    return iterator


def make_one_shot_iterator(dataset: Dataset) -> Iterator | tf.data.Iterator:
    """An iterator that starts by itself, over a dataset that depends on no placeholder."""
    if context.graph is None or not context.graph.runs_on_demand:
        return iter(dataset)
    _check_graph(dataset)
    variant = dataset._variant_tensor
    try:
        with building(None):
            factory = prune(variant.graph, [], [variant], name="make_dataset")
    except InvalidArgumentError:
        factory = None
    if factory is None or factory.captures or any(map(_has_own_state, factory.nodes)):
        raise ValueError(
            "The dataset depends on a placeholder, a variable or a table. Use "
            "make_initializable_iterator."
        )
    attrs = elements.attrs_of(dataset.element_spec)
    return Iterator._of(raw.OneShotIterator(dataset_factory=factory, **attrs), dataset.element_spec)


def _has_own_state(node: Operation) -> bool:
    return "HashTable" in node.type
